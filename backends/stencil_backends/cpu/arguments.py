"""The structure `arguments` of a kernel: generated code declares it, and a call fills it."""

import functools
from collections.abc import Mapping

from stencil_backends.contract.geometry import Box
from stencil_backends.contract.interface import Interface
from stencil_backends.contract.kernel import Array
from stencil_backends.native.addresses import box_addresses
from stencil_backends.native.structs import Struct

BOX_MEMBERS = ("int64_t size[3];", "sd_span frame[2];", "int64_t is_large;")
"""These come first, and then a structure for each field."""

_struct = functools.cache(Struct)


def field_members(c_type: str, dimensions: int) -> str:
    return f"{c_type} *at; sd_span levels; int64_t stride[{dimensions}];"


def arguments_for(
    interface: Interface, arrays: Mapping[str, Array], box: Box, is_large: bool
) -> list[int]:
    i, j = box.frame or ((0, box.domain[0]), (0, box.domain[1]))
    words = _struct("".join(BOX_MEMBERS))(size=box.domain, frame=(*i, *j), is_large=is_large)
    for own in box_addresses(interface, arrays, box).values():
        field = _struct(field_members("void", len(own.strides)))
        words += field(at=own.first, levels=own.levels, stride=own.strides)
    return words
