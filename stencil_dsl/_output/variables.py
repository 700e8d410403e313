"""The variables that some fields make in a NetCDF file, without the fields' values."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stencil_dsl._interop.xarray import coordinates_of, dimension_names
from stencil_dsl._layouts.layout import Layout

TIME = "time"
_DECODED = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned", "dtype")
"""With these attributes, a reader gives other values than the file holds."""


@dataclass(frozen=True)
class Variable:
    sizes: Mapping[str, int]
    """By dimension. One with `TIME`, whose size is 0 here, has values in each record."""
    dtype: np.dtype[Any]
    positions: NDArray[Any] | None = None
    """The values of a coordinate along I, J or K."""
    attrs: Mapping[str, Any] = field(default_factory=dict)
    """Those that the user gave."""

    def __str__(self) -> str:
        dims = (name if name == TIME else f"{name}: {size}" for name, size in self.sizes.items())
        return f"{self.dtype} over ({', '.join(dims)})"


def stored_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """NetCDF is big-endian, and has no booleans."""
    return np.dtype(np.int8) if dtype.kind == "b" else dtype.newbyteorder(">")


def variables_of(layouts: Mapping[str, Layout], attrs: Any) -> dict[str, Variable]:
    """Time, the coordinates, and then the fields."""
    coordinates = {TIME: Variable({TIME: 0}, np.dtype(np.float64)), **_coordinates(layouts)}
    fields = {name: _field(layout) for name, layout in layouts.items()}
    for name in fields:
        if any(name in each.sizes for each in fields.values()):
            raise ValueError(f"A field cannot be named {name!r}, since a dimension is. Rename it.")
    variables = coordinates | fields
    _check_attrs(attrs, list(variables))
    return {name: replace(each, attrs=attrs.get(name, {})) for name, each in variables.items()}


def same_positions(one: NDArray[Any], other: NDArray[Any]) -> bool:
    """Another machine may round the formula of a stretched axis differently."""
    return one.shape == other.shape and bool((abs(one - other) <= 1e-13 * abs(one).max()).all())


def describe_positions(positions: NDArray[Any]) -> str:
    return f"{len(positions)} points, {np.array2string(positions, threshold=6, separator=', ')}"


def _field(layout: Layout) -> Variable:
    dims = dimension_names(layout.indices, layout.space, layout.data_dims)
    shape = layout.indices.points(layout.space, "definition").bounds.shape + layout.data_dims
    return Variable({TIME: 0, **dict(zip(dims, shape, strict=True))}, layout.dtype)


def _coordinates(layouts: Mapping[str, Layout]) -> dict[str, Variable]:
    found: dict[str, tuple[str, NDArray[Any]]] = {}
    for name, layout in layouts.items():
        for dim, positions in coordinates_of(layout.indices, layout.space).items():
            first, known = found.setdefault(dim, (name, positions))
            if not same_positions(known, positions):
                raise ValueError(
                    f"A file has one coordinate {dim!r}, but for {first!r} it has "
                    f"{describe_positions(known)}, and for {name!r} "
                    f"{describe_positions(positions)}. Write them to separate files."
                )
    return {
        dim: Variable({dim: len(positions)}, np.dtype(np.float64), positions)
        for dim, (_, positions) in sorted(found.items())
    }


def _check_attrs(attrs: Any, names: list[str]) -> None:
    if not (
        isinstance(attrs, Mapping) and all(isinstance(each, Mapping) for each in attrs.values())
    ):
        raise TypeError(
            "'attrs' must map names of fields or coordinates to their attributes, as in "
            f"{{'time': {{'units': 's'}}}}, not {attrs!r}."
        )
    for name, given in attrs.items():
        if name not in names:
            raise ValueError(f"'attrs' names {name!r}, but the file has only {names}.")
        for key in filter(given.__contains__, _DECODED):
            raise ValueError(
                f"The attribute {key!r} of {name!r} would make readers change its values, so "
                "that a restart would differ. Leave it out; NaN can mark missing values."
            )
