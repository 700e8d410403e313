"""The levels on which a condition may hold, as far as `K` and constants tell.

A set of levels is the bits of an integer. A negative one has all levels from some level on.
"""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from stencil_backends.contract import ir
from stencil_backends.contract.geometry import Bound, Span

ALL = -1
OPEN = 1 << 40
"""The end of a span that has none."""
_HIGHEST = 1 << 16
"""A condition that changes above this level tells nothing."""
_TRIED = 8
"""So many levels are tried one by one, where a condition is not linear in `K`."""
_COMPARISONS = {"<": "<", "<=": "<=", ">": ">", ">=": ">=", "==": "=", "!=": "<>"}


class Outcomes(NamedTuple):
    true: int = ALL
    false: int = ALL


class _Line(NamedTuple):
    slope: Fraction
    constant: Fraction


class Flag(NamedTuple):
    """What is known of a temporary's value."""

    outcomes: Outcomes
    line: _Line | None


Flags: TypeAlias = Mapping[str, Flag]


def flag(value: ir.Expr, flags: Flags) -> Flag:
    return Flag(outcomes(value, flags), _line(value, flags))


def outcomes(condition: ir.Expr, flags: Flags) -> Outcomes:
    """For typed IR."""
    match condition:
        case ir.Ref(name) if name in flags:
            return flags[name].outcomes
        case ir.Call("not", (one,)):
            return Outcomes(*reversed(outcomes(one, flags)))
        case ir.Call("and" | "or" as op, (one, other)):
            a, b = outcomes(one, flags), outcomes(other, flags)
            if op == "and":
                return Outcomes(a.true & b.true, a.false | b.false)
            return Outcomes(a.true | b.true, a.false & b.false)
        case ir.Call("select", args):
            test, a, b = (outcomes(arg, flags) for arg in args)
            return Outcomes(*(test.true & x | test.false & y for x, y in zip(a, b, strict=True)))
        case ir.Call("cast", (one,), dtype) if "bool" in (dtype, one.dtype):
            return outcomes(one, flags)
        case ir.Call(op, (one, other)) if op in _COMPARISONS:
            return _compared(condition, _COMPARISONS[op], one, other, flags)
    return _compared(condition, "<>", condition, ir.Literal(0, "int64"), flags)


def span_of(levels: int) -> Span | None:
    """The hull, or `None` if that has every level."""
    start = (levels & -levels).bit_length() - 1 if levels else 0
    span = start, OPEN if levels < 0 else levels.bit_length()
    return None if span == (0, OPEN) else span


def edges(levels: int) -> list[int]:
    """The levels on which the set starts or stops, above the first."""
    changes, found = (levels ^ levels << 1) & ~1, []
    while changes:
        found.append(changes.bit_length() - 1)
        changes ^= 1 << found[-1]
    return found


def within(block: ir.Block) -> int:
    """The levels that it has in some box."""

    def below(end: Bound | ir.Expr, unknown: int) -> int:
        if isinstance(end, Bound) and not end.from_end and end.offset <= _HIGHEST:
            return (1 << end.offset) - 1
        return unknown

    return below(block.stop, ALL) & ~below(block.start, 0)


def shifted(levels: int, by: int) -> int:
    """Those `by` further up, as far as they lie in the box."""
    if by > _HIGHEST:
        return ALL
    return levels << by if by > 0 else levels >> -by


def at_level(expr: ir.Expr, k: int) -> ir.Expr:
    if isinstance(expr, ir.Level):
        return ir.Literal(k, expr.dtype)
    return ir.map_operands(expr, lambda operand: at_level(operand, k))


def _compared(whole: ir.Expr, signs: str, one: ir.Expr, other: ir.Expr, flags: Flags) -> Outcomes:
    a, b = _line(one, flags), _line(other, flags)
    if a is None or b is None:
        return _tried(whole)
    slope, constant = a.slope - b.slope, a.constant - b.constant
    if slope == 0:
        holds = ALL * ("<=>"[(constant > 0) - (constant < 0) + 1] in signs)
    elif (root := -constant / slope) > _HIGHEST:
        return Outcomes()
    else:
        below, above = (1 << max(math.ceil(root), 0)) - 1, ALL << max(math.floor(root) + 1, 0)
        less, more = (below, above) if slope > 0 else (above, below)
        parts = {"<": less, "=": ~less & ~more, ">": more}
        holds = sum(parts[sign] for sign in signs)
    return Outcomes(holds, ~holds)


def _tried(condition: ir.Expr) -> Outcomes:
    if not ir.has_level(condition) or not ir.is_uniform(condition):
        return Outcomes()
    from stencil_backends.compiler.constants import value_of  # and with it NumPy

    values = [(1 << k, value_of(at_level(condition, k))) for k in range(_TRIED)]
    known = [(bit, bool(value)) for bit, value in values if value is not None]
    return Outcomes(
        *(~sum(bit for bit, holds in known if holds is not side) for side in (True, False))
    )


def _line(expr: ir.Expr, flags: Flags) -> _Line | None:
    """`expr` as a line in `K`, if nothing in it rounds or wraps."""
    match expr:
        case ir.Level():
            return _Line(Fraction(1), Fraction(0))
        case ir.Literal(value) if abs(value) < _HIGHEST:
            return _Line(Fraction(0), Fraction(value))
        case ir.Ref(name) if name in flags:
            return flags[name].line
        case ir.Call("cast", (one,), "int32" | "int64" | "float32" | "float64"):
            return _line(one, flags) if one.dtype in ("int32", "int64") else None
        case ir.Call("+" | "-" | "*" | "neg" as op, args, "int32" | "int64"):
            zero = _Line(Fraction(0), Fraction(0))
            *_, a, b = zero, *(_line(arg, flags) for arg in args)
            if a is None or b is None or (op == "*" and a.slope and b.slope):
                return None
            if op == "*":
                line = _Line(a.slope * b.constant + b.slope * a.constant, a.constant * b.constant)
            else:
                sign = 1 if op == "+" else -1
                line = _Line(a.slope + sign * b.slope, a.constant + sign * b.constant)
            return line if abs(line.slope) <= 16 and abs(line.constant) < _HIGHEST else None
    return None
