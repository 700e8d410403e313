"""The stencil as it grows: its variables, and the statements of the body at hand."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from stencil_backends.contract import ir
from stencil_backends.contract.definition import Definition, FieldType
from stencil_backends.contract.dtypes import values_of
from stencil_backends.contract.errors import Site
from stencil_backends.contract.geometry import Region
from stencil_backends.frontend.operands import Mistake
from stencil_backends.frontend.scopes import Scope

MAX_STATEMENTS = 100_000
TOO_LARGE = (
    f"It has more than {MAX_STATEMENTS:,} statements once its helpers are inlined, which is the "
    "limit. Split it into several stencils."
)
_UNANNOTATED = FieldType(ir.UNTYPED)
_MAX_DEPTH = 48
"""Deeper expressions are split, for the sake of recursive passes and of compilers."""


@dataclass(frozen=True, slots=True)
class InRegions(ir.Horizontal):
    """A `with horizontal(...)`, whose regions stay together until helpers' locals are shifted."""

    others: tuple[Region, ...]


class Output:
    def __init__(self, definition: Definition, reserved: frozenset[str]) -> None:
        self.float_type, self.int_type = definition.float_type, definition.int_type
        self.variables = {
            p.name: ir.Variable(p.name, p.dtype, p.axes, p.data_dims)
            for p in definition.parameters
            if p.kind == "field"
        }
        self.fields = frozenset(self.variables)
        self.order = ir.Order.PARALLEL
        self.site = Site()
        self.depth = 0
        """How many conditions, loops and regions are open."""
        self._reserved = reserved
        self._serial = itertools.count(1)
        self._statements: list[ir.Statement] = []
        self.size = 0
        self.locals: set[str] = set()
        """The temporaries that are not the stencil's own, and so mean an expression."""
        self.recalled: set[str] = set()
        """Those that the helper which assigns them reads on another level itself."""

    def literal(self, value: bool | int | float, dtype: str = "") -> ir.Literal:
        if dtype or isinstance(value, bool):
            return ir.Literal(value, dtype or "bool")
        if isinstance(value, float):
            return ir.Literal(value, self.float_type)
        for candidate in (self.int_type, "int64"):
            if int(value) in values_of(candidate):
                return ir.Literal(value, candidate)
        if value.bit_length() > 1023:
            raise Mistake("An integer constant is too large even for a float.")
        return ir.Literal(float(value), self.float_type)

    def declare(self, variable: ir.Variable) -> ir.Ref:
        self.variables[variable.name] = variable
        return ir.Ref(variable.name)

    def temporary(self, label: str) -> ir.Ref:
        """A new temporary, with a name that the user has not taken."""
        while (name := f"{label}_{next(self._serial)}") in self._reserved:
            pass
        self.locals.add(name)
        return self.declare(ir.Variable(name, ir.UNTYPED, label=label))

    def twin(self, name: str) -> ir.Ref:
        """A new temporary for one element of the variable `name`, as it is at another point."""
        original = self.variables[name]
        twin = self.temporary(original.shown).name
        return self.declare(ir.Variable(twin, original.dtype, label=original.shown, like=name))

    def variable(self, scope: Scope, name: str, hint: FieldType = _UNANNOTATED) -> ir.Ref:
        """The temporary behind a name that the user assigns. Each call of a helper has its own."""
        unique, label = (self.temporary(name).name, name) if scope.calls else (name, "")
        ref = self.declare(ir.Variable(unique, hint.dtype, hint.axes, hint.data_dims, label))
        scope.variables[name] = ref
        return ref

    def store(self, label: str, value: ir.Expr) -> ir.Ref:
        """A new temporary that holds `value`."""
        target = self.temporary(label)
        self.assign(target, value)
        return target

    def assign(self, target: ir.Ref, value: ir.Expr) -> None:
        value = self.settle(value)
        self.add(ir.Assign(ir.map_indices(target, self.settle), value, self.site))

    def add(self, *statements: ir.Statement) -> None:
        self._statements += statements

    def count(self, statements: int = 1) -> None:
        self.size += statements
        if self.size > MAX_STATEMENTS:
            raise Mistake(TOO_LARGE)

    def settle(self, value: ir.Expr) -> ir.Expr:
        """`value` as a statement can hold it."""
        return self._shallow(value)[0]

    @contextmanager
    def body(self) -> Iterator[list[ir.Statement]]:
        """Collects the statements of an interval, a branch, a loop or a region."""
        self.depth += 1
        try:
            with self.aside() as statements:
                yield statements
        finally:
            self.depth -= 1

    @contextmanager
    def aside(self) -> Iterator[list[ir.Statement]]:
        """Collects statements that the caller will add."""
        saved, self._statements = self._statements, []
        try:
            yield self._statements
        finally:
            self._statements = saved

    def moved(self, expr: ir.Expr, to: ir.Ref) -> ir.Expr:
        """`expr` as evaluated at the point that `to` refers to."""
        if isinstance(expr, ir.Level):
            k = to.offset[2]
            level = expr if to.level is None else _sum(None if to.absolute else expr, to.level)
            return ir.Call("+", (level, self.literal(k))) if k else level
        expr = ir.map_operands(expr, lambda operand: self.moved(operand, to))
        return self.moved_reference(expr, to) if isinstance(expr, ir.Ref) else expr

    def moved_reference(self, expr: ir.Ref, to: ir.Ref) -> ir.Ref:
        """As `moved`, for a reference whose indices have been moved already."""
        i, j, k = to.offset
        axes = self.variables[expr.name].axes
        has_levels = "K" in axes and not expr.absolute
        by = (i * ("I" in axes), j * ("J" in axes), k * has_levels)
        offset = (expr.offset[0] + by[0], expr.offset[1] + by[1], expr.offset[2] + by[2])
        if to.level is None or not has_levels:
            return replace(expr, offset=offset)
        return replace(expr, offset=offset, level=_sum(expr.level, to.level), absolute=to.absolute)

    def _shallow(self, expr: ir.Expr) -> tuple[ir.Expr, int]:
        if isinstance(expr, ir.Ref):
            return ir.map_indices(expr, self._index), 0
        if not isinstance(expr, ir.Call):
            return expr, 0
        args, depths = zip(*map(self._shallow, expr.args), strict=True)
        expr, depth = ir.Call(expr.op, args, expr.dtype), max(depths) + 1
        return (expr, depth) if depth < _MAX_DEPTH else (self._part(expr), 0)

    def _index(self, index: ir.Expr) -> ir.Expr:
        """gt4py's backends take any K between brackets for an axis, not for a value."""
        index = self._shallow(index)[0]
        return self._part(index) if ir.has_level(index) else index

    def _part(self, value: ir.Expr) -> ir.Ref:
        part = self.temporary("part")
        self.add(ir.Assign(part, value, self.site))
        return part


def _sum(one: ir.Expr | None, other: ir.Expr) -> ir.Expr:
    return other if one is None else ir.Call("+", (one, other))
