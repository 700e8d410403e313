"""From the arguments of a call to a `CheckedCall`, with every check that comes before a write."""

import weakref
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from stencil_backends.contract.definition import Formal
from stencil_backends.contract.kernel import Kernel
from stencil_backends.contract.memo import Memo
from stencil_backends.contract.scalars import converter
from stencil_backends.steps.runs import Run
from stencil_dsl import _recording
from stencil_dsl._calls.call import Binding, CheckedCall
from stencil_dsl._calls.domain import Domain
from stencil_dsl._calls.operands import (
    Operand,
    check_devices,
    check_location,
    operand_of,
    place_of,
    refuse_bare,
    warn_if_elsewhere,
)
from stencil_dsl._calls.plan import Plan, check_plan, make_plan
from stencil_dsl._calls.shortcut import Shape, Shortcut, make_shortcut, no_shortcut
from stencil_dsl._calls.signature import given_arguments
from stencil_dsl._calls.watch import run_watched
from stencil_dsl._fields.field import Field
from stencil_dsl._scalars.values import UNSET, Changing, plain


class Caller:
    """Calls one kernel. What it remembers is bounded, and keeps no field alive."""

    shortcut: Shortcut

    def __init__(
        self,
        stencil: str,
        parameters: Sequence[Formal],
        kernel: Kernel,
        constants: Mapping[str, Operand],
    ) -> None:
        """`parameters` are those that calls pass, and `constants` the values of the others."""
        self._stencil, self._parameters, self._constants = stencil, parameters, constants
        self._kernel = kernel
        self._defaults: dict[str, Any] = {
            parameter.name: parameter.default for parameter in parameters
        }
        self._fields = [(use, subject(stencil, use.name)) for use in kernel.interface.used_fields]
        self._scalars = [scalar.name for scalar in kernel.interface.used_scalars]
        self._converters = tuple(
            converter(scalar.dtype, subject(stencil, scalar.name))
            for scalar in kernel.interface.used_scalars
        )
        self._plans: Memo[Plan] = Memo(64)
        self._bindings: Memo[Binding] = Memo(256)
        self._launches: Memo[Run] = Memo(256)
        self._heavy: dict[int, weakref.ref[Field]] = {}
        """By serial, the fields in the last two that have arrays or live values on their walls."""
        self._bare: frozenset[str] = frozenset()
        self.shortcut = no_shortcut

    def check(
        self, source: object, domain: Domain, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> CheckedCall:
        """The call, or an error. Nothing is written, and nothing is communicated."""
        given = self._defaults | given_arguments(self._stencil, self._parameters, args, kwargs)
        return self.check_given(source, domain, given)

    def check_given(self, source: object, domain: Domain, given: Mapping[str, Any]) -> CheckedCall:
        """`given` has at least the arguments that the kernel uses."""
        operands = []
        for use, what in self._fields:
            if domain.indices.devices and use.name not in self._constants:
                refuse_bare(given[use.name], what)
            operand = self._constants.get(use.name) or operand_of(
                given[use.name], use, domain, what
            )
            (operand.view.check_write if use.written else operand.view.check_read)(what)
            operands.append(operand)
        values = []
        for name, convert in zip(self._scalars, self._converters, strict=True):
            value = given[name]
            if not isinstance(value, Changing):
                value = convert(plain(value))
            elif value._own._value is not UNSET:
                convert(value._own._value)
            values.append(value)
        for (use, _), operand in zip(self._fields, operands, strict=True):
            if use.written and domain.refreshes and operand.field and operand.field._wall_values:
                operand.field._check_write()
        key = (domain, *[operand.identity for operand in operands])
        binding = self._bindings.get_or_make(key, lambda: self._bind(domain, operands))
        return CheckedCall(
            source, self._stencil, binding, tuple(operands), tuple(values), self._converters
        )

    def perform(self, call: CheckedCall, *where: Hashable) -> None:
        """Record or run a checked call. `where` is what precedes its arguments in the shortcut."""
        if _recording.state.recorder is not None:
            _recording.state.recorder.add_call(call)
            return
        run_watched(call)
        # A tensor's address and autograd state must be looked at each time.
        if not any(operand.view.holders for operand in call.operands):
            self._remember(call, where)

    def _remember(self, call: CheckedCall, where: Sequence[Hashable]) -> None:
        pairs = zip(self._fields, call.operands, strict=True)
        passed = {use.name: each for (use, _), each in pairs if use.name not in self._constants}
        key = (*where, *[operand.identity for operand in passed.values()])
        try:
            self._launches.put(key, call.binding.unchecked)
        except TypeError:  # a subdomain with a list in it
            return
        bare = self._bare | {name for name, operand in passed.items() if operand.field is None}
        if self.shortcut is no_shortcut or bare != self._bare:
            self._bare = bare
            shape = Shape(len(where), self._parameters, bare, self._constants)
            self.shortcut = make_shortcut(shape, self._kernel, self._converters, self._launches)

    def _bind(self, domain: Domain, operands: Sequence[Operand]) -> Binding:
        pairs = list(zip(self._fields, operands, strict=True))
        arrays = {use.name: operand.view.array for (use, _), operand in pairs}
        check_devices(self._stencil, self._kernel.device, arrays)
        places = {
            use.name: place
            for (use, what), operand in pairs
            if (place := place_of(operand, use, domain, what)) is not None
        }
        for (use, what), operand in pairs if self._kernel.interface.located else ():
            if use.name in places:
                check_location(operand, use, places[use.name], domain, what)
        for parameter in self._parameters:
            if parameter.faces and parameter.name in places:
                what = subject(self._stencil, parameter.name)
                warn_if_elsewhere(places[parameter.name], parameter.faces, what)

        def checked_plan() -> Plan:
            plan = make_plan(self._kernel, domain, places)
            check_plan(self._stencil, plan)
            return plan

        fields = [each.field for each in operands if each.field]
        heavy = any(field._layout.is_heavy for field in fields)
        for field in fields:
            if field._layout.is_heavy or field._wall_values:
                self._forget_with(field)
        key = (domain, *places.values())
        plan = checked_plan() if heavy else self._plans.get_or_make(key, checked_plan)
        return Binding(plan, operands)

    def _forget_with(self, field: Field) -> None:
        serial, heavy, memos = field._serial, self._heavy, (self._bindings, self._launches)

        def forget(dead: object) -> None:
            del heavy[serial]
            for memo in memos:
                memo.forget(serial)

        heavy.setdefault(serial, weakref.ref(field, forget))


def subject(stencil: str, parameter: str) -> str:
    return f"The argument '{parameter}' of stencil '{stencil}'"
