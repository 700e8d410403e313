"""Arguments that share memory with a written one."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from stencil_backends.contract.arrays import address, byte_bounds, share_memory
from stencil_backends.contract.geometry import Box, Triple
from stencil_backends.contract.interface import FieldUse, Interface
from stencil_backends.contract.zones import outer_extent, outer_extents


class Alias(NamedTuple):
    """`name[offset]` is `same_as[offset + shift]`."""

    name: str
    same_as: str
    shift: Triple


def checked_aliases(
    interface: Interface, arrays: Mapping[str, Any], boxes: Sequence[Box], *, shared: str
) -> tuple[Alias, ...]:
    """The parameters that are given the same array as a written one. Refuses other overlap."""
    aliases: dict[str, Alias] = {}
    for written, other in _overlaps(interface, arrays):
        shifts = _shifts(written, other, arrays, boxes)
        if shifts is None or len(shifts) > 1 or (other.written and shifts - {(0, 0, 0)}):
            raise refusal(interface, written.name, other.name, "they are different views of it")
        if shifts and written.name not in aliases and other.name not in aliases:
            aliases[other.name] = Alias(other.name, written.name, shifts.pop())
    if aliases:
        _refuse_if_split_matters(interface, arrays, boxes, shared=shared)
    return tuple(aliases.values())


def refuse_unless_pointwise(
    interface: Interface, arrays: Mapping[str, Any], boxes: Sequence[Box]
) -> None:
    for pair in _overlaps(interface, arrays):
        if not _stay_level(interface, *pair, arrays, boxes, "IJK"):
            reason = "on this backend both may then touch only the point that is being computed"
            raise refusal(interface, pair[0].name, pair[1].name, reason)


def _refuse_if_split_matters(
    interface: Interface, arrays: Mapping[str, Any], boxes: Sequence[Box], *, shared: str
) -> None:
    """Refuse an aliased call in which one box or rank would read what another writes."""
    cut = "".join(
        axis
        for n, axis in enumerate("IJK")
        if axis in shared
        or len({(box.domain[n], *(origin[n] for _, origin in box.origins)) for box in boxes}) > 1
    )
    for pair in _overlaps(interface, arrays) if cut else ():
        if not _stay_level(interface, *pair, arrays, boxes, cut) and not any(
            _stay_apart(interface, *pair, boxes, axis) for axis in "IJ" if axis not in cut
        ):
            reason = "the result would depend on how the points are split into boxes or ranks"
            raise refusal(interface, pair[0].name, pair[1].name, reason)


def refusal(interface: Interface, written: str, other: str, reason: str) -> ValueError:
    return ValueError(
        f"Stencil '{interface.name}' writes '{written}', which shares memory with '{other}', and "
        f"{reason}. Pass a copy for one of them."
    )


def _overlaps(
    interface: Interface, arrays: Mapping[str, Any]
) -> Iterator[tuple[FieldUse, FieldUse]]:
    """Pairs of a written field and one that shares memory with it, first parameters first."""
    fields = sorted(interface.used_fields, key=lambda field: not field.written)
    if len(fields) < 2:
        return
    bounds = {field.name: byte_bounds(arrays[field.name]) for field in fields}
    for one, other in itertools.combinations(fields, 2):
        if not one.written:
            return
        (start, stop), (other_start, other_stop) = bounds[one.name], bounds[other.name]
        may_share = start < other_stop and other_start < stop
        if may_share and share_memory(arrays[one.name], arrays[other.name]):
            yield one, other


def _shifts(
    written: FieldUse, other: FieldUse, arrays: Mapping[str, Any], boxes: Sequence[Box]
) -> set[Triple] | None:
    """How far `other`'s origin lies from `written`'s, or `None` if they are not one array."""
    one, two = (
        (field.axes, array.dtype, array.shape, _strides(array), address(array))
        for field in (written, other)
        for array in [arrays[field.name]]
    )
    if one != two:
        return None
    shifts = set()
    for box in boxes:
        origins = dict(box.origins)
        i, j, k = (b - a for a, b in zip(origins[written.name], origins[other.name], strict=True))
        shifts.add((i, j, k))
    return shifts


def _strides(array: Any) -> list[int]:
    return [stride for stride, n in zip(array.strides, array.shape, strict=True) if n > 1]


def _stay_level(
    interface: Interface,
    written: FieldUse,
    other: FieldUse,
    arrays: Mapping[str, Any],
    boxes: Sequence[Box],
    axes: str,
) -> bool:
    """Whether both are touched only at the computed point's own position along `axes`."""
    shifts, outer = _shifts(written, other, arrays, boxes), outer_extents(interface.clips)
    if shifts is None:
        return False
    for reach in (*written.reaches, *other.reaches):
        extent = outer_extent(reach.zone, outer)
        shifts |= {
            (extent.i_low, extent.j_low, reach.k_offset != 0),
            (extent.i_high, extent.j_high, 0),
        }
    return not any(shift["IJK".index(axis)] for shift in shifts for axis in axes)


def _stay_apart(
    interface: Interface, written: FieldUse, other: FieldUse, boxes: Sequence[Box], axis: str
) -> bool:
    """Whether `other` is only read, and along `axis` only beside what is written."""
    if other.written or interface.uses_regions or axis not in written.axes:
        return False
    n = "IJK".index(axis)
    for box in boxes:
        touched, origins = interface.touched(box), dict(box.origins)
        writes, reads = touched[written.name].written, touched[other.name].read
        shift = origins[other.name][n] - origins[written.name][n]
        if (
            writes
            and reads
            and reads[n][0] + shift < writes[n][1]
            and writes[n][0] < reads[n][1] + shift
        ):
            return False
    return True
