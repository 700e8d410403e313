"""GTScript stencils that build in the background, run on index spaces, and run fast."""

from stencil_backends.build.waiting import wait_for_compilation_completion
from stencil_backends.capture import function_from_source
from stencil_backends.config.configuration import build_config
from stencil_backends.contract.errors import CompilationError, StencilWarning
from stencil_backends.gt4py_bridge.plugin import register_gt4py_backends
from stencil_dsl import _format1  # noqa: F401
from stencil_dsl._cli.report import exec_info_table
from stencil_dsl._fields.field import Field, dot, update_periodic_layers
from stencil_dsl._fields.metrics import widths
from stencil_dsl._language import words as _words
from stencil_dsl._language.words import *  # noqa: F403
from stencil_dsl._layouts.walls import Dirichlet, Neumann, Robin
from stencil_dsl._programs.program import Program
from stencil_dsl._programs.recorder import record
from stencil_dsl._scalars.control import host_call, iterate
from stencil_dsl._scalars.values import Parameter, Scalar
from stencil_dsl._stencils.static import StaticStencil
from stencil_dsl._stencils.stencil import Stencil, stencil
from stencil_indices import (
    Bounded,
    Flat,
    I,
    IndexSpace,
    Indices,
    J,
    K,
    Periodic,
    ProductSet,
    RemovedDimension,
    UnionCartesian,
    UnitRange,
    stencil_args,
    translate_to_memory_index_convention,
)

# fmt: off
__all__ = [
    "Bounded", "CompilationError", "Dirichlet", "Field", "Flat", "I", "IndexSpace", "Indices", "J",
    "K", "Neumann", "Parameter", "Periodic", "ProductSet", "RemovedDimension", "Robin", "Scalar",
    "StaticStencil", "Stencil", "StencilWarning", "UnionCartesian", "UnitRange", "build_config",
    "dot", "exec_info_table", "function_from_source", "host_call", "iterate", "record",
    "register_gt4py_backends", "stencil", "stencil_args", "translate_to_memory_index_convention",
    "update_periodic_layers", "wait_for_compilation_completion", "widths",
]
# fmt: on
__all__ += _words.__all__

# A pickle names a class or a function by its `__module__`, and a constant by that of its class.
# With this package there, the modules behind it are free to move.
for _each in (
    *map(globals().get, __all__),
    Program,
    *map(type, (I, RemovedDimension, _words.PARALLEL)),
):
    if callable(_each) and _each.__module__.startswith("stencil_"):
        _each.__module__ = __name__


def __getattr__(name: str) -> object:
    """`stencil_dsl.io` is imported when it is first used."""
    if name == "io":
        return __import__(f"{__name__}.{name}", fromlist=["*"])
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
