"""The operations that gt4py lacks, in terms of those that it has.

Each is accurate to a few units in the last place, and has the special values of the native one.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from stencil_backends.contract import ir


def _operator(op: str, *, mirrored: bool = False) -> Callable[["Term", Any], "Term"]:
    return lambda a, b: call(op, b, a) if mirrored else call(op, a, b)


@dataclass(frozen=True)
class Term:
    """An expression that is written with Python's operators. Numbers take its type."""

    expr: ir.Expr
    dtype: str

    __add__, __sub__, __mul__, __truediv__, __mod__ = map(_operator, "+-*/%")
    __lt__, __gt__, __and__, __or__ = map(_operator, ("<", ">", "and", "or"))
    __radd__, __rsub__, __rtruediv__ = (_operator(op, mirrored=True) for op in "+-/")

    def to(self, dtype: str) -> "Term":
        return Term(ir.Call("cast", (self.expr,), dtype), dtype)


Keep: TypeAlias = Callable[[Term], Term]
"""Computes a term once, into a temporary of its type."""


def call(op: str, *args: Any) -> Term:
    dtype = next(arg.dtype for arg in args[op == "select" :] if isinstance(arg, Term))
    exprs = (arg.expr if isinstance(arg, Term) else _number(arg, dtype) for arg in args)
    return Term(ir.Call(op, tuple(exprs)), dtype)


def _number(value: float, dtype: str) -> ir.Literal:
    return ir.Literal(float(value) if dtype.startswith("float") else value, dtype)


def _first(*cases: tuple[Term, Any], otherwise: Term) -> Term:
    for condition, value in reversed(cases):
        otherwise = call("select", condition, value, otherwise)
    return otherwise


def _is(a: Term, b: Any) -> Term:
    return call("==", a, b)


def _overshoots(rest: Term, divisor: Term) -> Term:
    return call("!=", rest, 0) & call("!=", rest < 0, divisor < 0)


def floor_divide(keep: Keep, a: Term, b: Term) -> Term:
    """The backends agree on `%` only for positive numbers."""
    rest = keep(call("abs", a) % call("abs", b))
    rest = keep(_first((a < 0, call("neg", rest)), otherwise=rest))
    whole = keep(call("round", (a - rest) / b))
    ratio = keep(a / b)
    whole = keep(_first((_overshoots(rest, b), whole - 1), otherwise=whole))
    return _first((_is(b, 0), ratio), (_is(whole, 0), ratio * 0), otherwise=whole)


def floor_divide_integers(keep: Keep, a: Term, b: Term) -> Term:
    """A float's quotient, and then that of what its rounding has left."""
    a, b = keep(a.to("int64")), keep(b.to("int64"))
    divisor = keep(_first((_is(b, 0), 1), otherwise=b).to("float64"))
    whole = keep((a.to("float64") / divisor).to("int64"))
    whole = keep(whole + ((a - whole * b).to("float64") / divisor).to("int64"))
    rest = keep(a - whole * b)
    return _first((_is(b, 0), 0), (_overshoots(rest, b), whole - 1), otherwise=whole)


def log1p(keep: Keep, x: Term) -> Term:
    """The quotient makes up for the rounding of the sum."""
    total = keep(1 + x)
    usual = call("log", total) * (x / (total - 1))
    return _first((_is(total, 1) | (call("isinf", x) & (x > 0)), x), otherwise=usual)


def expm1(keep: Keep, x: Term) -> Term:
    power = keep(call("exp", x))
    near_zero = (power - 1) * (x / call("log", power))
    return _first((_is(power, 1), x), (call("abs", x) < 1, near_zero), otherwise=power - 1)


def log2(keep: Keep, x: Term) -> Term:
    usual = keep(call("log", x) / math.log(2))
    whole = keep(call("round", usual))
    return _first((_is(call("**", 2, whole), x), whole), otherwise=usual)


def hypot(keep: Keep, x: Term, y: Term) -> Term:
    x, y = keep(call("abs", x)), keep(call("abs", y))
    large = keep(_first((x > y, x), otherwise=y))
    ratio = keep(_first((x > y, y), otherwise=x) / large)
    ends = (call("isinf", x), x), (call("isinf", y), y), (_is(x + y, 0), x)
    return _first(*ends, otherwise=large * call("sqrt", 1 + ratio * ratio))


def atan2(keep: Keep, y: Term, x: Term) -> Term:
    def is_negative(term: Term) -> Term:
        return (term < 0) | (1 / term < 0)

    rise, run = keep(call("abs", y)), keep(call("abs", x))
    slope = _first((_is(rise + run, 0), 0), (_is(rise, run), 1), otherwise=rise / run)
    angle = keep(call("atan", slope))
    angle = keep(_first((is_negative(x), math.pi - angle), otherwise=angle))
    return _first((is_negative(y), call("neg", angle)), otherwise=angle)


OF_FLOATS: dict[str, Callable[..., Term]] = {
    "//": floor_divide,
    **{each.__name__: each for each in (log1p, expm1, log2, hypot, atan2)},
}
