"""The eigenvectors of the second difference along one even axis, and the transforms to them.

lower, upper wall     transform   mode m has this many half waves
periodic              Fourier     2 m
Neumann, Neumann      DCT-II      m
Dirichlet, Dirichlet  DST-II      m + 1
Neumann, Dirichlet    DCT-IV      m + 1/2
Dirichlet, Neumann    DST-IV      m + 1/2
"""

import importlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stencil_backends.contract.arrays import device_of
from stencil_backends.contract.kernel import Array
from stencil_dsl._solvers.blocks import real_view

Ends = tuple[bool, bool]
"""Whether the lower and the upper wall are `Dirichlet`."""


@dataclass(frozen=True)
class Modes:
    """The transforms may overwrite what they are given."""

    dimension: int
    n: int
    spacing: float
    ends: Ends | None
    """`None` if the axis is periodic."""
    halves: bool = False
    """Whether this is the Fourier transform that meets real values, and keeps half the modes."""

    @property
    def count(self) -> int:
        return self.n // 2 + 1 if self.halves else self.n

    @property
    def growth(self) -> int:
        """The factor by which `forward` and `backward` together multiply. Neither divides."""
        return self.n if self.ends is None or self.n == 1 else 2 * self.n

    def eigenvalues(self) -> NDArray[np.float64]:
        """Of the negated operator. A sine keeps the small ones exact, unlike `2 - 2 cos`."""
        m = np.arange(self.count)
        waves = 2 * np.minimum(m, self.n - m) if self.ends is None else m + sum(self.ends) / 2
        return np.asarray((2 * np.sin(np.pi / 2 * waves / self.n) / self.spacing) ** 2)

    def forward(self, values: Array, workers: int) -> Array:
        return self._transform(values, workers, inverse=False)

    def backward(self, values: Array, workers: int) -> Array:
        return self._transform(values, workers, inverse=True)

    def _transform(self, values: Array, workers: int, inverse: bool) -> Array:
        if self.n == 1:
            return values
        on_host = device_of(values) is None
        library = fft_library(on_host)
        options = {"axis": self.dimension, "overwrite_x": True}
        if on_host:
            options["workers"] = workers
        if self.ends is None:
            transform = getattr(library, "i" * inverse + "r" * self.halves + "fft")
            return transform(values, self.n, norm="forward" if inverse else None, **options)
        if on_host and values.dtype.kind == "c" and self.dimension < values.ndim - 1:
            # SciPy would pass over the values twice, once for each part.
            return self._transform(real_view(values), workers, inverse).view(values.dtype)
        lower, upper = self.ends
        transform = library.dst if lower else library.dct
        if lower == upper:
            return transform(values, 3 if inverse else 2, **options)
        if on_host:
            return transform(values, 4, **options)
        # CuPy has no type IV. It is every other mode of type II, padded to twice the length.
        every_other = (slice(None),) * self.dimension + (slice(0 if lower else 1, None, 2),)
        return transform(values, 2, 2 * self.n, **options)[every_other]


def fft_library(on_host: bool) -> Any:
    return importlib.import_module("scipy.fft" if on_host else "cupyx.scipy.fft")
