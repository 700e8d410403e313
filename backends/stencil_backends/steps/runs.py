"""Ops that are bound to what runs them. Each is called with a value for every slot."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from stencil_backends.contract.arithmetic import Evaluate
from stencil_backends.contract.arrays import current, device_of
from stencil_backends.contract.interrupts import held_interrupts
from stencil_backends.contract.kernel import Array, Chain, Launch, Scalars, Transfer
from stencil_backends.contract.layers import WallValues, refresh
from stencil_backends.contract.reckoning import Finish, Reduce, ReduceAlong
from stencil_backends.steps.ops import Invoke, MoveLayers, Peers, Send

Arrays: TypeAlias = tuple[Array, ...]
Run: TypeAlias = Callable[[Arrays, Scalars], None]
"""Runs ops once, on a value for each slot. It stays valid for any arrays that have the addresses,
shapes and strides of those that it was bound to. Only a chain keeps those alive."""


@dataclass(eq=False, repr=False)
class Launched:
    launch: Launch
    slots: tuple[int, ...]
    scalars: tuple[int, ...]
    call: int

    def __call__(self, arrays: Arrays, scalars: Scalars) -> None:
        own = tuple([arrays[slot] for slot in self.slots])
        self.launch(own, tuple([scalars[slot] for slot in self.scalars]))


@dataclass(eq=False, repr=False)
class Chained:
    chain: Chain
    calls: tuple[int, ...]
    """That of each member."""

    def __call__(self, arrays: Arrays, scalars: Scalars) -> None:
        self.chain(scalars, 1)


@dataclass(eq=False, repr=False)
class Sliced:
    op: MoveLayers

    def __call__(self, arrays: Arrays, scalars: Scalars) -> None:
        op = self.op
        with current(device_of(arrays[op.slot])):
            refresh(arrays[op.slot], op.axes, op.layers, wall_values(op, arrays, scalars))


def wall_values(op: MoveLayers, arrays: Arrays, scalars: Scalars | None) -> WallValues:
    own, axes, slots = op.walls
    values = slots if scalars is None else [scalars[slot] for slot in slots]
    return WallValues([arrays[slot] for slot in own], axes, values)


@dataclass(eq=False, repr=False)
class Parts:
    """What one device holds of each array."""

    arrays: Arrays
    part: int

    def __getitem__(self, slot: int) -> Array:
        return self.arrays[slot].parts[self.part]


@dataclass(eq=False, repr=False)
class InPart:
    part: int
    run: Callable[[Any, Scalars], None]

    def __call__(self, arrays: Arrays, scalars: Scalars) -> None:
        self.run(Parts(arrays, self.part), scalars)


class Messages(threading.local):
    """Fields of one layout share their refresh, so threads may be in it together."""

    def __init__(self, op: Send) -> None:
        self.op = op
        self.under_way: Transfer | None = None

    def send(self, arrays: Arrays, scalars: Scalars) -> None:
        self.under_way = self.op.transport.start([arrays[slot] for slot in self.op.slots])

    def wait(self, arrays: Arrays, scalars: Scalars) -> None:
        transfer, self.under_way = self.under_way, None
        if transfer is not None:
            transfer.finish()


@dataclass(eq=False, repr=False)
class InTurn:
    runs: Sequence[Run]

    def __call__(self, arrays: Arrays, scalars: Scalars) -> None:
        for run in self.runs:
            run(arrays, scalars)


class Unbroken(InTurn):
    def __call__(self, arrays: Arrays, scalars: Scalars) -> None:
        with held_interrupts(True):
            super().__call__(arrays, scalars)


@dataclass(eq=False, repr=False)
class Looped:
    runs: Sequence[Run]
    until: int

    def __call__(self, arrays: Arrays, scalars: Scalars) -> None:
        while True:
            for run in self.runs:
                run(arrays, scalars)
            if scalars[self.until]:
                return


@dataclass(eq=False, repr=False)
class Together:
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


@dataclass(eq=False, repr=False)
class Invoked:
    op: Invoke
    function: Run

    def __call__(self, arrays: Arrays, scalars: Scalars) -> None:
        self.function(arrays, scalars)


@dataclass(eq=False, repr=False)
class Reckoned:
    """An op that Python does where no chain can. Until its `Finish`, a slot's partial waits."""

    op: Evaluate | Reduce | Finish | ReduceAlong
    partials: dict[int, Any]

    def __call__(self, arrays: Arrays, scalars: Any) -> None:
        if isinstance(op := self.op, Evaluate):
            scalars.evaluate(op)
            return
        from stencil_backends.steps import reducing

        if isinstance(op, Finish):
            partials = [self.partials.pop(each.target) for each in op.reductions]
            values = reducing.finish(partials, op.reductions[0].partners)
            for each, value in zip(op.reductions, values, strict=True):
                scalars[each.target] = value
            return
        own = [arrays[slot] for slot in op.slots]
        with current(device_of(own[0])):
            if isinstance(op, Reduce):
                self.partials[op.target] = reducing.start(op.terms, own, op.roughly)
            else:
                reducing.along(op, *own)
