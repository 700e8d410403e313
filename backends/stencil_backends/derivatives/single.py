"""From flat ops to equations, by a new name for each value.

    FORWARD[1:]:                       PARALLEL[0:1]:  s~2 = s
        s = s[0, 0, -1] + a      ->    FORWARD[1:8]:   s~1 = s~2[0, 0, -1] + a
        s = 0  where m                                 s~2 = 0 if m else s~1

A sweep that writes a variable at several offsets in K carries a *window* of it from level to level,
with a name for each offset.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from stencil_backends.compiler import flat
from stencil_backends.compiler.hazards import coupling
from stencil_backends.compiler.types import cast, typed_call
from stencil_backends.contract import ir, zones
from stencil_backends.contract.errors import Site, SourceError
from stencil_backends.contract.geometry import Bound, Region, Span, Triple
from stencil_backends.derivatives import slopes
from stencil_backends.derivatives.equations import (
    THE_BOX,
    Component,
    Equation,
    Iteration,
    Piece,
    Step,
    System,
    component_of,
    meet,
    moved,
    shifted,
    without,
)
from stencil_backends.derivatives.history import History, PlaneHistory, at_level, clamped, integer

MOST_COMPONENTS = 256
"""Of a variable that varies or is written, and is read at a computed data index."""
_K = ir.Level("int64")
_Place = tuple[Component, int]
"""With an offset in K."""


class Shape(NamedTuple):
    """What the equations of a stencil depend on, apart from the stencil."""

    domain: Triple
    frame: tuple[Span, Span] | None
    levels: tuple[tuple[str, Span], ...]
    """Those of each field's array, counted from the bottom of the box."""


def equations_of(
    stencil: flat.Flat, shape: Shape, active: Collection[str], unrolled: bool = False
) -> System:
    """`stencil` has its zones. If `unrolled`, each level of a sweep is a section.

    In the result, regions refer to the box and not to the frame.
    """
    context = _Context(stencil, shape, active)
    whole = (0, shape.domain[2])
    for section in stencil.sections:
        start, stop, clipped = section.interval
        levels = start.within(whole), stop.within(whole)
        if (own := meet(levels, whole if clipped else levels)) is None:
            continue
        if section.order is ir.Order.PARALLEL and own[1] - own[0] > 1:
            parts = [(own, steps) for steps in _on_one_level(section.steps)]
        elif unrolled:
            parts = [((k, k + 1), section.steps) for k in range(*own)[:: section.order or 1]]
        else:
            parts = [(own, section.steps)]
        for part, steps in parts:
            _Section(context, section.order, part).add(steps)
    context.system.results = {
        component: history.written
        for component, history in context.histories.items()
        if component[0] in stencil.field_names and history.written
    }
    return context.system


def _on_one_level(steps: Sequence[flat.Step]) -> Iterator[tuple[flat.Step, ...]]:
    """Parallel steps, divided wherever one meets a result that lies on another level."""
    part: list[flat.Step] = []
    written: dict[str, int] = {}
    for step in steps:
        refs = (ref for ref, _ in flat.accesses(step) if ref.name in written)
        if any(ref.level is not None or ref.offset[2] != written[ref.name] for ref in refs):
            yield tuple(part)
            part, written = [], {}
        part.append(step)
        written |= {op.target.name: op.target.offset[2] for op in flat.ops([step])}
    yield tuple(part)


class _Context:
    def __init__(self, stencil: flat.Flat, shape: Shape, active: Collection[str]) -> None:
        self.stencil, self.shape = stencil, shape
        self.system = System(dict(stencil.variables), dict(shape.levels), stencil.field_names)
        ops = (op for section in stencil.sections for op in flat.ops(section.steps))
        self.varied = slopes.varied(((op.target.name, op.value) for op in ops), active)
        self.histories: dict[Component, History | PlaneHistory] = {}
        self.is_read_beyond = any(coupling(stencil)[:2])
        """Whether it may matter that fields are written inside the box alone."""
        self._box = (0, shape.domain[0]), (0, shape.domain[1])
        self._areas = zones.evaluate_clips(stencil.clips, self._box, shape.frame or self._box)

    def history(self, component: Component) -> History | PlaneHistory:
        if component not in self.histories:
            kind = History if self.system.has_levels(component[0]) else PlaneHistory
            is_field = component[0] in self.stencil.field_names
            self.histories[component] = kind(self.system, component, is_field)
        return self.histories[component]

    def from_box(self, region: Region) -> Region:
        frame = self.shape.frame or self._box

        def bound(own: Bound | None, axis: int) -> Bound | None:
            if own is None:
                return None
            return own._replace(offset=own.within(frame[axis]) - self._box[axis][own.from_end])

        return Region(*map(bound, region, (0, 0, 1, 1)))

    def region_of(self, zone: zones.Zone) -> Region | None:
        if (area := zones.evaluate(zone, self._areas)) is None:
            return None
        ends = zip((*area[0], *area[1]), (*self._box[0], *self._box[1]), strict=True)
        return Region(*(Bound(n % 2 == 1, at - edge) for n, (at, edge) in enumerate(ends)))


