"""The arithmetic of a program's scalars: that of Python, or of NumPy where its numbers take part.

`native/scalars.h` does the same on a device. Where that fails, this says why.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from stencil_backends.contract.geometry import Points
from stencil_backends.contract.scalars import converter

Kind: TypeAlias = type
"""The type that a plain call would see: one of `KINDS`."""
KINDS: dict[Kind, str] = {
    **{bool: "bool", int: "int64", float: "float64"},
    **{np.bool_: "bool", np.int64: "int64", np.float64: "float64"},
}
INT64 = range(-(2**63), 2**63)

_OPERATORS = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "neg", "pos", "abs"),
    *("lt", "le", "gt", "ge", "eq", "ne", "and_", "or_", "xor", "truth"),
)
FUNCTIONS = ("logical_not", "sqrt", "minimum", "maximum", "exp", "log", "sin", "cos")
OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in _OPERATORS},
    **{name: getattr(np, name) for name in FUNCTIONS},
    "times": lambda a, b: a * b if a and b else 0.0,  # for derivatives
}
_MAY_OVERFLOW = ("add", "sub", "mul", "floordiv", "pow", "neg", "abs")


class Destination(NamedTuple):
    """What a scalar is converted for."""

    dtype: str
    what: str
    """The subject of its errors."""


@dataclass(frozen=True)
class Evaluate:
    """Compute one scalar slot from others."""

    call: int
    name: str
    """One of `OPERATIONS`, or "convert"."""
    target: int
    operands: tuple[int, ...]
    kinds: tuple[Kind, ...]
    """Those of the operands."""
    kind: Kind
    """That of the result."""
    destination: Destination | None = None
    """For a conversion."""
    is_safe: bool = False
    """Whether its operands are known to rule out a failure."""

    def points(self) -> Iterator[Points]:
        return iter(())

    @property
    def is_lenient(self) -> bool:
        """Whether NumPy computes it, and so gives infinity or NaN where Python would raise."""
        return issubclass(self.kind, np.generic)

    @property
    def may_fail(self) -> bool:
        if self.is_safe:
            return False
        if self.destination:
            wide = ("float64", "int64", KINDS[self.kinds[0]])
            return self.destination.dtype not in wide and KINDS[self.kinds[0]] != "bool"
        if KINDS[self.kind] == "int64" and self.name in _MAY_OVERFLOW:
            return True
        is_partial = self.name in ("truediv", "floordiv", "mod", "pow")
        return is_partial and not self.is_lenient


class Registers(list[Any]):
    """The scalars of a step that computes some, by slot. They are Python's numbers."""

    failed: int | None = None
    """The call that has raised."""

    def evaluate(self, op: Evaluate) -> None:
        values = [kind(self[slot]) for kind, slot in zip(op.kinds, op.operands, strict=True)]
        try:
            if op.destination:
                self[op.target] = converter(*op.destination)(values[0])
            else:
                self[op.target] = evaluate(op.name, values, op.kind)
        except (ArithmeticError, ValueError) as error:
            self.failed = op.call
            error.add_note(f"This is call {op.call + 1} of the program, as it is printed.")
            raise


def evaluate(name: str, values: Sequence[Any], kind: Kind) -> bool | int | float:
    """A Python number of `kind`, or the error of an operation that has no such result."""
    if KINDS[kind] == "int64" and name in _MAY_OVERFLOW:
        _check_range(name, [int(value) for value in values])
    with np.errstate(all="ignore"):
        result = OPERATIONS[name](*values)
    if isinstance(result, complex):
        raise ValueError(f"{values[0]} ** {values[1]} is a complex number, which no scalar can be.")
    number: bool | int | float = result.item() if isinstance(result, np.generic) else result
    return number


def _check_range(name: str, values: list[int]) -> None:
    if name == "pow":
        if values[1] < 0:
            raise ValueError(
                f"{values[0]} ** {values[1]} is no integer, as this power is in a program. Make "
                "the base a float."
            )
        exact = values[0] ** min(values[1], 64)
    else:
        exact = 0 if name == "floordiv" and not values[1] else OPERATIONS[name](*values)
    if exact not in INT64:
        operands = " and ".join(map(str, values))
        raise OverflowError(f"The result of '{name}' on {operands} is out of range for int64.")
