"""How a schedule moves fields between memory and the caches, and how to move less, sooner."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from stencil_backends.compiler import flat
from stencil_backends.compiler.cost import cost
from stencil_backends.contract import ir
from stencil_backends.contract.dtypes import itemsize
from stencil_backends.cpu.codegen.schedule import Schedule, Stage, along, is_thin
from stencil_backends.cpu.footprint import Hints, Slab
from stencil_backends.native.variant import Variant

_BUSY = 45
"""A pass that costs more per field leaves the processor's own prefetcher time enough."""


class _Visit(NamedTuple):
    pass_number: int
    stage_number: int
    stage: Stage
    ref: ir.Ref
    ahead: tuple[int, int]
    """How far it lies ahead of the iteration, along the outer and the middle axis."""


@dataclass(frozen=True)
class Traffic:
    streamed: tuple[str, ...]
    """The fields that are only written, in whole rows: a large call may write them past the caches.
    Stages in a few rows have no say in that, and no part."""
    fetched: dict[int, list[ir.Ref]]
    """By stage number, the references that lead the way through a field. A large call may ask for
    what follows them before it is needed."""
    reused: tuple[Slab, ...]
    """The parts of fields that are reached again later, and so should stay in the cache."""

    @property
    def hints(self) -> Hints:
        return Hints(Hints.FETCH * bool(self.fetched) | Hints.STREAM * bool(self.streamed))


def plan_traffic(stencil: flat.Flat, schedule: Schedule, variant: Variant) -> Traffic:
    visits = _visits(stencil, schedule)
    dense = [
        name
        for name in visits
        if (field := stencil.variables[name]).axes == "IJK"
        and variant.contiguous_axis(name, field.axes) == schedule.order[2]
    ]
    wide = (stage for _, stage in schedule.stages() if not is_thin(stage.steps, schedule.order))
    loaded = {name for stage in wide for name in _loads(stage)}
    streamed = tuple(n for n in dense if n not in loaded and not stencil.variables[n].data_dims)
    fetched = _leading(schedule, [visits[name] for name in dense if name not in streamed])
    reused = (_reuse(stencil.variables[name], own, schedule.order) for name, own in visits.items())
    return Traffic(streamed, fetched, tuple(filter(None, reused)))


def _visits(stencil: flat.Flat, schedule: Schedule) -> dict[str, list[_Visit]]:
    visits = defaultdict(list)
    for number, (pass_number, stage) in enumerate(schedule.stages()):
        if is_thin(stage.steps, schedule.order):
            continue
        direction = schedule.passes[pass_number].direction
        for ref, _ in stage.accesses():
            if ref.name in stencil.field_names:
                outer = stage.placement.lead[0] + direction * along(ref, schedule.order[0])
                middle = stage.placement.lead[1] + along(ref, schedule.order[1])
                visits[ref.name].append(_Visit(pass_number, number, stage, ref, (outer, middle)))
    return visits


def _loads(stage: Stage) -> Iterator[str]:
    """The variables that the stage may read from memory, or leave in part as they are."""
    known: set[ir.Ref] = set()
    for step in stage.steps:
        whole = isinstance(step, flat.Op) and step.mask is None and stage.placement.vectorised
        for ref, writes in flat.accesses(step):
            if writes and whole and not step.regions and not ref.offset[2]:
                known.add(ref)
            elif ref not in known:
                yield ref.name


def _leading(schedule: Schedule, fields: list[list[_Visit]]) -> dict[int, list[ir.Ref]]:
    leaders: dict[tuple[str, tuple[ir.Expr, ...], flat.Interval], _Visit] = {}
    for visits in fields:
        for visit in visits:
            stage, ref = visit.stage, visit.ref
            is_plain = stage.placement.vectorised and isinstance(stage.steps[0], flat.Op)
            if is_plain and not ir.is_computed(ref) and visit.pass_number == visits[0].pass_number:
                key = ref.name, ref.index, stage.placement.interval
                if key not in leaders or visit.ahead > leaders[key].ahead:
                    leaders[key] = visit
    fetched = defaultdict(list)
    for number, one in enumerate(schedule.passes):
        own = [visit for visit in leaders.values() if visit.pass_number == number]
        work = sum(cost(op.value) for stage in one.stages for op in flat.ops(stage.steps))
        if work <= _BUSY * len(own):
            for visit in own:
                fetched[visit.stage_number].append(visit.ref)
    return dict(fetched)


def _reuse(field: ir.Variable, visits: list[_Visit], order: str) -> Slab | None:
    planes = max(v.ahead[0] for v in visits) - min(v.ahead[0] for v in visits) + 1
    if field.axes == "IJK" and visits[0].pass_number != visits[-1].pass_number:
        return Slab(itemsize(field.dtype), (1, 0), (1, 0))
    if set(order[1:]) <= set(field.axes) and (planes > 1 or field.axes != "IJK"):
        return Slab(itemsize(field.dtype), (0, planes), (1, 0))
    return None
