"""A reverse step: it makes again as much of a step as the adjoints read, and then runs those.

    b = f(a)                 saved = a
    a = g(b)        ->       b = f(a); a = g(b)
    c = h(a)                 ∂h(a); ∂g(b); ∂f(saved)

A loop's passes are reversed like steps, with `Checkpoints` of their own.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from stencil_backends.compiler.types import typed_call
from stencil_backends.contract.arithmetic import Evaluate
from stencil_backends.contract.geometry import Points
from stencil_backends.contract.reckoning import Finish, Loop, Reduce, ReduceAlong, Repeat
from stencil_backends.steps.ops import Compute, Invoke, MoveLayers, Op, Send, Wait
from stencil_backends.steps.runs import Arrays
from stencil_dsl._autodiff import layers, reductions, scalars, solves, stencils
from stencil_dsl._autodiff.checkpoints import Checkpoints
from stencil_dsl._autodiff.deriving import Deriver
from stencil_dsl._autodiff.flow import flow_of, slot_of
from stencil_dsl._autodiff.stepping import Stepper
from stencil_dsl._programs.settling import settle


@dataclass(frozen=True)
class _Passes:
    """A loop, whole."""

    start: Loop
    body: tuple[Op, ...]
    end: Repeat

    @property
    def ops(self) -> tuple[Op, ...]:
        return self.start, *self.body, self.end


class Reverser:
    def __init__(self, deriver: Deriver) -> None:
        self._deriver, self._space = deriver, deriver.space
        self._of_call = stencils.Adjoints(deriver)
        self._is_split = bool(deriver.original.split)

    def __call__(self, step: Sequence[Op]) -> Stepper:
        """`step` is lowered. Its reverse starts from the same state."""
        tape, adjoints = _Tape(self._deriver), list[Op]()
        for item in reversed(list(_items(op for op in step if not isinstance(op, Finish)))):
            ops = item.ops if isinstance(item, _Passes) else (item,)
            is_active = not self._deriver.active.isdisjoint(flow_of(*ops).writes)
            if is_active and isinstance(item, _Passes):
                adjoints += self._of_loop(item, tape)
                continue
            # What a rank needs again depends on its part, but its neighbours wait for it.
            tape.go_before(ops, is_needed=self._is_split and any(map(_is_collective, ops)))
            if is_active:
                adjoints += self._of_op(ops[0], tape.value)
        return Stepper(self._deriver, settle([*tape.finish(), *adjoints], ()))

    def _of_op(self, op: Op, before: Callable[[int], int]) -> list[Op]:
        match op:
            case Compute():
                return self._of_call(op, before)
            case MoveLayers():
                return layers.adjoint(self._deriver, op)
            case Wait():
                return layers.exchange_adjoint(self._deriver, op.send)
            case Evaluate():
                return scalars.adjoint(self._deriver, op, before)
            case Reduce():
                return reductions.adjoint(self._deriver, op, before)
            case ReduceAlong():
                return reductions.adjoint_along(self._deriver, op, before)
        assert isinstance(op, Invoke)
        return solves.adjoint(self._deriver, op)

    def _of_loop(self, loop: _Passes, tape: "_Tape") -> list[Op]:
        """It is made again to count its passes, and what it found is put back to reverse them."""
        space, count, call = self._space, self._space.new_scalar(), loop.start.call
        one_more = typed_call("+", scalars.scalar(count), scalars.ONE)
        counted = [*scalars.assigned(space, call, count, scalars.ZERO), loop.start, *loop.body]
        counted += [*scalars.assigned(space, loop.end.call, count, one_more), loop.end]
        tape.go_before(counted, is_needed=True)
        ops: list[Op] = []
        for key in sorted(flow_of(*loop.ops).keys):
            ops += _copy(self._deriver, key, tape.value(key), slot_of(key))
        forwards, backwards = (
            Stepper(self._deriver, settle(loop.body, ())),
            self(loop.body),
        )
        checkpoints = Checkpoints(self._deriver, forwards, backwards)
        keys = flow_of(*forwards.ops, *backwards.ops).arrays
        touched = (Points(slot, writes, ()) for slot in keys for writes in (False, True))
        undo = functools.partial(_undo_passes, checkpoints, count)
        return [*ops, space.invoke(undo, touched, "a loop is reversed")]


class _Tape:
    """Goes through a step from its end, and keeps the ops whose results are asked for."""

    def __init__(self, deriver: Deriver) -> None:
        self._deriver = deriver
        self._kept: list[Sequence[Op]] = []
        self._needed: set[int] = set()
        self._overwritten: set[int] = set()
        self._saved: dict[int, int] = {}
        """By key, the slot that is to get a copy of its present value."""

    def value(self, key: int) -> int:
        """The slot in which the adjoints find what `key` holds at this point."""
        self._needed.add(key)
        if key not in self._overwritten:
            return slot_of(key)
        if key not in self._saved:
            space = self._deriver.space
            self._saved[key] = (
                space.like(key) if key >= 0 else space.new_scalar(space.scalars[~key])
            )
        return self._saved[key]

    def go_before(self, ops: Sequence[Op], is_needed: bool) -> None:
        reads, writes = flow_of(*ops)
        if is_needed or not self._needed.isdisjoint(writes):
            self._save(writes)
            self._kept.append(ops)
            self._needed |= reads
            self._overwritten |= writes

    def finish(self) -> list[Op]:
        self._save(frozenset(self._saved))
        return [op for ops in reversed(self._kept) for op in ops]

    def _save(self, keys: frozenset[int]) -> None:
        for key in sorted(keys.intersection(self._saved)):
            slot = slot_of(key)
            self._kept.append(_copy(self._deriver, key, slot, self._saved.pop(key)))


def _copy(deriver: Deriver, key: int, source: int, target: int) -> list[Op]:
    if source == target:
        return []
    return (
        deriver.copy(source, target)
        if key >= 0
        else scalars.copied(deriver.space, source, target)[1]
    )


def _items(ops: Iterator[Op]) -> Iterator[Op | _Passes]:
    for op in ops:
        if not isinstance(op, Loop):
            yield op
            continue
        body, depth = list[Op](), 1
        while depth := depth + isinstance(inner := next(ops), Loop) - isinstance(inner, Repeat):
            body.append(inner)
        assert isinstance(inner, Repeat)
        yield _Passes(op, tuple(body), inner)


def _is_collective(op: Op) -> bool:
    has_partners = isinstance(op, Reduce | ReduceAlong) and op.partners is not None
    return has_partners or isinstance(op, Send | Wait | Invoke)


def _undo_passes(checkpoints: Checkpoints, count: int, arrays: Arrays, numbers: Any) -> None:
    checkpoints.undo_from_here(int(numbers[count]))
