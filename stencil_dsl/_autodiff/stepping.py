"""Ops on a workspace. Their builds start at once, and they are bound when they first run."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from stencil_backends.contract.geometry import Points
from stencil_backends.steps.binding import Binder, BoundStep
from stencil_backends.steps.ops import Compute, Op
from stencil_backends.steps.runs import Arrays
from stencil_dsl._autodiff.deriving import Deriver
from stencil_dsl._autodiff.flow import flow_of
from stencil_dsl._autodiff.original import Original
from stencil_dsl._autodiff.ports import on_all_ranks
from stencil_dsl._fields.refreshes import lower_refreshes
from stencil_dsl._programs.fusing import lean_step
from stencil_dsl._programs.lean import may_gain
from stencil_dsl._programs.replay import Course, replay


class Stepper:
    def __init__(self, deriver: Deriver, ops: Sequence[Op]) -> None:
        """The ops have their finishes."""
        self.ops, self._deriver = lower_refreshes(ops), deriver
        self._split = deriver.original.split
        self._bound: dict[bool, tuple[BoundStep, Arrays]] = {}
        self._started()

    def __call__(self, steps: int = 1) -> None:
        if not (steps and (self.ops or self._split)):
            return
        (step, arrays), scalars = self.bound(), self._deriver.space.scalars
        if step.chain is None or self._split:
            replay(
                step, arrays, scalars, Course(steps), self._split, self._deriver.space.interrupts
            )
        else:
            step.chain(scalars, steps)

    def bound(self) -> tuple[BoundStep, Arrays]:
        """It waits for the builds."""
        if (is_hasty := self._deriver.is_hasty) not in self._bound:
            space = self._deriver.space
            arrays = space.arrays(flow_of(*self.ops).arrays)
            binder = Binder(arrays, space.functions | self._deriver.functions)
            with on_all_ranks(self._deriver.original, "the wait for derivatives' builds"):
                step = binder.step(self._started())
            self._bound[is_hasty] = step, arrays
        return self._bound[is_hasty]

    def _started(self) -> list[Op]:
        return [
            replace(op, kernel=self._deriver.started(op.kernel)) if isinstance(op, Compute) else op
            for op in self.ops
        ]


def lean(original: Original, step: Sequence[Op], results: Iterable[Points]) -> Sequence[Op]:
    """Nobody sees a private array but for the `results`, so even the last step can be lean."""
    if not may_gain(step := lower_refreshes(step), original.slots.arrays):
        return step
    return lean_step(step, range(len(original.space.forms)), results).ops
