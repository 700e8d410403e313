"""Whether a call stays on the points that its fields have, and what to do if it does not."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from stencil_backends.contract.geometry import Span
from stencil_backends.contract.interface import Touched
from stencil_dsl._calls.domain import Domain, with_levels
from stencil_dsl._calls.operands import Place
from stencil_indices import Bounded, Flat, ProductSet
from stencil_indices.topology import SIDES

_SIDE_NAMES = {place: name for name, place in SIDES.items()}


class Access(NamedTuple):
    """The bounds of the points that one box reads, or writes, in one field."""

    name: str
    writes: bool
    place: Place
    box: ProductSet
    spans: tuple[Span | None, ...]
    """Along each of the field's axes, in its own numbering. `None` if all levels are computed."""
    any_level: bool


class _Excess(NamedTuple):
    """An access that goes `by` points too far at one end of an axis."""

    access: Access
    dimension: int
    """Of the field's own axes."""
    axis: int
    upper: bool
    by: int


def accesses_of(
    box: ProductSet, touched: Mapping[str, Touched], places: Mapping[str, Place]
) -> Iterator[Access]:
    for name, place in places.items():
        read, written, any_level = touched[name]
        for writes, spans in ((False, read), (True, written)):
            if spans is not None:
                moved = tuple(_moved(spans[n], box.start[n] + by) for n, by in place.shifts())
                yield Access(name, writes, place, box, moved, any_level)


def check_inside_grid(stencil: str, domain: Domain, accesses: Sequence[Access]) -> None:
    """For the boxes of the whole subdomain."""
    for access in accesses:
        if access.writes and _is_staggered(access.place, domain):
            _check_inside_definition(stencil, domain, access)
    found = [
        excess
        for access in accesses
        for excess in _excesses(access, access.place.space.subset["covering"].bounds)
    ]
    if found:
        worst = max(found, key=lambda excess: excess.by)
        raise ValueError(f"{_subject(stencil, worst)} {_explanation(domain, worst, found)}")


def check_inside_halo(stencil: str, domain: Domain, accesses: Sequence[Access]) -> None:
    """For the boxes of this rank's share."""
    found = [excess for a in accesses for excess in _excesses(a, a.place.space.stored)]
    if found and domain.indices.topology is not None:
        worst = max(found, key=lambda excess: excess.by)
        line = domain.indices.topology[worst.axis]
        raise ValueError(
            f"{_subject(stencil, worst)} {_points(line.halo + worst.by)} into the next rank's part "
            f"along {'IJK'[worst.axis]}, where the halo is {line.halo} wide. Use "
            f"{type(line).__name__}({line.n}, halo={line.halo + worst.by})."
        )


def _moved(span: Span, by: int) -> Span | None:
    return (span[0] + by, span[1] + by) if span[0] < span[1] else None


def _excesses(access: Access, allowed: ProductSet) -> Iterator[_Excess]:
    for dimension, (axis, _) in enumerate(access.place.shifts()):
        if span := access.spans[dimension]:
            start, stop = allowed.spans[dimension]
            for upper, by in ((False, start - span[0]), (True, span[1] - stop)):
                if by > 0:
                    yield _Excess(access, dimension, axis, upper, by)


def _is_staggered(place: Place, domain: Domain) -> bool:
    shifts, topology = place.shifts(), domain.indices.topology
    if topology is not None:
        axes: Any = place.layout.space
        return any(
            domain.space[n] not in axes and not isinstance(topology[n], Flat) for n, _ in shifts
        )
    ours = domain.indices.space(domain.space).subset["definition"].bounds.spans
    theirs = place.space.subset["definition"].bounds.spans
    return any(by or span != ours[n] for span, (n, by) in zip(theirs, shifts, strict=True))


def _check_inside_definition(stencil: str, domain: Domain, access: Access) -> None:
    definition = access.place.space.subset["definition"]
    pairs = zip(access.spans, definition.bounds.spans, strict=True)
    written = ProductSet.from_spans(span or whole for span, whole in pairs)
    if written - definition:
        space = access.place.layout.space
        raise ValueError(
            f"Stencil '{stencil}' runs on {domain.space!r} and would write '{access.name}', which "
            f"is staggered against it, at {written}: outside its definition, {definition}. Run it "
            f"on the field's own index space {space!r}, or on a smaller subdomain."
        )


def _subject(stencil: str, excess: _Excess) -> str:
    access = excess.access
    return f"Stencil '{stencil}' {'writes' if access.writes else 'reads'} '{access.name}'"


def _explanation(domain: Domain, excess: _Excess, found: Sequence[_Excess]) -> str:
    axis = "IJK"[excess.axis]
    if domain.indices.topology is None:
        place = excess.access.place
        start, stop = place.space.stored.spans[excess.dimension]
        return (
            f"{_points(excess.by)} past the {'upper' if excess.upper else 'lower'} end of its "
            f"index space {place.layout.space!r}, whose covering has the points {start} to "
            f"{stop - 1} along {axis}. Run it on a smaller subdomain, or widen that covering."
        )
    line, side = domain.indices.topology[excess.axis], _SIDE_NAMES[axis, excess.upper]
    if isinstance(line, Flat):
        return (
            f"at an offset along {axis}, which is Flat and has no layers. Remove the offset, or "
            f"make {axis} Periodic or Bounded."
        )
    # More layers do not help a call on the covering, which would grow with them.
    grows = domain.subdomain == "covering"
    if isinstance(line, Bounded):
        direction = {"bottom": "below", "top": "above"}.get(side, f"{side} of")
        have = f"only {line.ghosts} ghost layer(s)" if line.ghosts else "no ghost layers"
        needed = line.ghosts + excess.by
        widen = "" if grows else f", or use Bounded({line.n}, ghosts={needed})"
        return (
            f"{_points(needed)} {direction} the {side} wall, where the grid has {have}. Run it on "
            f"subdomain={_safe_subdomain(domain, found)}{widen}."
        )
    needed = line.halo + excess.by
    fix = 'Run it on subdomain="definition"' if grows else f"Use Periodic({line.n}, halo={needed})"
    return (
        f"{_points(needed)} past the {side} end of the periodic axis {axis}, where the halo has "
        f"only {line.halo} layer(s). {fix}."
    )


def _safe_subdomain(domain: Domain, found: Sequence[_Excess]) -> str:
    """The widest interior that keeps all these accesses, and the call's other margins."""
    definition = with_levels(domain.indices.points(domain.space, "definition")).bounds.spans

    def inset(box: ProductSet, axis: int, upper: bool) -> int:
        distance = box.spans[axis][upper] - definition[axis][upper]
        return -distance if upper else distance

    bounds = domain.points.bounds
    widths = [max(min(inset(bounds, n, False), inset(bounds, n, True)), 0) for n in range(3)]
    topology = domain.indices.topology or ()
    for excess in (each for each in found if isinstance(topology[each.axis], Bounded)):
        needed = inset(excess.access.box, excess.axis, excess.upper) + excess.by
        widths[excess.axis] = max(widths[excess.axis], needed)
    return f'("interior", {tuple(widths)})' if any(widths) else '"definition"'


def _points(count: int) -> str:
    return f"{count} point{'s' * (count != 1)}"
