"""The stencils of examples/shallow_water.py as gt4py's users write them, with whole offsets.

In a field that is staggered against a stencil, offset 0 is half a cell below, and 1 half above.
"""

import numpy as np
from gt4py.cartesian import gtscript
from gt4py.cartesian.gtscript import PARALLEL, computation, interval

F = gtscript.Field[np.float64]
GRAVITY, CORIOLIS = 6.0, 0.5


@gtscript.function
def upwind_flux(speed, a, b, c, d, e, f):
    """`speed` times a value halfway between `c` and `d`, to fifth order."""
    centred = 37.0 * (c + d) - 8.0 * (b + e) + (a + f)
    damping = 10.0 * (d - c) - 5.0 * (e - b) + (f - a)
    return (speed * centred - abs(speed) * damping) * (1.0 / 60.0)


def advance_h(h: F, u: F, v: F, start: F, out: F, dt: float, per_dx: float):
    with computation(PARALLEL), interval(...):
        west = u * (h[-1, 0, 0] + h)
        south = v * (h[0, -1, 0] + h)
        out = start - 0.5 * dt * per_dx * (west[1, 0, 0] - west + south[0, 1, 0] - south)


def advance_u(h: F, u: F, v: F, start: F, out: F, dt: float, per_dx: float):
    with computation(PARALLEL), interval(...):
        b = GRAVITY * h + 0.25 * (u[-1, 0, 0] ** 2 + u**2 + v**2 + v[0, 1, 0] ** 2)
        q = CORIOLIS + (v[1, 0, 0] - v - u + u[0, -1, 0]) * per_dx
        across = 0.25 * (v + v[1, 0, 0] + v[0, 1, 0] + v[1, 1, 0])
        turning = upwind_flux(
            across, q[0, -2, 0], q[0, -1, 0], q, q[0, 1, 0], q[0, 2, 0], q[0, 3, 0]
        )
        out = start + dt * (turning - (b[1, 0, 0] - b) * per_dx)


def advance_v(h: F, u: F, v: F, start: F, out: F, dt: float, per_dx: float):
    with computation(PARALLEL), interval(...):
        b = GRAVITY * h + 0.25 * (u**2 + u[1, 0, 0] ** 2 + v[0, -1, 0] ** 2 + v**2)
        q = CORIOLIS + (v - v[-1, 0, 0] - u[0, 1, 0] + u) * per_dx
        across = 0.25 * (u + u[1, 0, 0] + u[0, 1, 0] + u[1, 1, 0])
        turning = upwind_flux(
            across, q[-2, 0, 0], q[-1, 0, 0], q, q[1, 0, 0], q[2, 0, 0], q[3, 0, 0]
        )
        out = start - dt * (turning + (b[0, 1, 0] - b) * per_dx)


STENCILS = advance_h, advance_u, advance_v
