"""The runtime's sources, and the structures that they and generated code declare."""

import functools
from collections.abc import Mapping
from pathlib import Path

from stencil_backends.contract.geometry import Box
from stencil_backends.contract.interface import Interface
from stencil_backends.contract.kernel import Array
from stencil_backends.cpu.footprint import BOX_MEMBERS, field_members
from stencil_backends.native.addresses import box_addresses
from stencil_backends.native.structs import Struct, declared

_HERE = Path(__file__).parent
_FILES = (
    _HERE / "runtime.c",
    _HERE.with_name("kernel.h"),
    _HERE.parents[1] / "native" / "tiles.h",
    *(
        _HERE / f"{name}.h"
        for name in ("arrays", "interrupts", "trials", "moves", "groups", "chains")
    ),
)

SOURCES = {path.name: path.read_text(encoding="utf-8") for path in _FILES}

sd_move = declared(SOURCES["kernel.h"], "sd_move")
sd_task = declared(SOURCES["runtime.c"], "sd_task")
sd_call = declared(SOURCES["runtime.c"], "sd_call")
sd_reckoning = declared(SOURCES["runtime.c"], "sd_reckoning")
sd_chain = declared(SOURCES["chains.h"], "sd_chain")
sd_python = declared(SOURCES["arrays.h"], "sd_python")
sd_trials = declared(SOURCES["trials.h"], "sd_trials")
sd_part = declared(SOURCES["groups.h"], "sd_part")
sd_stretch = declared(SOURCES["groups.h"], "sd_stretch")
sd_group = declared(SOURCES["groups.h"], "sd_group")
_struct = functools.cache(Struct)


def arguments_for(interface: Interface, arrays: Mapping[str, Array], box: Box) -> list[int]:
    i, j = box.frame or ((0, box.domain[0]), (0, box.domain[1]))
    words = _struct("".join(BOX_MEMBERS))(size=box.domain, frame=(*i, *j))
    for own in box_addresses(interface, arrays, box).values():
        field = _struct(field_members("void", len(own.strides)))
        words += field(at=own.first, levels=own.levels, stride=own.strides)
    return words
