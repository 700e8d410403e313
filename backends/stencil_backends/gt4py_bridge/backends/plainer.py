"""Rewrite what gt4py lacks of our language, with further temporaries.

    out = a[0, 0, -1] if K > 0 else log1p(a)      ->      level = max(K, 1) - K
                                                          total = 1 + a
                                                          out = a[0, 0, level - 1] if K > 0 else ...

gt4py heeds no condition when it checks offsets, so a guarded read gets a computed one.
"""

from collections.abc import Iterator
from dataclasses import replace

from stencil_backends.compiler.constants import value_of
from stencil_backends.compiler.guards import guard_reads
from stencil_backends.compiler.level_sets import OPEN
from stencil_backends.compiler.types import infer_types, typing
from stencil_backends.contract import ir
from stencil_backends.contract.dtypes import is_float, itemsize
from stencil_backends.contract.errors import SourceError
from stencil_backends.contract.geometry import BOTTOM, TOP, Bound, Span, Triple
from stencil_backends.contract.zones import hull
from stencil_backends.gt4py_bridge.backends import formulas
from stencil_backends.gt4py_bridge.backends.formulas import Term

Body = tuple[ir.Statement, ...]
_LACKING = frozenset({"&", "|", "^", "~", "<<", ">>", *formulas.OF_FLOATS})
_NO_CAST = ("int8", "int16")


def in_plain_gtscript(stencil: ir.Stencil) -> ir.Stencil:
    """For untyped IR. The result's temporaries have their types."""
    typed = guard_reads(infer_types(stencil))
    rewriter = _Rewriter(replace(stencil, temporaries=typed.temporaries))
    blocks = (*_declarations(typed), *map(rewriter.block, stencil.blocks, typed.blocks))
    return replace(stencil, temporaries=(*typed.temporaries, *rewriter.added), blocks=blocks)


def _declarations(stencil: ir.Stencil) -> Iterator[ir.Block]:
    """For the temporaries that are read before any assignment, as theirs was in dropped code."""
    unnamed = {each.name: each for each in stencil.temporaries if not each.data_dims}
    for statement in (each for block in stencil.blocks for each in ir.statements(block.body)):
        if isinstance(statement, ir.Assign):
            unnamed.pop(statement.target.name, None)
        for ref in ir.refs(*ir.inputs(statement)):
            if variable := unnamed.pop(ref.name, None):
                zero = ir.Assign(ir.Ref(ref.name), ir.Literal(False, "bool"), statement.site)
                order = ir.Order.PARALLEL if "K" in variable.axes else ir.Order.FORWARD
                yield ir.Block(order, BOTTOM, TOP, (zero,), statement.site)


class _Rewriter:
    def __init__(self, stencil: ir.Stencil) -> None:
        self.stencil, self.typed = stencil, typing(stencil)
        self.staggered = {field.name for field in stencil.fields if "K" in field.staggered}
        self.added: list[ir.Variable] = []

    def block(self, block: ir.Block, typed: ir.Block) -> ir.Block:
        self.start = max(block.start.offset, 0) if isinstance(block.start, Bound) else 0
        self.racing = set() if block.order else ir.written(block.body)
        return replace(block, body=self.body(block.body, ir.statements(typed.body)))

    def body(self, body: Body, typed: Iterator[ir.Statement]) -> Body:
        """`typed` has the same statements, in the order of the source."""
        result: list[ir.Statement] = []
        for statement in body:
            before: list[ir.Statement] = []
            self.guards, self.site, self.before = _guards(next(typed)), statement.site, before
            if isinstance(statement, ir.Assign):
                target = ir.map_indices(statement.target, self.expr)
                statement = ir.Assign(target, self.expr(statement.value), statement.site)
            elif not isinstance(statement, ir.Horizontal):
                statement = replace(statement, condition=self.expr(statement.condition))
            inner = ir.map_bodies(statement, lambda each: self.body(each, typed))
            if isinstance(inner, ir.While):
                inner = replace(inner, body=(*inner.body, *before))
            result += (*before, inner)
        return tuple(result)

    def keep(self, term: Term) -> Term:
        self.added.append(ir.Variable(f"part:{len(self.added)}'", term.dtype, label="part"))
        self.before.append(ir.Assign(ir.Ref(self.added[-1].name), term.expr, self.site))
        return Term(ir.Ref(self.added[-1].name), term.dtype)

    def expr(self, expr: ir.Expr) -> ir.Expr:
        plain = ir.map_operands(expr, self.expr)
        if isinstance(plain, ir.Ref):
            return self.read(plain)
        if not isinstance(plain, ir.Call) or not isinstance(expr, ir.Call):
            return plain
        if plain.op == "cast" and plain.dtype in _NO_CAST:
            return self.keep(Term(plain.args[0], plain.dtype)).expr
        if plain.op not in _LACKING or not isinstance(typed := self.typed(expr), ir.Call):
            return plain
        if typed.dtype == "bool":
            return replace(plain, op=typed.op)
        if (value := value_of(typed)) is not None:
            return ir.Literal(value, typed.dtype)
        terms = [self.keep(Term(arg, typed.dtype)) for arg in plain.args]
        if is_float(typed.dtype):
            return formulas.OF_FLOATS[typed.op](self.keep, *terms).expr
        return self.keep(replace(self.of_integers(typed, *terms), dtype=typed.dtype)).expr

    def of_integers(self, typed: ir.Call, a: Term, b: Term | None = None) -> Term:
        if b is None:
            return -1 - a
        if typed.op == "//":
            return formulas.floor_divide_integers(self.keep, a, b)
        count = value_of(typed.args[1])
        if typed.op in ("<<", ">>") and count in range(8 * itemsize(typed.dtype) - 1):
            power = Term(ir.Literal(2 ** int(count or 0), typed.dtype), typed.dtype)
            is_left = typed.op == "<<"
            return a * power if is_left else formulas.floor_divide_integers(self.keep, a, power)
        raise SourceError(
            f"gt4py's backends cannot express {typed.op} of integers"
            f"{' by such a count' * (typed.op in ('<<', '>>'))}. Use a native backend.",
            self.site,
        )

    def read(self, ref: ir.Ref) -> ir.Ref:
        """gt4py takes no computed level in another column, or of what PARALLEL writes."""
        guard, k = self.guards.get((ref.name, ref.offset)), ref.offset[2]
        if not guard or ref.level is not None or ref.leaves_column or ref.name in self.racing:
            return ref
        if guard[0] >= guard[1]:  # it never matters
            return replace(ref, offset=ir.CENTRE)
        level = nearest = Term(ir.Level(self.stencil.int_type), self.stencil.int_type)
        if self.start < guard[0] and (k < 0 or ref.name in self.staggered):
            nearest = formulas.call("max", nearest, guard[0])
        if guard[1] < OPEN and (k > 0 or ref.name in self.staggered):
            nearest = formulas.call("min", nearest, guard[1] - 1)
        return ref if nearest is level else replace(ref, level=self.keep(nearest - level).expr)


def _guards(typed: ir.Statement) -> dict[tuple[str, Triple], Span]:
    spans: dict[tuple[str, Triple], list[Span]] = {}
    for ref in ir.refs(*ir.inputs(typed)):
        spans.setdefault((ref.name, ref.offset), []).append(ref.guard or (0, OPEN))
    return {key: hull(own) for key, own in spans.items()}
