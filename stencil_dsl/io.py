"""A model's output and restarts, as NetCDF files."""

import os
from collections.abc import Mapping
from typing import Any, NoReturn, Self, SupportsFloat

import numpy as np

from stencil_dsl._fields.field import Field
from stencil_dsl._mpi.collectives import agree, failing_together
from stencil_dsl._mpi.exchange import describe
from stencil_dsl._output.records import RecordFile
from stencil_dsl._output.slabs import Slabs
from stencil_dsl._output.variables import TIME, stored_type, variables_of
from stencil_dsl._recording import state
from stencil_indices import Indices

__all__ = ["Writer"]


class Writer:
    """Appends the values of `fields`, by name, to a CF NetCDF file at each `write`.

    `attrs` maps names of fields, of coordinates and "time" to attributes such as units. A file that
    exists is refused unless `append`. Finished records stay readable however the process ends, and
    `field.set(dataset[name].isel(time=-1))` restores the last, bit for bit.

    All ranks make a writer, and write, together.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        fields: Mapping[str, Field],
        *,
        append: bool = False,
        attrs: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        self._indices = _grid_of(fields)
        self._file: RecordFile | None = None
        """Only rank 0 has it."""
        self._is_closed = False
        with failing_together(self._indices, "the check of a Writer's arguments"):
            self._path = os.fsdecode(path)
            _check_fields(fields, self._indices)
            self._fields = {name: (each, Slabs(each._layout)) for name, each in fields.items()}
        layouts = {name: each._layout for name, each in fields.items()}
        listed = ", ".join(f"{name!r} ({describe(each)})" for name, each in layouts.items())
        # No file is made for ranks that disagree.
        agree(self._indices, f"a Writer of {listed} to {self._path!r}, append={bool(append)}")
        with failing_together(self._indices, "the opening of a file"):
            if self._indices.rank == 0:
                variables = variables_of(layouts, {} if attrs is None else attrs)
                self._file = RecordFile(os.path.realpath(self._path), variables, append)

    def write(self, time: SupportsFloat) -> None:
        """Append a record. It is on the disk when this returns."""
        file, action = self._file, f"a write to {self._path!r}"
        with failing_together(self._indices, action):
            moment = self._checked(time)
            if file:
                file.begin()
                file.put(TIME, 0, np.array([moment], stored_type(np.dtype(np.float64))))
        for name, (field, slabs) in self._fields.items():
            written = 0
            for slab in slabs:
                with failing_together(self._indices, action), field._reading() as array:
                    own = slabs.own_part(array, slab)
                values = slabs.join(own, slab)
                with failing_together(self._indices, action):
                    if file and values is not None:
                        file.put(name, written, values)
                        written += values.size
        with failing_together(self._indices, action):
            if file:
                file.commit()

    def close(self) -> None:
        """Let go of the file. This waits for no other rank, so it is safe while one is failing."""
        file, self._file, self._is_closed = self._file, None, True
        if file:
            file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{'closed ' * self._is_closed}Writer of {list(self._fields)} to {self._path!r}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"{self!r} cannot be copied or pickled, since a file has one writer. Keep it outside "
            "the object that is copied."
        )

    def _checked(self, time: SupportsFloat) -> float:
        if state.recorder is not None:
            raise RuntimeError(
                "Writer.write is not possible inside `with record()`: it would write once, now, "
                "and not at each step. Use host_call(writer.write, time)."
            )
        if self._is_closed:
            raise ValueError(
                f"The Writer of {self._path!r} is closed. To add records, make another with "
                "append=True."
            )
        try:
            return float(time)
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"The time of a record must be a number, not {time!r}. For dates, give 'time' "
                "units such as 'seconds since 2000-01-01' in 'attrs'."
            ) from error


def _grid_of(fields: Mapping[str, Field]) -> Indices:
    """That whose ranks hear of mistakes."""
    given = fields.values() if isinstance(fields, Mapping) else ()
    grids = [each.indices for each in given if isinstance(each, Field)]
    if not grids:
        kind = ValueError if isinstance(fields, Mapping) and not fields else TypeError
        raise kind(f"'fields' must map names to Fields, as in {{'u': u}}, not {fields!r}.")
    return min(grids, key=lambda grid: (grid.comm is None, not grid.is_foreign))


def _check_fields(fields: Mapping[str, Field], indices: Indices) -> None:
    for name, field in fields.items():
        if not (isinstance(name, str) and isinstance(field, Field)):
            raise TypeError(
                f"'fields' must map names to Fields, not {name!r} to {type(field).__name__!r}."
            )
        if field.indices.comm != indices.comm:
            raise ValueError(
                f"The field {name!r} is not split over the same communicator as the others. Make "
                "it on their grid, or write it to a separate file."
            )
