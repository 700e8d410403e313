"""The stencils that take the cotangents of a call's results back to those of its inputs.

    out = a[1, 0, 0] * b      ->      seed = ∂out in the box, and 0 beyond it
                                      c = times(seed, b)
                                      ∂a += c[-1, 0, 0]
                                      ∂b += times(seed, a[1, 0, 0])
                                      and then, in a stencil of its own: ∂out = 0

Each point gathers what it is owed, so there are no atomics, and threads cannot change a bit. The
first stencil runs on a box that is grown by the original's reach. It reads its fields, and adds
zeros to their cotangents, further out than the original does. What it finds there counts for
nothing, but the memory must exist.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import reduce

from stencil_backends.compiler import flat
from stencil_backends.contract import ir, zones
from stencil_backends.contract.geometry import Span
from stencil_backends.derivatives import slopes
from stencil_backends.derivatives.cotangents import Cotangents
from stencil_backends.derivatives.equations import (
    THE_BOX,
    Component,
    Equation,
    Piece,
    System,
    definitions,
    holds,
    runs,
)
from stencil_backends.derivatives.sums import simplified
from stencil_backends.derivatives.writing import (
    Block,
    Grown,
    assigning,
    assignments_of,
    grown,
    statements_of,
)


def spare(name: str) -> str:
    """The name of a further array that an adjoint may need for a parameter.

    For one that `is_shared`, it is a *sink* along I and J, which gets each column's part of the
    cotangent, for the caller to add up. For another, it holds a copy of the cotangent.
    """
    return slopes.of(slopes.of(name))


def is_shared(parameter: ir.Variable | ir.Scalar) -> bool:
    return (
        isinstance(parameter, ir.Scalar) or "I" not in parameter.axes or "J" not in parameter.axes
    )


def adjoint_of(stencil: flat.Flat, system: System, active: Collection[str]) -> list[Grown]:
    """They run in this order, and read the fields as the call found them.

    `system` has the equations of `stencil`, and is used up.
    """
    pairs = [pair for section in system.sections for pair in definitions(section.steps)]
    varying = slopes.varied(((target.name, value) for target, value in pairs), active)
    leaves = (leaf for _, value in pairs for leaf in slopes.sloped_leaves(value))
    spreads = any(isinstance(n, ir.Ref) and n.leaves_column and n.name in varying for n in leaves)
    return _Adjoint(stencil, system, active, varying).stencils(spreads)


class _Adjoint:
    def __init__(
        self, stencil: flat.Flat, system: System, active: Collection[str], varying: set[str]
    ) -> None:
        self.stencil, self.system, self.varying = stencil, system, varying
        self.cotangents = Cotangents(system, varying)
        every: list[ir.Variable | ir.Scalar] = [*stencil.fields, *stencil.scalars]
        self.active = {each.name: each for each in every if each.name in active}
        self.fields = [*stencil.fields, *(v for p in self.active.values() for v in _arrays_for(p))]
        system.variables |= {field.name: field for field in self.fields}

    def stencils(self, spreads: bool) -> list[Grown]:
        """Where cotangents spread to other columns, no kernel writes one that it takes as a seed.
        Its tiles would depend on each other."""
        seeds = {
            component: [self._seed(*piece) for piece in pieces]
            for component, pieces in self.system.results.items()
            if component[0] in self.active
        }
        for section in reversed(self.system.sections):
            self.cotangents.undo(section)
        spent = {component: self._spent(component, own) for component, own in seeds.items()}
        changed = {name for (name, _), terms in self.cotangents.terms.items() if terms}
        copied = changed if spreads else set()
        before, first, after = list[Block](), list[Block](), list[Block]()
        for component, own in seeds.items():
            cotangent, source = self._ref(slopes.of, component), self._ref(spare, component)
            for levels, seed in own:
                assert isinstance(seed, ir.Ref)
                value = source if component[0] in copied else cotangent
                masked = Equation(seed, value, regions=(THE_BOX,) * spreads)
                first.append(Block(ir.Order.PARALLEL, levels, assignments_of(masked, [])))
                before += [assigning(self.system, levels, source, cotangent)] * (value is source)
            for levels in spent[component] if spreads else ():
                clear = assigning(self.system, levels, cotangent, slopes.zero(cotangent.dtype))
                (before if component[0] in copied else after).append(clear)
        last = list(self._sums({} if spreads else spent))
        forwards = [Block(*each[:2], statements_of(each.steps)) for each in self.system.sections]
        main = [*forwards, *first, *self.cotangents.blocks, *last] if last else []
        parts = (
            ("seed", before, zones.Extent()),
            ("adjoint", main, self._reach() if spreads else zones.Extent()),
            ("clear", after, zones.Extent()),
        )
        return [grown(self._outline(role, own), own, extent) for role, own, extent in parts if own]

    def _seed(self, levels: Span, value: ir.Expr) -> Piece:
        seed = self.system.new(value.dtype, "seed")
        self.cotangents.give(value, levels, seed)
        return Piece(levels, seed)

    def _spent(self, component: Component, seeds: list[Piece]) -> list[Span]:
        """The levels of the seeds, less those that `q += ...` hands back as they are."""
        terms = self.cotangents.terms[component]
        spent = [seed.levels for seed in seeds if seed not in terms]
        for seed in (seed for seed in seeds if seed in terms):
            terms.remove(seed)
        return spent

    def _sums(self, spent: Mapping[Component, list[Span]]) -> Iterator[Block]:
        for component, terms in self.cotangents.terms.items():
            if (parameter := self.active.get(component[0])) is None:
                continue
            replaced = spent.get(component, [])
            if not (spans := [*(term.levels for term in terms), *replaced]):
                continue
            target = self._ref(spare if is_shared(parameter) else slopes.of, component)
            has_levels = self.system.has_levels(component[0])
            for run in runs(zones.hull(spans), spans) if has_levels else spans[:1]:
                is_new = any(holds(span, run) or not has_levels for span in replaced)
                if (own := self.cotangents.on(component, run)) or is_new:
                    old = [] if is_new or is_shared(parameter) else [target]
                    yield assigning(
                        self.system,
                        run,
                        target,
                        simplified(slopes.total([*old, *own], target.dtype)),
                    )

    def _reach(self) -> zones.Extent:
        """How far beyond the box the original reads the parameters that are active."""
        outer = zones.outer_extents(self.stencil.clips)
        reads = (
            zones.shift(op.zone, *(leaf.offset[:2] if isinstance(leaf, ir.Ref) else (0, 0)))
            for section in self.stencil.sections
            for op in flat.ops(section.steps)
            for leaf in slopes.sloped_leaves(op.value)
            if leaf.name in self.active
        )
        extents = (zones.outer_extent(zone, outer) for zone in reads)
        return reduce(zones.Extent.union, extents, zones.Extent())

    def _ref(self, naming: Callable[[str], str], component: Component) -> ir.Ref:
        name = naming(component[0])
        return ir.Ref(name, index=component[1], dtype=self.system.variables[name].dtype)

    def _outline(self, role: str, blocks: list[Block]) -> ir.Stencil:
        used = {ref.name for block in blocks for ref in ir.all_refs(tuple(block.body))}
        fields = tuple(field for field in self.fields if field.name in used)
        used -= {field.name for field in fields}
        temporaries = tuple(v for v in self.system.variables.values() if v.name in used)
        name, scalars = f"{self.stencil.name}_{role}", self.stencil.scalars
        return ir.Stencil(name, fields, scalars, temporaries, (), "float64", "int64")


def _arrays_for(parameter: ir.Variable | ir.Scalar) -> Iterator[ir.Variable]:
    name = parameter.name
    if isinstance(parameter, ir.Scalar):
        yield ir.Variable(spare(name), "float64", "IJ", label=f"sink_{name}")
    elif is_shared(parameter):
        axes = "IJK" if "K" in parameter.axes else "IJ"
        yield replace(parameter, name=spare(name), axes=axes, label=f"sink_{name}")
    else:
        yield replace(parameter, name=slopes.of(name), label=f"d_{name}")
        yield replace(parameter, name=spare(name), label=f"seed_{name}")
