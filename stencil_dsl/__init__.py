"""GTScript stencils that build in the background, run on index spaces, and run fast."""

from stencil_backends.build import wait_for_compilation_completion
from stencil_backends.capture import function_from_source
from stencil_backends.config import build_config
from stencil_backends.errors import CompilationError, StencilWarning
from stencil_backends.plugin import register_gt4py_backends
from stencil_dsl import _words
from stencil_dsl._cli_report import exec_info_table
from stencil_dsl._field import Field, dot, update_periodic_layers
from stencil_dsl._parameter import Parameter
from stencil_dsl._program import record
from stencil_dsl._static import StaticStencil
from stencil_dsl._stencil import Stencil, stencil
from stencil_dsl._walls import Dirichlet, Neumann
from stencil_dsl._words import *  # noqa: F403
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

__all__ = [
    "Bounded",
    "CompilationError",
    "Dirichlet",
    "Field",
    "Flat",
    "I",
    "IndexSpace",
    "Indices",
    "J",
    "K",
    "Neumann",
    "Parameter",
    "Periodic",
    "ProductSet",
    "RemovedDimension",
    "StaticStencil",
    "Stencil",
    "StencilWarning",
    "UnionCartesian",
    "UnitRange",
    "build_config",
    "dot",
    "exec_info_table",
    "function_from_source",
    "record",
    "register_gt4py_backends",
    "stencil",
    "stencil_args",
    "translate_to_memory_index_convention",
    "update_periodic_layers",
    "wait_for_compilation_completion",
]
__all__ += _words.__all__
