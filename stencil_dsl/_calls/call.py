"""A checked call: a program of one call, bound to its arguments."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from stencil_backends.contract.kernel import Array, Scalars
from stencil_backends.contract.scalars import Converter
from stencil_backends.steps.binding import Run, bind_call
from stencil_backends.steps.ops import Agree, Compute, Op
from stencil_dsl._calls.operands import Operand
from stencil_dsl._calls.parameter import Parameter
from stencil_dsl._calls.plan import Plan
from stencil_dsl._fields.refreshes import Refresh, lower_refreshes
from stencil_dsl._mpi.collectives import Ranks, agree
from stencil_dsl._mpi.exchange import describe_refresh
from stencil_dsl._recording import state


def ops_of(plan: Plan, call: int, slots: Sequence[int], first_scalar: int) -> list[Op]:
    """A call's ops, given a slot for each of its fields. A slot is refreshed once."""
    interface, indices = plan.kernel.interface, plan.domain.indices
    scalars = range(first_scalar, first_scalar + len(interface.used_scalars))
    refreshes: dict[int, Refresh] = {}
    for use, slot in zip(interface.used_fields, slots, strict=True):
        if use.written and use.axes and plan.domain.refreshes:
            refreshes.setdefault(slot, Refresh(call, slot, plan.places[use.name].layout))
    compute = Compute(call, plan.kernel, tuple(slots), tuple(scalars), plan.boxes, plan.shared)
    may_fail_alone = indices.comm is not None and interface.may_drop_writes
    return [compute, *refreshes.values(), *[Agree(call, Ranks(indices))] * may_fail_alone]


class Binding:
    """A plan, ready to run on arrays at certain addresses. It keeps none alive."""

    def __init__(self, plan: Plan, operands: Sequence[Operand]) -> None:
        identities = [operand.identity for operand in operands]
        self.plan, self._ops = plan, ops_of(plan, 0, list(map(identities.index, identities)), 0)
        arrays = tuple(operand.view.array for operand in operands)
        self.run = bind_call(lower_refreshes(self._ops), arrays)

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
    stencil: str
    binding: Binding
    operands: tuple[Operand, ...]
    """One for each of the interface's `used_fields`."""
    values: tuple[Any, ...]
    """A number or a `Parameter` for each of its `used_scalars`."""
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
        return tuple([convert(v.value) if type(v) is Parameter else v for v, convert in pairs])

    def run(self) -> None:
        uses = self.binding.plan.kernel.interface.used_fields
        for operand in self.operands:
            operand.view.acquire()
        try:
            self.binding.run(self.arrays, self.scalars())
        finally:
            for use, operand in zip(uses, self.operands, strict=True):
                operand.view.release(use.written)
