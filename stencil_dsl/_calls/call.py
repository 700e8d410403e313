"""A checked call as data, and how it runs."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from stencil_backends.contract.kernel import Array, Kernel, Launch, Scalars
from stencil_backends.contract.scalars import Converter
from stencil_dsl._calls.operands import Operand
from stencil_dsl._calls.parameter import Parameter
from stencil_dsl._calls.plan import Plan
from stencil_dsl._layouts.layers import Widths, layers_of
from stencil_dsl._mpi.collectives import agree, failing_together
from stencil_dsl._mpi.exchange import Exchange
from stencil_dsl._recording import state

Run: TypeAlias = Callable[[tuple[Array, ...], Scalars], None]


@dataclass(frozen=True, eq=False)
class Binding:
    """A kernel and a plan, ready to run on arrays at certain addresses. It keeps none alive."""

    kernel: Kernel
    plan: Plan
    launch: Launch
    exchange: Exchange | None
    exchanged: tuple[int, ...]
    """The positions of the arrays that `exchange` takes."""

    def run(self, arrays: tuple[Array, ...], scalars: Scalars) -> None:
        if not self._may_fail_alone:
            self.launch(arrays, scalars)
            self._exchange(arrays)
            return
        try:
            with failing_together(self.plan.domain.indices):
                self.launch(arrays, scalars)
        finally:
            self._exchange(arrays)

    @property
    def unchecked(self) -> Run:
        """For a call that this rank need not check again. Other ranks may still refuse it."""
        return self.launch if self.plan.domain.indices.comm is None else self._run_if_all_agree

    @property
    def communicates(self) -> bool:
        return self.exchange is not None or self._may_fail_alone

    @functools.cached_property
    def action(self) -> str:
        """What other ranks see of it."""
        refresh = self.exchange.description if self.exchange else "a call without a refresh"
        return refresh + " after writes at computed indices" * self._may_fail_alone

    @functools.cached_property
    def _may_fail_alone(self) -> bool:
        """Whether the launch can raise, for a dropped write, on some ranks and not on others."""
        return self.plan.domain.indices.comm is not None and any(
            reach.writes and (reach.k_offset is None or use.data_dims)
            for use in self.kernel.interface.used_fields
            for reach in use.reaches
        )

    def _run_if_all_agree(self, arrays: tuple[Array, ...], scalars: Scalars) -> None:
        agree(self.plan.domain.indices, self.action)  # pairs up with the agreement on the checks
        self.run(arrays, scalars)

    def _exchange(self, arrays: tuple[Array, ...]) -> None:
        if self.exchange is not None:
            self.exchange([arrays[position] for position in self.exchanged])


def refreshed_fields(kernel: Kernel, plan: Plan, operands: Sequence[Operand]) -> list[int]:
    """The positions of the operands whose layers a call refreshes, each array once."""
    first: dict[Any, int] = {}
    for position, use in enumerate(kernel.interface.used_fields):
        if use.written and use.axes and plan.domain.refreshes:
            first.setdefault(operands[position].identity, position)
    return list(first.values())


def bind(
    kernel: Kernel, plan: Plan, operands: Sequence[Operand], refreshes: Mapping[int, Widths | None]
) -> Binding:
    """`refreshes` has, by an operand's position, how far to refresh it; `None` is all the way."""
    names = [use.name for use in kernel.interface.used_fields]
    layouts = {position: plan.places[names[position]].layout for position in refreshes}
    layers = {names[n]: layers_of(layouts[n], widths) for n, widths in refreshes.items()}
    arrays = {name: operand.view.array for name, operand in zip(names, operands, strict=True)}
    moves = {name: own for name, own in layers.items() if own}
    launch = kernel.bind(arrays, plan.boxes, moves, shared=plan.shared)
    is_split = plan.domain.indices.comm is not None
    exchanged = tuple(n for n, widths in refreshes.items() if is_split and crosses_ranks(widths))
    exchange = None
    if exchanged:
        exchange = Exchange([layouts[n] for n in exchanged], [refreshes[n] for n in exchanged])
    return Binding(kernel, plan, launch, exchange, exchanged)


def crosses_ranks(widths: Widths | None) -> bool:
    return widths is None or any(widths[0] + widths[1])


@dataclass(frozen=True, eq=False)
class Call:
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
        uses = self.binding.kernel.interface.used_fields
        for operand in self.operands:
            operand.view.acquire()
        try:
            self.binding.run(self.arrays, self.scalars())
        finally:
            for use, operand in zip(uses, self.operands, strict=True):
                operand.view.release(use.written)
