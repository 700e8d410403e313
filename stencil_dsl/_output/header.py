"""All of a file that comes before its records, made and read by the netCDF4 library."""

import contextlib
import os
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from stencil_dsl._output.variables import (
    TIME,
    Variable,
    describe_positions,
    same_positions,
    stored_type,
)

_BOOL = {"dtype": "bool"}
"""How xarray marks the bytes that it gives back as booleans."""


def empty_file(variables: Mapping[str, Variable]) -> bytes:
    """A file with its coordinates and no records. It is made in memory, where no disk can fail."""
    dataset = _netcdf4().Dataset("header", "w", format="NETCDF3_64BIT_DATA", memory=0)
    try:
        dataset.setncattr("Conventions", "CF-1.11")
        for name, variable in variables.items():
            _define(dataset, name, variable)
        for name, variable in variables.items():
            if variable.positions is not None:
                dataset.variables[name][:] = variable.positions
    finally:
        content = dataset.close()
    return bytes(content)


def check_file(path: str, variables: Mapping[str, Variable]) -> None:
    """Refuse a file that has other variables than these."""
    any_bytes = os.fsencode(path).decode("latin-1")  # a path need not be UTF-8
    with _netcdf4().Dataset(any_bytes, encoding="latin-1") as dataset:
        dataset.set_auto_maskandscale(False)
        difference = next(_differences(dataset.variables, variables), None)
    if difference:
        raise ValueError(
            f"Cannot append to {path!r}: {difference}. Give the fields and attributes that it "
            "was made with, or write to a new file."
        )


def _netcdf4() -> Any:
    try:
        import netCDF4
    except ImportError as error:
        raise ImportError("Writer needs netCDF4. Install stencil-dsl[xarray].") from error
    return netCDF4


def _define(dataset: Any, name: str, variable: Variable) -> None:
    for dim, size in variable.sizes.items():
        if dim not in dataset.dimensions:
            dataset.createDimension(dim, None if dim == TIME else size)
    with _explained(f"a variable named {name!r}"):
        _check_name(name)
        made = dataset.createVariable(name, stored_type(variable.dtype).name, tuple(variable.sizes))
    axis = {"axis": name[0].upper()} if name in variable.sizes else {}
    for key, value in {
        **axis,
        **(_BOOL if variable.dtype == bool else {}),
        **variable.attrs,
    }.items():
        with _explained(f"the attribute {key!r} of {name!r}, {value!r}"):
            _check_name(key)
            if not isinstance(value, str | bytes) and np.asarray(value).dtype.kind not in "iuf":
                raise TypeError("It must be a string, a number or a list of numbers")
            made.setncattr(key, value)


def _check_name(name: str) -> None:
    """The library would store these under other names, by which a restart would not find them."""
    if "/" in name or "\0" in name:
        raise ValueError("A name may contain neither '/' nor NUL")
    if name != (composed := unicodedata.normalize("NFC", name)):
        raise ValueError(f"Spell {name!a} in Unicode's composed form, {composed!a}")


@contextlib.contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"A NetCDF file cannot hold {what}. {error}.") from None


def _differences(found: Mapping[str, Any], wanted: Mapping[str, Variable]) -> Iterator[str]:
    saved = {name: _as_variable(each) for name, each in found.items()}
    theirs, ours = (
        [name for name, each in side.items() if TIME in each.sizes and name != TIME]
        for side in (saved, wanted)
    )
    if set(theirs) != set(ours):
        yield f"it has the fields {theirs}, not {ours}"
    for name, new in wanted.items():
        old = saved.get(name)
        if old is None:
            yield f"it has no {name!r}"
            continue
        if str(old) != str(new):
            yield f"its {name!r} is {old}, not {new}"
        if new.positions is not None and not same_positions(new.positions, found[name][:]):
            yield (
                f"its {name!r} has {describe_positions(found[name][:])}, and the grid's "
                f"{describe_positions(new.positions)}"
            )
        for key, value in new.attrs.items():
            if key not in old.attrs:
                yield f"its {name!r} has no attribute {key!r}"
            elif not _same_attribute(old.attrs[key], value):
                yield f"its {name!r} has the {key!r} {old.attrs[key]!r}, not {value!r}"


def _as_variable(found: Any) -> Variable:
    sizes = {dim.name: 0 if dim.isunlimited() else dim.size for dim in found.get_dims()}
    attrs = {key: found.getncattr(key) for key in found.ncattrs()}
    dtype = bool if str(attrs.get("dtype")) == _BOOL["dtype"] else found.dtype
    return Variable(sizes, np.dtype(dtype), attrs=attrs)


def _same_attribute(stored: Any, given: Any) -> bool:
    if isinstance(given, bytes):
        given = given.decode(errors="replace")
    are_numbers = not (isinstance(stored, str) or isinstance(given, str))
    return np.array_equal(np.ravel(stored), np.ravel(given), equal_nan=are_numbers)
