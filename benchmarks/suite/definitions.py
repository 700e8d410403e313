"""The kernels in plain GTScript, so that gt4py and stencil-dsl are given the same text."""

from gt4py.cartesian import gtscript
from gt4py.cartesian.gtscript import BACKWARD, FORWARD, PARALLEL, computation, exp, interval, log

F = gtscript.Field["real"]


def copy(a: F, out: F):
    with computation(PARALLEL), interval(...):
        out = a


def seven_point(a: F, out: F):
    with computation(PARALLEL), interval(...):
        out = a + 0.1 * (
            a[1, 0, 0] + a[-1, 0, 0] + a[0, 1, 0] + a[0, -1, 0] + a[0, 0, 1] + a[0, 0, -1] - 6.0 * a
        )


def horizontal_diffusion(a: F, coeff: F, out: F):
    with computation(PARALLEL), interval(...):
        lap = 4.0 * a - (a[1, 0, 0] + a[-1, 0, 0] + a[0, 1, 0] + a[0, -1, 0])
        dx = lap[1, 0, 0] - lap
        fx = 0.0 if dx * (a[1, 0, 0] - a) > 0.0 else dx
        dy = lap[0, 1, 0] - lap
        fy = 0.0 if dy * (a[0, 1, 0] - a) > 0.0 else dy
        out = a - coeff * (fx - fx[-1, 0, 0] + fy - fy[0, -1, 0])


def tridiagonal(lower: F, diag: F, upper: F, rhs: F, out: F):
    with computation(FORWARD):
        with interval(0, 1):
            c = upper / diag
            d = rhs / diag
        with interval(1, None):
            scale = 1.0 / (diag - lower * c[0, 0, -1])
            c = upper * scale
            d = (rhs - lower * d[0, 0, -1]) * scale
    with computation(BACKWARD):
        with interval(-1, None):
            out = d
        with interval(0, -1):
            out = d - c * out[0, 0, 1]


def saturation(t: F, q: F, p: F, out: F):
    with computation(PARALLEL), interval(...):
        kelvin = t * 50.0 + 200.0
        es = 611.0 * exp(17.5 * (kelvin - 273.0) / (kelvin - 32.0))
        qs = 0.622 * es / (p * 1e5 - 0.378 * es)
        if q * 0.01 > qs:
            out = (q * 0.01 - qs) / (1.0 + qs * log(p + 1.0))
        else:
            out = qs**0.3


@gtscript.function
def upwind_flux(speed, m3, m2, m1, p0, p1, p2):
    """60 times the fifth-order flux through the face between the cells `m1` and `p0`."""
    centred = 37.0 * (p0 + m1) - 8.0 * (p1 + m2) + (p2 + m3)
    damping = 10.0 * (p0 - m1) - 5.0 * (p1 - m2) + (p2 - m3)
    return speed * centred - abs(speed) * damping


def advection(a: F, u: F, v: F, w: F, out: F):
    """One step of fifth-order upwind advection in flux form, along all three axes."""
    with computation(PARALLEL), interval(...):
        fx = upwind_flux(u, a[-3, 0, 0], a[-2, 0, 0], a[-1, 0, 0], a, a[1, 0, 0], a[2, 0, 0])
        fy = upwind_flux(v, a[0, -3, 0], a[0, -2, 0], a[0, -1, 0], a, a[0, 1, 0], a[0, 2, 0])
        below = upwind_flux(w, a[0, 0, -3], a[0, 0, -2], a[0, 0, -1], a, a[0, 0, 1], a[0, 0, 2])
        above = upwind_flux(
            w[0, 0, 1], a[0, 0, -2], a[0, 0, -1], a, a[0, 0, 1], a[0, 0, 2], a[0, 0, 3]
        )
        out = a - 0.002 * (fx[1, 0, 0] - fx + fy[0, 1, 0] - fy + above - below)


def momentum(u: F, v: F, w: F, p: F, rho: F, viscosity: F, coriolis: F, du: F, dv: F):
    """Tendencies of horizontal momentum on a C grid, in vector-invariant form."""
    with computation(PARALLEL), interval(...):
        vorticity = v - v[-1, 0, 0] - u + u[0, -1, 0]
        spin = vorticity + coriolis
        energy = 0.25 * (u * u + u[1, 0, 0] * u[1, 0, 0] + v * v + v[0, 1, 0] * v[0, 1, 0])
        stretch = viscosity * (u[1, 0, 0] - u + v[0, 1, 0] - v)
        shear = 0.5 * (viscosity + viscosity[-1, -1, 0]) * vorticity
        north = spin * (v + v[-1, 0, 0])
        east = spin * (u + u[0, -1, 0])
        du = (
            0.25 * (north + north[0, 1, 0])
            - (energy - energy[-1, 0, 0])
            - 0.25 * (w + w[-1, 0, 0]) * (u - u[0, 0, -1])
            - 0.25 * (w[0, 0, 1] + w[-1, 0, 1]) * (u[0, 0, 1] - u)
            - 2.0 * (p - p[-1, 0, 0]) / (rho + rho[-1, 0, 0])
            + (stretch - stretch[-1, 0, 0])
            - (shear[0, 1, 0] - shear)
        )
        dv = (
            -0.25 * (east + east[1, 0, 0])
            - (energy - energy[0, -1, 0])
            - 0.25 * (w + w[0, -1, 0]) * (v - v[0, 0, -1])
            - 0.25 * (w[0, 0, 1] + w[0, -1, 1]) * (v[0, 0, 1] - v)
            - 2.0 * (p - p[0, -1, 0]) / (rho + rho[0, -1, 0])
            + (stretch - stretch[0, -1, 0])
            + (shear[1, 0, 0] - shear)
        )


def warm_rain(t: F, q: F, p: F, heat: F, rain: F):
    """Condensation by Newton's method, then rain that grows or evaporates as it falls."""
    with computation(PARALLEL), interval(...):
        cloud = 0.0
        excess = q - t * t * t / p
        residual = max(excess, 0.0)
        while residual * residual > 1e-8:
            warm = t + 0.4 * cloud
            cloud = cloud + residual / (1.0 + 1.2 * warm * warm / p)
            warm = t + 0.4 * cloud
            residual = q - cloud - warm * warm * warm / p
    with computation(BACKWARD):
        with interval(-1, None):
            rain = 0.1 * cloud
            heat = t + 0.4 * cloud
        with interval(0, -1):
            falling = rain[0, 0, 1]
            if excess < 0.0:
                lost = min(falling, -0.2 * excess * falling)
                rain = falling - lost
                heat = t - 0.4 * lost
            else:
                made = 0.05 * cloud * falling
                if cloud > 0.2:
                    made = made + 0.1 * (cloud - 0.2)
                rain = falling + made
                heat = t + 0.4 * cloud
