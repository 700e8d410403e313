"""Differences and averages between centres and faces, for use in stencils.

They are ordinary helpers, with half offsets. So a stencil that calls one says where each of its
fields lies, and a call with a field that lies elsewhere is refused.
"""

from typing import Any

__all__ = ["average", "difference"]


def difference(a: Any, axis: Any) -> Any:
    """`a` half a cell above the point, less `a` half a cell below it, along `I`, `J` or `K`."""
    return a[axis + 1 / 2] - a[axis - 1 / 2]


def average(a: Any, axis: Any) -> Any:
    """Half the sum of `a` half a cell above the point and half a cell below it."""
    return (a[axis + 1 / 2] + a[axis - 1 / 2]) / 2
