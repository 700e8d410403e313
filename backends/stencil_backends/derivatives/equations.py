"""A stencil in which each point of each variable is assigned once, so that it can be run backwards.

It is made for one count of levels, so all intervals are numbers. Fields are only read, a fixed read
finds its level assigned, and a computed one has an absolute level that lies inside its variable.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from stencil_backends.compiler.types import typed_call
from stencil_backends.contract import ir
from stencil_backends.contract.errors import Site
from stencil_backends.contract.geometry import BOTTOM, TOP, Region, Span, Triple
from stencil_backends.contract.zones import hull

THE_BOX = Region(BOTTOM, TOP, BOTTOM, TOP)

Component: TypeAlias = tuple[str, tuple[ir.Expr, ...]]
"""A variable's name, and a constant data index."""


class Equation(NamedTuple):
    target: ir.Ref
    value: ir.Expr
    site: Site = Site()
    regions: tuple[Region, ...] = ()
    otherwise: ir.Expr | None = None
    """A leaf that gives the value outside the regions, if that is not zero."""


class Iteration(NamedTuple):
    """A `while` loop. Its `states` have their last values after it, and the first is its test."""

    states: tuple[ir.Ref, ...]
    entering: tuple[ir.Expr, ...]
    body: "tuple[Step, ...]"
    leaving: tuple[ir.Expr, ...]
    """The states of the next pass. Both these and `entering` are leaves."""
    site: Site
    regions: tuple[Region, ...]


Step: TypeAlias = Equation | Iteration


class Section(NamedTuple):
    """Only a sweep reads its own results on other levels, and only on those behind it."""

    order: ir.Order
    levels: Span
    steps: tuple[Step, ...]


class Piece(NamedTuple):
    """On these levels, a variable has the value of a leaf."""

    levels: Span
    value: ir.Expr


@dataclass
class System:
    variables: dict[str, ir.Variable]
    """The fields, and the temporaries so far."""
    levels: dict[str, Span]
    """Those of each field's array, and the hull of those on which a temporary is assigned."""
    fields: frozenset[str]
    sections: list[Section] = field(default_factory=list)
    results: dict[Component, list[Piece]] = field(default_factory=dict)
    """What the stencil writes to its fields. For one without K, the level is the writer's."""

    def new(self, dtype: str, label: str = "", axes: str = "IJK") -> ir.Ref:
        name = f"{label or 'part'}~{len(self.variables)}"
        self.variables[name] = ir.Variable(name, dtype, axes, label=label or "part")
        return ir.Ref(name, dtype=dtype)

    def like(self, ref: ir.Ref) -> ir.Ref:
        return self.new(ref.dtype, self.variables[ref.name].shown)

    def add(self, order: ir.Order, levels: Span, *steps: Step) -> None:
        self.sections.append(Section(order, levels, steps))
        for target, _ in definitions(steps):
            self.levels[target.name] = hull([levels, self.levels.get(target.name, levels)])

    def moved(self, expr: ir.Expr, by: Triple) -> ir.Expr:
        """Its value at another point. It has no computed reads."""
        if isinstance(expr, ir.Level):
            return typed_call("+", expr, ir.Literal(by[2], expr.dtype)) if by[2] else expr
        if not isinstance(expr, ir.Ref):
            return ir.map_operands(expr, lambda operand: self.moved(operand, by))
        i, j, k = (
            n * (axis in self.variables[expr.name].axes) for axis, n in zip("IJK", by, strict=True)
        )
        return moved(replace(expr, guard=expr.guard and shifted(expr.guard, -k)), i, j, k)

    def has_levels(self, name: str) -> bool:
        return name in self.variables and "K" in self.variables[name].axes


def definitions(steps: Iterable[Step]) -> Iterator[tuple[ir.Ref, ir.Expr]]:
    """Each target, with each value that it may take."""
    for step in steps:
        if isinstance(step, Iteration):
            yield from zip(step.states * 2, step.entering + step.leaving, strict=True)
            yield from definitions(step.body)
        else:
            yield from ((step.target, v) for v in (step.value, step.otherwise) if v is not None)


def map_step(step: Step, change: Callable[[ir.Ref], ir.Ref]) -> Step:
    """`step` with each reference replaced, targets too."""

    def visit(expr: ir.Expr) -> ir.Expr:
        return ir.map_refs(expr, change)

    if isinstance(step, Equation):
        otherwise = step.otherwise and visit(step.otherwise)
        return step._replace(
            target=change(step.target), value=visit(step.value), otherwise=otherwise
        )
    return step._replace(
        states=tuple(map(change, step.states)),
        entering=tuple(map(visit, step.entering)),
        body=tuple([map_step(inner, change) for inner in step.body]),
        leaving=tuple(map(visit, step.leaving)),
    )


def component_of(ref: ir.Ref) -> Component:
    return ref.name, tuple(ir.Literal(at, "int64") for at in ir.constant_index(ref) or ())


def moved(leaf: ir.Expr, i: int, j: int, k: int) -> ir.Expr:
    if not isinstance(leaf, ir.Ref):
        return leaf
    return replace(leaf, offset=(leaf.offset[0] + i, leaf.offset[1] + j, leaf.offset[2] + k))


def shifted(levels: Span, by: int) -> Span:
    return levels[0] + by, levels[1] + by


def meet(one: Span, other: Span) -> Span | None:
    start, stop = max(one[0], other[0]), min(one[1], other[1])
    return (start, stop) if start < stop else None


def holds(outer: Span, inner: Span) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def without(levels: Span, hole: Span) -> list[Span]:
    sides = (levels[0], min(levels[1], hole[0])), (max(levels[0], hole[1]), levels[1])
    return [side for side in sides if side[0] < side[1]]


def runs(levels: Span, spans: Iterable[Span]) -> list[Span]:
    """`levels`, cut wherever one of `spans` starts or stops."""
    cuts = {end for span in spans for end in span if levels[0] < end < levels[1]}
    return list(itertools.pairwise(sorted({*levels, *cuts})))
