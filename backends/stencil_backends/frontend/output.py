"""The flat function as it grows: its variables, and the statements of the body at hand."""

import ast
import itertools
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from stencil_backends.annotations import FieldType
from stencil_backends.compiler import ir
from stencil_backends.definition import Definition
from stencil_backends.errors import Site
from stencil_backends.frontend.operands import Mistake
from stencil_backends.frontend.scopes import Scope
from stencil_backends.frontend.syntax import Writer

MAX_STATEMENTS = 100_000
TOO_LARGE = (
    f"It has more than {MAX_STATEMENTS:,} statements once its helpers are inlined, which is the "
    "limit. Split it into several stencils."
)
_UNANNOTATED = FieldType(ir.UNTYPED)
_MAX_DEPTH = 48
"""Deeper expressions are split, for the sake of recursive passes and of compilers."""


@dataclass(frozen=True)
class _Recipe:
    """How a helper's temporary was computed."""

    value: ir.Expr
    versions: tuple[tuple[str, int], ...]
    """It holds until the temporary or one of its inputs is written again."""
    partial: bool
    """Whether it was computed at only some points of the plane."""
    any_level: bool
    """Whether it also gives the value at other levels."""


class Output:
    """A helper's temporary is not written everywhere: in K only on the interval, and under a
    condition only where that holds. Yet `ddx(a * b)` must mean the same in any place. So where a
    read at an offset could miss, the temporary's expression is evaluated at that offset instead.
    """

    def __init__(self, definition: Definition, reserved: frozenset[str]) -> None:
        self.float_type, self.int_type = definition.float_type, definition.int_type
        self.variables = {
            p.name: ir.Variable(p.name, p.dtype, p.axes, p.data_dims)
            for p in definition.parameters
            if p.kind == "field"
        }
        self.fields = frozenset(self.variables)
        self.writer = Writer(definition, self.variables)
        self.order = ir.Order.PARALLEL
        self.site = Site()
        self.sites = [Site()]
        """By line number. Each statement of the flat function has a line of its own."""
        self.depth = 0
        """How many conditions, loops and regions are open."""
        self._reserved = reserved
        self._serial = itertools.count(1)
        self._statements: list[ast.stmt] = []
        self.size = 0
        self._versions: Counter[str] = Counter()
        self._recipes: list[dict[str, _Recipe]] = [{}]
        self._partial = self._in_region = False

    def literal(self, value: bool | int | float, dtype: str = "") -> ir.Literal:
        if dtype or isinstance(value, bool):
            return ir.Literal(value, dtype or "bool")
        if isinstance(value, float):
            return ir.Literal(value, self.float_type)
        for candidate in (self.int_type, "int64"):
            if -(limit := 1 << int(candidate.removeprefix("int")) - 1) <= value < limit:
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
        return self.declare(ir.Variable(name, ir.UNTYPED, label=label))

    def variable(self, scope: Scope, name: str, hint: FieldType = _UNANNOTATED) -> ir.Ref:
        """The temporary behind a name that the user assigns. Each call of a helper has its own."""
        unique, label = (self.temporary(name).name, name) if scope.calls else (name, "")
        ref = self.declare(ir.Variable(unique, hint.dtype, hint.axes, hint.data_dims, label))
        scope.variables[name] = ref
        return ref

    def store(self, label: str, value: ir.Expr, *, argument: bool = False) -> ir.Ref:
        """A new temporary that holds `value`."""
        target = self.temporary(label)
        self.assign(target, value, in_helper=True, argument=argument)
        return target

    def assign(
        self, target: ir.Ref, value: ir.Expr, *, in_helper: bool = False, argument: bool = False
    ) -> None:
        value = self.settle(value)
        self._assign(ir.map_indices(target, self.settle), value)
        name = target.name
        inputs = {ref.name: self._versions[ref.name] for ref in ir.refs(value)} if in_helper else {}
        self._versions[name] += 1
        is_plain = target == ir.Ref(name) and self.variables[name].dtype == ir.UNTYPED
        if in_helper and is_plain and name not in inputs:
            versions = (*inputs.items(), (name, self._versions[name]))
            # In a sweep, a helper's own variable carries its value from level to level.
            any_level = argument or self.order is ir.Order.PARALLEL
            self._recipes[-1][name] = _Recipe(value, versions, self._partial, any_level)

    def add(self, statement: ast.stmt, site: Site | None = None) -> None:
        statement.lineno = len(self.sites)
        self.sites.append(site or self.site)
        self._statements.append(statement)

    def extend(self, statements: list[ast.stmt]) -> None:
        """Adds statements that were set `aside`."""
        self._statements += statements

    def written(self, value: ir.Expr) -> ast.expr:
        return self.writer.expression(self.settle(value))

    def count(self, statements: int = 1) -> None:
        self.size += statements
        if self.size > MAX_STATEMENTS:
            raise Mistake(TOO_LARGE)

    def settle(self, value: ir.Expr) -> ir.Expr:
        """`value` as a statement can hold it."""
        if any(self._recipes):
            value = ir.map_refs(value, self._recomputed)
        return self._shallow(value)[0]

    @contextmanager
    def body(
        self, *, partial: bool = False, loop: bool = False, region: bool = False
    ) -> Iterator[list[ast.stmt]]:
        """Collects the statements of a block, a branch, a loop or a region."""
        saved = self._statements, self._recipes, self._partial, self._in_region
        self._statements = []
        # A loop may change a recipe's inputs further down, before its next pass.
        self._recipes = [{}] if loop else [*self._recipes, {}]
        self._partial |= partial or loop or region
        self._in_region |= region
        self.depth += 1
        try:
            yield self._statements
        finally:
            self.depth -= 1
            self._statements, self._recipes, self._partial, self._in_region = saved

    @contextmanager
    def aside(self) -> Iterator[list[ast.stmt]]:
        """Collects statements that the caller will add."""
        saved, self._statements = self._statements, []
        try:
            yield self._statements
        finally:
            self._statements = saved

    def moved(self, expr: ir.Expr, to: ir.Ref) -> ir.Expr:
        """`expr` as evaluated at the point that `to` refers to."""
        i, j, k = to.offset
        if isinstance(expr, ir.Level):
            level = expr if to.level is None else _sum(None if to.absolute else expr, to.level)
            return ir.Call("+", (level, self.literal(k))) if k else level
        expr = ir.map_operands(expr, lambda operand: self.moved(operand, to))
        if not isinstance(expr, ir.Ref):
            return expr
        axes = self.variables[expr.name].axes
        has_levels = "K" in axes and not expr.absolute
        by = (i * ("I" in axes), j * ("J" in axes), k * has_levels)
        offset = (expr.offset[0] + by[0], expr.offset[1] + by[1], expr.offset[2] + by[2])
        if to.level is None or not has_levels:
            return replace(expr, offset=offset)
        return replace(expr, offset=offset, level=_sum(expr.level, to.level), absolute=to.absolute)

    def _recomputed(self, ref: ir.Ref) -> ir.Expr:
        horizontal = ref.offset[:2] != (0, 0)
        vertical = ref.offset[2] != 0 or ref.level is not None
        if not horizontal and not vertical:
            return ref
        recipe = next((r[ref.name] for r in reversed(self._recipes) if ref.name in r), None)
        if recipe is None or any(self._versions[name] != n for name, n in recipe.versions):
            return ref
        if not (recipe.any_level if vertical else recipe.partial or self._in_region):
            return ref
        self.count()
        return ir.map_refs(self.moved(recipe.value, ref), self._recomputed)

    def _shallow(self, expr: ir.Expr) -> tuple[ir.Expr, int]:
        if isinstance(expr, ir.Ref):
            return ir.map_indices(expr, self._index), 0
        if not isinstance(expr, ir.Call):
            return expr, 0
        args, depths = zip(*map(self._shallow, expr.args), strict=True)
        expr, depth = ir.Call(expr.op, args, expr.dtype), max(depths) + 1
        return (expr, depth) if depth < _MAX_DEPTH else (self._part(expr), 0)

    def _index(self, index: ir.Expr) -> ir.Expr:
        """gt4py takes any K between brackets for an axis, not for a value."""
        index = self._shallow(index)[0]
        has_level = any(isinstance(node, ir.Level) for node in ir.walk(index))
        return self._part(index) if has_level else index

    def _part(self, value: ir.Expr) -> ir.Ref:
        part = self.temporary("part")
        self._assign(part, value)
        return part

    def _assign(self, target: ir.Ref, value: ir.Expr) -> None:
        self.add(ast.Assign([self.writer.expression(target)], self.writer.expression(value)))


def _sum(one: ir.Expr | None, other: ir.Expr) -> ir.Expr:
    return other if one is None else ir.Call("+", (one, other))
