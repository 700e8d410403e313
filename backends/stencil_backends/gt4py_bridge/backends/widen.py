"""What gt4py's code touches beyond what the stencil means, so that calls check that too.

gt4py checks no bounds in a frozen call. It also runs statements whose results nobody reads, and
grows all the statements of an `if` as far as any one of them needs.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from stencil_backends.contract.geometry import BOTTOM, TOP, Bound, Box
from stencil_backends.contract.interface import FieldUse, Interface, Reach, Touched
from stencil_backends.contract.zones import Extent

_SIZE = 1 << 20
"""A box so large that its ends have nothing to do with each other."""

Levels = tuple[Bound, Bound, int | None]


def widen(interface: Interface, builder: Any, arguments: Mapping[str, str]) -> Interface:
    from gt4py.cartesian.backend.module_generator import make_args_data_from_gtir

    data = make_args_data_from_gtir(builder.gtir_pipeline)
    levels = _levels(builder.gtir)
    touched = interface.touched(Box((_SIZE,) * 3, ()))
    passed = {parameter.name for parameter in builder.gtir.params}

    def widen_field(field: FieldUse) -> FieldUse:
        name = arguments[field.name]
        if name not in passed:
            return field
        (west, east), (south, north), _ = data.field_info[name].boundary
        zone = ((0, Extent(-west, east, -south, north)),)
        theirs = [Reach(False, zone, *access) for access in levels[name] or [(BOTTOM, TOP, 0)]]
        more = [r for r in theirs if not _covers(touched.get(field.name), field.axes, r)]
        return dataclasses.replace(field, reaches=(*field.reaches, *more, *_nearest(field)))

    return dataclasses.replace(
        interface,
        fields=tuple(map(widen_field, interface.fields)),
        scalars=tuple(
            scalar._replace(used=scalar.used or arguments[scalar.name] in passed)
            for scalar in interface.scalars
        ),
        min_levels=max(1, data.domain_info.min_sequential_axis_size),
    )


def _nearest(field: FieldUse) -> Iterator[Reach]:
    """Below its guard, a read goes to the guard's first level, even in a box that ends before."""
    for _, zone, start, _, k_offset, guard in field.reaches:
        if guard and k_offset is not None and k_offset < 0 and start.offset < guard[0]:
            yield Reach(False, zone, BOTTOM, BOTTOM.following, guard[0] + k_offset)


def _levels(stencil: Any) -> dict[str, dict[Levels, None]]:
    """The intervals on which each field is accessed, each with a K offset."""
    from gt4py.cartesian.gtc import common, gtir

    def bound(end: Any, widest: Bound) -> Bound:
        if not isinstance(end, common.AxisBound):
            return widest
        return Bound(end.level == common.LevelMarker.END, end.offset)

    levels: dict[str, dict[Levels, None]] = defaultdict(dict)
    for loop in stencil.vertical_loops:
        start, stop = bound(loop.interval.start, BOTTOM), bound(loop.interval.end, TOP)
        for access in loop.walk_values().if_isinstance(gtir.FieldAccess):
            offset = access.offset.k if isinstance(access.offset, common.CartesianOffset) else None
            levels[access.name][start, stop, offset] = None
    return levels


def _covers(touched: Touched | None, axes: str, reach: Reach) -> bool:
    if touched is None:
        return False
    ((_, extent),) = reach.zone
    spans = {
        "I": (extent.i_low, _SIZE + extent.i_high),
        "J": (extent.j_low, _SIZE + extent.j_high),
    }
    if reach.k_offset is not None:
        start, stop = (end.within((0, _SIZE)) + reach.k_offset for end in (reach.start, reach.stop))
        spans["K"] = start, stop
    known = [bounds for bounds in (touched.read, touched.written) if bounds]
    return all(
        any(bounds[n][0] <= spans[axis][0] for bounds in known)
        and any(bounds[n][1] >= spans[axis][1] for bounds in known)
        for n, axis in enumerate("IJK")
        if axis in axes and axis in spans
    )
