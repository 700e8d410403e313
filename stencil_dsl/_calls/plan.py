"""A call's boxes and refreshes, which follow from its domain and its fields' places alone."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from stencil_backends.contract.geometry import Box, Triple
from stencil_backends.contract.interface import FieldUse, Interface
from stencil_backends.contract.kernel import Kernel
from stencil_dsl._calls.domain import Domain
from stencil_dsl._calls.operands import Place
from stencil_dsl._calls.reach import Access, accesses_of, check_inside_grid, check_inside_halo
from stencil_indices import ProductSet


class Plan(NamedTuple):
    """This rank's part of a call. It holds no array."""

    kernel: Kernel
    domain: Domain
    places: Mapping[str, Place]
    """Of the used fields, less the tables."""
    boxes: tuple[Box, ...]
    accesses: tuple[Access, ...]
    traffic: int
    """The bytes that the call must read and write at the least."""
    shared: str
    """The axes along which other ranks compute more of the subdomain."""


def make_plan(kernel: Kernel, domain: Domain, places: Mapping[str, Place]) -> Plan:
    """A plan that is not yet checked."""
    interface = kernel.interface
    written = [use.name for use in interface.used_fields if use.written and use.axes]
    spaces = [places[name].layout.space for name in written] if domain.indices.comm else []
    share = domain.share(spaces).boxes
    accesses = _accesses(interface, domain, share, places)
    boxes = tuple(_box(interface, domain, points, places) for points in share)
    whole = domain.points.bounds.spans
    shared = "".join(
        axis
        for n, axis in enumerate("IJK")
        if domain.indices.comm is not None and any(box.spans[n] != whole[n] for box in share)
    )
    traffic = _traffic(interface.used_fields, accesses)
    return Plan(kernel, domain, places, boxes, accesses, traffic, shared)


def check_plan(stencil: str, plan: Plan) -> None:
    interface, domain = plan.kernel.interface, plan.domain
    _check_split(stencil, interface, domain)
    for box in domain.points.boxes:
        if box.shape[2] < interface.min_levels:
            raise ValueError(
                f"Stencil '{stencil}' has intervals that need {interface.min_levels} levels, but "
                f"the subdomain has {box.shape[2]}. Use more"
                + (", or 'native:cpu'." if plan.kernel.family is None else ".")
            )
    if domain.indices.comm is None:
        check_inside_grid(stencil, domain, plan.accesses)
    else:
        whole = _accesses(interface, domain, domain.points.boxes, plan.places)
        check_inside_grid(stencil, domain, whole)
        check_inside_halo(stencil, domain, plan.accesses)
        _check_own_results(stencil, interface, plan)


def _check_own_results(stencil: str, interface: Interface, plan: Plan) -> None:
    """Halos are exchanged after a call, so it cannot see what another rank's part of it wrote."""
    for box in plan.boxes:
        touched = interface.touched(box)
        for name in interface.reread:
            spans = touched[name].read or ()
            if any(
                start < 0 or stop > n
                for (start, stop), n in zip(spans[:2], box.domain, strict=False)
            ):
                raise ValueError(
                    f"Stencil '{stencil}' writes '{name}' and then reads it, in a region, at "
                    "points that another rank computes. Split the stencil in two."
                )


def _check_split(stencil: str, interface: Interface, domain: Domain) -> None:
    """Refuse a call whose result would depend on how its points are cut into boxes or ranks."""
    boxes, bounds = domain.points.boxes, domain.points.bounds.spans
    cut = [any(box.spans[n] != bounds[n] for box in boxes) for n in range(3)]
    shared = [bool(boxes) and parts > 1 for parts in domain.indices.ranks]
    union = f"the subdomain {domain.subdomain!r} is a union of {len(boxes)} boxes"
    if interface.uses_levels and cut[2]:
        raise ValueError(
            f"Stencil '{stencil}' has intervals or sweeps that refer to the bottom and top of its "
            f"box, but {union} that span different levels. Call it once per box."
        )
    if interface.uses_regions and (cut[0] or cut[1]):
        raise ValueError(
            f"Stencil '{stencil}' has regions that refer to the edges of its box, but {union}. "
            "Call it once per box."
        )
    for use in interface.used_fields:
        for n, axis in enumerate("IJ"):
            if use.written and axis not in use.axes and (shared[n] or cut[n]):
                raise ValueError(
                    f"Stencil '{stencil}' writes '{use.name}', which lacks the axis {axis}, so its "
                    f"value would depend on how {axis} is split into boxes, ranks or "
                    "devices. Give it that axis."
                )


def _box(
    interface: Interface, domain: Domain, points: ProductSet, places: Mapping[str, Place]
) -> Box:
    origins = tuple(
        (use.name, _origin(places[use.name], points.start) if use.axes else (0, 0, 0))
        for use in interface.used_fields
    )
    ni, nj, nk = points.shape
    i, j, _ = domain.points.bounds.translate(*(-at for at in points.start)).spans
    framed = interface.uses_regions and (i, j) != ((0, ni), (0, nj))
    return Box((ni, nj, nk), origins, (i, j) if framed else None)


def _origin(place: Place, point: Sequence[int]) -> Triple:
    origin = [0, 0, 0]
    for (axis, shift), first in zip(place.shifts(), place.space.origin, strict=True):
        origin[axis] = point[axis] + shift - first
    return origin[0], origin[1], origin[2]


def _accesses(
    interface: Interface, domain: Domain, boxes: Iterable[ProductSet], places: Mapping[str, Place]
) -> tuple[Access, ...]:
    return tuple(
        access
        for box in boxes
        for access in accesses_of(
            box, interface.touched(_box(interface, domain, box, places)), places
        )
    )


def _traffic(uses: Sequence[FieldUse], accesses: Sequence[Access]) -> int:
    element = {use.name: math.prod(use.data_dims) * np.dtype(use.dtype).itemsize for use in uses}
    return sum(
        element[access.name]
        * math.prod(span[1] - span[0] if span else access.box.shape[2] for span in access.spans)
        for access in accesses
    )
