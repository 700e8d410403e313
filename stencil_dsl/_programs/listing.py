"""A program as people read it."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

from stencil_dsl._fields.refreshes import Refresh
from stencil_dsl._layouts.layers import ALL_LAYERS, Widths, layers_of
from stencil_dsl._layouts.layout import Layout
from stencil_dsl._programs.narrowing import Narrowed
from stencil_dsl._programs.recorded import Recorded
from stencil_indices.topology import SIDES


def labels_of(recording: Sequence[Recorded]) -> dict[Hashable, str]:
    """In the order of the slots: a field's name, or the first parameter that it is passed as."""
    labels: dict[Hashable, str] = {}
    taken = Counter[str]()
    for recorded in recording:
        for parameter, operand in recorded.operands.items():
            if operand.identity not in labels:
                name = str(getattr(operand.field, "name", None) or parameter)
                taken[name] += 1
                labels[operand.identity] = name + f"#{taken[name]}" * (taken[name] > 1)
    return labels


def listing(
    recording: Sequence[Recorded],
    narrowed: Narrowed,
    within: Mapping[int, int],
    sections: Iterable[tuple[int, int, str]],
) -> str:
    """Each call, and under it the refreshes that remain. Then how they are fused and tiled."""
    labels = labels_of(recording)
    by_slot, refreshes, exchanged = list(labels.values()), defaultdict(list), defaultdict(list)
    for op in narrowed.repeated:
        if isinstance(op, Refresh) and op.scope == "halos":
            exchanged[op.call].append(by_slot[op.slot])
        elif isinstance(op, Refresh) and (extent := _extent(op.layout, op.widths)):
            refreshes[op.call].append(f"        refresh {by_slot[op.slot]}: {extent}")
    lines = [f"Program of {len(recording)} call(s) a step"]
    for number, recorded in enumerate(recording):
        lines += [f"{number + 1:4}. {recorded.describe(labels)}", *refreshes[number]]
        if number in exchanged:
            lines.append(f"        exchange the halos of {', '.join(exchanged[number])}")
    if final := dict.fromkeys(by_slot[op.slot] for op in narrowed.final if isinstance(op, Refresh)):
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
