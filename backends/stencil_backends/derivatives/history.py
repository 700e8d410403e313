"""Which temporary holds a variable's value on each level, between two sections.

    FORWARD[0:1]:  t = a            t~1 on [0:1]
    FORWARD[1:]:   t = ...     ->   t~1 on [0:1], t~2 on [1:]

A read that spans several pieces gets a temporary that joins them.
"""

from dataclasses import replace

from stencil_backends.compiler.types import typed_call
from stencil_backends.contract import ir
from stencil_backends.contract.geometry import Span
from stencil_backends.contract.zones import hull
from stencil_backends.derivatives.equations import (
    Component,
    Equation,
    Piece,
    System,
    holds,
    moved,
    runs,
    shifted,
    without,
)
from stencil_backends.derivatives.slopes import Namer, zero


def integer(number: int) -> ir.Literal:
    return ir.Literal(number, "int64")


def clamped(level: ir.Expr, least: ir.Expr, greatest: ir.Expr) -> ir.Expr:
    return typed_call("min", typed_call("max", level, least), greatest)


def at_level(piece: Piece, level: ir.Expr, otherwise: ir.Expr, name: Namer) -> ir.Expr:
    """The piece's value at a computed level, if it has that level."""
    (start, stop), value = piece
    inside = name(clamped(level, integer(start), integer(stop - 1)))
    if isinstance(value, ir.Ref):
        i, j, k = value.offset
        own = name(typed_call("+", inside, integer(k))) if k else inside
        value = replace(value, offset=(i, j, 0), level=own, absolute=True, guard=None)
    return typed_call("select", typed_call("==", inside, level), value, otherwise)


class History:
    """Of one component of a variable that has levels. It is zero where nothing has been written."""

    def __init__(self, system: System, component: Component, is_field: bool) -> None:
        name, index = component
        self._system = system
        self._own = ir.Ref(name, index=index, dtype=system.variables[name].dtype)
        self._first = [Piece(system.levels[name], self._own)] if is_field else []
        self.written: list[Piece] = []
        self._joined: list[Piece] = []
        """Other ways to the same values, each of which spans several pieces."""

    def write(self, pieces: list[Piece], joined: list[Piece]) -> None:
        for new in pieces:
            self.written = [*_around(self.written, new), new]
        self._joined = joined

    def pieces(self, levels: Span) -> list[Piece]:
        """They cover `levels`, and no others."""
        known = [*self.written, *self._first]
        return [
            Piece(
                run, next((p.value for p in known if holds(p.levels, run)), zero(self._own.dtype))
            )
            for run in runs(levels, (piece.levels for piece in known))
        ]

    def read(self, levels: Span) -> ir.Expr:
        """One leaf for all these levels."""
        values = {piece.value for piece in self.pieces(levels)}
        if len(values) == 1:
            return values.pop()
        if not any(holds(piece.levels, levels) for piece in self._joined):
            whole = hull([levels, *(piece.levels for piece in self.written)])
            self._joined.append(Piece(whole, joined := self._system.like(self._own)))
            self.fill(joined, whole, 0)
        return next(piece.value for piece in self._joined if holds(piece.levels, levels))

    def fill(self, target: ir.Ref, levels: Span, by: int) -> None:
        """Give `target`, on these levels, the values that lie `by` further up."""
        for own, value in self.pieces(shifted(levels, by)):
            equation = Equation(target, moved(value, 0, 0, by))
            self._system.add(ir.Order.PARALLEL, shifted(own, -by), equation)

    def read_at(self, level: ir.Expr, limits: Span, i: int, j: int, name: Namer) -> ir.Expr:
        """At a computed level, which lies within `limits`."""
        value: ir.Expr = zero(self._own.dtype)
        for levels, leaf in self.pieces(limits):
            if leaf != zero(leaf.dtype):
                value = at_level(Piece(levels, moved(leaf, i, j, 0)), level, value, name)
        return value


class PlaneHistory:
    """Of one that has none. Its last value lies on the level that wrote it."""

    def __init__(self, system: System, component: Component, is_field: bool) -> None:
        name, index = component
        own = ir.Ref(name, index=index, dtype=system.variables[name].dtype)
        self._system = system
        self._anywhere: ir.Expr | None = own if is_field else zero(own.dtype)
        self.written: list[Piece] = []

    def write(self, pieces: list[Piece], joined: list[Piece]) -> None:
        self.written, self._anywhere = pieces, None

    def read(self, levels: Span) -> ir.Expr:
        if self._anywhere is None:
            [(own, value)] = self.written
            if not isinstance(value, ir.Ref) or levels[1] - levels[0] == 1:
                return moved(value, 0, 0, own[0] - levels[0])
            label = self._system.variables[value.name].shown
            self._anywhere = self._system.new(value.dtype, label, "IJ")
            self._system.add(ir.Order.FORWARD, own, Equation(self._anywhere, value))
        return self._anywhere

    def fill(self, target: ir.Ref, levels: Span, by: int) -> None:
        self._system.add(ir.Order.PARALLEL, levels, Equation(target, self.read(levels)))


def _around(pieces: list[Piece], new: Piece) -> list[Piece]:
    return [Piece(rest, old.value) for old in pieces for rest in without(old.levels, new.levels)]
