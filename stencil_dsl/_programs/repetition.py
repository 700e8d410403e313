"""Whether the second pass through a loop's body has recorded what the first did."""

import functools
import numbers
import re
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from stencil_dsl._calls.call import CheckedCall
from stencil_dsl._calls.operands import array_identity
from stencil_dsl._programs.entries import Call, Entry
from stencil_dsl._scalars.values import Changing


def first_difference(
    bodies: tuple[Sequence[Entry], Sequence[Entry]],
    made: tuple[Sequence[Changing], Sequence[Changing]],
) -> str | None:
    """`made` has the `Scalar`s and `Parameter`s that each pass has made."""
    comparison = _Comparison(dict(zip(*made, strict=False)))
    for number, (first, second) in enumerate(zip(*bodies, strict=False), 1):
        if not comparison.alike(first, second):
            return f"its step {number}, {_name(first)}, differs in the second"
    lengths = [len(body) for body in bodies]
    return "it has {} steps, and then {}".format(*lengths) if lengths[0] != lengths[1] else None


def _name(entry: Entry) -> str:
    if isinstance(entry, Call):
        return f"a call of '{entry.call.stencil}'"
    kind = re.sub(r"\B([A-Z])", r" \1", type(entry).__name__).lower()
    return f"the {kind}" + (f" '{entry.name}'" if hasattr(entry, "name") else "")


class _Comparison:
    def __init__(self, twins: dict[Changing, Changing]) -> None:
        self._twins = twins
        self._functions: set[tuple[object, object]] = set()

    def alike(self, first: Any, second: Any) -> bool:
        if isinstance(first, Changing):
            own = first._own
            return isinstance(second, Changing) and self._twins.get(own, own) is second._own
        if type(first) is not type(second):
            return False
        if isinstance(first, types.FunctionType | types.CellType) and first is second:
            return True
        if isinstance(first, types.FunctionType):
            if (first, second) in self._functions:  # it refers to itself
                return True
            self._functions.add((first, second))
        if (ours := _parts(first)) is None:
            return first is second
        theirs = _parts(second) or ()
        if isinstance(ours, str):
            return ours == theirs
        return len(ours) == len(theirs) and all(map(self.alike, ours, theirs))


def _parts(value: Any) -> Sequence[Any] | None:
    """What makes a value what it is, unless that is its identity."""
    match value:
        case Entry():
            return value.parts
        case CheckedCall(binding=binding):
            where = repr((binding.plan.domain, [operand.identity for operand in value.operands]))
            return binding.plan.kernel, where, value.values
        case str() | bytes() | numbers.Number() | np.generic():
            return repr(value)
        case np.ndarray():
            return repr(array_identity(value))
        case tuple() | list():
            return value
        case dict():
            return list(value.items())
        case types.FunctionType():
            return value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__
        case types.CellType():
            return (value.cell_contents,)
        case types.MethodType() | types.BuiltinMethodType():
            return value.__name__, str(id(value.__self__))
        case functools.partial():
            return value.func, value.args, value.keywords
    return None
