"""Index sets, index spaces, the conventions between them, and their split over ranks."""

from stencil_indices import pickles  # noqa: F401
from stencil_indices.arguments import stencil_args, translate_to_memory_index_convention
from stencil_indices.axes import Axis, AxisIndex, I, J, K
from stencil_indices.grid import Indices
from stencil_indices.sets import PointSet, ProductSet, UnionCartesian, UnitRange
from stencil_indices.spaces import IndexSpace, RemovedDimension
from stencil_indices.topology import Bounded, Flat, Periodic

__all__ = [
    "Axis",
    "AxisIndex",
    "Bounded",
    "Flat",
    "I",
    "IndexSpace",
    "Indices",
    "J",
    "K",
    "Periodic",
    "PointSet",
    "ProductSet",
    "RemovedDimension",
    "UnionCartesian",
    "UnitRange",
    "stencil_args",
    "translate_to_memory_index_convention",
]
