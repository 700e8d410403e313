"""Reductions on a device, and the graph that computes its scalars there."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stencil_backends.contract.arithmetic import Evaluate
from stencil_backends.contract.arrays import address
from stencil_backends.contract.kernel import Array, Engine, Member, Scalars
from stencil_backends.contract.reckoning import Reckoning, Reduce
from stencil_backends.gpu.limits import Limits
from stencil_backends.gpu.runtime.commands import Graph, QueuedLaunch
from stencil_backends.gpu.runtime.driver import Command, Driver, Shape, on_table, uploaded
from stencil_backends.native import frames
from stencil_backends.native.structs import declared
from stencil_backends.reductions import folds, native, portable
from stencil_backends.reductions.partials import RECORD, Extreme, FloatTotal, IntegerTotal, Partial

_SOURCE = Path(__file__).with_name("reckon.h").read_text(encoding="utf-8")
_fold, _reckoning, _total = (declared(_SOURCE, name) for name in ("fold", "reckoning", "total"))
MOST_DIMS, _COPIES = 8, 32
_MOST_BLOCKS = 512
_ALONE = Shape((1, 1, 1), (1, 1, 1))
_MOST_TOTALS = 6
"""In one launch, so that their records are within its reach."""
_BETWEEN_LOOKS = 16
"""So many steps are queued before the host looks whether the run has ended."""


class ReductionLaunch(QueuedLaunch):
    """It adds its boxes to its records."""

    def __init__(self, engine: Engine, driver: Driver, name: str, in_floats: bool) -> None:
        super().__init__(engine, driver)
        self.op: Reduce | None = None
        self._name, self._in_floats = name, in_floats
        self._nothing = np.full((_COPIES, RECORD), 0 if name == "sum" else -(2**63), np.int64)
        self.kept.append(memory := driver.allocate(self._nothing.nbytes))
        self.records = memory.ptr
        self.reset()

    def reset(self) -> None:
        self._driver.write(self.records, self._nothing)

    def add(self, module: Any, boxes: Sequence[Array], limits: Limits) -> None:
        a, b = boxes[0], boxes[-1]
        order = folds.fastest_first(a, range(a.ndim))

        def column(values: Sequence[int]) -> list[int]:
            return [*(values[n] for n in order), *[0] * (MOST_DIMS - a.ndim)]

        addresses = {"a": address(a), "b": address(b), "records": self.records}
        words = _fold(
            name=folds.NAMES.index(self._name),
            in_floats=self._in_floats,
            size_a=native.element_size(a),
            size_b=native.element_size(b) * (len(boxes) > 1),
            ndim=a.ndim,
            shape=column(a.shape),
            strides_a=column(a.strides),
            strides_b=column(b.strides),
            **addresses,
        )
        length, threads = a.shape[order[0]], limits.usual_threads
        x = min(threads, limits.block[0], 1 << (length - 1).bit_length())
        y = min(threads // x, limits.block[1]) if a.ndim > 1 else 1
        shape = Shape(
            (min(math.ceil(a.size / length / y), _MOST_BLOCKS, limits.grid[0]), 1, 1), (x, y, 1)
        )
        table = uploaded(self._driver, words, self.kept)
        self.commands.append(
            on_table(self._driver, module, "reduce", shape, table, addresses.values())
        )

    def partial(self, dtype: np.dtype[Any]) -> Partial:
        """What is in its records, once they are complete. `dtype` is that of an extreme."""
        self._driver.read(self.records, copies := np.empty_like(self._nothing))
        if self._name != "sum":
            return Extreme(self._name, dtype.type(0).item()).joined([copies[:, 0].max()])
        return (FloatTotal() if self._in_floats else IntegerTotal()).joined(copies.sum(0).tolist())


def partial_of(
    engine: Engine, driver: Driver, module: Any, limits: Limits, name: str, boxes: Sequence[Array]
) -> Partial:
    launch = ReductionLaunch(engine, driver, name, portable.in_floats(*boxes))
    launch.add(module, boxes, limits)
    launch((), ())
    return launch.partial(boxes[0].dtype)


class ReckoningGraph(Graph):
    """Its scalars are in a frame, so it is captured once. The host sees them when a run ends."""

    def __init__(self, driver: Driver, members: Sequence[Member], module: Any) -> None:
        super().__init__(driver, members)
        launches = (each for each in self._launches.values() if isinstance(each, ReductionLaunch))
        self._reductions = {each.op: each for each in launches}
        self._kept: list[object] = []
        self._instructions: list[Evaluate] = []
        self._module, self._memory = module, uploaded(driver, [0] * self._frame.size, self._kept)
        self._commands = {
            position: self._commands_for(member.work)
            for position, member in enumerate(members)
            if isinstance(member.work, Reckoning)
        }
        self._end = on_table(driver, module, "end_step", _ALONE, self._memory, ())

    def __call__(self, scalars: Scalars, steps: int, until: int | None = None, /) -> int:
        cells = np.frombuffer(self._frame.pack(scalars, until), np.int64).copy()
        driver = self._driver
        with self._graph("", self._enqueue) as step:
            driver.write(self._memory, cells)
            try:
                while cells[frames.STEPS] < steps and not cells[frames.STATE]:
                    for _ in range(min(_BETWEEN_LOOKS, steps - int(cells[frames.STEPS]))):
                        step()
                    driver.read(self._memory, cells)
            except BaseException:
                driver.read(self._memory, cells)
                raise
            finally:
                self._frame.unpack(cells, scalars)
            if (fault := cells[frames.STATE]) > 0:
                for each in self._reductions.values():
                    each.reset()
                frames.explain(self._instructions[fault - 1], scalars)
        return int(cells[frames.STEPS])

    def _enqueue(self, workspace: int) -> None:
        for position, first in enumerate(self._frame.starts):
            if launch := self._launches.get(position):
                launch.enqueue([0] * len(launch.dtypes), workspace, (self._memory, first))
            for command in self._commands.get(position, ()):
                command((), 0, (self._memory, 0))
        self._end((), 0, (self._memory, 0))

    def _commands_for(self, own: Reckoning) -> list[Command]:
        ops = own.finish.reductions if own.finish else ()
        groups = [ops[at : at + _MOST_TOTALS] for at in range(0, len(ops), _MOST_TOTALS)] or [()]
        return [self._command(n, own.evaluations * (n is groups[-1])) for n in groups]

    def _command(self, reductions: Sequence[Reduce], evaluations: Sequence[Evaluate]) -> Command:
        driver, records = self._driver, [self._reductions[op].records for op in reductions]
        totals = [
            word
            for op, own in zip(reductions, records, strict=True)
            for word in _total(
                name=folds.NAMES.index(op.terms.name),
                in_floats=op.kind is float,
                target=self._frame.cells[op.target][0],
                records=own,
            )
        ]
        code, ops = self._frame.code(evaluations)
        first = uploaded(driver, [*totals, *code], self._kept)
        words = _reckoning(
            totals=first,
            total_count=len(reductions),
            instructions=first + 8 * len(totals),
            instruction_count=len(ops),
            faults=len(self._instructions),
        )
        self._instructions += ops
        table = uploaded(driver, words, self._kept)
        return on_table(driver, self._module, "reckon", _ALONE, table, [first, *records])
