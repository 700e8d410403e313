"""What a call passes for a field parameter: a `Field`, a bare array, or a table."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from stencil_backends.contract.arrays import address, device_of
from stencil_backends.contract.errors import StencilWarning
from stencil_backends.contract.future import warn
from stencil_backends.contract.interface import FieldUse
from stencil_backends.contract.kernel import Array
from stencil_backends.devices.choice import kind_of, name_of
from stencil_backends.devices.device import DeviceKind
from stencil_dsl._calls.domain import Domain
from stencil_dsl._fields.field import Field
from stencil_dsl._interop.arrays import View, is_instance, view
from stencil_dsl._interop.copies import copy_argument
from stencil_dsl._interop.xarray import own_points
from stencil_dsl._layouts.layout import Layout
from stencil_indices import (
    Axis,
    Flat,
    IndexSpace,
    Indices,
    PointSet,
    ProductSet,
    RemovedDimension,
    UnionCartesian,
)
from stencil_indices.regular import RegularSpace
from stencil_indices.spaces import Convention


class Operand(NamedTuple):
    view: View
    identity: Hashable
    """Equal for two operands only if a launch that is bound to one is valid for the other."""
    source: Any
    """What the user passed."""

    @property
    def field(self) -> Field | None:
        return self.source if isinstance(self.source, Field) else None


@dataclass(frozen=True)
class Place:
    """How a field lies relative to the stencil's index space."""

    layout: Layout
    convention: Convention

    @property
    def space(self) -> IndexSpace:
        return self.layout.index_space

    def shifts(self) -> list[tuple[int, int]]:
        """For each of the field's axes, the stencil's axis (0 to 2) and the convention's offset."""
        return [(n, by) for n, by in enumerate(self.convention) if by is not RemovedDimension]


def check_axes(use: FieldUse, domain: Domain, what: str) -> None:
    if "K" in use.axes and not domain.has_levels:
        raise ValueError(
            f"{what} has the axis K, which the index space {domain.space!r} lacks. Run the stencil "
            "on a space with three axes or, if the field has no levels, annotate it as "
            "Field[IJ, ...]."
        )


def operand_of(value: Any, use: FieldUse, domain: Domain, what: str) -> Operand:
    check_axes(use, domain, what)
    if isinstance(value, Field):
        return Operand(value._view, value._serial, value)
    if value is None:
        raise TypeError(f"{what} is None, but the stencil uses it. Pass a Field or an array.")
    named = is_instance(value, "xarray", "DataArray")
    seen = view(value, what, _dimensions(use, domain) if named else None)
    return Operand(seen, array_identity(seen.array), value)


def refuse_bare(value: Any, what: str) -> None:
    if not isinstance(value, Field):
        raise TypeError(
            f"{what} is of type {type(value).__name__!r}, but on a grid with 'devices' it must be "
            "a Field, since a bare array lies on one device. Make a Field and set() it, or bind a "
            "table with static(constant_arrays=)."
        )


def copy_of(operand: Operand, use: FieldUse, domain: Domain, memo: dict[int, Any]) -> Operand:
    """For `copy.deepcopy`: the operand that belongs to the copy of whatever holds this one."""
    source = copy_argument(operand.source, memo)
    return operand_of(source, use, domain, f"The copy of the argument '{use.name}'")


def array_identity(array: Array) -> Hashable:
    return address(array), array.shape, array.strides, array.dtype, device_of(array)


def place_of(operand: Operand, use: FieldUse, domain: Domain, what: str) -> Place | None:
    """Check an operand's grid, axes, shape and dtype. A table has no place."""
    array = operand.view.array
    if array.dtype != use.dtype:
        raise TypeError(
            f"{what} has dtype {array.dtype}, but the parameter is of {use.dtype}. Pass an array "
            f"or a Field of {use.dtype}, or change the annotation or build_config's types."
        )
    if operand.field is not None:
        return _place_of_field(operand.field._layout, use, domain, what)
    if array.shape != (shape := bare_shape(use, domain)):
        holder = (
            f"a bare array lies on the stencil's own index space {domain.space!r}, where a "
            f"field along {use.axes}, with its layers,"
            if use.axes
            else "the table"
        )
        raise ValueError(f"{what} has shape {array.shape}, but {holder} has shape {shape}.")
    return bare_place(array, use, domain)


def warn_if_elsewhere(place: Place, faces: str, what: str) -> None:
    """`faces` are those of the annotation. Along a `Flat` axis, faces and centres are one."""
    layout = place.layout
    lines = layout.index_space.lines if isinstance(layout.index_space, RegularSpace) else ()
    if any(
        line.axis.on_faces != (line.axis.name in faces) and not isinstance(line.topology, Flat)
        for line in lines
    ):
        annotated = tuple(Axis(axis, axis in faces) for axis in layout.axes)
        message = f"{what} lies on {layout.space!r}, but is annotated with {annotated!r}."
        warn(StencilWarning(f"{message} Pass a field on that space, or change the annotation."))


