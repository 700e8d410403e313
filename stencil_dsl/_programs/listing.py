"""A program as people read it."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from stencil_dsl._fields.field import Field
from stencil_dsl._fields.refreshes import Refresh
from stencil_dsl._layouts.layers import ALL_LAYERS, Widths, layers_of
from stencil_dsl._layouts.layout import Layout
from stencil_dsl._programs import entries
from stencil_dsl._programs.entries import Entry
from stencil_dsl._programs.passes import Steps
from stencil_dsl._scalars.values import Changing
from stencil_indices.topology import SIDES

_SIGNS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"}
_SIGNS |= {"pow": "**", "and_": "&", "or_": "|", "xor": "^"}
_SIGNS |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


def labels_of(recording: Sequence[Entry]) -> dict[Hashable, str]:
    """In the order of the slots: a field's name, or the first parameter that it is passed as."""
    labels: dict[Hashable, str] = {}
    taken = Counter[str]()
    for entry in recording:
        for parameter, operand, _ in entry.uses():
            if operand.identity not in labels:
                name = str(getattr(operand.field, "name", None) or parameter)
                taken[name] += 1
                labels[operand.identity] = name + f"#{taken[name]}" * (taken[name] > 1)
    return labels


def listing(
    recording: Sequence[Entry],
    steps: Steps,
    within: Mapping[int, int],
    sections: Iterable[tuple[int, int, str]],
) -> str:
    """Each call, and under it the refreshes that remain. Then how they are fused and tiled."""
    labels = labels_of(recording)
    by_slot, refreshes, exchanged = list(labels.values()), defaultdict(list), defaultdict(list)
    for op in steps.repeated:
        if isinstance(op, Refresh) and op.scope == "halos":
            exchanged[op.call].append(by_slot[op.slot])
        elif isinstance(op, Refresh) and (extent := _extent(op.layout, op.widths)):
            refreshes[op.call].append(f"        refresh {by_slot[op.slot]}: {extent}")
    lines = [f"Program of {len(recording)} call(s) a step"]
    words, depth = _Words(labels), 0
    for number, entry in enumerate(recording):
        depth -= isinstance(entry, entries.LoopEnd)
        lines.append(f"{number + 1:4}. {'    ' * depth}{words.entry(number, entry)}")
        if number in exchanged:
            refreshes[number].append(
                f"        exchange the halos of {', '.join(exchanged[number])}"
            )
        lines += ["    " * depth + line for line in refreshes[number]]
        depth += isinstance(entry, entries.LoopStart)
    if once := sorted({op.call + 1 for op in steps.first}):
        lines.append(f"Only before the first step, {', '.join(map(str, once))}")
    if final := dict.fromkeys(by_slot[op.slot] for op in steps.final if isinstance(op, Refresh)):
        lines.append(f"After the last step, all layers of {', '.join(final)}")
    fused = defaultdict(list)
    for producer, call in sorted(within.items()):
        fused[call].append(str(producer + 1))
    for call, producers in sorted(fused.items()):
        lines.append(f"Before the last step, {', '.join(producers)} fused into {call + 1}")
    for first, last, manner in sections:
        calls = f"Call {first + 1}" if first == last else f"Calls {first + 1} to {last + 1}"
        lines.append(f"{calls}: {manner}")
    return "\n".join(lines)


class _Words:
    """A `Scalar` is named after the call that computes it."""

    def __init__(self, labels: Mapping[Hashable, str]) -> None:
        self._labels, self._scalars = labels, dict[Changing, str]()

    def entry(self, number: int, entry: Entry) -> str:
        if not isinstance(entry, entries.Reduction | entries.Operation):
            return self._statement(entry)
        own = [self._value(each) for each in entry.parts[1]]
        formula = (
            f" {_SIGNS[entry.name]} ".join(own)
            if entry.name in _SIGNS
            else f"{entry.name}({', '.join(own)})"
        )
        self._scalars[entry.result] = f"${number + 1}"
        return f"${number + 1} = {formula}"

    def _statement(self, entry: Entry) -> str:
        show = self._value
        match entry:
            case entries.Call(call):
                plan, interface = call.binding.plan, call.binding.plan.kernel.interface
                fields = zip(interface.used_fields, call.operands, strict=True)
                scalars = zip(interface.used_scalars, call.values, strict=True)
                given = [f"{use.name}={self._labels[each.identity]}" for use, each in fields]
                given += [f"{use.name}={show(value)}" for use, value in scalars]
                return f"{call.stencil}({', '.join(given)}) on {plan.domain}"
            case entries.Update(field):
                return f"update_periodic_layers({show(field)})"
            case entries.ReductionAlong(name, field, out):
                return f"{name}({show(field)}, out={show(out)}) on {out.index_space!r}"
            case entries.Solve(_, rhs, out):
                return f"solve({show(rhs)}, out={show(out)})"
            case entries.Assignment(parameter, value):
                return f"{parameter!r}.set({show(value)})"
            case entries.HostCall(function, args):
                name = getattr(function, "__qualname__", type(function).__name__)
                numbers = (show(each) if isinstance(each, Changing) else "..." for each in args)
                return f"host_call({', '.join([name, *numbers])})"
            case entries.LoopStart(limit):
                return f"iterate({show(limit)}):"
            case entries.Until(condition):
                return f"until({show(condition)})"
        return "end"

    def _value(self, value: Any) -> str:
        if isinstance(value, Field):
            return self._labels[value._serial]
        return self._scalars.get(value, repr(value)) if isinstance(value, Changing) else repr(value)


def _extent(layout: Layout, widths: Widths) -> str:
    """Empty if nothing is left of it."""
    if layout.indices.comm is None and not layers_of(layout, widths):
        return ""
    if widths == ALL_LAYERS:
        return "all layers"
    sides = [
        f"{side} {width}"
        for side, (axis, upper) in SIDES.items()
        if (width := widths["IJK".index(axis)][upper])
    ]
    return ", ".join(sides) or "wall faces" * bool(layers_of(layout, widths))
