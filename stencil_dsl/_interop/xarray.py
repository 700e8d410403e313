"""Fields as xarray's `DataArray`s, and back. Axes are never matched by position."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stencil_backends.contract.future import warn
from stencil_dsl._interop.dimensions import auxiliaries, clues, is_named_face, match_dimensions
from stencil_indices import Axis, Indices, ProductSet
from stencil_indices.regular import Line, RegularSpace
from stencil_indices.topology import face_positions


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


def coordinates_of(indices: Indices, key: Any) -> dict[str, NDArray[Any]]:
    """By dimension, the positions of the definition's points on all ranks."""
    dims, spans = dimension_names(indices, key), indices.points(key, "definition").bounds.spans
    return {dims[n]: indices.positions(key, n, np.arange(*span)) for n, span in enumerate(spans)}


def to_data_array(indices: Indices, key: Any, whole: NDArray[Any], name: str | None) -> Any:
    try:
        import xarray
    except ImportError as error:
        raise ImportError("to_xarray needs xarray. Install stencil-dsl[xarray].") from error
    coordinates = coordinates_of(indices, key)
    dims = dimension_names(indices, key, whole.shape[len(coordinates) :])
    return xarray.DataArray(whole, coordinates, dims, name)


class _Run(NamedTuple):
    """The points along one axis that a dimension has."""

    start: int
    stop: int
    descends: bool = False

    def slice_of(self, start: int, stop: int) -> slice:
        if self.descends:
            return slice(self.stop - stop, self.stop - start)
        return slice(start - self.start, stop - self.start)


