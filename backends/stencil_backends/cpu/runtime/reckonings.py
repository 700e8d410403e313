"""Reductions that join a chain's tiles, and the chain that computes its scalars."""

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stencil_backends.contract.arithmetic import Evaluate
from stencil_backends.contract.arrays import address
from stencil_backends.contract.geometry import Box, Triple
from stencil_backends.contract.kernel import Array, Halos, Member, Scalars
from stencil_backends.contract.reckoning import (
    Finish,
    Index,
    Loop,
    Partners,
    Reckoning,
    Reduce,
    ReduceAlong,
    Repeat,
)
from stencil_backends.cpu import tiling
from stencil_backends.cpu.footprint import Footprint, TileReach
from stencil_backends.cpu.groups.grouping import MOST_STEPS
from stencil_backends.cpu.runtime.calls import Code, TeamCall, TeamWork, TiledBox
from stencil_backends.cpu.runtime.chains import TeamChain, TeamEngine, TeamLaunch
from stencil_backends.cpu.runtime.messages import Messages
from stencil_backends.cpu.runtime.structs import sd_reckoning
from stencil_backends.native import frames
from stencil_backends.native.structs import Tables, address_of
from stencil_backends.reductions import folds, native

_COST = 10
"""Of one term, in additions."""


def _library() -> native.Library:
    library = native.library()
    assert library is not None
    return library


class ReductionLaunch(TeamLaunch):
    def __init__(
        self, engine: TeamEngine, op: Reduce | ReduceAlong, arrays: Sequence[Array]
    ) -> None:
        terms, library, tables = op.terms, _library(), Tables()
        self.op, axes = op, (terms.axes,) * len(arrays)
        if isinstance(op, Reduce):
            self.accumulator = folds.Accumulator.of(library, engine.team)
            kernel, coupled = library.code.fold_tile, ""
            boxes = ([each[box] for each in terms.arrays(arrays)] for box in terms.boxes)
            words = [self.accumulator.add(op, box, tables) for box in boxes]
        else:
            kernel, axes = library.code.along_tile, (terms.axes, op.kept)
            coupled = "".join(axis for axis in terms.axes if axis not in op.kept)
            box = [each[terms.boxes[0]] for each in terms.arrays(arrays[:1])]
            words = [folds.along_words(op, box, arrays[1][op.result_box], tables)]
        footprint = _footprint(arrays[0], axes, coupled)
        sizes = [folds.size_of(terms.axes, arrays[0][box]) for box in terms.boxes]
        points = sum(map(math.prod, sizes)) * math.prod(arrays[0].shape[len(terms.axes) :])
        threads = tiling.threads_for(_COST * points, engine.team)
        tiled = [
            TiledBox(Box(size, _origins(axes, box)), own, tiling.cut(footprint, size, threads))
            for box, size, own in zip(terms.boxes, sizes, words, strict=True)
        ]
        code = Code(address_of(kernel), footprint)
        work = TeamWork(threads, [], code=code, boxes=tiled, axes=axes, kept=(tables, terms))
        super().__init__(engine, TeamCall(work))


def _footprint(array: Array, axes: Sequence[str], coupled: str) -> Footprint:
    """If any axes are `coupled`, the last array is written."""
    strides = dict(zip(axes[0], map(abs, array.strides), strict=False))
    order = "".join(sorted("KJI", key=lambda axis: -strides.get(axis, math.inf)))
    writes = [*[False] * (len(axes) - 1), bool(coupled)]
    reaches = tuple(TileReach(str(n), own, ((0, 0),) * 3) for n, own in enumerate(writes))
    nothing: Any = {"widest": None, "row_margin": 0, "row_slots": 0, "slabs": (), "reused": ()}
    plain: Any = {"strided": False, "hints": 0, "whole": False, "refresh": None}
    return Footprint(order, coupled, reaches, (0, 0, 0), cost=_COST, **nothing, **plain)