def check_location(
    operand: Operand, use: FieldUse, place: Place, domain: Domain, what: str
) -> None:
    """For a located stencil. On a model's own spaces nothing says where a field lies."""
    if (topology := domain.indices.topology) is None:
        return
    space: Any = place.layout.space
    for found, (n, _) in zip(space, place.shifts(), strict=True):
        own, needed = domain.space[n], likely_domain(use, domain).space[n]
        is_staggered = needed is not own
        if found is needed or isinstance(topology[n], Flat):
            continue
        how = "is written at" if use.written else "is read at whole offsets from"
        how = "is read at half offsets from" if is_staggered else how
        bare = " A bare array lies on the stencil's own points." * (operand.field is None)
        fix = f" To interpolate it, write average({use.name}, {own.name})."
        raise ValueError(
            f"{what} lies on {found} along {own.name}, but must lie on {needed}: it {how} the "
            f"stencil's points, which are on {own}.{bare} Pass a field that lies there, or run "
            f"the stencil on another index space.{fix * (not use.written and not is_staggered)}"
        )


def likely_domain(use: FieldUse, domain: Domain) -> Domain:
    """One on whose points a field is expected to lie."""
    if not use.staggered or domain.indices.topology is None:
        return domain
    space = (Axis(own.name, own.on_faces != (own.name in use.staggered)) for own in domain.space)
    return replace(domain, space=tuple(space))


def bare_shape(use: FieldUse, domain: Domain) -> tuple[int, ...]:
    shape = domain.indices.space(domain.space).shape
    return (*(shape["IJK".index(axis)] for axis in use.axes), *use.data_dims)


def bare_place(array: Array, use: FieldUse, domain: Domain) -> Place | None:
    """The place of an array on the stencil's own index space, less the axes that it lacks."""
    if not use.axes:
        return None
    indices, key = domain.indices, domain.space
    if indices.topology is not None:
        key = tuple(axis for axis in key if axis.name in use.axes)
    else:
        key = tuple(map(Axis, use.axes))
        indices = Indices({key: _without_axes(indices.space(domain.space), use.axes)}, {})
    layout = Layout(indices, key, use.axes, array.dtype, use.data_dims, device_of(array), walls=())
    return Place(layout, tuple(0 if axis in use.axes else RemovedDimension for axis in "IJK"))


def check_devices(stencil: str, kind: DeviceKind, arrays: dict[str, Array]) -> None:
    where = {name: device_of(array) for name, array in arrays.items()}
    first = next(iter(where), "")
    for name, device in where.items():
        if kind_of(device) != kind:
            own = "OpenCL" if kind == "opencl" else f"the {kind.upper()}"
            raise ValueError(
                f"Stencil '{stencil}' runs on {own}, but '{name}' is on the wrong device, "
                f"{name_of(device)}. Make the field with the stencil's backend=, or move its array."
            )
        if device != where[first]:
            fix = ", by making arrays on a field's data.queue" * (kind == "opencl")
            raise ValueError(
                f"Stencil '{stencil}' was given fields on different devices: '{first}' is on "
                f"{where[first]} and '{name}' on {device}. Move them to one{fix}."
            )


def _place_of_field(layout: Layout, use: FieldUse, domain: Domain, what: str) -> Place:
    if not use.axes:
        raise TypeError(
            f"{what} is a Field, but the parameter is a table. Pass an array of shape "
            f"{use.data_dims}."
        )
    if layout.indices != domain.indices:
        raise ValueError(
            f"{what} is a field of another grid, {layout.indices}. The call is on "
            f"{domain.indices}: make the field on that grid."
        )
    try:
        convention = domain.convention(layout.space)
    except ValueError as error:
        raise ValueError(f"{what} cannot be used on this index space. {error}") from None
    place = Place(layout, convention)
    if (axes := "".join("IJK"[n] for n, _ in place.shifts())) != use.axes:
        raise ValueError(
            f"{what} is a field on {layout.space!r}, with the axes {axes}, but the parameter has "
            f"the axes {use.axes}. Pass such a field, or annotate it as Field[{axes}, ...]."
        )
    if layout.data_dims != use.data_dims:
        raise ValueError(
            f"{what} has the data dimensions {layout.data_dims}, but the parameter has "
            f"{use.data_dims}. Make the field with data_dims={use.data_dims}."
        )
    return place


def _dimensions(use: FieldUse, domain: Domain) -> dict[str, slice]:
    """xarray's names for the axes of a bare array, with their own points."""
    every = list(own_points(domain.indices, domain.space).items())
    return dict(every["IJK".index(axis)] for axis in use.axes)


def _without_axes(space: IndexSpace, axes: str) -> IndexSpace:
    def project(points: PointSet) -> PointSet:
        spans = ([box.spans["IJK".index(axis)] for axis in axes] for box in points.boxes)
        return UnionCartesian(*map(ProductSet.from_spans, spans))

    subset = {name: project(space.subset[name]) for name in ("definition", "covering")}
    if layers := space.subset.get("periodic_layers"):
        subset["periodic_layers"] = project(layers) - subset["definition"]
    return IndexSpace(subset)
