"""Drop the zeros that are written to a temporary beyond the box's levels. Its reads test instead.

    level -1:  t = 0
    FORWARD:   t = t[0, 0, -1] + a     ->     FORWARD: t = (t[0, 0, -1] if k > 0 else 0) + a

That saves a kernel, and lets a column live in registers or in shared memory.
"""

from dataclasses import replace

from stencil_backends.compiler import flat
from stencil_backends.contract import ir
from stencil_backends.contract.geometry import BOTTOM, TOP


def without_margins(stencil: flat.Flat) -> tuple[flat.Flat, frozenset[str]]:
    """And the temporaries that are now to be read as 0 there."""
    zeroed, needed = set[str](), set(stencil.field_names)
    for section in stencil.sections:
        for step in section.steps:
            if name := _zeroed_outside(section, step):
                zeroed.add(name)
                continue
            for ref, writes in flat.accesses(step):
                if not section.interval.clipped or (writes and ref.leaves_level):
                    needed.add(ref.name)
    zeroed -= needed
    sections = (
        replace(own, steps=tuple(n for n in own.steps if _zeroed_outside(own, n) not in zeroed))
        for own in stencil.sections
    )
    return replace(stencil, sections=tuple(own for own in sections if own.steps)), frozenset(zeroed)


def _zeroed_outside(section: flat.Section, step: flat.Step) -> str | None:
    start, stop, clipped = section.interval
    if clipped or not (stop == BOTTOM or start == TOP) or not isinstance(step, flat.Op):
        return None
    is_zero = isinstance(step.value, ir.Literal) and str(step.value.value) in ("0", "0.0", "False")
    return step.target.name if is_zero and not step.target.leaves_level else None
