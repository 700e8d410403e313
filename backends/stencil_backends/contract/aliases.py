"""Arguments that share memory with a written one."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from stencil_backends.contract.arrays import address, byte_bounds, share_memory
from stencil_backends.contract.geometry import Alias, Box, Triple
from stencil_backends.contract.interface import FieldUse, Interface
from stencil_backends.contract.kernel import Workload
from stencil_backends.contract.zones import outer_extent, outer_extents


def checked_aliases(interface: Interface, work: Workload) -> tuple[Alias, ...]:
    """The parameters that are given the same array as a written one. Refuses other overlap."""
    aliases: dict[str, Alias] = {}
    pairs = list(_overlaps(interface, work))
    for pair in pairs:
        written, other, shifts = pair.written.name, pair.other.name, pair.shifts()
        if shifts is None or len(shifts) > 1 or (pair.other.written and shifts - {(0, 0, 0)}):
            raise refusal(interface, written, other, "they are different views of it")
        if shifts and written not in aliases and other not in aliases:
            aliases[other] = Alias(other, written, shifts.pop())
    cut = _cut_axes(work) if aliases else ""
    for pair in pairs if cut else ():
        if not (pair.stay_level(cut) or any(pair.stay_apart(a) for a in "IJ" if a not in cut)):
            reason = "the result would depend on how points are split into boxes, ranks or devices"
            raise refusal(interface, pair.written.name, pair.other.name, reason)
    return tuple(aliases.values())


def refuse_unless_pointwise(interface: Interface, work: Workload) -> None:
    for pair in _overlaps(interface, work):
        if not pair.stay_level("IJK"):
            reason = "on this backend both may then touch only the point that is being computed"
            raise refusal(interface, pair.written.name, pair.other.name, reason)


def refusal(interface: Interface, written: str, other: str, reason: str) -> ValueError:
    return ValueError(
        f"Stencil '{interface.name}' writes '{written}', which shares memory with '{other}', and "
        f"{reason}. Pass a copy for one of them."
    )


def _cut_axes(work: Workload) -> str:
    """Those along which one box or rank could read what another writes."""
    return "".join(
        axis
        for n, axis in enumerate("IJK")
        if axis in work.shared
        or len({(box.domain[n], *(at[n] for _, at in box.origins)) for box in work.boxes}) > 1
    )


class _Overlap(NamedTuple):
    """A written field, and one that shares memory with it."""

    interface: Interface
    work: Workload
    written: FieldUse
    other: FieldUse

    def shifts(self) -> set[Triple] | None:
        """How far `other`'s origin lies from `written`'s, or `None` if they are not one array."""
        if self._form(self.written) != self._form(self.other):
            return None
        return set(map(self._shift, self.work.boxes))

    def stay_level(self, axes: str) -> bool:
        """Whether both are touched only at the computed point's own position along `axes`."""
        shifts, outer = self.shifts(), outer_extents(self.interface.clips)
        if shifts is None:
            return False
        for reach in (*self.written.reaches, *self.other.reaches):
            extent = outer_extent(reach.zone, outer)
            shifts.add((extent.i_low, extent.j_low, reach.k_offset != 0))
            shifts.add((extent.i_high, extent.j_high, 0))
        return not any(shift["IJK".index(axis)] for shift in shifts for axis in axes)

    def stay_apart(self, axis: str) -> bool:
        """Whether `other` is only read, and along `axis` only beside what is written."""
        if self.other.written or self.interface.uses_regions or axis not in self.written.axes:
            return False
        n = "IJK".index(axis)
        for box in self.work.boxes:
            touched, by = self.interface.touched(box), self._shift(box)[n]
            writes, reads = touched[self.written.name].written, touched[self.other.name].read
            if writes and reads and writes[n][0] - reads[n][1] < by < writes[n][1] - reads[n][0]:
                return False
        return True

    def _form(self, field: FieldUse) -> tuple[object, ...]:
        array = self.work.arrays[field.name]
        strides = [stride for stride, n in zip(array.strides, array.shape, strict=True) if n > 1]
        return field.axes, array.dtype, array.shape, strides, address(array)

    def _shift(self, box: Box) -> Triple:
        first, second = (dict(box.origins)[field.name] for field in (self.written, self.other))
        return second[0] - first[0], second[1] - first[1], second[2] - first[2]


def _overlaps(interface: Interface, work: Workload) -> Iterator[_Overlap]:
    """First parameters first."""
    fields = sorted(interface.used_fields, key=lambda field: not field.written)
    bounds = {field.name: byte_bounds(work.arrays[field.name]) for field in fields}
    for one, other in itertools.combinations(fields, 2):
        if not one.written:
            return
        (start, stop), (other_start, other_stop) = bounds[one.name], bounds[other.name]
        may_share = start < other_stop and other_start < stop
        if may_share and share_memory(work.arrays[one.name], work.arrays[other.name]):
            yield _Overlap(interface, work, one, other)
