"""A chain's scalars as a device holds them: a *frame* of 8-byte cells, and code for it."""

import functools
import re
import struct
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from stencil_backends.contract.arithmetic import KINDS, Evaluate
from stencil_backends.contract.kernel import Member, Scalars
from stencil_backends.contract.reckoning import Loop, Reckoning, Reduce, Repeat
from stencil_backends.native.structs import Struct, declared

HEADER = Path(__file__).with_name("scalars.h")
STATE, UNTIL, STEPS = range(3)
"""The first cells of a frame that changes. The first starts as 0, and the second names the cell
that ends the run, or the first. The third counts steps where the host cannot."""
_FORMATS = {"f": "d", "i": "q", "b": "?7x"}


def formats_of(dtypes: Sequence[str]) -> list[str]:
    """How such scalars are packed."""
    return [_FORMATS[dtype[0]] for dtype in dtypes]


class Frame:
    """Each launch finds its scalars side by side. So a slot may have several cells."""

    def __init__(self, members: Sequence[Member], dtypes: Sequence[Sequence[str]]) -> None:
        """`dtypes` has those of each member's scalars."""
        reckonings = [member.work for member in members if isinstance(member.work, Reckoning)]
        self.changes = bool(reckonings)
        self._first = STEPS + 1 if self.changes else 0
        self._slots: list[int] = []
        self._dtypes: list[str] = []
        self.cells = defaultdict[int, list[int]](list)
        self.starts: list[int] = []
        """Each member's first cell."""
        for member, own in zip(members, dtypes, strict=True):
            self.starts.append(self.size)
            for slot, dtype in zip(member.scalars, own, strict=True):
                self._add(slot, dtype)
        self._results: dict[int, int] = {}
        for reckoning in reckonings:
            self._add_those_of(reckoning)
        self._struct = struct.Struct("=" + "q" * self._first + "".join(formats_of(self._dtypes)))
        self.back = _jumps(members)
        """By the position of a member that may repeat, that of the one which its loop follows."""

    @property
    def size(self) -> int:
        return self._first + len(self._slots)

    def values(self, scalars: Scalars) -> list[Any]:
        return [scalars[slot] for slot in self._slots]

    def pack(self, scalars: Scalars, until: int | None = None) -> bytes:
        first = (0, STATE if until is None else self._results[until], 0)[: self._first]
        return self._struct.pack(*first, *self.values(scalars))

    def unpack(self, memory: Any, scalars: Any) -> None:
        """Put what was computed into the slots."""
        values = self._struct.unpack_from(memory)
        for slot, cell in self._results.items():
            scalars[slot] = values[cell]

    def code(self, evaluations: Sequence[Evaluate]) -> tuple[list[int], list[Evaluate]]:
        """The words of `sd_instruction`s, and the op of each."""
        pairs = [(op, cell) for op in evaluations for cell in self.cells[op.target]]
        return [w for pair in pairs for w in self._instruction(*pair)], [op for op, _ in pairs]

    def _add(self, slot: int, dtype: str) -> None:
        self.cells[slot].append(self.size)
        self._slots.append(slot)
        self._dtypes.append(dtype)

    def _add_those_of(self, reckoning: Reckoning) -> None:
        reductions = reckoning.finish.reductions if reckoning.finish else ()
        ops: list[Reduce | Evaluate] = [*reductions, *reckoning.evaluations]
        results = [(op.target, op.kind) for op in ops]
        read = [p for op in reckoning.evaluations for p in zip(op.operands, op.kinds, strict=True)]
        read += [(reckoning.turn.until, bool)] if isinstance(reckoning.turn, Repeat) else []
        for slot, kind in (*results, *read):
            if slot not in self.cells:
                self._add(slot, KINDS[kind])
        self._results |= {slot: self.cells[slot][0] for slot, _ in results}

    def _instruction(self, op: Evaluate, target: int) -> list[int]:
        operations, instruction = _declarations()
        dtype = np.dtype(op.destination.dtype if op.destination else KINDS[op.kind])
        return instruction(
            operation=operations.index(op.name.upper()),
            target=target,
            a=self.cells[op.operands[0]][0],
            b=self.cells[op.operands[-1]][0],
            a_is_float=KINDS[op.kinds[0]] == "float64",
            b_is_float=KINDS[op.kinds[-1]] == "float64",
            is_lenient=op.is_lenient,
            gives_float=dtype.kind == "f",
            bits=1 if dtype.kind == "b" else 8 * dtype.itemsize,
        )


def explain(op: Evaluate, scalars: Any) -> NoReturn:
    """Raise what Python does for an op that has failed on a device."""
    scalars.evaluate(op)
    raise OverflowError(f"The result of '{op.name}' is out of range on the device.")


def _jumps(members: Sequence[Member]) -> dict[int, int]:
    jumps, open_loops = {}, []
    for position, (work, *_) in enumerate(members):
        if isinstance(work, Reckoning) and isinstance(work.turn, Loop):
            open_loops.append(position)
        elif isinstance(work, Reckoning) and work.turn:
            jumps[position] = open_loops.pop()
    return jumps


@functools.cache
def _declarations() -> tuple[list[str], Struct]:
    text = HEADER.read_text(encoding="utf-8")
    return [*dict.fromkeys(re.findall(r"DO_(\w+)", text))], declared(text, "sd_instruction")
