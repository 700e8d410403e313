"""The last axis of an even grid: a transform, a division by the eigenvalues, and the way back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stencil_backends.contract.arrays import device_of, on_device
from stencil_backends.contract.kernel import Array
from stencil_dsl._solvers.blocks import Block, Worker, cut, for_each, real_view
from stencil_dsl._solvers.modes import Modes


class Diagonal:
    """Solves in place in `values`, whose modes have these `eigenvalues` along each dimension.

    The solution is divided by `growth`. If it `is_singular`, the first mode is the constant one,
    and no wall fixes it.
    """

    def __init__(
        self,
        values: Array,
        modes: Modes,
        eigenvalues: Sequence[NDArray[Any]],
        growth: int,
        is_singular: bool,
    ) -> None:
        self._values, self._modes = values, modes
        self._blocks = cut(values, [modes.dimension])
        self._is_singular = is_singular
        eigenvalues = [growth * each for each in eigenvalues]
        dtype = _type_that_holds(eigenvalues, values.real.dtype)
        self._eigenvalues = [on_device(-e.astype(dtype), device_of(values)) for e in eigenvalues]

    def prepare(self) -> None:
        """There is no build to wait for."""

    def solve(self, threads: int) -> None:
        for_each(self._blocks, self._solve_block, threads)

    def _solve_block(self, block: Block, worker: Worker) -> None:
        spectrum = self._modes.forward(worker.copy(self._values[block]), worker.threads)
        outer, middle, inner = (e[run] for e, run in zip(self._eigenvalues, block, strict=True))
        parts = spectrum
        if spectrum.dtype.kind == "c" and device_of(spectrum) is None:
            # NumPy would make the divisors complex, and take several times as long.
            parts, inner = real_view(spectrum), inner.repeat(2)
        parts /= outer[:, None, None] + (middle[:, None] + inner)
        if self._is_singular and not any(run.start for run in block):
            spectrum[0, 0, 0] = 0
        self._values[block] = self._modes.backward(spectrum, worker.threads)


def _type_that_holds(eigenvalues: Sequence[NDArray[Any]], dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The squares of widths may lie beyond single precision though the widths and fields do not."""
    sizes, limits = np.concatenate(eigenvalues), np.finfo(dtype)
    fits = (sizes == 0) | ((sizes > limits.tiny) & (sizes < limits.max / len(eigenvalues)))
    return dtype if fits.all() else np.dtype(np.float64)
