"""The kernels for parallel Numba, on arrays indexed [k, j, i] with three layers on each side.

Each has rows along I as its inner loop, which LLVM vectorises, and no 3-D temporary. Indices
count up from the corner of the layers, so that Numba can drop its test for negative ones.
"""

import numba
import numpy as np
from numba import prange

from .cases import HALO as H


def kernels(dtype: np.dtype) -> dict:
    """The kernels by name. Literals are wrapped in `real`, or Numba would compute in float64."""
    real = dtype.type
    options = {"fastmath": True, "error_model": "numpy"}
    kernel = numba.njit(parallel=True, cache=True, **options)

    @kernel
    def copy(a, out):
        nk, nj, ni = _domain(a)
        for row in prange(nk * nj):
            k, j = _row(row, nj)
            for n in range(ni):
                out[k, j, n + H] = a[k, j, n + H]

    @kernel
    def seven_point(a, out):
        nk, nj, ni = _domain(a)
        for row in prange(nk * nj):
            k, j = _row(row, nj)
            for n in range(ni):
                i = n + H
                around = _around(a, k, j, i) + a[k + 1, j, i] + a[k - 1, j, i]
                out[k, j, i] = a[k, j, i] + real(0.1) * (around - real(6) * a[k, j, i])

    @kernel
    def horizontal_diffusion(a, coeff, out):
        nk, nj, ni = _domain(a)
        for row in prange(nk * nj):
            k, j = _row(row, nj)
            for n in range(ni):
                i = n + H
                east, west = _limited(a, k, j, i, 0, 1), _limited(a, k, j, i - 1, 0, 1)
                north, south = _limited(a, k, j, i, 1, 0), _limited(a, k, j - 1, i, 1, 0)
                out[k, j, i] = a[k, j, i] - coeff[k, j, i] * (east - west + north - south)

    @kernel
    def tridiagonal(lower, diag, upper, rhs, out):
        nk, nj, ni = _domain(out)
        blocks = -(-ni // _COLUMNS)
        for block in prange(nj * blocks):
            j, start, width = _block(block, blocks, ni)
            c, d = np.empty((nk, width), real), np.empty((nk, width), real)
            for n in range(width):
                c[0, n] = upper[H, j, start + n] / diag[H, j, start + n]
                d[0, n] = rhs[H, j, start + n] / diag[H, j, start + n]
            for k in range(1, nk):
                for n in range(width):
                    at = k + H, j, start + n
                    scale = real(1) / (diag[at] - lower[at] * c[k - 1, n])
                    c[k, n] = upper[at] * scale
                    d[k, n] = (rhs[at] - lower[at] * d[k - 1, n]) * scale
            for n in range(width):
                out[nk - 1 + H, j, start + n] = d[nk - 1, n]
            for k in range(nk - 2, -1, -1):
                above, level = out[k + H + 1, j, start:], out[k + H, j, start:]
                for n in range(width):
                    level[n] = d[k, n] - c[k, n] * above[n]

    @kernel
    def saturation(t, q, p, out):
        nk, nj, ni = _domain(t)
        for row in prange(nk * nj):
            k, j = _row(row, nj)
            for n in range(ni):
                at = k, j, n + H
                kelvin = t[at] * real(50) + real(200)
                es = real(611) * np.exp(real(17.5) * (kelvin - real(273)) / (kelvin - real(32)))
                qs = real(0.622) * es / (p[at] * real(1e5) - real(0.378) * es)
                vapour = q[at] * real(0.01)
                if vapour > qs:
                    out[at] = (vapour - qs) / (real(1) + qs * np.log(p[at] + real(1)))
                else:
                    out[at] = qs ** real(0.3)

    @kernel
    def advection(a, u, v, w, out):
        nk, nj, ni = _domain(a)
        for row in prange(nk * nj):
            k, j = _row(row, nj)
            for n in range(ni):
                i = n + H
                x = _flux(a, u, k, j, i + 1, 0, 0, 1) - _flux(a, u, k, j, i, 0, 0, 1)
                y = _flux(a, v, k, j + 1, i, 0, 1, 0) - _flux(a, v, k, j, i, 0, 1, 0)
                z = _flux(a, w, k + 1, j, i, 1, 0, 0) - _flux(a, w, k, j, i, 1, 0, 0)
                out[k, j, i] = a[k, j, i] - real(0.002) * (x + y + z)

    @kernel
    def momentum(u, v, w, p, rho, viscosity, coriolis, du, dv):
        nk, nj, ni = _domain(u)
        for row in prange(nk * nj):
            k, j = _row(row, nj)
            for n in range(ni):
                i = n + H
                spin, shear = _corner(u, v, viscosity, coriolis, k, j, i)
                spin_n, shear_n = _corner(u, v, viscosity, coriolis, k, j + 1, i)
                spin_e, shear_e = _corner(u, v, viscosity, coriolis, k, j, i + 1)
                here = _centre(u, v, viscosity, k, j, i)
                north = spin * (v[k, j, i] + v[k, j, i - 1])
                north += spin_n * (v[k, j + 1, i] + v[k, j + 1, i - 1])
                east = spin * (u[k, j, i] + u[k, j - 1, i])
                east += spin_e * (u[k, j, i + 1] + u[k, j - 1, i + 1])
                x = here - _centre(u, v, viscosity, k, j, i - 1) - (shear_n - shear)
                y = here - _centre(u, v, viscosity, k, j - 1, i) + (shear_e - shear)
                du[k, j, i] = x + real(0.25) * north - _forces(u, w, p, rho, k, j, i, 0, 1)
                dv[k, j, i] = y - real(0.25) * east - _forces(v, w, p, rho, k, j, i, 1, 0)

    @kernel
    def warm_rain(t, q, p, heat, rain):
        nk, nj, ni = _domain(t)
        blocks = -(-ni // _COLUMNS)
        for block in prange(nj * blocks):
            j, start, width = _block(block, blocks, ni)
            for k in range(nk - 1 + H, H - 1, -1):
                for i in range(start, start + width):
                    at = k, j, i
                    cloud, warm = real(0), t[at]
                    excess = q[at] - warm * warm * warm / p[at]
                    residual = max(excess, real(0))
                    while residual * residual > real(1e-8):
                        cloud += residual / (real(1) + real(1.2) * warm * warm / p[at])
                        warm = t[at] + real(0.4) * cloud
                        residual = q[at] - cloud - warm * warm * warm / p[at]
                    falling = rain[k + 1, j, i]
                    if k == nk - 1 + H:
                        rain[at], heat[at] = real(0.1) * cloud, warm
                    elif excess < 0:
                        lost = min(falling, real(-0.2) * excess * falling)
                        rain[at], heat[at] = falling - lost, t[at] - real(0.4) * lost
                    else:
                        made = real(0.1) * max(cloud - real(0.2), real(0))
                        rain[at], heat[at] = falling + real(0.05) * cloud * falling + made, warm

    every = copy, seven_point, horizontal_diffusion, tridiagonal, saturation
    return {each.__name__: each for each in (*every, advection, momentum, warm_rain)}


_COLUMNS = 256
_helper = numba.njit(forceinline=True, fastmath=True, error_model="numpy")
_c = np.float32  # exact for the literals below, and never wider than the fields


@_helper
def _domain(a):
    return a.shape[0] - 2 * H, a.shape[1] - 2 * H, a.shape[2] - 2 * H


@_helper
def _row(row, nj):
    k, j = divmod(np.int64(row), nj)
    return k + H, j + H


@_helper
def _block(block, blocks, ni):
    j, n = divmod(np.int64(block), blocks)
    start = np.int64(np.uint32(n * _COLUMNS))
    return j + H, start + H, min(_COLUMNS, ni - start)


@_helper
def _around(a, k, j, i):
    return a[k, j, i + 1] + a[k, j, i - 1] + a[k, j + 1, i] + a[k, j - 1, i]


@_helper
def _limited(a, k, j, i, dj, di):
    slope = a[k, j + dj, i + di] - a[k, j, i]
    flux = _c(4) * slope - (_around(a, k, j + dj, i + di) - _around(a, k, j, i))
    return _c(0) if flux * slope > 0 else flux


@_helper
def _flux(a, speed, k, j, i, dk, dj, di):
    m1, p0 = a[k - dk, j - dj, i - di], a[k, j, i]
    m2, p1 = a[k - 2 * dk, j - 2 * dj, i - 2 * di], a[k + dk, j + dj, i + di]
    m3, p2 = a[k - 3 * dk, j - 3 * dj, i - 3 * di], a[k + 2 * dk, j + 2 * dj, i + 2 * di]
    centred = _c(37) * (p0 + m1) - _c(8) * (p1 + m2) + (p2 + m3)
    damping = _c(10) * (p0 - m1) - _c(5) * (p1 - m2) + (p2 - m3)
    return speed[k, j, i] * centred - abs(speed[k, j, i]) * damping


@_helper
def _corner(u, v, viscosity, coriolis, k, j, i):
    vorticity = v[k, j, i] - v[k, j, i - 1] - u[k, j, i] + u[k, j - 1, i]
    shear = _c(0.5) * (viscosity[k, j, i] + viscosity[k, j - 1, i - 1]) * vorticity
    return vorticity + coriolis[k, j, i], shear


@_helper
def _centre(u, v, viscosity, k, j, i):
    """Stretching less kinetic energy."""
    west, east, south, north = u[k, j, i], u[k, j, i + 1], v[k, j, i], v[k, j + 1, i]
    energy = _c(0.25) * (west * west + east * east + south * south + north * north)
    return viscosity[k, j, i] * (east - west + north - south) - energy


@_helper
def _forces(a, w, p, rho, k, j, i, dj, di):
    """Vertical advection and the pressure gradient."""
    below = (w[k, j, i] + w[k, j - dj, i - di]) * (a[k, j, i] - a[k - 1, j, i])
    above = (w[k + 1, j, i] + w[k + 1, j - dj, i - di]) * (a[k + 1, j, i] - a[k, j, i])
    gradient = (p[k, j, i] - p[k, j - dj, i - di]) / (rho[k, j, i] + rho[k, j - dj, i - di])
    return _c(0.25) * (below + above) + _c(2) * gradient
