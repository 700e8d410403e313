"""A program as a function of arrays and numbers, with its derivatives."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from stencil_backends.contract.arrays import put
from stencil_backends.contract.errors import CompilationError, StencilWarning
from stencil_backends.contract.future import warn
from stencil_backends.contract.syntax import deep_recursion
from stencil_backends.steps.ops import Op
from stencil_dsl._autodiff import ports
from stencil_dsl._autodiff.checkpoints import Checkpoints
from stencil_dsl._autodiff.deriving import Deriver
from stencil_dsl._autodiff.flow import flow_of, state_of
from stencil_dsl._autodiff.original import Original, Port
from stencil_dsl._autodiff.reverse import Reverser
from stencil_dsl._autodiff.snapshots import Contents, Snapshot
from stencil_dsl._autodiff.stepping import Stepper, lean
from stencil_dsl._autodiff.tangent import with_tangents
from stencil_dsl._programs.passes import steps_of
from stencil_dsl._programs.settling import settle

Values = Sequence[Any]
"""One for each input or each output, checked."""


class _Run:
    """The three parts of a run."""

    def __init__(self, twins: Deriver, setup: Sequence[Op], step: Sequence[Op]) -> None:
        """`twins` has the tangents, if the ops carry any."""
        original, steps = twins.original, steps_of(twins.original.entries, step, ())
        changes = (
            n._replace(slot=twins.twins[n.slot]) for n in original.results if n.slot in twins.twins
        )
        repeated = lean(original, steps.repeated, [*original.results, *changes])
        self.setup = Stepper(twins, settle(setup, ()))
        self.first = Stepper(twins, steps.first)
        self.step = Stepper(twins, repeated)


class Function:
    """All of it is collective, and is for one thread at a time."""

    def __init__(self, original: Original, steps: int, checkpoints: int | None) -> None:
        self.original, self._steps, self._most = original, steps, checkpoints
        self._space = space = original.space
        self._run = run = _Run(Deriver(original), original.setup, original.step)
        scalars = len(space.scalars)
        self._cotangents = Deriver(original)
        with ports.on_all_ranks(original, "the making of a Differentiable"), deep_recursion():
            reverse = Reverser(self._cotangents)
            self._undo_setup = reverse(run.setup.ops)
            backwards = reverse([*run.first.ops, *run.step.ops])
        self._checkpoints = Checkpoints(self._cotangents, run.step, backwards)
        slots = original.slots
        for slot in set(slots.of_array.values()):
            with slots.views[slot].borrowed(written=False) as array:
                put(space[slot], array)
        changed = {*state_of(run.step.ops, original.results)}
        changed |= flow_of(*run.step.ops).writes & flow_of(*run.setup.ops).keys
        arrays = sorted(key for key in changed if key >= 0)
        self._changing = Contents(self._cotangents, arrays, range(scalars))
        self.remembered: Values | None = None
        """The inputs that the checkpoints belong to."""
        self._is_loaded = False
        """Whether the workspace still has those, as far as no step changes them."""

    def __call__(self, values: Values) -> list[Any]:
        self._start(values)
        self._run.step(self._steps)
        return self._outputs()

    def remembering(self, values: Values) -> list[Any]:
        """`values` must not change until `pull`."""
        self.remembered = None
        self._start(values)
        self._checkpoints.run(self._steps, self._most)
        self.remembered, self._is_loaded = values, True
        return self._outputs()

    def pull(self, values: Values, cotangents: Values) -> list[Any]:
        return self._with_care(self._cotangents, functools.partial(self._pull, values, cotangents))

    def push(self, values: Values, tangents: Values) -> tuple[list[Any], list[Any]]:
        changes = self._with_care(self._tangent[0], functools.partial(self._push, values, tangents))
        return self._outputs(), changes

    def _pull(self, values: Values, cotangents: Values) -> list[Any]:
        original, twins = self.original, self._cotangents
        is_remembered, self.remembered = self.remembered is values, None
        if not is_remembered:
            self._checkpoints.forget()
        if not (is_remembered and self._is_loaded):
            self._start(values)
        self._clear(twins)
        for port, cotangent in zip(original.outputs, cotangents, strict=True):
            if ports.counts_here(original, port):
                for slot in self._twins(twins, port):
                    ports.add(self._space, port, slot, cotangent)
        self._checkpoints.undo(self._steps, self._most, functools.partial(self._start, values))
        self._undo_setup()
        return [ports.joined(original, n, self._derivative(twins, n)) for n in original.inputs]

    def _push(self, values: Values, tangents: Values) -> list[Any]:
        twins, run = self._tangent
        self._clear(twins)
        for port, tangent in zip(self.original.inputs, tangents, strict=True):
            for slot in self._twins(twins, port):
                ports.add(self._space, port, slot, tangent)
        self._start(values, run)
        run.step(self._steps)
        return [self._derivative(twins, port) for port in self.original.outputs]

    def _with_care(self, twins: Deriver, derive: Callable[[], list[Any]]) -> list[Any]:
        """A NaN from plain products may be zero times infinity, so it is derived again without."""
        results = derive()
        if not twins.is_hasty:
            return results
        with ports.on_all_ranks(self.original, "a look for NaN") as anywhere:
            anywhere.wish = any(np.isnan(each).any() for each in results)
        if not anywhere.wish:
            return results
        twins.is_hasty = False
        try:
            return derive()
        except CompilationError as error:  # as under `cache_only`
            twins.is_hasty = True
            message = "A derivative has a NaN, which may stand for zero times infinity. The kernels"
            warn(StencilWarning(f"{message} that would tell are missing. {error}"))
            return derive()

    @functools.cached_property
    def _tangent(self) -> tuple[Deriver, _Run]:
        original, twins = self.original, Deriver(self.original)
        with deep_recursion():
            setup, step = (with_tangents(twins, ops) for ops in (original.setup, original.step))
        return twins, _Run(twins, setup, step)

    @functools.cached_property
    def _beginning(self) -> Snapshot:
        """It is taken before the first run, since it waits for a build."""
        snapshot = Snapshot(self._changing)
        snapshot.store()
        return snapshot

    def _start(self, values: Values, run: _Run | None = None) -> None:
        space, self._is_loaded = self._space, False
        self._beginning.restore()
        for port, value in zip(self.original.inputs, values, strict=True):
            ports.write(space, port, value)
        (run or self._run).setup()
        (run or self._run).first()

    def _outputs(self) -> list[Any]:
        return [ports.read(self._space, port, port.slots[0]) for port in self.original.outputs]

    def _twins(self, twins: Deriver, port: Port) -> Iterator[int]:
        return (twins.twin(key) for key in port.keys if key in twins.active)

    def _derivative(self, twins: Deriver, port: Port) -> Any:
        """Starting from +0 keeps the signs of zeros the same, whatever a kernel has multiplied."""
        parts = (ports.read(self._space, port, slot) for slot in self._twins(twins, port))
        return sum(parts, ports.zeros(port))

    def _clear(self, twins: Deriver) -> None:
        for key, slot in twins.twins.items():
            if key >= 0:
                put(self._space[slot], 0)
            else:
                self._space.scalars[slot] = 0.0
