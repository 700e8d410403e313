"""The element types, by NumPy's names. Importing NumPy would double a worker's start."""

import array
import math

DTYPES = ("bool", "int8", "int16", "int32", "int64", "float32", "float64")
"""An operation has the type of the operand that comes last here."""


def is_float(dtype: str) -> bool:
    return dtype.startswith("float")


def itemsize(dtype: str) -> int:
    return 1 if dtype == "bool" else int(dtype.lstrip("intfloa")) // 8


def values_of(dtype: str) -> range:
    """For an integer type."""
    return range(-(half := 1 << 8 * itemsize(dtype) - 1), half)


def rounded(value: float, dtype: str) -> float:
    """The nearest number of a float type."""
    if dtype == "float64":
        return float(value)
    if isinstance(value, int) and (extra := value.bit_length() - 53) > 0:
        # The way leads through a double, whose last bit must remember what was cut off.
        value = (value >> extra | bool(value % (1 << extra))) << extra
    return array.array("f", [value])[0]


def shortest(value: float, dtype: str) -> str:
    """Few digits that a compiler reads as this finite number of a float type."""
    for digits in range(9) if dtype == "float32" and value else ():
        near = float(f"{value:.{digits}e}")
        if all(rounded(math.nextafter(near, way), dtype) == value for way in (-math.inf, math.inf)):
            return repr(near)
    return repr(value)
