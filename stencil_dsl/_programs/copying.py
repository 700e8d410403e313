"""A recording for a deep copy of its program, and as a pickle holds it."""

import contextlib
import functools
import io
from collections.abc import Hashable, Sequence
from copy import deepcopy
from types import BuiltinMethodType, CellType, FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np

from stencil_backends.contract.arrays import may_overlap
from stencil_dsl._calls.call import Binding, CheckedCall
from stencil_dsl._calls.caller import subject
from stencil_dsl._calls.domain import domain_of
from stencil_dsl._calls.operands import Operand, copy_of, place_of
from stencil_dsl._fields.field import Field
from stencil_dsl._interop.copies import Copied, check_still_shared, owner_of, refuse_view
from stencil_dsl._mpi.collectives import failing_together
from stencil_dsl._programs import entries
from stencil_dsl._programs.entries import Call, Entry, Recording
from stencil_dsl._programs.slots import Slots

_NAMES: dict[type[Entry], str] = {
    entries.Update: "update",
    entries.Reduction: "reduce",
    entries.ReductionAlong: "reduce along",
    entries.Solve: "solve",
    entries.Operation: "operation",
    entries.Assignment: "set",
    entries.HostCall: "host_call",
    entries.LoopStart: "loop",
    entries.Until: "until",
    entries.LoopEnd: "end",
}
"""A pickle has these, each followed by the entry's parts. They are part of its format."""
_SHARED = (NoneType, ModuleType, io.IOBase)


def copied(recording: Recording, memo: dict[int, Any]) -> Recording:
    twins: dict[Hashable, Operand] = {}
    own = [
        Call(_copied_call(entry.call, twins, memo))
        if isinstance(entry, Call)
        else type(entry)(*[_copied_part(part, memo) for part in entry.parts])
        for entry in recording.entries
    ]
    return Recording(tuple(own), deepcopy(recording.kinds, memo))


def check_copies(old: Slots, new: Slots, labels: Sequence[str], memo: dict[int, Any]) -> None:
    pairs = enumerate(zip(old.arrays, new.arrays, strict=True))
    check_still_shared((Copied(labels[n], *pair, n in old.written) for n, pair in pairs), memo)


def saved(recording: Recording, slots: Slots, labels: Sequence[str]) -> dict[str, Any]:
    """Format 2, the first that has programs."""
    apart = np.empty(0)
    suspects = sorted(may_overlap(slots.arrays))
    check_still_shared(
        (Copied(labels[n], slots.arrays[n], apart, n in slots.written) for n in suspects), {}
    )
    own = [
        _saved_call(entry.call) if isinstance(entry, Call) else (_NAMES[type(entry)], *entry.parts)
        for entry in recording.entries
    ]
    return {"format": 2, "entries": own, "kinds": list(recording.kinds.items())}


def loaded(form: dict[str, Any]) -> Recording:
    """This waits for the builds, and is collective."""
    classes = {name: kind for kind, name in _NAMES.items()}
    own = [
        Call(_loaded_call(*parts)) if name == "call" else classes[name](*parts)
        for name, *parts in form["entries"]
    ]
    return Recording(tuple(own), dict(form["kinds"]))


def _copied_part(part: Any, memo: dict[int, Any]) -> Any:
    """`deepcopy` alone would share what a closure or a built-in method refers to."""
    if id(part) in memo:
        return memo[id(part)]
    if type(part) is tuple:
        return tuple(_copied_part(each, memo) for each in part)
    if isinstance(part, BuiltinMethodType) and not isinstance(part.__self__, _SHARED):
        return getattr(deepcopy(part.__self__, memo), part.__name__)
    if type(part) is functools.partial:
        function, args = _copied_part((part.func, part.args), memo)
        return functools.partial(function, *args, **deepcopy(part.keywords, memo))
    if isinstance(part, CellType):
        cell = memo[id(part)] = CellType()
        with contextlib.suppress(ValueError):  # it is empty
            cell.cell_contents = _copied_part(part.cell_contents, memo)
        return cell
    if isinstance(part, FunctionType) and (part.__closure__ or part.__defaults__):
        own = _copied_part((part.__defaults__, part.__closure__), memo)
        twin = FunctionType(part.__code__, part.__globals__, part.__name__, *own)
        twin.__kwdefaults__ = deepcopy(part.__kwdefaults__, memo)
        return twin
    return part if isinstance(part, _SHARED) else deepcopy(part, memo)


def _copied_call(
    call: CheckedCall, twins: dict[Hashable, Operand], memo: dict[int, Any]
) -> CheckedCall:
    """`twins` has the operands that were copied so far."""
    plan = call.binding.plan
    for use, operand in zip(plan.kernel.interface.used_fields, call.operands, strict=True):
        if operand.identity not in twins:
            twins[operand.identity] = twin = copy_of(operand, use, plan.domain, memo)
            place_of(twin, use, plan.domain, subject(call.stencil, use.name))
    operands = tuple(twins[operand.identity] for operand in call.operands)
    source, values = deepcopy((call.source, call.values), memo)
    return call._replace(
        source=source, binding=Binding(plan, operands), operands=operands, values=values
    )


def _saved_call(call: CheckedCall) -> tuple[Any, ...]:
    """An argument that is a field's `data` is saved as that field, among the last part."""
    interface, domain = call.binding.plan.kernel.interface, call.binding.plan.domain
    names = [use.name for use in interface.used_scalars]
    given, data = dict(zip(names, call.values, strict=True)), {}
    for use, operand in zip(interface.used_fields, call.operands, strict=True):
        if use.name in getattr(call.source, "_constants", ()):
            continue
        if operand.field is None and (owner := owner_of(operand.source)) is not None:
            data[use.name] = owner
        else:
            refuse_view(operand.source, subject(call.stencil, use.name))
            given[use.name] = operand.source
    where = domain.indices, domain.space, domain.subdomain, domain.refreshes
    return "call", call.source, where, given, data


def _loaded_call(
    stencil: Any, where: tuple[Any, ...], given: dict[str, Any], data: dict[str, Field]
) -> CheckedCall:
    arguments = given | {name: field.data for name, field in data.items()}
    with failing_together(where[0]):
        domain = domain_of(stencil.__name__, *where)
        call: CheckedCall = (stencil._caller or stencil._load()).check_given(
            stencil, domain, arguments
        )
    return call
