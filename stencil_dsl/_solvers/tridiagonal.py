"""The stretched axis, which is the first dimension: a tridiagonal solve for each mode."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stencil_backends import registry
from stencil_backends.capture import capture
from stencil_backends.config.configuration import settings_for
from stencil_backends.contract.arrays import device_of
from stencil_backends.contract.geometry import Box
from stencil_backends.contract.kernel import Array, Launch, Workload
from stencil_dsl._interop.values import on_device
from stencil_dsl._solvers.blocks import real_view
from stencil_dsl._solvers.modes import Ends
from stencil_dsl._solvers.sweep import poisson_sweep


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
        backend = "native:cpu" if device is None else "native:gpu"
        self._build = registry.start_build(definition, settings_for(backend))
        self._bound: tuple[Launch, tuple[Array, ...], tuple[float, ...]] | None = None

    def prepare(self) -> tuple[Launch, tuple[Array, ...], tuple[float, ...]]:
        """Wait for the stencil. The result is its launch, and the arguments of that."""
        if self._bound is None:
            kernel, shape = self._build.result(), self._arrays["u"].shape
            arrays = {use.name: self._arrays[use.name] for use in kernel.interface.used_fields}
            scalars = tuple(self._scalars[use.name] for use in kernel.interface.used_scalars)
            box = Box(shape, tuple((name, (0, 0, 0)) for name in arrays))
            launch = kernel.bind(Workload(arrays, [box] if math.prod(shape) else []))
            self._bound = launch, tuple(arrays.values()), scalars
        return self._bound

    def solve(self, threads: int) -> None:
        launch, arrays, scalars = self.prepare()
        if self._is_singular:
            constant = self._integrated(on_device(self._values[:, 0, 0], None))
        launch(arrays, scalars)
        if self._is_singular:
            self._values[:, 0, 0] = on_device(constant, device_of(self._values))

    def _integrated(self, source: NDArray[Any]) -> NDArray[Any]:
        """The solution of mean zero, for `source` less its mean."""
        widths = self._widths
        with np.errstate(all="ignore"):
            flux = np.cumsum(widths * (source - np.average(source, weights=widths)))
            profile = np.append(0, np.cumsum(flux * self._gaps)[:-1]) * self._scalars["scale"]
            return np.asarray(profile - np.average(profile, weights=widths), source.dtype)
