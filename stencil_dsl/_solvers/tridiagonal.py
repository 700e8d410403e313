"""The stretched axis, which is the first dimension: a tridiagonal solve for each mode."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stencil_backends import registry
from stencil_backends.capture import capture
from stencil_backends.config.configuration import settings_for
from stencil_backends.contract import storage
from stencil_backends.contract.arrays import device_of, on_device
from stencil_backends.contract.geometry import Box
from stencil_backends.contract.kernel import Array, Workload
from stencil_dsl._solvers.blocks import real_view
from stencil_dsl._solvers.modes import Ends
from stencil_dsl._solvers.sweep import poisson_sweep

_NUMPY_COLUMNS = 2048
"""So many are swept at once on `numpy`, where each temporary is as large as the box."""


class Tridiagonal:
    """Solves in place in `values`, whose modes have these `eigenvalues` along the other two.

    The solution is divided by `growth`. If it `is_singular`, the first mode is the constant one,
    and no wall fixes it.
    """

    def __init__(
        self,
        values: Array,
        widths: NDArray[Any],
        ends: Ends,
        eigenvalues: Sequence[NDArray[Any]],
        growth: int,
        is_singular: bool,
        backend: str,
    ) -> None:
        self._values, self._widths, self._is_singular = values, widths, is_singular
        self._gaps = (widths + np.append(widths[1:], 0)) / 2  # the last one ends on the wall
        device, reals = device_of(values), real_view(values)
        shifts = np.add.outer(*eigenvalues).repeat(1 + (values.dtype.kind == "c"))
        is_open = np.append(np.ones(len(widths) - 1), ends[1])
        tables = {"shift": shifts[None].T, "width": widths, "gap": self._gaps, "is_open": is_open}
        self._arrays = {name: on_device(table, device) for name, table in tables.items()}
        self._arrays["u"] = reals.reshape(len(widths), 1, len(shifts)).T
        self._scalars = {"bottom": ends[0] * 2 / widths[0], "scale": 1 / growth}
        definition = capture(poisson_sweep, float_type=reals.dtype.name, int_type="int64")
        settings = settings_for(_sweeping_backend(backend))
        self._build = registry.start_build(definition, settings)
        self._batches = _batches(len(shifts), settings.backend)
        self._sweep: Callable[[], object] | None = None

    def prepare(self) -> Callable[[], object]:
        """Wait for the stencil. The result runs it."""
        if self._sweep is None:
            kernel = self._build.result()
            arrays = {use.name: self._arrays[use.name] for use in kernel.interface.used_fields}
            scalars = tuple(self._scalars[use.name] for use in kernel.interface.used_scalars)
            boxes = [
                Box((n, 1, len(self._widths)), tuple((name, (start, 0, 0)) for name in arrays))
                for start, n in self._batches
            ]
            launch = kernel.bind(Workload(arrays, boxes))
            self._sweep = functools.partial(launch, tuple(arrays.values()), scalars)
        return self._sweep

    def solve(self, threads: int) -> None:
        if self._is_singular:
            constant = self._integrated(on_device(self._values[:, 0, 0], None))
        self.prepare()()
        if self._is_singular:
            self._values[:, 0, 0] = on_device(constant, device_of(self._values))

    def _integrated(self, source: NDArray[Any]) -> NDArray[Any]:
        """The solution of mean zero, for `source` less its mean."""
        widths = self._widths
        with np.errstate(all="ignore"):
            flux = np.cumsum(widths * (source - np.average(source, weights=widths)))
            profile = np.append(0, np.cumsum(flux * self._gaps)[:-1]) * self._scalars["scale"]
            return np.asarray(profile - np.average(profile, weights=widths), source.dtype)


def _sweeping_backend(backend: str) -> str:
    """One that needs no more than the fields' `backend` does, and builds in about a second."""
    if backend in ("numpy", "debug"):
        return "numpy"
    return "native:gpu" if storage.on_gpu(backend) else "native:cpu"


def _batches(columns: int, backend: str) -> list[tuple[int, int]]:
    """The first column of each box, and how many it has."""
    step = _NUMPY_COLUMNS if backend == "numpy" else max(columns, 1)
    return [(start, min(step, columns - start)) for start in range(0, columns, step)]
