"""A checked call: a program of one call, bound to its arguments."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from stencil_backends.contract.arrays import device_of
from stencil_backends.contract.kernel import Array, Scalars
from stencil_backends.contract.scalars import Converter
from stencil_backends.steps.binding import bind_call
from stencil_backends.steps.ops import (
    FIXED_WALLS,
    Agree,
    Compute,
    MoveLayers,
    OnPart,
    Op,
    WallSlots,
)
from stencil_backends.steps.runs import Run
from stencil_dsl._calls.operands import Operand
from stencil_dsl._calls.plan import Plan
from stencil_dsl._devices.shares import SplitCompute
from stencil_dsl._fields.live import LiveValues
from stencil_dsl._fields.refreshes import Refresh, bind_counted, lower_refreshes
from stencil_dsl._mpi.collectives import Ranks, agree
from stencil_dsl._mpi.exchange import describe_refresh
from stencil_dsl._recording import state
from stencil_dsl._scalars.values import Changing, plain


def ops_of(
    plan: Plan,
    call: int,
    slots: Sequence[int],
    scalars: Sequence[int],
    walls: Callable[[int], WallSlots],
) -> list[Op]:
    """A call's ops, given a slot for each of its fields. A slot is refreshed once.

    `walls` gives the slots of a field's live values, from its position in the call.
    """
    interface, indices = plan.kernel.interface, plan.domain.indices
    refreshes: dict[int, Refresh] = {}
    for position, (use, slot) in enumerate(zip(interface.used_fields, slots, strict=True)):
        if use.written and use.axes and plan.domain.refreshes and slot not in refreshes:
            layout = plan.places[use.name].layout
            own = walls(position) if layout.live_walls else FIXED_WALLS
            refreshes[slot] = Refresh(call, slot, layout, walls=own)
    is_split = indices.comm is not None or indices.devices is not None
    agreement = [Agree(call, Ranks(indices))] * (is_split and interface.may_drop_writes)
    return [compute_of(plan, call, slots, scalars), *refreshes.values(), *agreement]


def compute_of(plan: Plan, call: int, slots: Sequence[int], scalars: Sequence[int]) -> Compute:
    parts = call, plan.kernel, tuple(slots), tuple(scalars), plan.boxes, plan.shared
    if (indices := plan.domain.indices).devices is None:
        return Compute(*parts)
    places = (plan.places.get(use.name) for use in plan.kernel.interface.used_fields)
    layouts = tuple(place.layout if place else None for place in places)
    return SplitCompute(*parts, indices=indices, layouts=layouts)


class Binding:
    """A plan, ready to run on arrays at certain addresses. It keeps only live walls' alive."""

    def __init__(self, plan: Plan, operands: Sequence[Operand]) -> None:
        identities = [operand.identity for operand in operands]
        slots, scalars = map(identities.index, identities), len(plan.kernel.interface.used_scalars)
        self.plan, self._live = plan, LiveValues(len(operands), scalars)

        def walls(position: int) -> WallSlots:
            field = operands[position].source
            return self._live.add(field._layout, field._wall_values)

        self._ops = ops_of(plan, 0, list(slots), range(scalars), walls)
        arrays, lowered = tuple(each.view.array for each in operands), lower_refreshes(self._ops)
        plain = (op.op if isinstance(op, OnPart) else op for op in lowered)
        if any(isinstance(op, MoveLayers) and op.walls != FIXED_WALLS for op in plain):
            self.run = self._live.around(bind_call(lowered, arrays + self._live.arrays))
        else:
            self.run = bind_call(lowered, arrays)
        self._counted: Run | None = None

    def counted(self, arrays: tuple[Array, ...]) -> Run:
        """For the profile. A call that may fail stays whole, since its layers follow even then.
        So does one on several devices, which computes while it exchanges."""
        stays_whole = self.plan.kernel.interface.may_drop_writes or self.plan.domain.indices.devices
        if self._counted is None and not stays_whole:
            device = device_of(arrays[0]) if arrays else None
            run = bind_counted(self._ops, arrays + self._live.arrays, device)
            self._counted = self._live.around(run)
        return self._counted or self.run

    @property
    def unchecked(self) -> Run:
        """For a call that this rank need not check again. Other ranks may still refuse it."""
        return self.run if self.plan.domain.indices.comm is None else self._run_if_all_agree

    @functools.cached_property
    def action(self) -> str:
        """What other ranks see of it."""
        layouts = [op.layout for op in self._ops if isinstance(op, Refresh) and op.crosses_ranks]
        refresh = describe_refresh(layouts) if layouts else "a call without a refresh"
        return refresh + " after writes at computed indices" * isinstance(self._ops[-1], Agree)

    def _run_if_all_agree(self, arrays: tuple[Array, ...], scalars: Scalars) -> None:
        agree(self.plan.domain.indices, self.action)  # pairs up with the agreement on the checks
        self.run(arrays, scalars)


class CheckedCall(NamedTuple):
    source: Any
    """The `Stencil` or `StaticStencil` that was called."""
    stencil: str
    binding: Binding
    operands: tuple[Operand, ...]
    """One for each of the interface's `used_fields`."""
    values: tuple[Any, ...]
    """A number, a `Parameter` or a `Scalar` for each of its `used_scalars`."""
    converters: tuple[Converter, ...]

    @property
    def arrays(self) -> tuple[Array, ...]:
        return tuple([operand.view.array for operand in self.operands])

    @property
    def action(self) -> str:
        """What other ranks see of it, if it is performed now."""
        return self.binding.action + " in a recording" * (state.recorder is not None)

    def scalars(self) -> Scalars:
        """The values as they are now."""
        pairs = zip(self.values, self.converters, strict=True)
        return tuple([convert(plain(v)) if isinstance(v, Changing) else v for v, convert in pairs])

    def run(self, counted: bool = False) -> None:
        uses = self.binding.plan.kernel.interface.used_fields
        for operand in self.operands:
            operand.view.acquire()
        try:
            run = self.binding.counted(self.arrays) if counted else self.binding.run
            run(self.arrays, self.scalars())
        finally:
            for use, operand in zip(uses, self.operands, strict=True):
                operand.view.release(use.written)
