"""The kernels that Devito can express: those without sweeps or choices between values.

Its dimensions stand for K, J and I, in that order, so that its rows lie along I.
"""

import devito

_I, _J, _K = (1, 0, 0), (0, 1, 0), (0, 0, 1)


def _at(expression, axis, steps):
    """The expression, `steps` points further along an axis."""
    dimensions = next(iter(devito.symbolics.retrieve_functions(expression))).dimensions[::-1]
    dimension = dimensions[axis.index(1)]
    return expression.subs(dimension, dimension + steps * dimension.spacing)


def _around(a, *axes):
    return sum(_at(a, axis, 1) + _at(a, axis, -1) for axis in axes)


def copy(a, out):
    return [devito.Eq(out, a)]


def seven_point(a, out):
    return [devito.Eq(out, a + 0.1 * (_around(a, _I, _J, _K) - 6.0 * a))]


def advection(a, u, v, w, out):
    def flux(speed, axis, at):
        m3, m2, m1, p0, p1, p2 = (_at(a, axis, at + steps) for steps in range(-3, 3))
        centred = 37.0 * (p0 + m1) - 8.0 * (p1 + m2) + (p2 + m3)
        damping = 10.0 * (p0 - m1) - 5.0 * (p1 - m2) + (p2 - m3)
        return _at(speed, axis, at) * centred - devito.Abs(_at(speed, axis, at)) * damping

    pairs = (u, _I), (v, _J), (w, _K)
    return [devito.Eq(out, a - 0.002 * sum(flux(*pair, 1) - flux(*pair, 0) for pair in pairs))]


def momentum(u, v, w, p, rho, viscosity, coriolis, du, dv):
    vorticity = v - _at(v, _I, -1) - u + _at(u, _J, -1)
    energy = 0.25 * (u * u + _at(u, _I, 1) ** 2 + v * v + _at(v, _J, 1) ** 2)
    centre = viscosity * (_at(u, _I, 1) - u + _at(v, _J, 1) - v) - energy
    shear = 0.5 * (viscosity + _at(_at(viscosity, _I, -1), _J, -1)) * vorticity

    def tendency(a, b, along, across, sign):
        turning = (vorticity + coriolis) * (b + _at(b, along, -1))
        rising = (w + _at(w, along, -1)) * (a - _at(a, _K, -1))
        return (
            sign * (0.25 * (turning + _at(turning, across, 1)) - (_at(shear, across, 1) - shear))
            + (centre - _at(centre, along, -1))
            - 0.25 * (rising + _at(rising, _K, 1))
            - 2.0 * (p - _at(p, along, -1)) / (rho + _at(rho, along, -1))
        )

    return [devito.Eq(du, tendency(u, v, _I, _J, 1)), devito.Eq(dv, tendency(v, u, _J, _I, -1))]


EQUATIONS = {each.__name__: each for each in (copy, seven_point, advection, momentum)}
