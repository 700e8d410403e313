"""Compute a cheap temporary again at each offset where it is read, in place of storing it.

flux = u * a                         flux#1 = u[1, 0, 0] * a[1, 0, 0]
out = flux[1, 0, 0] - flux     ->    flux = u * a
                                     out = flux#1 - flux
"""

from collections import Counter, defaultdict
from dataclasses import replace

from stencil_backends.compiler import flat
from stencil_backends.compiler.cost import cost
from stencil_backends.contract import ir
from stencil_backends.contract.geometry import Region, Triple

Instance = tuple[int, Triple]
"""A section's number and an offset."""
_MOST_INSTANCES = 32
_LONGEST_CHAIN = 32
"""Of temporaries that are copied for each other's sake, which `_Cloner` does by recursion."""


def recompute(stencil: flat.Flat, budget: int) -> flat.Flat:
    """`budget` is the extra cost per point that saving one temporary's storage is worth."""
    definitions = _definitions(stencil)
    chosen = _choose(stencil, definitions, budget)
    temporaries = list(stencil.temporaries)
    sections = tuple(
        _Cloner(number, chosen, stencil, temporaries).section(section)
        for number, section in enumerate(stencil.sections)
    )
    return replace(stencil, temporaries=tuple(temporaries), sections=sections)


def _definitions(stencil: flat.Flat) -> dict[str, tuple[int, flat.Op, int]]:
    """The temporaries that give the same value whenever they are computed.

    Each comes with its section, its op, and its cost including the pointwise values that it uses.
    """
    writes = Counter(op.target.name for s in stencil.sections for op in flat.ops(s.steps))
    settled = set(stencil.field_names - stencil.written)
    found: dict[str, tuple[int, flat.Op, int]] = {}
    for number, section in enumerate(stencil.sections):
        for op in section.steps:
            if isinstance(op, flat.Loop) or not op.fresh or op.regions or op.when:
                continue
            name = op.target.name
            if writes[name] > 1 or name in stencil.field_names:
                continue
            if "K" not in stencil.variables[name].axes:
                continue
            reads = set(ir.refs(op.value))
            local = {r.name for r in reads if r.offset == ir.CENTRE} - stencil.field_names
            is_pure = all(ref.name in settled and not ir.is_computed(ref) for ref in reads)
            if is_pure and all(other in found for other in local):
                found[name] = number, op, cost(op.value) + sum(found[n][2] for n in local)
            settled.add(name)
    return found


def _choose(
    stencil: flat.Flat, definitions: dict[str, tuple[int, flat.Op, int]], budget: int
) -> dict[str, tuple[int, flat.Op]]:
    """Decide from the last step to the first, since a copy of a step copies its reads too."""
    wanted: dict[str, set[Instance]] = defaultdict(set)
    chain: Counter[str] = Counter()
    chosen = {}
    for number in reversed(range(len(stencil.sections))):
        for step in reversed(stencil.sections[number].steps):
            instances, length = {(number, ir.CENTRE)}, 0
            if isinstance(step, flat.Op) and (name := step.target.name) in definitions:
                copies = len(wanted[name]) - any(home == number for home, _ in wanted[name])
                is_cheap = copies <= _MOST_INSTANCES and copies * definitions[name][2] <= budget
                if is_cheap and chain[name] < _LONGEST_CHAIN:
                    chosen[name] = number, step
                    instances, length = wanted[name], chain[name] + 1
            for ref, writes in flat.accesses(step):
                if not writes and ref.name in definitions and ref.level is None:
                    wanted[ref.name] |= {(home, _add(at, ref.offset)) for home, at in instances}
                    chain[ref.name] = max(chain[ref.name], length)
    return chosen


def _add(one: Triple, other: Triple) -> Triple:
    return one[0] + other[0], one[1] + other[1], one[2] + other[2]


class _Cloner:
    def __init__(
        self,
        number: int,
        chosen: dict[str, tuple[int, flat.Op]],
        stencil: flat.Flat,
        temporaries: list[ir.Variable],
    ) -> None:
        self.number = number
        self.chosen = chosen
        self.variables = stencil.variables
        self.temporaries = temporaries
        self.steps: list[flat.Step] = []
        self.copies: dict[tuple[ir.Ref, tuple[Region, ...]], ir.Ref] = {}

    def section(self, section: flat.Section) -> flat.Section:
        def rewrite(op: flat.Op) -> flat.Op:
            # As a literal, a data index would no longer be kept inside its array.
            indices = {at for ref, _ in flat.accesses(op) for at in ref.index}
            return flat.map_reads(op, lambda ref: self.copy(ref, op.regions, ref in indices))

        for step in section.steps:
            self.steps.append(flat.map_ops(step, rewrite))
        return replace(section, steps=tuple(self.steps))

    def copy(self, ref: ir.Ref, regions: tuple[Region, ...], is_index: bool = False) -> ir.Expr:
        if ref.name not in self.chosen or ref.level is not None:
            return ref
        home, op = self.chosen[ref.name]
        if isinstance(op.value, ir.Literal | ir.Scalar) and not is_index:
            return op.value
        if home == self.number and ref.offset == ir.CENTRE:
            return ref
        if (ref, regions) not in self.copies:
            value = self.shifted(op.value, ref.offset, regions)
            target = ir.Ref(f"{ref.name}#copy{len(self.temporaries)}", dtype=ref.dtype)
            label = self.variables[ref.name].shown
            self.temporaries.append(ir.Variable(target.name, ref.dtype, label=label))
            self.steps.append(flat.Op(target, value, op.site, regions=regions, fresh=True))
            self.copies[ref, regions] = target
        return self.copies[ref, regions]

    def shifted(self, expr: ir.Expr, by: Triple, regions: tuple[Region, ...]) -> ir.Expr:
        if isinstance(expr, ir.Ref):
            axes = self.variables[expr.name].axes
            i, j, k = (at if axis in axes else 0 for axis, at in zip("IJK", by, strict=True))
            return self.copy(replace(expr, offset=_add(expr.offset, (i, j, k))), regions)
        if isinstance(expr, ir.Level) and by[2]:
            return ir.Call("+", (expr, ir.Literal(by[2], expr.dtype)), expr.dtype)
        return ir.map_operands(expr, lambda operand: self.shifted(operand, by, regions))
