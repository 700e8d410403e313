"""A program as a function of arrays and numbers, with its derivatives."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from stencil_backends.contract.syntax import deep_recursion
from stencil_backends.steps.ops import Op
from stencil_backends.steps.runs import Run
from stencil_dsl._autodiff import ports
from stencil_dsl._autodiff.checkpoints import Checkpoints
from stencil_dsl._autodiff.deriving import Deriver
from stencil_dsl._autodiff.flow import flow_of, state_of
from stencil_dsl._autodiff.original import Original, Port
from stencil_dsl._autodiff.reverse import Reverser
from stencil_dsl._autodiff.stepping import Stepper
from stencil_dsl._autodiff.tangent import with_tangents
from stencil_dsl._autodiff.workspace import put
from stencil_dsl._programs.passes import steps_of
from stencil_dsl._programs.settling import settle

Values = Sequence[Any]
"""One for each input or each output, checked."""


class _Course:
    """The three parts of a run."""

    def __init__(
        self,
        original: Original,
        setup: Sequence[Op],
        step: Sequence[Op],
        functions: Mapping[int, Run] = {},
    ) -> None:
        steps = steps_of(original.entries, step, ())
        self.setup = Stepper(original, settle(setup, ()))
        self.first = Stepper(original, steps.first)
        self.step = Stepper(original, steps.repeated, functions, lean=True)


class Function:
    """All of it is collective, and is for one thread at a time."""

    def __init__(self, original: Original, steps: int, checkpoints: int | None) -> None:
        self.original, self._steps, self._most = original, steps, checkpoints
        self._space = space = original.space
        self._course = course = _Course(original, original.setup, original.step)
        self._scalars = list(space.scalars)
        self._cotangents = Deriver(original)
        with ports.on_all_ranks(original, "the making of a Differentiable"), deep_recursion():
            reverse = Reverser(self._cotangents)
            self._undo_setup = reverse(course.setup.ops)
            backwards = reverse([*course.first.ops, *course.step.ops])
        self._checkpoints = Checkpoints(original, course.step, backwards)
        slots = original.slots
        for slot in set(slots.of_array.values()):
            with slots.views[slot].borrowed(written=False) as array:
                put(space[slot], array)
        changed = {*state_of(course.step.ops, original.results)}
        changed |= flow_of(*course.step.ops).writes & flow_of(*course.setup.ops).keys
        self._originals = {slot: space[slot].copy("K") for slot in changed if slot >= 0}
        self._loaded: Values | None = None
        """The inputs that the workspace has, as far as no step changes them."""
        self.remembered: Values | None = None
        """Those that the checkpoints belong to."""

    def __call__(self, values: Values) -> list[Any]:
        self._start(values)
        self._course.step(self._steps)
        return self._outputs()

    def remembering(self, values: Values) -> list[Any]:
        """`values` must not change until `pull`."""
        self.remembered = None
        self._start(values)
        self._checkpoints.run(self._steps, self._most)
        self.remembered = values
        return self._outputs()

    def pull(self, values: Values, cotangents: Values) -> list[Any]:
        original, twins = self.original, self._cotangents
        if self.remembered is not values:
            self._checkpoints.forget()
        self.remembered = None
        if self._loaded is not values:
            self._start(values)
        self._clear(twins)
        for port, cotangent in zip(original.outputs, cotangents, strict=True):
            if ports.counts_here(original, port):
                for slot in self._twins(twins, port):
                    ports.add(self._space, port, slot, cotangent)
        self._checkpoints.undo(self._steps, self._most, functools.partial(self._start, values))
        self._undo_setup()
        return [ports.joined(original, n, self._derivative(twins, n)) for n in original.inputs]

    def push(self, values: Values, tangents: Values) -> tuple[list[Any], list[Any]]:
        twins, course = self._tangent
        self._clear(twins)
        for port, tangent in zip(self.original.inputs, tangents, strict=True):
            for slot in self._twins(twins, port):
                ports.add(self._space, port, slot, tangent)
        self._start(values, course)
        course.step(self._steps)
        return self._outputs(), [self._derivative(twins, port) for port in self.original.outputs]

    @functools.cached_property
    def _tangent(self) -> tuple[Deriver, _Course]:
        original, twins = self.original, Deriver(self.original)
        with deep_recursion():
            setup, step = (with_tangents(twins, ops) for ops in (original.setup, original.step))
        return twins, _Course(original, setup, step, twins.functions)

    def _start(self, values: Values, course: _Course | None = None) -> None:
        space, self._loaded = self._space, None
        for slot, array in self._originals.items():
            put(space[slot], array)
        space.scalars[: len(self._scalars)] = self._scalars
        for port, value in zip(self.original.inputs, values, strict=True):
            ports.write(space, port, value)
        (course or self._course).setup()
        (course or self._course).first()
        self._loaded = values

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
