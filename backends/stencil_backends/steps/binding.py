"""Addresses are bound last: ops become launches, which each device's engine chains.

Compute, MoveLayers, Compute, MoveLayers, Send, Wait   ->   chain(launch, launch, exchange)
"""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from stencil_backends.contract.arrays import address, current, device_of
from stencil_backends.contract.kernel import (
    Array,
    Chain,
    Engine,
    Halos,
    Launch,
    Scalars,
    Transfer,
    Workload,
)
from stencil_backends.contract.layers import Layers, refresh
from stencil_backends.steps.ops import Agree, Compute, MoveLayers, Op, Peers, Send, Wait

Arrays: TypeAlias = tuple[Array, ...]
Run: TypeAlias = Callable[[Arrays, Scalars], None]
"""Runs ops once, on a value for each slot. It stays valid for any arrays that have the addresses,
shapes and strides of those that it was bound to. Only a chain keeps those alive."""


class BoundStep(NamedTuple):
    runs: tuple[Run, ...]
    """In turn, they make one step."""
    chain: Chain | None = None
    """The whole step, if it needs no Python."""

    def sections(self, steps: int) -> Iterator[tuple[int, int, str]]:
        """How the calls would run, from the first to the last of each section."""
        for run, following in itertools.zip_longest(self.runs, self.runs[1:]):
            if isinstance(run, _Chained):
                for launches, manner in run.chain.sections(steps if self.chain else 1):
                    if following is not None and launches.stop == len(run.calls):
                        manner += f"; then {_barrier(following)}"
                    yield run.calls[launches[0]], run.calls[launches[-1]], manner


def bind_call(ops: Sequence[Op], arrays: Arrays) -> Run:
    """For a plain call. Its scalars change each time, so a chain would not pay.

    Ops without a kernel need no `arrays` yet, and then serve any.
    """
    match runs := list(Binder(arrays).runs(ops)):
        case [_Launched(launch, slots, scalars)] if scalars == _first(len(scalars)):
            if [address(arrays[slot]) for slot in slots] == list(map(address, arrays)):
                return launch  # a small call takes no longer than another layer of Python would
    return _InTurn(runs)


class Binder:
    """Binds any steps over one set of arrays. Equal ops share a launch."""

    def __init__(self, arrays: Arrays) -> None:
        self._arrays = arrays
        self._launches: dict[Hashable, Launch] = {}
        self._engines: dict[int | None, Engine] = {}
        """By device, those that kernels have brought along."""

    def step(self, ops: Sequence[Op]) -> BoundStep:
        """It has a chain only if `ops` use the first scalars in their order, each once."""
        runs: list[Run] = []
        for engine, group in itertools.groupby(self.runs(ops, chained=True), _engine_of):
            if engine is None:
                runs += group
                continue
            launched = [each for each in group if isinstance(each, _Launched)]
            scalars = tuple(slot for each in launched for slot in each.scalars)
            arrays = [[self._arrays[slot] for slot in each.slots] for each in launched]
            chain = engine.chain([each.launch for each in launched], arrays)
            runs.append(_Chained(chain, scalars, tuple(each.call for each in launched)))
        match runs:
            case [_Chained(chain, scalars)] if scalars == _first(len(scalars)):
                return BoundStep(tuple(runs), chain)
        return BoundStep(tuple(runs))

    def runs(self, ops: Sequence[Op], chained: bool = False) -> Iterator[Run]:
        # Kernels are bound first, so that a refresh before any of them has an engine.
        calls = [self._with_kernel(own) for own in _by_launch(ops)]
        messages: dict[Send, _Messages] = {}
        for launched, rest in calls:
            if rest and isinstance(rest[-1], Agree):
                runs = [*launched, *(self._run(op, messages) for op in rest[:-1])]
                yield _Together(runs, rest[-1].peers)
                continue
            yield from launched
            while rest:
                exchange = self._exchange(*rest[:2]) if chained else None
                yield exchange or self._run(rest[0], messages)
                del rest[: 2 if exchange else 1]

    def _exchange(self, send: Op, wait: Op | None = None) -> "_Launched | None":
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
        return None if launch is None else _Launched(launch, send.slots, (), send.call)

    def _with_kernel(self, ops: list[Op]) -> tuple[list[Run], list[Op]]:
        """A call's launch, which also moves the layers of what it writes, and its other ops."""
        compute, *rest = ops
        if not isinstance(compute, Compute):
            return [], ops
        uses = list(zip(compute.kernel.interface.used_fields, compute.slots, strict=True))
        written = {slot: use.name for use, slot in reversed(uses) if use.written and use.axes}
        layers: dict[str, Layers] = {}
        while rest and isinstance(move := rest[0], MoveLayers) and move.slot in written:
            layers[written.pop(move.slot)] = move.layers
            del rest[0]
        key = (compute.kernel, compute.slots, compute.boxes, compute.shared, *layers.items())
        if (launch := self._launches.get(key)) is None:
            arrays = {use.name: self._arrays[slot] for use, slot in uses}
            launch = compute.kernel.bind(Workload(arrays, compute.boxes, layers, compute.shared))
            self._launches[key] = launch
            if launch.engine and compute.slots:
                self._engines[device_of(self._arrays[compute.slots[0]])] = launch.engine
        return [_Launched(launch, compute.slots, compute.scalars, compute.call)], rest

    def _run(self, op: Op, messages: "dict[Send, _Messages]") -> Run:
        match op:
            case Send():
                return messages.setdefault(op, _Messages(op)).send
            case Wait():
                return messages[op.send].wait
        assert isinstance(op, MoveLayers), f"{op!r} has not been lowered"
        if self._engines and (engine := self._engines.get(device_of(self._arrays[op.slot]))):
            launch = engine.refresh(self._arrays[op.slot], op.axes, op.layers)
            return _Launched(launch, (op.slot,), (), op.call)
        return _Sliced(op)


