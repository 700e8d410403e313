"""stencil-dsl and its peers behind one interface: build a kernel, make an array, bind the two."""

import ctypes
import functools
import os
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from . import gt4py_peers
from .cases import HALO, Case, Kernel

OURS = "native:cpu"
GT4PY = ("gt:cpu_ifirst", "gt:cpu_kfirst", "dace:cpu", "dace:cpu_kfirst")
PEERS = (*GT4PY, "numba", "devito")


@dataclass(frozen=True)
class Array:
    handle: Any  # what the contestant's kernels take
    data: np.ndarray  # the same memory with its layers, indexed [i, j, k]


class Contestant(Protocol):
    def layout(self, case: Case) -> str | None:
        """A name for its kind of array, which others may share; None if it sits the case out."""

    def allocate(self, case: Case) -> Array: ...

    def build(self, kernel: Kernel, dtype: np.dtype) -> Any:
        """The compiled kernel, or None if it cannot be expressed."""

    def bind(self, built: Any, case: Case, arguments: dict[str, Any]) -> Callable[[], object]:
        """The cheapest way that there is to call the kernel again and again."""


def contestant(name: str, cache: Path) -> Contestant:
    if name in GT4PY:
        return _Gt4py(name, cache)
    return {OURS: _Ours, "numba": _Numba, "devito": _Devito}[name](cache)


def our_stencil(kernel: Kernel, dtype: np.dtype, **options):
    from stencil_dsl import build_config, stencil

    with build_config.override(float_type=dtype.type):
        built = stencil(kernel.definition, dtypes={"real": dtype.type}, **options)
    built.wait()
    return built


def _zeros(case: Case, order: str) -> np.ndarray:
    shape = [case.covering["IJK".index(axis)] for axis in order]
    return np.zeros(shape, case.dtype).transpose([order.index(axis) for axis in "IJK"])


@dataclass(frozen=True)
class _Ours:
    """Through the ordinary call, with all its checks."""

    cache: Path

    def layout(self, case):
        return OURS

    def allocate(self, case):
        from stencil_dsl import Bounded, Field, I, Indices, J, K

        indices = Indices.regular(*(Bounded(size, ghosts=HALO) for size in case.shape))
        if case.order is None:
            field = Field(indices, (I, J, K), dtype=case.dtype, backend=OURS)
        else:
            field = Field(indices, (I, J, K), _zeros(case, case.order))
        return Array(field, field.data)

    def build(self, kernel, dtype):
        return our_stencil(kernel, dtype, backend=OURS)

    def bind(self, built, case, arguments):
        fields = list(arguments.values())
        return functools.partial(built, fields[0].indices, fields[0].index_space, *fields)


@dataclass(frozen=True)
class _Gt4py:
    backend: str
    cache: Path

    def layout(self, case):
        from gt4py.storage.cartesian import layout_registry

        ranks = layout_registry.from_name(self.backend)["layout_map"](("I", "J", "K"))
        return case.order or "".join(axis for _, axis in sorted(zip(ranks, "IJK", strict=True)))

    def allocate(self, case):
        array = _zeros(case, self.layout(case))
        return Array(array, array)

    def build(self, kernel, dtype):
        return gt4py_peers.build(kernel.definition, self.backend, dtype, self.cache)

    def bind(self, built, case, arguments):
        return gt4py_peers.bind(built, case.shape, arguments)


@dataclass(frozen=True)
class _Numba:
    cache: Path

    def layout(self, case):
        return "KJI" if case.order is None else None

    def allocate(self, case):
        array = _zeros(case, "KJI")
        return Array(array, array)

    def build(self, kernel, dtype):
        os.environ["NUMBA_CACHE_DIR"] = os.fspath(self.cache / "numba")
        # A second pool of spinning threads would slow everyone down.
        os.environ.setdefault("NUMBA_THREADING_LAYER_PRIORITY", "omp tbb workqueue")
        import numba

        from .numba_kernels import kernels

        built = kernels(dtype)[kernel.name]
        built.compile((numba.from_dtype(dtype)[:, :, ::1],) * len(kernel.roles))
        if numba.get_num_threads() and numba.threading_layer() == "omp":
            # Numba turns nesting on for the process, so DaCe's inner loops would start threads.
            pool = ctypes.CDLL(sys.modules["numba.np.ufunc.omppool"].__file__)
            pool.omp_set_max_active_levels(1)
        return built

    def bind(self, built, case, arguments):
        return functools.partial(built, *(array.T for array in arguments.values()))


@dataclass(frozen=True)
class _Devito:
    """With its default optimisations, and past its Python layer, which takes a millisecond."""

    cache: Path

    def layout(self, case):
        return "devito" if case.order is None else None

    def allocate(self, case, name="field"):
        import devito

        grid = _devito_grid(case.shape[::-1], case.dtype)
        function = devito.Function(name=name, grid=grid, space_order=HALO)
        return Array(function, np.asarray(function.data_with_halo).T)

    def build(self, kernel, dtype):
        import devito

        from .devito_kernels import EQUATIONS

        if kernel.name not in EQUATIONS:
            return None
        # It works out a spacing that no kernel uses, also for an axis with one point.
        warnings.filterwarnings("ignore", "divide by zero", module="devito")
        devito.configuration["language"] = "openmp"
        devito.configuration["log-level"] = "ERROR"
        model = Case("model", (8, 8, 8), dtype.name)
        functions = [self.allocate(model, name).handle for name in kernel.roles]
        operator = devito.Operator(EQUATIONS[kernel.name](*functions))
        return operator, operator.cfunction

    def bind(self, built, case, arguments):
        operator, function = built
        values = operator.arguments(**arguments)
        return functools.partial(function, *(values[each.name] for each in operator.parameters))


@functools.cache
def _devito_grid(shape, dtype):
    import devito

    return devito.Grid(shape, dtype=np.dtype(dtype).type)
