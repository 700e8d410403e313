"""Checks of the numbers that a call passes."""

import math
import numbers
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from stencil_backends.contract.arrays import refuse_masked
from stencil_backends.contract.autograd import refuse_lost_gradient

Converter: TypeAlias = Callable[[Any], bool | int | float]

_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the least number that rounds to infinity


def converter(dtype: str, what: str) -> Converter:
    """A function that checks a value for a parameter of `dtype`. `what` names that parameter."""
    if dtype.startswith("float"):
        return _float_converter(dtype, what)
    return _integer_converter(dtype, what)


def _float_converter(dtype: str, what: str) -> Converter:
    limit = _FLOAT32_OVERFLOW if dtype == "float32" else math.inf

    def convert(value: Any) -> float:
        number = value if isinstance(value, float) else real_number(value, dtype, what)
        try:
            result = float(number)
            if not limit <= abs(result) < math.inf:
                return result
        except OverflowError:
            pass
        raise ValueError(f"{what} is {number}, which is out of range for {dtype}.")

    return convert


def _integer_converter(dtype: str, what: str) -> Converter:
    kind = bool if dtype == "bool" else int
    least, most = (0, 1) if kind is bool else (np.iinfo(dtype).min, np.iinfo(dtype).max)

    def convert(value: Any) -> int:
        number = value if isinstance(value, int) else real_number(value, dtype, what)
        if not isinstance(number, int):
            raise TypeError(
                f"{what} is the float {number!r}, but the parameter is of type {dtype}. Convert it "
                f"with {kind.__name__}(), or annotate the parameter as float."
            )
        if not least <= number <= most:
            raise ValueError(
                f"{what} is {number}, which is out of range for {dtype}: {least} to {most}."
            )
        return kind(number)

    return convert


def real_number(value: Any, dtype: str, what: str) -> Any:
    """The real number in `value`, which may be a NumPy scalar or an array without axes."""
    refuse_lost_gradient(value, what)
    refuse_masked(value, what)
    shape = getattr(value, "shape", None)
    number = value.item() if shape is not None and not len(shape) else value
    if isinstance(number, numbers.Real):
        if isinstance(number, numbers.Integral) and not isinstance(number, bool):
            return int(number)
        return number
    found = f"an array of shape {tuple(shape)}" if shape else f"of type {type(number).__name__!r}"
    raise TypeError(f"{what} is {found}, but must be a scalar of type {dtype}.")