class _Section:
    def __init__(self, context: _Context, order: ir.Order, levels: Span) -> None:
        self.context, self.system, self.levels = context, context.system, levels
        self.order = order if levels[1] - levels[0] > 1 else ir.Order.PARALLEL
        self.steps: list[Step] = []
        self.current: dict[_Place, ir.Expr] = {}
        self.windows: dict[Component, range] = {}
        """In a sweep, the offsets that are written, and those between. The last leads the way."""
        self.finals: dict[_Place, ir.Ref] = {}
        """What each level leaves there."""
        self.filled: dict[_Place, Span] = {}
        """The levels on which those are read. Outside the sweep they hold the old values."""
        self.site, self.regions = Site(), tuple[Region, ...]()
        """Of the present op."""

    def add(self, steps: Sequence[flat.Step]) -> None:
        for component, k in _written(steps) if self.order else ():
            known = [k, *self.windows.get(component, ())]
            self.windows[component] = range(min(known), max(known) + 1)[:: self.order]
        for component, window in self.windows.items():
            variable = self.system.variables[component[0]]
            self.finals |= {(component, k): self._like(variable) for k in window}
        for step in steps:
            self.step(step, 0)
        self.steps += [Equation(final, self.present(*at)) for at, final in self.finals.items()]
        for (component, k), levels in self.filled.items():
            for outside in without(levels, self.levels):
                self.context.history(component).fill(self.finals[component, k], outside, k)
        self.system.add(self.order, self.levels, *self.steps)
        self._hand_on()

    def _hand_on(self) -> None:
        start, stop = self.levels
        last = (start, start + 1) if self.order < 0 else (stop - 1, stop)
        pieces: dict[Component, tuple[list[Piece], list[Piece]]] = {}
        for (component, k), value in (self.finals or self.current).items():
            own, joined = pieces.setdefault(component, ([], []))
            trails = not self.order or k == self.windows[component][0]
            levels = self.levels if trails and self.system.has_levels(component[0]) else last
            own.append(Piece(shifted(levels, k), moved(value, 0, 0, -k)))
            if (component, k) in self.filled and len(self.windows[component]) == 1:
                joined.append(own[-1]._replace(levels=shifted(self.filled[component, k], k)))
        for component, (own, joined) in pieces.items():
            self.context.history(component).write(own, joined)

    def step(self, step: flat.Step, depth: int) -> None:
        """The first `depth` of its regions are those of a loop around it."""
        self.site, self.regions = step.site, tuple(map(self.context.from_box, step.regions[depth:]))
        if isinstance(step, flat.Loop):
            self.loop(step)
            return
        place, regions = _place_of(step.target), self.regions
        is_kept = self.context.is_read_beyond and place[0][0] in self.context.stencil.field_names
        self.regions = regions = (*regions, *[THE_BOX] * is_kept)
        value = self.expr(step.value)
        if step.mask is not None:
            value = typed_call("select", self.expr(step.mask), value, self.present(*place))
        if regions or not isinstance(value, ir.Literal):
            otherwise = self.present(*place) if is_kept or (regions and not step.fresh) else None
            target = self.system.like(step.target)
            self.steps.append(Equation(target, value, step.site, regions, otherwise))
            value = target
        self.current[place] = value

    def loop(self, loop: flat.Loop) -> None:
        """Beyond its zone its inputs may be anything, and it need never end."""
        if (zone := self.context.region_of(loop.zone)) is None:
            return
        regions, outer = (*self.regions, zone), self.steps
        places = list(dict.fromkeys([_place_of(loop.active), *_written(loop.body)]))
        entering = tuple(self.present(*place) for place in places)
        states = tuple(self._like(self.system.variables[name]) for (name, _), _ in places)
        self.steps = []
        self.current |= zip(places, states, strict=True)
        for step in loop.body:
            self.step(step, len(loop.regions))
        leaving = tuple(self.current[place] for place in places)
        outer.append(Iteration(states, entering, tuple(self.steps), leaving, loop.site, regions))
        self.steps = outer
        self.current |= zip(places, states, strict=True)

    def name(self, value: ir.Expr) -> ir.Ref:
        target = self.system.new(value.dtype)
        self.steps.append(Equation(target, value, self.site, self.regions))
        return target

    def expr(self, expr: ir.Expr) -> ir.Expr:
        return ir.map_refs(expr, self.read)

    def read(self, ref: ir.Ref) -> ir.Expr:
        stencil, sizes = self.context.stencil, self.system.variables[ref.name].data_dims
        # A temporary that held a constant has become a literal, which nothing would clamp.
        ref = replace(ref, index=tuple(map(_inside, ref.index, sizes)))
        is_fixed = ref.name in stencil.field_names and ref.name not in stencil.written
        if is_fixed and not (ir.is_computed(ref) and ref.name in self.context.varied):
            return ref
        if ir.constant_index(ref) is None:
            return self._among_components(ref)
        if ref.level is not None:
            return self._at_computed_level(ref, ref.level)
        return moved(self.present(component_of(ref), ref.offset[2]), *ref.offset[:2], 0)

    def present(self, component: Component, k: int) -> ir.Expr:
        """The leaf that holds what this variable has by now, `k` levels further up."""
        if (component, k) in self.current:
            return self.current[component, k]
        has_levels = self.system.has_levels(component[0])
        if (window := self.windows.get(component)) is not None:
            if not has_levels:
                return self._carried(component, 0, -self.order)
            if k in window[:-1]:
                return self._carried(component, k + self.order, -self.order)
            if (k - window[0]) * self.order < 0:
                return self._carried(component, window[0], k - window[0])
        return moved(self.context.history(component).read(shifted(self.levels, k)), 0, 0, k)

    def _carried(self, component: Component, k: int, by: int) -> ir.Expr:
        known = self.filled.get((component, k), self.levels)
        self.filled[component, k] = zones.hull([known, shifted(self.levels, by)])
        return moved(self.finals[component, k], 0, 0, by)

    def _at_computed_level(self, ref: ir.Ref, index: ir.Expr) -> ir.Expr:
        self._refuse_scatter_across_columns(ref, index)
        component, (i, j, k) = component_of(ref), ref.offset
        is_field = ref.name in self.context.stencil.field_names
        limits = self.system.levels[ref.name] if is_field else (0, self.context.shape.domain[2])
        base = integer(k) if ref.absolute else typed_call("+", _K, integer(k))
        ends = (typed_call("-", integer(end), base) for end in (limits[0], limits[1] - 1))
        level = self.name(typed_call("+", base, clamped(cast(index, "int64"), *ends)))
        history = self.context.history(component)
        assert isinstance(history, History)
        value = history.read_at(level, limits, i, j, self.name)
        ahead = typed_call("-", level, _K)
        if window := self.windows.get(component):
            trail = moved(self.finals[component, window[0]], i, j, -window[0])
            swept = at_level(Piece(shifted(self.levels, window[0]), trail), level, value, self.name)
            is_behind = typed_call("<" if self.order > 0 else ">", ahead, integer(window[0]))
            value = typed_call("select", is_behind, swept, value)
        for own in window or [own for each, own in self.current if each == component]:
            here = moved(self.present(component, own), i, j, 0)
            value = typed_call("select", typed_call("==", ahead, integer(own)), here, value)
        return value

    def _refuse_scatter_across_columns(self, ref: ir.Ref, index: ir.Expr) -> None:
        variable = self.system.variables[ref.name]
        is_shared = "I" not in variable.axes or "J" not in variable.axes
        crosses = (is_shared or ref.leaves_column) and not ir.is_uniform(index)
        if crosses and ref.name in self.context.varied:
            raise SourceError(
                f"'{variable.shown}' is read at a level that each column computes, "
                f"{'but all columns share it' if is_shared else 'and in another column'}, so its "
                "adjoint would scatter across columns. Copy it to a temporary first, and read that "
                "in the point's own column.",
                self.site,
            )

    def _among_components(self, ref: ir.Ref) -> ir.Expr:
        """A search by halves along the first index that is computed, which also clamps it."""
        variable = self.system.variables[ref.name]
        if math.prod(variable.data_dims) > MOST_COMPONENTS:
            raise SourceError(
                f"'{variable.shown}' is read at a computed data index, and so may have at most "
                f"{MOST_COMPONENTS} components, not {math.prod(variable.data_dims)}.",
                self.site,
            )
        n = next(n for n, at in enumerate(ref.index) if not isinstance(at, ir.Literal))
        index = self.name(ref.index[n])

        def among(choices: range) -> ir.Expr:
            if half := len(choices) // 2:
                is_low = typed_call("<", index, integer(choices[half]))
                return typed_call("select", is_low, among(choices[:half]), among(choices[half:]))
            chosen = (*ref.index[:n], integer(choices[0]), *ref.index[n + 1 :])
            return self.read(replace(ref, index=chosen))

        return among(range(variable.data_dims[n]))

    def _like(self, variable: ir.Variable) -> ir.Ref:
        return self.system.new(variable.dtype, variable.shown)


def _inside(index: ir.Expr, size: int) -> ir.Expr:
    return (
        integer(min(max(int(index.value), 0), size - 1)) if isinstance(index, ir.Literal) else index
    )


def _place_of(target: ir.Ref) -> _Place:
    return component_of(target), target.offset[2]


def _written(steps: Sequence[flat.Step]) -> Iterator[_Place]:
    return (_place_of(op.target) for op in flat.ops(steps))
