"""The stretched axis, which is the first dimension: a tridiagonal solve for each mode.

With the cells' widths w, the conductances c = 1 / (the distance to the next centre) and a mode's
eigenvalue λ, row k is

    c[k] (u[k] - u[k+1]) + c[k-1] (u[k] - u[k-1]) + λ w[k] u[k] = -w[k] f[k]

Elimination makes its pivot c[k] + e[k], where e[k] = λ w[k] + g[k-1] e[k-1] and the gain g[k] is
c[k] over the pivot. Unlike the usual recurrence this subtracts nothing, so a tiny λ or a thin cell
loses no digits. The sweeps are then

    y[k] = w[k] f[k] + g[k-1] y[k-1]        u[k] = g[k] (u[k+1] - y[k] / c[k])
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stencil_backends.config.machine import caches
from stencil_backends.contract.arrays import device_of
from stencil_backends.contract.kernel import Array
from stencil_dsl._interop.values import on_device
from stencil_dsl._solvers.blocks import Block, cut, for_each, real_view
from stencil_dsl._solvers.modes import Ends

_ROWS_IN_CACHE = 8
"""A step of a sweep touches four rows. They are as long as half the cache allows, since each
operation on one takes the GIL."""


class Tridiagonal:
    """Solves in place in `values`, whose modes have these `eigenvalues` along the other two."""

    def __init__(
        self,
        values: Array,
        widths: NDArray[Any],
        ends: Ends,
        eigenvalues: Sequence[NDArray[Any]],
        is_singular: bool,
    ) -> None:
        reals = real_view(values)
        self._rows = reals.reshape(len(widths), math.prod(reals.shape[1:]))
        self._widths = widths
        # Beyond the last centre, the distance is that to the wall.
        self._gaps = (widths + np.append(widths[1:], 0)) / 2
        self._is_singular = is_singular
        """Whether the first column is the constant mode, which has no last pivot."""
        shifts = np.add.outer(*eigenvalues).repeat(1 + (values.dtype.kind == "c"))
        gains = _gains(widths, self._gaps, ends, shifts, reals.dtype)
        self._gains = on_device(gains, device_of(values))
        self._blocks = cut(self._rows, [0], len(widths) * caches().near // _ROWS_IN_CACHE)

    def solve(self, threads: int) -> None:
        device = device_of(self._rows)
        if self._is_singular:
            with np.errstate(all="ignore"):
                constant = self._integrated(on_device(self._rows[:, 0], None))
        for_each(self._blocks, self._sweep, threads)
        if self._is_singular:
            self._rows[:, 0] = on_device(constant, device)

    def _sweep(self, block: Block, workers: int) -> None:
        rows, gains = self._rows[block], self._gains[block]
        levels = [(rows[k], gains[k]) for k in range(len(self._widths))]
        carried = gains[0] * 0
        for (row, gain), width in zip(levels, self._widths.tolist(), strict=True):
            row *= width
            row += carried
            np.multiply(row, gain, out=carried)
        above = 0
        for (row, gain), gap in zip(levels[::-1], self._gaps[::-1].tolist(), strict=True):
            row *= -gap
            row += above
            row *= gain
            above = row

    def _integrated(self, source: NDArray[Any]) -> NDArray[Any]:
        """The solution of mean zero for `source` less its mean, found in double precision."""
        widths = self._widths
        flux = np.cumsum(widths * (source - np.average(source, weights=widths)))
        profile = np.append(0, np.cumsum(flux * self._gaps)[:-1])
        return np.asarray(profile - np.average(profile, weights=widths), source.dtype)


def _gains(
    widths: NDArray[Any], gaps: NDArray[Any], ends: Ends, shifts: NDArray[Any], dtype: np.dtype[Any]
) -> NDArray[Any]:
    """Found in double precision, a level at a time."""
    gains = np.zeros((len(widths), len(shifts)), dtype)
    passed_on: Any = 2 / widths[0] * ends[0]
    for k, (width, gap) in enumerate(zip(widths, gaps, strict=True)):
        excess = shifts * width + passed_on
        pivot = excess * gap + (k < len(widths) - 1 or ends[1])
        gain = np.divide(1, pivot, out=np.zeros_like(pivot), where=pivot > 0)
        gains[k], passed_on = gain, gain * excess
    return gains
