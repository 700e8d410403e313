"""The stencil as it grows: its variables, and the statements of the body at hand."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from stencil_backends.contract import ir
from stencil_backends.contract.definition import Definition, FieldType
from stencil_backends.contract.dtypes import values_of
from stencil_backends.contract.errors import Site
from stencil_backends.contract.geometry import Region
from stencil_backends.frontend.operands import Mistake, Operand, known_value
from stencil_backends.frontend.scopes import Scope

MAX_STATEMENTS = 100_000
TOO_LARGE = (
    f"It has more than {MAX_STATEMENTS:,} statements once its helpers are inlined, which is the "
    "limit. Split it into several stencils."
)
_UNANNOTATED = FieldType(ir.UNTYPED)
_MAX_DEPTH = 48
"""Deeper expressions are split, for the sake of recursive passes and of compilers."""
_LONGEST_CONSTANT = 32


@dataclass(frozen=True, slots=True)
class InRegions(ir.Horizontal):
    """A `with horizontal(...)`, whose regions stay together until helpers' locals are shifted."""

    others: tuple[Region, ...]


@dataclass(frozen=True, slots=True)
class HalfLevel(ir.Level):
    """`K`, moved half a level up. Unless it is moved back or never needed, it is a mistake."""


class Output:
    def __init__(self, definition: Definition, *, settles: bool) -> None:
        self.settles = settles
        """Whether a branch that constants rule out is left unread."""
        self.has_settled_branches = False
        """Whether it has met such a branch outside a `for`."""
        self.located = False
        self._passes = 0
        """Of the open `for` loops together; 0 if there is none."""
        self._constants: dict[str, ir.Expr] = {}
        """The temporaries that hold a constant at the statement at hand."""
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
        self.reserved: frozenset[str] = frozenset()
        """The stencil's own names."""
        self._serial = itertools.count(1)
        self._statements: list[ir.Statement] = []
        self.size = 0
        self.locals: set[str] = set()
        """The temporaries that are not the stencil's own, and so mean an expression."""
        self.frozen: set[str] = set()
        """Those that keep for a `for` what a variable held when it began."""
        self.recalled: set[str] = set()
        """The locals that the helper which assigns them reads on another level itself."""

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
        while (name := f"{label}_{next(self._serial)}") in self.reserved:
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
        variable = ir.Variable(unique, hint.dtype, hint.axes, hint.data_dims, label)
        if hint is _UNANNOTATED:  # it may be one whose name a `for` had meanwhile
            variable = self.variables.get(unique, variable)
        scope.variables[name] = ref = self.declare(variable)
        return ref

    def store(self, label: str, value: ir.Expr) -> ir.Ref:
        """A new temporary that holds `value`."""
        target = self.temporary(label)
        self.assign(target, value)
        return target

    def assign(self, target: ir.Ref, value: ir.Expr) -> None:
        value = self.settle(value)
        self.add(ir.Assign(ir.map_indices(target, self.settle), value, self.site))
        self._note_constant(target, value)

    def add(self, *statements: ir.Statement) -> None:
        self._statements += statements
        if self._constants:
            self.forget(ir.written(tuple(s for s in statements if not isinstance(s, ir.Assign))))

    def with_constants(self, operand: Operand) -> Operand:
        """`operand` with its value in place of each temporary that holds a constant."""
        if not self._constants or not isinstance(operand, ir.Ref | ir.Call):
            return operand
        return ir.map_refs(operand, lambda ref: self._constants.get(ref.name, ref))

    @property
    def constant_names(self) -> set[str]:
        return set(self._constants)

    def forget(self, names: Iterable[str] | None = None) -> None:
        """These temporaries, or all, may hold anything from here on."""
        for name in list(self._constants) if names is None else names:
            self._constants.pop(name, None)

    def _note_constant(self, target: ir.Ref, value: ir.Expr) -> None:
        variable, known = self.variables[target.name], self._constants
        is_plain = variable.axes == "IJK" and not target.is_moved and not target.index
        if (
            not is_plain
            or target.name in self.fields
            or not all(
                isinstance(node, ir.Literal | ir.Call)
                or (type(node) is ir.Ref and node.name in known)
                for node in ir.walk(value)
            )
        ):
            known.pop(target.name, None)
            return
        value = ir.map_refs(value, lambda ref: known[ref.name])
        value = ir.Call("cast", (value,), variable.dtype) if variable.dtype else value
        if sum(1 for _ in ir.walk(value)) <= _LONGEST_CONSTANT:
            known[target.name] = value
        elif (number := known_value(value, self)) is not None:
            known[target.name] = self.literal(number)
        else:
            known.pop(target.name, None)

    def leaves_unread(self, holds: bool | None) -> bool:
        """Whether only the branch that this truth selects is to be read."""
        self.has_settled_branches |= holds is not None and not self._passes
        return holds is not None and (self.settles or self._passes > 0)

    def check_passes(self, count: int) -> None:
        if (total := count * max(self._passes, 1)) > MAX_STATEMENTS:
            raise Mistake(
                f"A `for` is unrolled, and this one makes {total:,} passes"
                f"{', with those around it' * (total > count)}. The limit is {MAX_STATEMENTS:,}. "
                "Use `while` with a counter."
            )

    @contextmanager
    def unrolled(self, count: int) -> Iterator[None]:
        """While a `for` makes so many passes."""
        self.check_passes(count)
        outer, self._passes = self._passes, count * max(self._passes, 1)
        yield
        self._passes = outer

    def count(self, statements: int = 1) -> None:
        self.size += statements
        if self.size > MAX_STATEMENTS:
            raise Mistake(TOO_LARGE)

    def settle(self, value: ir.Expr) -> ir.Expr:
        """`value` as a statement can hold it."""
        return self._shallow(value)[0]

    @contextmanager
    def body(self, *, everywhere: bool = False) -> Iterator[list[ir.Statement]]:
        """Collects the statements of an interval, a branch, a loop or a region.

        The constants that they assign hold afterwards only if they run `everywhere`.
        """
        self.depth += 1
        before = self._constants if everywhere else dict(self._constants)
        try:
            with self.aside() as statements:
                yield statements
        finally:
            self.depth -= 1
            self._constants = before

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
            k, half = divmod(to.offset[2] + isinstance(expr, HalfLevel) / 2, 1)
            expr = HalfLevel(expr.dtype) if half else ir.Level(expr.dtype)
            level = expr if to.level is None else _sum(None if to.absolute else expr, to.level)
            return ir.Call("+", (level, self.literal(int(k)))) if k else level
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
