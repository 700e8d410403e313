"""Typed IR as bytes: what a kernel keeps of its stencil, and what a build can start from."""

import pickle
from dataclasses import replace
from typing import Any

from stencil_backends.contract import ir
from stencil_backends.contract.digests import digest
from stencil_backends.contract.errors import Site


def pack(stencil: ir.Stencil) -> bytes:
    """Inner statements go first, so that pickle need not recurse along an `elif` chain."""
    every = [statement for block in stencil.blocks for statement in ir.statements(block.body)]
    return pickle.dumps((every[::-1], stencil))


def unpack(data: bytes) -> ir.Stencil:
    stencil: ir.Stencil = pickle.loads(data)[1]
    return stencil


class StoredStencil:
    """A `Source` that needs no frontend, such as the result of a pass over a kernel's IR."""

    def __init__(self, stencil: ir.Stencil) -> None:
        self.name, self.data = stencil.name, pack(stencil)
        # Equal values need not have equal pickles.
        outline: list[object] = [replace(stencil, blocks=())]
        size: Any = len
        for block in stencil.blocks:
            outline.append(replace(block, body=()))
            outline += (ir.map_bodies(each, size) for each in ir.statements(block.body))
        self.digest = digest(*outline)

    def locate(self, site: Site) -> str:
        return f"    {site.text}"
