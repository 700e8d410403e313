"""What `Field[...]` and `GlobalTable[...]` mean in a stencil's signature."""

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from stencil_backends.contract.definition import FieldType
from stencil_backends.contract.dtypes import DTYPES


def field_type(spec: object) -> FieldType:
    """The meaning of `Field[spec]`: `dtype`, `axes, dtype` or `axes, (dtype, data_dims)`."""
    if isinstance(spec, tuple) and len(spec) == 2 and (axes := axis_names(spec[0])) is not None:
        parts = spec[0] if isinstance(spec[0], tuple | list) else spec[:1]
        faces = axis_names([part for part in parts if getattr(part, "on_faces", False)])
        return replace(_with_element(spec[1], axes), faces=faces or "")
    return _with_element(spec, "IJK")


def table_type(spec: object) -> FieldType:
    """The meaning of `GlobalTable[spec]`, where `spec` is `(dtype, shape)`."""
    table = _with_element(spec, "")
    if not table.data_dims:
        raise TypeError("A table needs a type and a shape, as in GlobalTable[(float, (4, 2))].")
    return table


def axis_names(spec: object) -> str | None:
    """ "IJ" for `(I, J)`, ours or gt4py's. `None` if `spec` is not made of axes."""
    axes = spec if isinstance(spec, tuple | list) else (spec,)
    names = [getattr(axis, "__gt_axis_name__", None) for axis in axes]
    return None if None in names else "".join(map(str, names))


def dtype_name(spec: Any) -> str:
    """The name of an element type. `float` and `int` stay open, and so does a string."""
    if isinstance(spec, str):
        return spec
    if spec is float or spec is int:
        return str(spec.__name__)
    name = np.dtype(spec).name if isinstance(spec, type | np.dtype) else None
    if name not in DTYPES:
        raise TypeError(
            f"{spec!r} is not a type that stencils compute with. "
            f"Use float, int, or one of NumPy's {', '.join(DTYPES)}."
        )
    return str(name)


def _with_element(element: Any, axes: str) -> FieldType:
    if axes not in ("IJK", "IJ", "IK", "JK", "I", "J", "K", ""):
        raise TypeError(f"A field has each axis at most once, in the order I, J, K; got {axes}.")
    shape: Any = ()
    if isinstance(element, np.dtype):
        element, shape = element.base, element.shape
    elif isinstance(element, tuple | list) and len(element) == 2:
        element, shape = element
    dtype = dtype_name(element)
    data_dims = tuple(map(operator.index, shape if isinstance(shape, tuple | list) else (shape,)))
    if any(size < 1 for size in data_dims):
        raise TypeError(f"Data dimensions must have at least one element; got {data_dims}.")
    return FieldType(dtype, axes, data_dims)
