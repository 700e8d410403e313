"""Fields as xarray's `DataArray`s, and back. Axes are matched by name, never by position."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stencil_indices import Axis, Indices, ProductSet


def dimension_names(indices: Indices, key: Any, data_dims: tuple[int, ...] = ()) -> tuple[str, ...]:
    """Such as ("x_face", "y", "z"), then a name for each data dimension."""
    parts = key if isinstance(key, tuple) else (key,)
    on_faces = {part.name for part in parts if isinstance(part, Axis) and part.on_faces}
    spatial = [
        "xyz"["IJK".index(axis)] + "_face" * (axis in on_faces) for axis in indices.axes(key)
    ]
    # The length is part of the name, so that fields of different lengths fit in one Dataset.
    return (*spatial, *(f"data{n}_{size}" for n, size in enumerate(data_dims)))


def own_points(indices: Indices, key: Any) -> dict[str, slice]:
    """By dimension, where this rank's part of the definition lies in an array with layers."""
    space = indices.space(key)
    spans = space.to_memory(space.owned).bounds.spans
    return {
        name: slice(*span) for name, span in zip(dimension_names(indices, key), spans, strict=True)
    }


def to_data_array(indices: Indices, key: Any, whole: NDArray[Any], name: str | None) -> Any:
    try:
        import xarray
    except ImportError as error:
        raise ImportError("to_xarray needs xarray. Install stencil-dsl[xarray].") from error
    coordinates = _coordinates(indices, key, indices.points(key, "definition").bounds)
    dims = dimension_names(indices, key, whole.shape[len(coordinates) :])
    return xarray.DataArray(whole, coordinates, dims, name)


def from_data_array(
    given: Any,
    indices: Indices,
    key: Any,
    data_dims: tuple[int, ...],
    whole: ProductSet,
    part: ProductSet,
    what: str,
) -> Any:
    """What falls in `part` of a `DataArray` over `whole`. Only that much is read from a file.

    It may lack the axes along which `whole` has one point.
    """
    dims, coordinates = dimension_names(indices, key, data_dims), _coordinates(indices, key, whole)
    single = {name for name, positions in coordinates.items() if len(positions) == 1}
    others = [name for name in given.dims if name not in coordinates]
    if len(others) == len(data_dims) == 1:
        given = given.rename({others[0]: dims[-1]})  # there is nothing to confuse it with
    sizes = dict(zip(dims, whole.shape + data_dims, strict=True))
    if dict.fromkeys(single, 1) | dict(given.sizes) != sizes:
        raise ValueError(
            f"{what} has the dimensions {dict(given.sizes)}, but needs {sizes}. Rename or "
            "interpolate them, or use the index space that they describe."
        )
    for name, wanted in coordinates.items():
        if name in given.coords and name not in single:
            _check_coordinate(name, given[name].values, wanted, what)
    own = {
        name: slice(start - first, stop - first)
        for name, first, (start, stop) in zip(coordinates, whole.start, part.spans, strict=True)
    }
    values = given.isel(own, missing_dims="ignore").compute()
    return values.expand_dims(sorted(single - set(values.dims))).transpose(*dims).data


def _coordinates(indices: Indices, key: Any, box: ProductSet) -> dict[str, NDArray[np.float64]]:
    return {
        name: indices.positions(key, n, np.arange(*box.spans[n]))
        for n, name in enumerate(dimension_names(indices, key))
    }


def _check_coordinate(name: str, found: NDArray[Any], wanted: NDArray[Any], what: str) -> None:
    """Coordinates may have been rounded, or stored in single precision, but no more than that."""
    step = wanted[1] - wanted[0]
    tolerance = min(step / 1000 + 2e-7 * np.abs(wanted).max(), step / 4)
    if found.dtype.kind not in "iuf" or not (np.abs(found - wanted) <= tolerance).all():
        raise ValueError(
            f"{what} has the coordinate {name!r} from {found[0]} to {found[-1]}, which differs "
            f"from the grid's, evenly spaced from {wanted[0]} to {wanted[-1]}. Sort or interpolate "
            f"it or, to take the values as they are, use drop_vars({name!r})."
        )
