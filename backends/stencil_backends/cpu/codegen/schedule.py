"""Arrange a stencil's steps in loops over a tile.

A pass is a loop over the outer axis around one over the middle axis. Inside, each stage is a
vector loop over one row. A stage whose results are read at an offset runs ahead of its readers, so
that one pass does the work of many and a temporary is needed only for a few rows:

    for j:
        lap[j + 1] = ...              # a stage with lead 1
        out[j] = lap[j + 1] - lap[j]  # a stage with lead 0
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from stencil_backends.compiler import flat
from stencil_backends.compiler.cost import calls_library, cost
from stencil_backends.contract import ir
from stencil_backends.contract.zones import Zone

_STAGE_COST = 260
"""Longer loops spill registers, and the time to compile them grows faster than their length."""


class Placement(NamedTuple):
    """Where and when a stage runs. Steps that agree in this can share a loop."""

    interval: flat.Interval
    zone: Zone
    lead: tuple[int, int]
    """How many iterations it runs ahead, along the outer and the middle axis."""
    when: tuple[ir.Expr, ...]
    vectorised: bool


class Stage(NamedTuple):
    placement: Placement
    steps: tuple[flat.Step, ...]
    """Ops, or one loop."""

    def accesses(self) -> Iterator[tuple[ir.Ref, bool]]:
        for step in self.steps:
            yield from flat.accesses(step)


class Pass(NamedTuple):
    direction: int
    """1 or -1: how the outer axis is walked."""
    stages: tuple[Stage, ...]


class Schedule(NamedTuple):
    order: str
    """The outer, the middle and the inner axis."""
    passes: tuple[Pass, ...]

    def stages(self) -> Iterator[tuple[int, Stage]]:
        """Every stage, with the number of its pass."""
        return ((number, stage) for number, one in enumerate(self.passes) for stage in one.stages)


def schedule(stencil: flat.Flat, memory_order: str) -> Schedule:
    order = memory_order
    if any(section.order is not ir.Order.PARALLEL for section in stencil.sections):
        order = "K" + memory_order.replace("K", "")
    passes = [
        _Arranger(stencil, order, direction).arrange(units)
        for direction, units in _partition(stencil, order)
    ]
    return Schedule(order, tuple(reversed(passes)))


def along(ref: ir.Ref, axis: str) -> int:
    return ref.offset["IJK".index(axis)]


class _Unit(NamedTuple):
    """Steps that must have one lead along K: a whole sweep, or one parallel step."""

    section: flat.Section
    steps: tuple[flat.Step, ...]


def _units_backwards(stencil: flat.Flat) -> Iterator[_Unit]:
    for section in reversed(stencil.sections):
        if section.order is ir.Order.PARALLEL:
            yield from (_Unit(section, (step,)) for step in reversed(section.steps))
        else:
            yield _Unit(section, section.steps)


def _shared_accesses(stencil: flat.Flat, step: flat.Step) -> list[tuple[ir.Ref, bool]]:
    """The accesses that can order steps: those to variables that something writes."""
    return [(ref, writes) for ref, writes in flat.accesses(step) if ref.name in stencil.written]


class _Touch(NamedTuple):
    writes: bool
    computed: bool
    levels: flat.Interval | None
    """For a variable without K, the levels from which it is reached."""


def _partition(stencil: flat.Flat, order: str) -> Iterator[tuple[int, list[_Unit]]]:
    """Passes and their units, last first. A pass ends where no lead can order two accesses.

    A unit in a few rows has a pass of its own, which visits just those, unless a temporary would
    then have to be kept whole.
    """
    direction, units = 0, list[_Unit]()
    earlier = Counter(name for unit in _units_backwards(stencil) for name in _locals(stencil, unit))
    kept: set[str] = set()
    later: dict[str, set[_Touch]] = defaultdict(set)
    for unit in _units_backwards(stencil):
        touches = set()
        for step in unit.steps:
            for ref, writes in _shared_accesses(stencil, step):
                levels = None if "K" in stencil.variables[ref.name].axes else unit.section.interval
                computed = ref.level is not None and order[2] != "K"
                touches.add((ref.name, _Touch(writes, computed, levels)))
        joint = direction or unit.section.order
        is_apart = units and not kept and any(is_thin(u.steps, order) for u in (unit, units[-1]))
        for name in _locals(stencil, unit):
            earlier[name] -= 1
            (kept.add if earlier[name] else kept.discard)(name)
        if (
            is_apart
            or direction * unit.section.order < 0
            or any(
                _unordered(touch, other, joint) for name, touch in touches for other in later[name]
            )
        ):
            yield direction or 1, units
            joint, units, later = unit.section.order, [], defaultdict(set)
        direction = int(joint)
        units.append(unit)
        for name, touch in touches:
            later[name].add(touch)
    if units:
        yield direction or 1, units


def is_thin(steps: Sequence[flat.Step], order: str) -> bool:
    """Whether regions keep them all to a few rows or planes."""
    return all(
        any(region.is_thin(axis) for region in step.regions for axis in order[:2]) for step in steps
    )


def _locals(stencil: flat.Flat, unit: _Unit) -> set[str]:
    names = {ref.name for step in unit.steps for ref, _ in flat.accesses(step)}
    return names - stencil.field_names


def _unordered(first: _Touch, second: _Touch, direction: int) -> bool:
    if not (first.writes or second.writes):
        return False
    if first.levels is None or second.levels is None:
        return first.computed or second.computed
    lower, upper = (first.levels, second.levels)[:: direction or 1]
    if lower.stop.from_end == upper.start.from_end and lower.stop.offset <= upper.start.offset + 1:
        return False
    return lower.stop != (False, 1) and upper.start != (True, -1)


@dataclass
class _Later:
    """What the steps that are already placed do with a variable: its reads, or its writes."""

    outer: int
    middle: int
    """The positions that lie furthest ahead of the iteration."""
    stage: int
    """The stage that runs first. Stages are numbered from the last."""
    inner: set[int | None] = field(default_factory=set)
    """The offsets along the row in that stage; `None` if computed."""


class _Arranger:
    """Places the steps of one pass from the last to the first, each as late as it can run."""

    def __init__(self, stencil: flat.Flat, order: str, direction: int) -> None:
        self.stencil, self.order, self.direction = stencil, order, direction
        self.later: dict[tuple[str, bool], _Later] = {}
        self.stages: list[tuple[Placement, list[flat.Step]]] = []
        self.room: list[int] = []
        self.newest: dict[Placement, int] = {}

    def arrange(self, units: list[_Unit]) -> Pass:
        for section, steps in units:
            accesses = [_shared_accesses(self.stencil, step) for step in steps]
            outer = max(
                [0]
                + [
                    later.outer - self.direction * along(ref, self.order[0])
                    for of_step in accesses
                    for ref, later in self.conflicts(of_step)
                ]
            )
            for step, of_step in zip(reversed(steps), reversed(accesses), strict=True):
                self.place(step, section.interval, outer, of_step)
        stages = (Stage(where, tuple(reversed(steps))) for where, steps in reversed(self.stages))
        return Pass(self.direction, tuple(stages))

    def conflicts(self, accesses: list[tuple[ir.Ref, bool]]) -> Iterator[tuple[ir.Ref, _Later]]:
        for ref, writes in accesses:
            for later_writes in (True, False) if writes else (True,):
                if later := self.later.get((ref.name, later_writes)):
                    yield ref, later

    def inner_offset(self, ref: ir.Ref) -> int | None:
        return None if ref.level is not None and self.order[2] == "K" else along(ref, self.order[2])

    def place(
        self,
        step: flat.Step,
        interval: flat.Interval,
        outer: int,
        accesses: list[tuple[ir.Ref, bool]],
    ) -> None:
        middle, latest = 0, -1
        for ref, later in self.conflicts(accesses):
            middle = max(middle, later.middle - along(ref, self.order[1]))
            offset = self.inner_offset(ref)
            same_point = offset is not None and later.inner == {offset}
            latest = max(latest, later.stage + (not same_point))
        where = Placement(interval, step.zone, (outer, middle), step.when, _vectorises(step))
        stage = self.stage_for(step, where, latest)
        self.stages[stage][1].append(step)
        for ref, writes in accesses:
            ahead = outer + self.direction * along(ref, self.order[0])
            beside = middle + along(ref, self.order[1])
            later = self.later.setdefault((ref.name, writes), _Later(ahead, beside, stage))
            later.outer, later.middle = max(later.outer, ahead), max(later.middle, beside)
            if stage > later.stage:
                later.stage, later.inner = stage, set()
            if stage == later.stage:
                later.inner.add(self.inner_offset(ref))

    def stage_for(self, step: flat.Step, where: Placement, latest: int) -> int:
        """Beside its first reader if possible, since a value then stays in a register."""
        if isinstance(step, flat.Op):
            size = 1 + cost(*flat.inputs(step))
            for stage in (latest, self.newest.get(where, -1)):
                fits = max(latest, 0) <= stage < len(self.stages) and self.room[stage] >= size
                if fits and self.stages[stage][0] == where:
                    self.room[stage] -= size
                    return stage
            self.newest[where] = len(self.stages)
        self.room.append(_STAGE_COST - size if isinstance(step, flat.Op) else 0)
        self.stages.append((where, []))
        return len(self.stages) - 1


def _vectorises(step: flat.Step) -> bool:
    """Steps that do not get stages of their own, so as not to hold up the others."""
    if isinstance(step, flat.Op):
        return not ir.is_computed(step.target) and not calls_library(*flat.inputs(step))
    return all(
        isinstance(inner, flat.Op)
        and inner.regions == step.regions
        and _vectorises(inner)
        and not any(ir.is_computed(ref) for ref, _ in flat.accesses(inner))
        for inner in step.body
    )
