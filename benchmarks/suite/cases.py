"""What is measured: the kernels' arguments, and the sizes, types, threads and layouts."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from . import definitions

HALO = 3


@dataclass(frozen=True)
class Kernel:
    definition: Callable
    outputs: int = 1
    levels: int = 1  # the fewest on which it is defined
    # The share of points at which rounding may decide a branch that the result jumps across.
    undecided: float = 0.0

    @property
    def name(self) -> str:
        return self.definition.__name__

    @property
    def roles(self) -> dict[str, str]:
        """For each parameter, a name for its array. Kernels share arrays, to save memory."""
        names = list(inspect.signature(self.definition).parameters)
        inputs = [name for name in names[: -self.outputs] if name != "diag"]
        roles = {name: f"input {n}" for n, name in enumerate(inputs)}
        roles |= {name: f"output {n}" for n, name in enumerate(names[-self.outputs :])}
        return {name: roles.get(name, name) for name in names}


_FIVE = (
    Kernel(definitions.copy),
    Kernel(definitions.seven_point),
    Kernel(definitions.horizontal_diffusion),
    Kernel(definitions.tridiagonal, levels=2),
    Kernel(definitions.saturation, undecided=1e-5),
)
_MORE = (
    Kernel(definitions.advection),
    Kernel(definitions.momentum, outputs=2),
    Kernel(definitions.warm_rain, outputs=2, levels=2),
)
KERNELS = {kernel.name: kernel for kernel in _FIVE + _MORE}
BASIC = tuple(kernel.name for kernel in _FIVE)


@dataclass(frozen=True)
class Case:
    name: str
    shape: tuple[int, int, int]
    dtype: str = "float64"
    threads: int | None = None  # all
    # Axes from the largest stride to the smallest, or None to let everyone have their own.
    order: str | None = None
    kernels: tuple[str, ...] = tuple(KERNELS)

    @property
    def points(self) -> int:
        return math.prod(self.shape)

    @property
    def covering(self) -> tuple[int, ...]:
        return tuple(size + 2 * HALO for size in self.shape)

    def runs(self, kernel: Kernel) -> bool:
        return kernel.name in self.kernels and self.shape[2] >= kernel.levels

    def traffic(self, kernel: Kernel) -> int:
        """The bytes that must move: every field once."""
        return len(kernel.roles) * self.points * np.dtype(self.dtype).itemsize

    def values(self, role: str) -> np.ndarray:
        """Uniform in [0.5, 1.5), or in [4, 5) for a diagonal; the same in every run."""
        random = np.random.default_rng(list(role.encode()))
        values = random.random(self.covering[::-1], self.dtype).T
        values += 4.0 if role == "diag" else 0.5
        return values

    def __str__(self) -> str:
        threads = "all threads" if self.threads is None else f"{self.threads} thread"
        layout = "own layouts" if self.order is None else f"arrays in {self.order} order"
        return f"{self.name}: {'×'.join(map(str, self.shape))}, {self.dtype}, {threads}, {layout}"


_LARGE, _CACHED = (256, 256, 80), (32, 32, 32)
CASES = {
    case.name: case
    for case in (
        Case("large", _LARGE),
        Case("float32", _LARGE, "float32"),
        Case("one_thread", _LARGE, threads=1),
        Case("c_order", _LARGE, order="IJK"),
        Case("cached", _CACHED),
        Case("cached_float32", _CACHED, "float32", threads=1),
        Case("slice", (8192, 1, 80)),
        Case("plane", (1024, 1024, 1)),
        # All eight kernels in all layouts would need more than 20 GB.
        Case("huge", (1024, 640, 80), kernels=BASIC),
    )
}
