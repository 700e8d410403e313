"""A refresh as an op, and the pass that turns it into what a device can run.

refresh a, refresh b   ->   move a's layers, move b's layers, send a and b, wait
"""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from stencil_backends.contract.geometry import Points
from stencil_backends.contract.kernel import Scalars
from stencil_backends.contract.layers import Layers
from stencil_backends.devices.device import Place
from stencil_backends.steps.binding import Binder
from stencil_backends.steps.ops import FIXED_WALLS, Compute, MoveLayers, Op, Send, Wait, WallSlots
from stencil_backends.steps.runs import Arrays, InTurn, Messages, Run
from stencil_dsl._devices.shares import SplitCompute
from stencil_dsl._devices.splitting import split
from stencil_dsl._layouts.layers import ALL_LAYERS, Widths, layers_of
from stencil_dsl._layouts.layout import Layout
from stencil_dsl._mpi.exchange import Exchange, rounds_for
from stencil_dsl._watching import counted


@dataclass(frozen=True)
class Refresh:
    """Fill a field's periodic layers, ghosts and halos, as far as `widths` go."""

    call: int
    slot: int
    layout: Layout
    widths: Widths = ALL_LAYERS
    scope: Literal["all", "local", "halos"] = "all"
    """The layers that a rank fills from its own points come first. Its halos may follow later."""
    walls: WallSlots = FIXED_WALLS

    def points(self) -> Iterator[Points]:
        return (points for op in _lowered([self], layers_of, Exchange) for points in op.points())

    @property
    def crosses_ranks(self) -> bool:
        is_split = self.layout.indices.comm is not None
        return is_split and self.scope != "local" and any(self.widths[0] + self.widths[1])


def lower_refreshes(ops: Sequence[Op]) -> tuple[Op, ...]:
    """The fields that one call refreshes share their messages."""
    # However many calls refresh a field, there is one copy of its walls' values.
    layers, exchange = functools.cache(layers_of), functools.cache(Exchange)
    lowered: list[Op] = []
    for _, group in itertools.groupby(_on_devices(ops, layers), _sharing):
        own = list(group)
        refreshes = [op for op in own if isinstance(op, Refresh)]
        lowered += _lowered(refreshes, layers, exchange) if refreshes else own
    return tuple(lowered)


def _on_devices(ops: Sequence[Op], layers: Callable[[Layout, Widths], Layers]) -> Iterator[Op]:
    """A call on a grid with `devices`, with its refreshes, becomes ops on each one's part."""
    for (call, is_spread), group in itertools.groupby(ops, lambda op: (op.call, _is_spread(op))):
        if not is_spread:
            yield from group
            continue
        own = list(group)
        refreshes = [op for op in own if isinstance(op, Refresh)]
        compute = own[0] if isinstance(own[0], SplitCompute) else None
        layouts = {op.slot: op.layout for op in refreshes}
        yield from split(call, compute, layouts, _moves(refreshes, layers))


def _is_spread(op: Op) -> bool:
    return isinstance(op, SplitCompute) or (
        isinstance(op, Refresh) and op.layout.indices.devices is not None
    )


def _sharing(op: Op) -> Hashable:
    return op.call, type(op), isinstance(op, Refresh) and op.scope == "halos"


def _moves(ops: Sequence[Refresh], layers: Callable[[Layout, Widths], Layers]) -> list[MoveLayers]:
    """Live moves come last, and apart: the same call may have written what they read."""
    fixed, live = [], []
    for op in ops:
        own = layers(op.layout, op.widths)
        first = next((n for n, phase in enumerate(own) if any(m.live for m in phase)), len(own))
        fixed += [MoveLayers(op.call, op.slot, op.layout.axes, own[:first])] * bool(first)
        live += [MoveLayers(op.call, op.slot, op.layout.axes, own[first:], op.walls)] * bool(
            own[first:]
        )
    return fixed + sorted(live, key=lambda op: len(op.axes))


def _lowered(
    refreshes: list[Refresh],
    layers: Callable[[Layout, Widths], Layers],
    exchange: Callable[[tuple[Layout, ...], tuple[Widths, ...]], Exchange],
) -> Iterator[Op]:
    yield from _moves([op for op in refreshes if op.scope != "halos"], layers)
    if not (crossing := [op for op in refreshes if op.crosses_ranks]):
        return
    layouts, call = tuple(op.layout for op in crossing), crossing[0].call
    rounds = rounds_for(layouts)
    widths = tuple(op.widths if rounds == 1 else ALL_LAYERS for op in crossing)
    slots, axes = tuple(op.slot for op in crossing), tuple(layout.axes for layout in layouts)
    send = Send(call, slots, axes, exchange(layouts, widths))
    for number in range(rounds):
        if number:  # some ghosts mirror the halos that have just come
            yield from _moves([replace(op, widths=ALL_LAYERS) for op in crossing], layers)
        yield from (send, Wait(call, send))


def bind_counted(ops: Sequence[Op], arrays: Arrays, device: Place | None) -> Run:
    """For a plain call under the profile, which counts its moves and its messages apart."""
    apart: Any = [op if isinstance(op, Compute) else replace(op, call=1) for op in ops]  # type: ignore[type-var]
    runs: list[Any] = list(Binder(arrays).runs(lower_refreshes(apart)))
    own = [runs.pop(0)] if isinstance(ops[0], Compute) else []

    def count(kind: str, run: Run, arrays: Arrays, scalars: Scalars) -> None:
        with counted(kind, device):
            run(arrays, scalars)

    kinds = itertools.groupby(runs, lambda run: isinstance(getattr(run, "__self__", 0), Messages))
    for is_message, alike in kinds:
        kind = "exchange" if is_message else "refresh"
        own.append(functools.partial(count, kind, InTurn(list(alike))))
    return InTurn(own)
