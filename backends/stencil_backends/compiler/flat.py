"""A stencil without branches: sections of masked assignments, which any schedule can arrange."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

from stencil_backends.contract import ir
from stencil_backends.contract.errors import Site
from stencil_backends.contract.geometry import Bound, Region
from stencil_backends.contract.zones import NOWHERE, Clip, Zone


@dataclass(frozen=True, slots=True)
class Op:
    """`target = value` at each point of `zone` where `mask` holds."""

    target: ir.Ref
    value: ir.Expr
    site: Site
    mask: ir.Expr | None = None
    regions: tuple[Region, ...] = ()
    when: tuple[ir.Expr, ...] = ()
    """The conditions of the costly branches around it. It may be skipped where one is false, and
    gives no usable value there."""
    fresh: bool = False
    """Whether nothing that the target held before matters afterwards, at any point of the plane."""
    zone: Zone = NOWHERE
    """Set by `find_zones`, and already clipped to `regions`."""


@dataclass(frozen=True, slots=True)
class Loop:
    """Repeat `body` at each point of `zone` while `active` holds there; the body updates it.

    Every op of the body is masked so that running it at a point that has finished does no harm.
    """

    active: ir.Ref
    body: "tuple[Step, ...]"
    site: Site
    regions: tuple[Region, ...] = ()
    when: tuple[ir.Expr, ...] = ()
    zone: Zone = NOWHERE


Step: TypeAlias = Op | Loop


class Interval(NamedTuple):
    start: Bound
    stop: Bound
    clipped: bool = True
    """Whether it is cut to the box's levels."""


@dataclass(frozen=True)
class Section:
    """Steps over an interval. Each step finishes a plane, or all planes if the order is parallel,
    before the next begins."""

    order: ir.Order
    interval: Interval
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class Flat:
    name: str
    fields: tuple[ir.Variable, ...]
    scalars: tuple[ir.Scalar, ...]
    temporaries: tuple[ir.Variable, ...]
    sections: tuple[Section, ...]
    clips: tuple[Clip, ...] = ()

    @cached_property
    def variables(self) -> Mapping[str, ir.Variable]:
        return {variable.name: variable for variable in (*self.fields, *self.temporaries)}

    @cached_property
    def field_names(self) -> frozenset[str]:
        return frozenset(field.name for field in self.fields)

    @cached_property
    def written(self) -> frozenset[str]:
        return frozenset(op.target.name for s in self.sections for op in ops(s.steps))


def ops(steps: Iterable[Step]) -> Iterator[Op]:
    """Every assignment, also those inside loops."""
    for step in steps:
        if isinstance(step, Op):
            yield step
        else:
            yield from ops(step.body)


def inputs(step: Step) -> tuple[ir.Expr, ...]:
    """The expressions that the step itself evaluates; for a loop, not those of its body."""
    if isinstance(step, Loop):
        return (step.active, *step.when)
    mask = () if step.mask is None else (step.mask,)
    return (step.value, *ir.operands(step.target), *mask, *step.when)


def accesses(step: Step) -> Iterator[tuple[ir.Ref, bool]]:
    """Each reference of the step, a loop's body included, and whether it is written."""
    for ref in ir.refs(*inputs(step)):
        yield ref, False
    if isinstance(step, Op):
        yield step.target, True
    else:
        for inner in step.body:
            yield from accesses(inner)


def map_reads(op: Op, change: Callable[[ir.Ref], ir.Expr]) -> Op:
    """`op` with each reference that it reads replaced."""

    def visit(expr: ir.Expr) -> ir.Expr:
        return ir.map_refs(expr, change)

    return Op(
        ir.map_indices(op.target, visit),
        visit(op.value),
        op.site,
        None if op.mask is None else visit(op.mask),
        op.regions,
        tuple(map(visit, op.when)),
        op.fresh,
        op.zone,
    )


def map_ops(step: Step, change: Callable[[Op], Op]) -> Step:
    if isinstance(step, Op):
        return change(step)
    return replace(step, body=tuple(map_ops(inner, change) for inner in step.body))
