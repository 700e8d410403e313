"""Reductions in a graph, and the graph that computes its scalars on the device."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stencil_backends.contract.arithmetic import Evaluate
from stencil_backends.contract.arrays import address
from stencil_backends.contract.kernel import Array, Engine, Member, Scalars
from stencil_backends.contract.reckoning import Reckoning, Reduce
from stencil_backends.gpu.limits import Limits
from stencil_backends.gpu.runtime import driver
from stencil_backends.gpu.runtime.commands import Command, Graph, QueuedLaunch, integers
from stencil_backends.native import frames
from stencil_backends.native.structs import declared
from stencil_backends.reductions import folds, native
from stencil_backends.reductions.partials import RECORD

_SOURCE = Path(__file__).with_name("reckon.cuh").read_text(encoding="utf-8")
MOST_DIMS, _COPIES = 8, 32
_THREADS, _MOST_BLOCKS = 256, 512
_ONE = (1, 1, 1)
_BETWEEN_LOOKS = 16
"""So many steps are queued before the host looks whether the run has ended."""


def _uploaded(words: Iterable[int], kept: list[object]) -> int:
    kept.append(memory := driver.upload(np.array([*words, 0], np.int64)))
    return int(memory.ptr)


class ReductionLaunch(QueuedLaunch):
    def __init__(self, engine: Engine, device: int, op: Reduce) -> None:
        super().__init__(engine, device)
        self.op = op
        self.nothing = np.full(
            _COPIES * RECORD, 0 if op.terms.name == "sum" else -(2**63), np.int64
        )
        self.records = _uploaded(self.nothing, self.kept)

    def add(self, kernel: Any, boxes: Sequence[Array], limits: Limits) -> None:
        a, b = boxes[0], boxes[-1]
        order = folds.fastest_first(a, range(a.ndim))

        def column(values: Sequence[int]) -> list[int]:
            return [*(values[n] for n in order), *[0] * (MOST_DIMS - a.ndim)]

        words = declared(_SOURCE, "fold")(
            name=folds.NAMES.index(self.op.terms.name),
            in_floats=self.op.kind is float,
            a=address(a),
            b=address(b),
            size_a=native.element_size(a),
            size_b=native.element_size(b) * (len(boxes) > 1),
            ndim=a.ndim,
            shape=column(a.shape),
            strides_a=column(a.strides),
            strides_b=column(b.strides),
            records=self.records,
        )
        length, threads = a.shape[order[0]], min(_THREADS, limits.threads)
        x = min(threads, limits.block[0], 1 << (length - 1).bit_length())
        y = min(threads // x, limits.block[1])
        blocks = min(math.ceil(a.size / length / y), _MOST_BLOCKS, limits.grid[0])
        arguments = integers([_uploaded(words, self.kept)])
        self.commands.append(Command(kernel, (blocks, 1, 1), (x, y, 1), arguments))


class ReckoningGraph(Graph):
    """Its scalars are in a frame, so it is captured once. The host sees them when a run ends."""

    def __init__(self, device: int, members: Sequence[Member], module: Any) -> None:
        super().__init__(device, members)
        launches = (each for each in self._launches.values() if isinstance(each, ReductionLaunch))
        self._reductions = {each.op: each for each in launches}
        self._kept: list[object] = []
        self._instructions: list[Evaluate] = []
        self._memory = _uploaded([0] * self._frame.size, self._kept)
        self._commands = {
            position: self._command(module.get_function("reckon"), member.work)
            for position, member in enumerate(members)
            if isinstance(member.work, Reckoning)
        }
        self._end = Command(module.get_function("end_step"), _ONE, _ONE, [])

    def __call__(self, scalars: Scalars, steps: int, until: int | None = None, /) -> int:
        cells = np.frombuffer(self._frame.pack(scalars, until), np.int64).copy()
        with driver.selected(self._device):
            graph = self._graph("", self._enqueue)
            driver.write(self._memory, cells)
            try:
                while cells[frames.STEPS] < steps and not cells[frames.STATE]:
                    for _ in range(min(_BETWEEN_LOOKS, steps - int(cells[frames.STEPS]))):
                        graph.launch()
                    driver.read(self._memory, cells)
            except BaseException:
                driver.read(self._memory, cells)
                raise
            finally:
                self._frame.unpack(cells, scalars)
            if (fault := cells[frames.STATE]) > 0:
                for each in self._reductions.values():
                    driver.write(each.records, each.nothing)
                frames.explain(self._instructions[fault - 1], scalars)
        return int(cells[frames.STEPS])

    def _enqueue(self, workspace: int) -> None:
        for position, first in enumerate(self._frame.starts):
            if launch := self._launches.get(position):
                launch.enqueue([0] * len(launch.dtypes), workspace, (self._memory, first))
            else:
                self._commands[position].enqueue((), 0, (self._memory, 0))
        self._end.enqueue((), 0, (self._memory, 0))

    def _command(self, kernel: Any, own: Reckoning) -> Command:
        reductions = own.finish.reductions if own.finish else ()
        totals = (
            word
            for op in reductions
            for word in declared(_SOURCE, "total")(
                name=folds.NAMES.index(op.terms.name),
                in_floats=op.kind is float,
                target=self._frame.cells[op.target][0],
                records=self._reductions[op].records,
            )
        )
        words, ops = self._frame.code(own.evaluations)
        code = native.struct("sd_code")(count=len(ops), instruction=_uploaded(words, self._kept))
        tables = _uploaded(totals, self._kept), len(reductions), _uploaded(code, self._kept)
        command = Command(kernel, _ONE, _ONE, integers([*tables, len(self._instructions)]))
        self._instructions += ops
        return command
