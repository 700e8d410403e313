"""Work out where each step must run: as far beyond the box as later reads need.

    lap = ...                    lap on the box grown by (0, 1) in I
    out = lap[1, 0, 0] - lap     out on the box

Steps that nothing needs are dropped.
"""

from collections import ChainMap
from collections.abc import MutableMapping
from dataclasses import replace

from stencil_backends.compiler import flat
from stencil_backends.contract import ir, zones
from stencil_backends.contract.errors import SourceError
from stencil_backends.contract.geometry import Region
from stencil_backends.contract.zones import BOX, NOWHERE, Clip, Extent, Zone

Needs = MutableMapping[str, Zone]
_MOST_TERMS = 500
"""Bounds the search for whether one area holds another."""
_MOST_EFFORT = 50_000
"""Steps of that search, after which a sweep's exact zones are given up. Formulas that do not settle
grow in each round, and the rounds that are left could take hours."""


def find_zones(stencil: flat.Flat) -> flat.Flat:
    return _find(stencil, _Finder(stencil, NOWHERE))


def checked_zones(stencil: flat.Flat, *, exactly: bool = False) -> flat.Flat:
    """Those by which calls are checked. Unless `exactly`, each covers the box, as in gt4py.

    In a sweep, regions that feed each other can give ever new formulas for the same few points.
    Then each region is taken from the box and a margin, of which there are only so many.
    """
    least = NOWHERE if exactly else BOX
    try:
        return _find(stencil, _Finder(stencil, least))
    except SourceError:
        return _find(stencil, _Finder(stencil, least, roughly=True))


def _find(stencil: flat.Flat, finder: "_Finder") -> flat.Flat:
    needs: dict[str, Zone] = {}
    sections = [finder.section(section, needs) for section in reversed(stencil.sections)]
    return replace(
        stencil,
        sections=tuple(section for section in reversed(sections) if section.steps),
        clips=tuple(finder.clips),
    )


class _Finder:
    def __init__(self, stencil: flat.Flat, least: Zone, roughly: bool = False) -> None:
        self.stencil = stencil
        self.least = least
        self.roughly = roughly
        self.clips: list[Clip] = []
        self.numbers: dict[Clip, int] = {}
        self.outer = [Extent()]
        self.effort = 0

    def section(self, section: flat.Section, needs: Needs) -> flat.Section:
        """A sweep also needs what its later levels read, so it is repeated until that settles."""
        targets = [op.target for op in flat.ops(section.steps)]
        carried: dict[str, Zone] = {}
        for again in range(len({target.name for target in targets}) + 2):
            if again <= 2:
                self.effort = 0  # any sweep takes these rounds
            elif self.effort > _MOST_EFFORT and not self.roughly:
                break
            own = {name: self.join(needs.get(name, NOWHERE), z) for name, z in carried.items()}
            local = ChainMap(own, needs)
            placed = [self.step(step, local) for step in reversed(section.steps)]
            steps = tuple(step for step in reversed(placed) if step.zone)
            grown = self.carry(section.order, steps, targets, needs, carried)
            if grown is None:
                needs.update(own)
                return replace(section, steps=steps)
            op, name = grown
        raise SourceError(
            f"'{self.stencil.variables[name].shown}' depends on its own horizontal neighbours on "
            "the level before, so each level would need a wider halo than the next. Make it a "
            "field, and call the stencil once per level.",
            op.site,
        )

    def carry(
        self,
        order: ir.Order,
        steps: tuple[flat.Step, ...],
        targets: list[ir.Ref],
        needs: Needs,
        carried: Needs,
    ) -> tuple[flat.Op, str] | None:
        """Add what `steps` read from earlier levels to `carried`. Returns a read that added."""
        if order is ir.Order.PARALLEL:
            return None
        temporaries = {target.name for target in targets} - self.stencil.field_names
        scattered = {target.name for target in targets if target.leaves_level}
        replaced: set[str] = set()
        grown = None
        for step in steps:
            for op in flat.ops([step]):
                for ref in ir.refs(*flat.inputs(op)):
                    name = ref.name
                    if name not in temporaries:
                        continue
                    if "K" not in self.stencil.variables[name].axes:
                        earlier = name not in replaced
                    else:
                        computed = name in scattered or ref.level is not None
                        earlier = computed or ref.offset[2] * order < 0
                    if earlier:
                        known = carried.get(name) or needs.get(name, NOWHERE)
                        carried[name] = self.join(known, zones.shift(op.zone, *ref.offset[:2]))
                        grown = grown if carried[name] == known else (op, name)
            if isinstance(step, flat.Op) and step.fresh:
                replaced.add(step.target.name)
        return grown

    def step(self, step: flat.Step, needs: Needs) -> flat.Step:
        zone = self.least
        for op in flat.ops([step]):
            name = op.target.name
            # Whether a computed write is dropped is a result, even if nothing reads the target.
            if name in self.stencil.field_names or ir.is_computed(op.target):
                zone = self.join(zone, BOX)
            if name not in self.stencil.field_names:
                zone = self.join(zone, needs.get(name, NOWHERE))
        return self.place(step, zone, needs) if zone else replace(step, zone=NOWHERE)

    def place(self, step: flat.Step, zone: Zone, needs: Needs) -> flat.Step:
        own = self.clip(zone, step.regions)
        for ref in ir.refs(*flat.inputs(step)):
            if ref.name not in self.stencil.field_names:
                read = zones.shift(own, *ref.offset[:2])
                needs[ref.name] = self.join(needs.get(ref.name, NOWHERE), read)
        if isinstance(step, flat.Op):
            return replace(step, zone=own)
        return replace(step, zone=own, body=tuple(self.place(s, zone, needs) for s in step.body))

    def clip(self, zone: Zone, regions: tuple[Region, ...]) -> Zone:
        (area, extent), *others = zone
        is_clipped = area and not others and extent == Extent()
        if not regions or (is_clipped and self.clips[area - 1].regions == regions):
            return zone
        if self.roughly:
            zone = ((0, zones.outer_extent(zone, self.outer)),)
        clip = Clip(zone, regions)
        if clip not in self.numbers:
            self.clips.append(clip)
            self.numbers[clip] = len(self.clips)
            self.outer.append(zones.outer_extent(zone, self.outer))
        return ((self.numbers[clip], Extent()),)

    def join(self, known: Zone, more: Zone) -> Zone:
        """Leaves out areas that are known to lie inside the rest, which keeps formulas short."""
        if not known or known == more:
            return more
        terms: dict[int, Extent] = {}

        def has(area: int, extent: Extent) -> bool:
            if area in terms and terms[area].union(extent) == terms[area]:
                return True
            return 0 in terms and terms[0].union(self.outer[area].plus(extent)) == terms[0]

        def covered(area: int, extent: Extent) -> bool:
            """A clipped area lies inside the zone that it was cut from."""
            pending, seen = [(area, extent)], set[tuple[int, Extent]]()
            while pending:
                area, extent = term = pending.pop()
                if term in seen or has(area, extent):
                    continue
                if area == 0 or len(seen) > _MOST_TERMS:
                    return False
                seen.add(term)
                self.effort += 1
                pending += [(a, e.plus(extent)) for a, e in self.clips[area - 1].zone]
            return True

        for area, extent in zones.join(known, more):  # an area follows those that it was cut from
            if not covered(area, extent):
                terms[area] = extent
        return tuple(terms.items())