class Placed:
    """A `DataArray` that is meant for the box `whole` of a field. Nothing is read of its values."""

    def __init__(
        self,
        given: Any,
        indices: Indices,
        key: Any,
        data_dims: tuple[int, ...],
        whole: ProductSet,
        what: str,
    ) -> None:
        self._given, self._indices, self._key, self._what = given, indices, key, what
        self._dims = dimension_names(indices, key, data_dims)
        self._sizes = dict(zip(self._dims, whole.shape + data_dims, strict=True))
        self._names = match_dimensions(given, self._sizes, indices.axes(key), what)
        self._runs = [self._run(n, *span) for n, span in enumerate(whole.spans)]
        for ours in self._dims[whole.ndim :]:
            if ours in self._names and given.sizes[self._names[ours]] != self._sizes[ours]:
                raise self._wrong_size(ours)
        self.box = ProductSet.from_spans(run[:2] for run in self._runs)
        """The points that it has values for: all, or all but a wall's face."""

    def read(self, part: ProductSet) -> Any:
        """The values on a part of `box`, with length 1 along the dimensions that it lacks."""
        cuts: dict[Hashable, int | slice] = dict.fromkeys(self._given.dims, 0)
        cuts |= dict.fromkeys(self._names.values(), slice(None))
        flips = {}
        for ours, run, span in zip(self._dims, self._runs, part.spans, strict=False):
            if ours in self._names:
                cuts[self._names[ours]] = run.slice_of(*span) if part else slice(0)
                flips[self._names[ours]] = slice(None, None, -1 if run.descends else 1)
        values = self._given.variable.isel(cuts).compute().isel(flips)
        data = values.transpose(*(self._names[n] for n in self._dims if n in self._names)).data
        return data[(*(slice(None) if ours in self._names else None for ours in self._dims), ...)]

    def _run(self, n: int, start: int, stop: int) -> _Run:
        ours = self._dims[n]
        if ours not in self._names:
            return _Run(start, stop)
        name, space = self._names[ours], self._indices.space(self._key)
        size = self._given.sizes[name]
        line = space.lines[n] if isinstance(space, RegularSpace) else None
        runs = [_Run(start, stop)] if size == stop - start else []
        if line and line.walled and line.axis.on_faces and 0 < size == stop - start - 1:
            runs += [_Run(start, stop - 1)] * (stop == line.count)
            runs += [_Run(start + 1, stop)] * (start == 0)
        if not runs:
            raise self._wrong_size(ours)
        numbers = np.arange(start, stop)
        if len(numbers) > 1 and name in self._given.coords:
            return self._by_coordinate(n, name, line, numbers, runs)
        if len(numbers) > 1 and (run := self._by_auxiliary(n, line, numbers, runs)):
            return run
        if runs[0].start > start:
            raise self._wrong_size(ours)
        if size < stop - start and not is_named_face(name):
            raise ValueError(
                f"{self._what} has {size} points along {name!r}, and no coordinate to say which "
                f"of the {stop - start} faces they are. If only the last is absent, use "
                f"rename({{{name!r}: {ours!r}}})."
            )
        return runs[0]

    def _by_auxiliary(
        self, n: int, line: Line | None, numbers: NDArray[Any], runs: list[_Run]
    ) -> _Run | None:
        """By the first that fits the grid. One must, if any says that it lies along this axis."""
        given, name = self._given, self._names[self._dims[n]]
        misfits = []
        for key in auxiliaries(given, name):
            try:
                run = self._by_coordinate(n, key, line, numbers, runs)
            except ValueError as error:
                misfits += [error] * (self._indices.axes(self._key)[n] in clues(given, key))
                continue
            if not (run.descends and self._is_in_our_form()):
                return run
            message = (
                f"{self._what} has the grid's own dimensions, so it is taken as it is, although "
                f"{key!r} descends along {name!r}. Use sortby({key!r}) or, if the values are in "
                f"the grid's order, drop_vars({key!r})."
            )
            warn(UserWarning(message))
            return None
        if misfits and not self._is_in_our_form():
            raise misfits[0]
        return None

    def _is_in_our_form(self) -> bool:
        """Whether it has the dimensions of `to_xarray`, bar those with one point, and no others."""
        spatial = self._dims[: len(self._indices.axes(self._key))]
        return len(self._names) == self._given.ndim and all(
            self._given.sizes.get(ours, 1) == self._sizes[ours]
            and self._names.get(ours, ours) == ours
            for ours in spatial
        )

    def _by_coordinate(
        self, n: int, name: Hashable, line: Line | None, numbers: NDArray[Any], runs: list[_Run]
    ) -> _Run:
        ours = self._dims[n]
        dimension, wanted = self._names[ours], self._indices.positions(self._key, n, numbers)
        found, slack = self._given[name].values, _slack(wanted)
        by_cells = line is not None and line.is_stretched and not line.axis.on_faces
        as_they_are = f"drop_vars({name!r})"
        as_they_are += f".rename({{{dimension!r}: {ours!r}}})" * (dimension != ours)
        if found.dtype.kind in "iuf":
            descends = bool(found[0] > found[-1])
            rising = found[::-1] if descends else found
            for run in runs:
                own = slice(run.start - numbers[0], run.stop - numbers[0])
                if (abs(rising - wanted[own]) <= slack[own]).all():
                    return run._replace(descends=descends)
            if line and by_cells:
                low, high = (face_positions(line.topology, numbers + by) for by in (0, 1))
                slack = _slack(np.append(low, high[-1]))
                below, above = rising - low, high - rising
                if (abs(below) <= slack[:-1]).all() or (abs(above) <= slack[1:]).all():
                    raise ValueError(
                        f"{self._what} has the coordinate {name!r} on the grid's faces, but the "
                        "field is on centres. Interpolate it, or use a field on faces."
                    )
                if (below >= -slack[:-1]).all() and (above >= -slack[1:]).all():
                    return runs[0]._replace(descends=descends)
            if (rising[1:] < rising[:-1]).any():
                raise ValueError(
                    f"{self._what} has the coordinate {name!r} from {found[0]} to {found[-1]}, but "
                    f"out of order in between. Use sortby({name!r}) or, to take the values as they "
                    f"are, {as_they_are}."
                )
        raise ValueError(
            f"{self._what} has the coordinate {name!r} from {found[0]} to {found[-1]}, which "
            f"{'leaves the cells around' if by_cells else 'differs from'} the grid's {ours!r}, "
            f"from {wanted[0]} to {wanted[-1]}. Give the grid's axis the same extent or faces, "
            f"interpolate or, to take the values as they are, use {as_they_are}."
        )

    def _wrong_size(self, ours: str) -> ValueError:
        return ValueError(
            f"{self._what} has the dimensions {dict(self._given.sizes)}, but needs {self._sizes}. "
            f"Interpolate {self._names[ours]!r}, or use the index space that it describes."
        )


def _slack(positions: NDArray[Any]) -> NDArray[Any]:
    """Coordinates may have been rounded, or stored in single precision, but no more than that."""
    steps = np.pad(np.diff(positions), 1, "edge")
    step = np.minimum(steps[:-1], steps[1:])
    return np.asarray(np.minimum(step / 1000 + 2e-7 * abs(positions).max(), step / 4))