def _origins(axes: Sequence[str], box: Index) -> tuple[tuple[str, Triple], ...]:
    def origin(own: str) -> Triple:
        i, j, k = (box[axes[0].index(axis)].start if axis in own else 0 for axis in "IJK")
        return i, j, k

    return tuple((str(n), origin(own)) for n, own in enumerate(axes))


@dataclass
class _Join:
    """The records of a `Finish`, as a `Transfer`."""

    partners: Partners
    records: NDArray[np.int64]
    sums: int

    def poll(self) -> bool:
        return True

    def finish(self) -> None:
        self.partners.join(self.records, self.sums)


class ReckoningChain(TeamChain):
    def __init__(self, engine: TeamEngine, members: Sequence[Member]) -> None:
        launches = (own for own, *_ in members if isinstance(own, ReductionLaunch))
        self._accumulators = {
            each.op: each.accumulator for each in launches if isinstance(each.op, Reduce)
        }
        self._joins: list[Messages] = []
        self._records: list[NDArray[np.int64]] = []
        self._instructions: dict[int, list[Evaluate]] = {}
        super().__init__(engine, members)
        self._memory = (ctypes.c_int64 * (self._frame.size * (1 + MOST_STEPS)))()

    def __call__(self, scalars: Scalars, steps: int, until: int | None = None, /) -> int:
        frame, memory, left = self._frame, self._memory, steps
        chain = self._chains.get(steps.bit_length()) or self._planned(steps)
        ctypes.memmove(memory, frame.pack(scalars, until), 8 * frame.size)
        try:
            while left > 0 and not (left < steps and memory[memory[frames.UNTIL]]):
                left = self.engine.library.sd_run_chain(chain, memory, ctypes.c_int64(left))
            self._close(scalars, left < 0)
        except BaseException:  # any signal's handler may raise
            self._close(scalars, True)
            self._explain_interrupt()
            raise
        if left < 0:
            culprit, fault = self._culprit(left)
            if culprit in self._instructions:
                frames.explain(self._instructions[culprit][fault - 1], scalars)
            raise self.calls[culprit].failure(fault)
        return steps - left

    def _close(self, scalars: Scalars, may_be_unfinished: bool) -> None:
        self._frame.unpack(self._memory, scalars)
        for accumulator in self._accumulators.values() if may_be_unfinished else ():
            accumulator.states.fill(0)

    def _messages(self) -> list[Messages]:
        return [*super()._messages(), *self._joins]

    def _call_of(self, position: int, own: object) -> TeamCall:
        if not isinstance(own, Reckoning):
            return super()._call_of(position, own)
        frame, tables = self._frame, self._tables
        instructions, self._instructions[position] = frame.code(own.evaluations)
        code = native.struct("sd_code")(
            count=len(self._instructions[position]), instruction=tables.address(instructions)
        )
        words = sd_reckoning(
            finish=address_of(_library().code.finish) if own.finish else 0,
            evaluate=address_of(_library().code.evaluate),
            reductions=tables.address(self._finish_words(own.finish)) if own.finish else 0,
            code=tables.address(code),
            back=position - frame.back.get(position, position),
            until=frame.cells[own.turn.until][0] if isinstance(own.turn, Repeat) else 0,
        )
        barrier = "a loop starts" if isinstance(own.turn, Loop) else "a loop may repeat"
        barrier = "the result of a reduction is needed" if own.finish else barrier * bool(own.turn)
        return TeamCall(TeamWork(1, [], reckoning=tables.address(words), barrier=barrier))

    def _finish_words(self, finish: Finish) -> list[int]:
        ops, join = finish.reductions, 0
        self._records.append(records := np.zeros(sum(map(folds.record_length, ops)), np.int64))
        if (partners := ops[0].partners) is not None:
            transfer = _Join(
                partners, records, len(records) - sum(op.terms.name != "sum" for op in ops)
            )
            self._joins.append(Messages(Halos(lambda: transfer, (), ())))
            join = address_of(self._joins[-1].function)
        totals = [(op, self._accumulators[op], self._frame.cells[op.target][0]) for op in ops]
        return folds.finish_words(totals, address(records), join, self._tables)
