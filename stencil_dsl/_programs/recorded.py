"""What a `with record()` block has seen: calls and refreshes, with the user's own objects."""

from collections.abc import Hashable, Mapping
from copy import deepcopy
from typing import Any, NamedTuple, TypeAlias

from stencil_backends.steps.ops import Op
from stencil_dsl._calls.call import Binding, CheckedCall, ops_of
from stencil_dsl._calls.caller import subject
from stencil_dsl._calls.operands import Operand, copy_of, place_of
from stencil_dsl._calls.watch import run_watched
from stencil_dsl._fields.field import Field
from stencil_dsl._fields.refreshes import Refresh
from stencil_indices import Indices


class RecordedCall(NamedTuple):
    call: CheckedCall

    @property
    def indices(self) -> Indices:
        return self.call.binding.plan.domain.indices

    @property
    def action(self) -> str:
        return self.call.binding.action

    @property
    def operands(self) -> dict[str, Operand]:
        """By parameter."""
        uses = self.call.binding.plan.kernel.interface.used_fields
        return {use.name: each for use, each in zip(uses, self.call.operands, strict=True)}

    @property
    def written(self) -> list[Operand]:
        uses = self.call.binding.plan.kernel.interface.used_fields
        return [each for use, each in zip(uses, self.call.operands, strict=True) if use.written]

    def ops(self, number: int, slots: Mapping[Hashable, int], first_scalar: int) -> list[Op]:
        own = [slots[operand.identity] for operand in self.call.operands]
        return ops_of(self.call.binding.plan, number, own, first_scalar)

    def run_plainly(self) -> None:
        run_watched(self.call)

    def copy(self, twins: dict[Hashable, Operand], memo: dict[int, Any]) -> "RecordedCall":
        """For `copy.deepcopy`. `twins` has the operands that were copied so far."""
        call, plan = self.call, self.call.binding.plan
        for use, operand in zip(plan.kernel.interface.used_fields, call.operands, strict=True):
            if operand.identity not in twins:
                twins[operand.identity] = twin = copy_of(operand, use, plan.domain, memo)
                place_of(twin, use, plan.domain, subject(call.stencil, use.name))
        operands = tuple(twins[operand.identity] for operand in call.operands)
        binding, values = Binding(plan, operands), deepcopy(call.values, memo)
        return RecordedCall(call._replace(binding=binding, operands=operands, values=values))

    def describe(self, labels: Mapping[Hashable, str]) -> str:
        call, plan = self.call, self.call.binding.plan
        arguments = [f"{name}={labels[each.identity]}" for name, each in self.operands.items()]
        pairs = zip(plan.kernel.interface.used_scalars, call.values, strict=True)
        arguments += [f"{scalar.name}={value!r}" for scalar, value in pairs]
        return f"{call.stencil}({', '.join(arguments)}) on {plan.domain}"


class RecordedRefresh(NamedTuple):
    """`update_periodic_layers`."""

    field: Field

    @property
    def indices(self) -> Indices:
        return self.field.indices

    @property
    def action(self) -> str:
        return self.field._action

    @property
    def operands(self) -> dict[str, Operand]:
        return {"field": Operand(self.field._view, self.field._serial, self.field)}

    @property
    def written(self) -> list[Operand]:
        return list(self.operands.values())

    def ops(self, number: int, slots: Mapping[Hashable, int], first_scalar: int) -> list[Op]:
        return [Refresh(number, slots[self.field._serial], self.field._layout)]

    def run_plainly(self) -> None:
        self.field._refresh((self.field._array,), ())

    def copy(self, twins: dict[Hashable, Operand], memo: dict[int, Any]) -> "RecordedRefresh":
        return RecordedRefresh(deepcopy(self.field, memo))

    def describe(self, labels: Mapping[Hashable, str]) -> str:
        return f"update_periodic_layers({labels[self.field._serial]})"


Recorded: TypeAlias = RecordedCall | RecordedRefresh
