"""Ops on a workspace, which are bound when they first run."""

import functools
from collections.abc import Mapping, Sequence

from stencil_backends.steps.binding import Binder, BoundStep
from stencil_backends.steps.ops import Op
from stencil_backends.steps.runs import Arrays, Run
from stencil_dsl._autodiff.flow import flow_of
from stencil_dsl._autodiff.original import Original
from stencil_dsl._fields.refreshes import lower_refreshes
from stencil_dsl._programs.lean import LeanChain
from stencil_dsl._programs.replay import Course, replay


class Stepper:
    def __init__(
        self,
        original: Original,
        ops: Sequence[Op],
        functions: Mapping[int, Run] = {},
        lean: bool = False,
    ) -> None:
        """The ops have their finishes. `functions` stand in for those of the workspace."""
        self._functions = functions
        self.ops, self._lean, self._space = lower_refreshes(ops), lean, original.space
        self._split = [grid for grid in original.grids if grid.comm is not None]

    def __call__(self, steps: int = 1) -> None:
        if not (steps and (self.ops or self._split)):
            return
        step, arrays = self._bound
        if step.chain is None or self._split:
            replay(step, arrays, self._space.scalars, Course(steps), self._split)
        else:
            step.chain(self._space.scalars, steps)

    @functools.cached_property
    def _bound(self) -> tuple[BoundStep, Arrays]:
        """It waits for the builds."""
        arrays = self._space.arrays(flow_of(*self.ops).arrays)
        step = Binder(arrays, {**self._space.functions, **self._functions}).step(self.ops)
        if self._lean and step.chain:
            lean = LeanChain.of(step.chain, self.ops, arrays, alone=False)
            step = step._replace(chain=lean or step.chain)
        return step, arrays
