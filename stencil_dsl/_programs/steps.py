"""What a program is made of: calls and refreshes, each with its effects and a way to run."""

import functools
from collections.abc import Callable, Hashable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from stencil_backends.contract.arrays import current
from stencil_backends.contract.kernel import Engine, Scalars
from stencil_backends.contract.layers import Layers, refresh
from stencil_dsl._calls.call import Call, bind, crosses_ranks, refreshed_fields
from stencil_dsl._calls.caller import subject
from stencil_dsl._calls.operands import Operand, copy_of, place_of
from stencil_dsl._calls.parameter import Parameter
from stencil_dsl._calls.watch import run_watched
from stencil_dsl._fields.field import Field
from stencil_dsl._layouts.layers import Widths, layers_of
from stencil_dsl._layouts.layout import Layout
from stencil_dsl._mpi.exchange import Exchange
from stencil_dsl._programs.narrowing import (
    ALL_LAYERS,
    Effect,
    Effects,
    Refreshes,
    layers_read,
    widest,
)
from stencil_dsl._programs.replay import Task
from stencil_indices import Indices

Engines: TypeAlias = Mapping[int | None, Engine]
"""By device."""


@dataclass(frozen=True, eq=False)
class CallStep:
    call: Call

    @property
    def indices(self) -> Indices:
        return self.call.binding.plan.domain.indices

    @functools.cached_property
    def operands(self) -> dict[str, Operand]:
        """By parameter."""
        uses = self.call.binding.kernel.interface.used_fields
        return {use.name: each for use, each in zip(uses, self.call.operands, strict=True)}

    @functools.cached_property
    def effects(self) -> Effects:
        plan, effects = self.call.binding.plan, dict[Hashable, Effect]()
        for use in self.call.binding.kernel.interface.used_fields:
            operand, place = self.operands[use.name], plan.places.get(use.name)
            effect = effects.get(operand.identity) or Effect(operand.view.array)
            reads = layers_read(a for a in plan.accesses if a.name == use.name and not a.writes)
            seen_as = effect.seen_as | {place and (place.layout.indices, place.layout.space)}
            effect = replace(effect, reads=widest(effect.reads, reads), seen_as=seen_as)
            if use.written:
                refreshed = place.layout if place and plan.domain.refreshes else None
                effect = replace(effect, writes=True, refreshed=refreshed)
            effects[operand.identity] = effect
        return effects

    @property
    def action(self) -> str:
        return self.call.binding.action

    def copy(self, twins: dict[Hashable, Operand], memo: dict[int, Any]) -> "CallStep":
        """For `copy.deepcopy`. `twins` has the operands that were copied so far."""
        call, kernel, plan = self.call, self.call.binding.kernel, self.call.binding.plan
        for use, operand in zip(kernel.interface.used_fields, call.operands, strict=True):
            if operand.identity not in twins:
                twins[operand.identity] = twin = copy_of(operand, use, plan.domain, memo)
                place_of(twin, use, plan.domain, subject(call.stencil, use.name))
        operands = tuple(twins[operand.identity] for operand in call.operands)
        refreshes = dict.fromkeys(refreshed_fields(kernel, plan, operands))
        binding = bind(kernel, plan, operands, refreshes)
        values = deepcopy(call.values, memo)
        return CallStep(replace(call, binding=binding, operands=operands, values=values))

    def tasks(self, refreshes: Refreshes, engines: Engines) -> Iterator[Task]:
        call, binding = self.call, self.call.binding
        if any(widths != ALL_LAYERS for widths in refreshes.values()):
            by_position = {
                position: _or_all(refreshes[call.operands[position].identity])
                for position in refreshed_fields(binding.kernel, binding.plan, call.operands)
            }
            binding = bind(binding.kernel, binding.plan, call.operands, by_position)
        launch = None if binding.communicates else binding.launch
        yield Task(functools.partial(binding.run, call.arrays), launch, self._scalars())

    def watched_tasks(self) -> Iterator[Task]:
        yield Task(lambda scalars: run_watched(self.call), None, self._scalars())

    def describe(self, labels: Mapping[Hashable, str]) -> str:
        call, interface = self.call, self.call.binding.kernel.interface
        arguments = [f"{name}={labels[each.identity]}" for name, each in self.operands.items()]
        pairs = zip(interface.used_scalars, call.values, strict=True)
        arguments += [f"{scalar.name}={value!r}" for scalar, value in pairs]
        return f"{call.stencil}({', '.join(arguments)}) on {call.binding.plan.domain}"

    def _scalars(self) -> Scalars | Callable[[], Scalars]:
        changing = any(type(value) is Parameter for value in self.call.values)
        return self.call.scalars if changing else self.call.values


@dataclass(frozen=True, eq=False)
class RefreshStep:
    """`update_periodic_layers`."""

    operand: Operand
    layout: Layout

    @property
    def indices(self) -> Indices:
        return self.layout.indices

    @property
    def operands(self) -> dict[str, Operand]:
        return {"field": self.operand}

    @functools.cached_property
    def effects(self) -> Effects:
        return {self.operand.identity: Effect(self.operand.view.array, refreshed=self.layout)}

    @property
    def action(self) -> str:
        return str(self.operand.source._action)

    def copy(self, twins: dict[Hashable, Operand], memo: dict[int, Any]) -> "RefreshStep":
        twin = refresh_of(deepcopy(self.operand.source, memo))
        twins[self.operand.identity] = twin.operand
        return twin

    def tasks(self, refreshes: Refreshes, engines: Engines) -> Iterator[Task]:
        layout, array = self.layout, self.operand.view.array
        widths = _or_all(refreshes[self.operand.identity])
        if layers := layers_of(layout, widths):
            if engine := engines.get(layout.device):
                launch = engine.refresh(array, layout.axes, layers)
                yield Task(functools.partial(launch, (array,)), launch)
            else:
                yield Task(lambda scalars: self._slice(layers), None)
        if layout.indices.comm is not None and crosses_ranks(widths):
            exchange = Exchange([layout], [widths])
            yield Task(lambda scalars: exchange([array]), None)

    def watched_tasks(self) -> Iterator[Task]:
        return self.tasks({self.operand.identity: ALL_LAYERS}, {})

    def describe(self, labels: Mapping[Hashable, str]) -> str:
        return f"update_periodic_layers({labels[self.operand.identity]})"

    def _slice(self, layers: Layers) -> None:
        with current(self.layout.device):
            refresh(self.operand.view.array, self.layout.axes, layers)


Step: TypeAlias = CallStep | RefreshStep


def refresh_of(field: Field) -> RefreshStep:
    return RefreshStep(Operand(field._view, field._serial, field), field._layout)


def _or_all(widths: Widths) -> Widths | None:
    return None if widths == ALL_LAYERS else widths
