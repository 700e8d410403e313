"""Addresses are bound last: ops become launches, which each device's engine chains.

Compute, MoveLayers, Compute, MoveLayers, Send, Wait   ->   chain(launch, launch, exchange)
"""

import functools
import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

from stencil_backends.contract.arithmetic import Evaluate
from stencil_backends.contract.arrays import address, device_of
from stencil_backends.contract.kernel import Chain, Engine, Halos, Launch, Workload
from stencil_backends.contract.layers import Layers
from stencil_backends.contract.reckoning import Finish, Loop, Reduce, ReduceAlong, Repeat
from stencil_backends.devices.device import Place
from stencil_backends.steps.chaining import Item, chained
from stencil_backends.steps.ops import (
    FIXED_WALLS,
    Agree,
    Compute,
    Invoke,
    MoveLayers,
    OnPart,
    Op,
    Send,
    Wait,
)
from stencil_backends.steps.runs import (
    Arrays,
    Chained,
    InPart,
    InTurn,
    Invoked,
    Launched,
    Looped,
    Messages,
    Parts,
    Reckoned,
    Run,
    Sliced,
    Together,
    Unbroken,
    wall_values,
)


class BoundStep(NamedTuple):
    runs: tuple[Run, ...]
    """In turn, they make one step."""
    chain: Chain | None = None
    """The whole step, if it needs no Python."""

    def sections(self, steps: int) -> Iterator[tuple[int, int, str]]:
        """How the calls would run, from the first to the last of each section."""
        for run, following in itertools.zip_longest(self.runs, self.runs[1:]):
            if isinstance(run, Looped):
                yield from BoundStep(tuple(run.runs)).sections(1)
            elif isinstance(run, Chained):
                for members, manner in run.chain.sections(steps if self.chain else 1):
                    if following is not None and members.stop == len(run.calls):
                        manner += f"; then {_barrier(following)}"
                    calls = [run.calls[member] for member in members]
                    yield min(calls), max(calls), manner


def bind_call(ops: Sequence[Op], arrays: Arrays) -> Run:
    """For a plain call. Its scalars change each time, so a chain would not pay.

    Ops without a kernel need no `arrays` yet, and then serve any.
    """
    runs: list[Any] = list(Binder(arrays).runs(ops))
    match runs:
        case [Launched(launch, slots, scalars)] if scalars == tuple(range(len(scalars))):
            if [address(arrays[slot]) for slot in slots] == list(map(address, arrays)):
                return launch  # a small call takes no longer than another layer of Python would
    return (Unbroken if any(isinstance(op, OnPart) for op in ops) else InTurn)(runs)