def _barrier(run: Run) -> str:
    if isinstance(getattr(run, "__self__", None), _Messages):
        return "halos are exchanged"
    return "ranks must agree on a call" if isinstance(run, _Together) else "another backend runs"


def _first(count: int) -> tuple[int, ...]:
    return tuple(range(count))


def _by_launch(ops: Sequence[Op]) -> list[list[Op]]:
    """Each call's ops, divided before each further kernel."""
    groups: list[list[Op]] = []
    for op in ops:
        if not groups or isinstance(op, Compute) or op.call != groups[-1][0].call:
            groups.append([])
        groups[-1].append(op)
    return groups


def _engine_of(run: Run) -> Engine | None:
    return run.launch.engine if isinstance(run, _Launched) else None


@dataclass(eq=False, repr=False)
class _Launched:
    launch: Launch
    slots: tuple[int, ...]
    scalars: tuple[int, ...]
    call: int

    def __call__(self, arrays: Arrays, scalars: Scalars) -> None:
        own = tuple([arrays[slot] for slot in self.slots])
        self.launch(own, tuple([scalars[slot] for slot in self.scalars]))


@dataclass(eq=False, repr=False)
class _Chained:
    chain: Chain
    scalars: tuple[int, ...]
    calls: tuple[int, ...]

    def __call__(self, arrays: Arrays, scalars: Scalars) -> None:
        self.chain(tuple([scalars[slot] for slot in self.scalars]), 1)


@dataclass(eq=False, repr=False)
class _Sliced:
    op: MoveLayers

    def __call__(self, arrays: Arrays, scalars: Scalars) -> None:
        with current(device_of(arrays[self.op.slot])):
            refresh(arrays[self.op.slot], self.op.axes, self.op.layers)


@dataclass
class _Messages:
    op: Send
    under_way: Transfer | None = None

    def send(self, arrays: Arrays, scalars: Scalars) -> None:
        self.under_way = self.op.transport.start([arrays[slot] for slot in self.op.slots])

    def wait(self, arrays: Arrays, scalars: Scalars) -> None:
        transfer, self.under_way = self.under_way, None
        if transfer is not None:
            transfer.finish()


@dataclass(eq=False, repr=False)
class _InTurn:
    runs: Sequence[Run]

    def __call__(self, arrays: Arrays, scalars: Scalars) -> None:
        for run in self.runs:
            run(arrays, scalars)


@dataclass(eq=False, repr=False)
class _Together:
    runs: Sequence[Run]
    peers: Peers

    def __call__(self, arrays: Arrays, scalars: Scalars) -> None:
        first = None
        for run in self.runs:
            try:
                run(arrays, scalars)
            except Exception as error:  # the neighbours still wait for this rank's halos
                first = first or error
        self.peers.share(first)
        if first is not None:
            raise first