class Binder:
    """Binds any steps over one set of arrays. Equal ops share a launch."""

    def __init__(self, arrays: Any, functions: Mapping[int, Run] | None = None) -> None:
        """`functions` has one for the call of each `Invoke`."""
        self._arrays, self._functions = arrays, functions or {}
        self._launches: dict[Hashable, Launch] = {}
        self._engines: dict[Place | None, Engine] = {}
        """By device, those that kernels have brought along."""
        self._partials: dict[int, Any] = {}
        self._of_part = functools.cache(lambda part: Binder(Parts(arrays, part)))

    def step(self, ops: Sequence[Op]) -> BoundStep:
        runs = chained(list(self.runs(ops, chained=True)), self._arrays, self._engines)
        match runs:
            case [Chained(chain)]:
                return BoundStep(tuple(runs), chain)
        return BoundStep(tuple(runs))

    def runs(self, ops: Sequence[Op], chained: bool = False) -> Iterator[Item]:
        # Kernels are bound first, so that a refresh before any of them has an engine.
        calls = [self._with_kernel(own) for own in _by_launch(ops)]
        for each in (op for op in ops if isinstance(op, OnPart)):
            self._of_part(each.part)._with_kernel([each.op])
        messages: dict[Send, Messages] = {}
        for launched, rest in calls:
            if rest and isinstance(rest[-1], Agree):
                runs = [*launched, *(self._run(op, messages) for op in rest[:-1])]
                yield Together(runs, rest[-1].peers)
                continue
            yield from launched
            while rest:
                op, exchange = rest[0], self._exchange(*rest[:2]) if chained else None
                yield op if isinstance(op, Loop | Repeat) else exchange or self._run(op, messages)
                del rest[: 2 if exchange else 1]

    def _exchange(self, send: Op, wait: Op | None = None) -> Launched | None:
        """A send and its wait as one launch, if their arrays' engine can chain that."""
        if not (isinstance(send, Send) and wait == Wait(send.call, send)):
            return None
        arrays, transport = [self._arrays[slot] for slot in send.slots], send.transport
        if (engine := self._engines.get(device_of(arrays[0]))) is None:
            return None
        boxes = (*transport.points(received=False), *transport.points(received=True))
        launch = engine.exchange(
            Halos(functools.partial(transport.start, arrays), send.axes, boxes)
        )
        return None if launch is None else Launched(launch, send.slots, (), send.call)

    def _with_kernel(self, ops: list[Op]) -> tuple[list[Run], list[Op]]:
        """A call's launch, which also moves the layers of what it writes, and its other ops."""
        compute, *rest = ops
        if not isinstance(compute, Compute):
            return [], ops
        uses = list(zip(compute.kernel.interface.used_fields, compute.slots, strict=True))
        written = {slot: use.name for use, slot in reversed(uses) if use.written and use.axes}
        layers: dict[str, Layers] = {}
        while rest and isinstance(move := rest[0], MoveLayers):
            if move.slot not in written or move.walls != FIXED_WALLS:
                break
            layers[written.pop(move.slot)] = move.layers
            del rest[0]
        key = (compute.kernel, compute.slots, compute.boxes, compute.shared, *layers.items())
        if (launch := self._launches.get(key)) is None:
            arrays = {use.name: self._arrays[slot] for use, slot in uses}
            launch = compute.kernel.bind(Workload(arrays, compute.boxes, layers, compute.shared))
            self._launches[key] = launch
            if launch.engine and compute.slots:
                self._engines[device_of(self._arrays[compute.slots[0]])] = launch.engine
        return [Launched(launch, compute.slots, compute.scalars, compute.call)], rest

    def _run(self, op: Op, messages: dict[Send, Messages]) -> Run:
        match op:
            case Send():
                return messages.setdefault(op, Messages(op)).send
            case Wait():
                return messages[op.send].wait
            case OnPart():
                [run] = self._of_part(op.part).runs([op.op])
                return InPart(op.part, cast(Run, run))
            case Invoke():
                return Invoked(op, self._functions[op.call])
            case Evaluate() | Reduce() | Finish() | ReduceAlong():
                return Reckoned(op, self._partials)
        assert isinstance(op, MoveLayers), f"{op!r} has not been lowered"
        if self._engines and (engine := self._engines.get(device_of(self._arrays[op.slot]))):
            walls = wall_values(op, self._arrays, None)
            launch = engine.refresh(self._arrays[op.slot], op.axes, op.layers, walls)
            return Launched(launch, (op.slot, *op.walls.arrays), op.walls.scalars, op.call)
        return Sliced(op)


def _barrier(run: Run) -> str:
    match getattr(run, "__self__", run):
        case Messages():
            return "halos are exchanged"
        case Together():
            return "ranks must agree on a call"
        case Invoked(op):
            return op.what
        case Reckoned() | Looped():
            return "Python reduces or loops"
    return "another backend runs"


def _by_launch(ops: Sequence[Op]) -> list[list[Op]]:
    """Each call's ops, divided before each further kernel."""
    groups: list[list[Op]] = []
    for op in ops:
        if not groups or isinstance(op, Compute) or op.call != groups[-1][0].call:
            groups.append([])
        groups[-1].append(op)
    return groups
