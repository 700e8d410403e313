"""Give every expression a type, and make every conversion explicit.

acc = 0                 acc: float32
acc = acc + a**2   ->   acc = 0.0f
                        acc = acc + square(a)
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from stencil_backends.compiler.operations import OPERATIONS, Rule
from stencil_backends.contract import ir
from stencil_backends.contract.dtypes import DTYPES, is_float, rounded, values_of
from stencil_backends.contract.errors import Site, SourceError
from stencil_backends.contract.geometry import Bound

_RANK = {dtype: rank for rank, dtype in enumerate(DTYPES)}
_LOGICAL = {"&": "and", "|": "or", "^": "!=", "~": "not"}
BITWISE = frozenset(op for op, each in OPERATIONS.items() if each.rule is Rule.BITS)
_ADVICE = {
    "&": "Put comparisons in parentheses, as in (a > 0) & (b > 0).",
    "|": "Put comparisons in parentheses, as in (a > 0) | (b > 0).",
    "~": "Put a comparison in parentheses, as in ~(a > 0).",
    "^": "For a power, write a ** b.",
}


def infer_types(stencil: ir.Stencil) -> ir.Stencil:
    typer = _typer(stencil)
    typer.infer_temporaries(stencil)
    return replace(
        stencil,
        temporaries=tuple(replace(t, dtype=typer.types[t.name]) for t in stencil.temporaries),
        blocks=tuple(map(typer.block, stencil.blocks)),
    )


def typing(stencil: ir.Stencil) -> Callable[[ir.Expr], ir.Expr]:
    """Types single expressions of a stencil whose temporaries have their types."""
    return _typer(stencil).expr


def _typer(stencil: ir.Stencil) -> "_Typer":
    typer = _Typer(stencil.float_type, stencil.int_type)
    typer.types = {v.name: v.dtype for v in (*stencil.fields, *stencil.temporaries)}
    typer.types |= {scalar.name: scalar.dtype for scalar in stencil.scalars}
    return typer


def typed_constant(expr: ir.Expr, float_type: str, int_type: str) -> ir.Expr:
    """For an expression that reads no variable."""
    return _Typer(float_type, int_type).expr(expr)


def typed_call(op: str, *args: ir.Expr) -> ir.Expr:
    """For operands that have their types."""
    return _Typer("float64", "int64").call(op, list(args))


def cast(expr: ir.Expr, dtype: str) -> ir.Expr:
    if expr.dtype == dtype:
        return expr
    if isinstance(expr, ir.Literal) and (is_float(dtype) or dtype == "bool"):
        own = rounded(expr.value, expr.dtype) if is_float(expr.dtype) else expr.value
        return ir.Literal(bool(own) if dtype == "bool" else rounded(own, dtype), dtype)
    return ir.Call("cast", (expr,), dtype)


def _widest(*dtypes: str) -> str:
    return max(dtypes, key=_RANK.__getitem__)


class _Typer:
    def __init__(self, float_type: str, int_type: str) -> None:
        self.float_type, self.int_type = float_type, int_type
        self.types: dict[str, str] = {}

    def infer_temporaries(self, stencil: ir.Stencil) -> None:
        """Widen each unannotated temporary until it holds all that is assigned to it."""
        unknown = {t.name for t in stencil.temporaries if t.dtype == ir.UNTYPED}
        assignments = [
            statement
            for block in stencil.blocks
            for statement in ir.statements(block.body)
            if isinstance(statement, ir.Assign) and statement.target.name in unknown
        ]
        twins = defaultdict(list)
        for temporary in stencil.temporaries:
            twins[temporary.like].append(temporary.name)
        readers = defaultdict(list)
        for assignment in assignments:
            for name in {ref.name for ref in ir.refs(assignment.value)} & unknown:
                readers[name].append(assignment)

        def widen() -> None:
            pending = assignments[::-1]
            while pending:
                assignment = pending.pop()
                name = assignment.target.name
                dtype = _widest(self.types[name], self.expr(assignment.value).dtype)
                for each in (name, *twins[name]) if dtype != self.types[name] else ():
                    self.types[each] = _widest(self.types[each], dtype)
                    pending.extend(readers[each])

        # `n / 2` is wider for an integer `n` than for a float32 one. So the first round only finds
        # out which temporaries are integers and floats, and the second how wide they are.
        self.types |= dict.fromkeys(unknown, "bool")
        widen()
        for name in unknown:
            if self.types[name] != "bool":
                self.types[name] = "float32" if is_float(self.types[name]) else "int8"
        widen()

    def block(self, block: ir.Block) -> ir.Block:
        start, stop = (
            bound if isinstance(bound, Bound) else cast(self.expr(bound), "int64")
            for bound in (block.start, block.stop)
        )
        return replace(block, start=start, stop=stop, body=self.body(block.body))

    def body(self, body: tuple[ir.Statement, ...]) -> tuple[ir.Statement, ...]:
        return tuple([self.statement(statement) for statement in body])

    def statement(self, statement: ir.Statement) -> ir.Statement:
        match statement:
            case ir.Assign(target, value, site):
                typed = self.checked(target, site)
                assert isinstance(typed, ir.Ref)
                return ir.Assign(typed, cast(self.checked(value, site), typed.dtype), site)
            case ir.If(condition, body, otherwise, site):
                condition = cast(self.checked(condition, site), "bool")
                return ir.If(condition, self.body(body), self.body(otherwise), site)
            case ir.While(condition, body, site):
                return ir.While(cast(self.checked(condition, site), "bool"), self.body(body), site)
            case ir.Horizontal(region, body, site):
                return ir.Horizontal(region, self.body(body), site)

    def checked(self, expr: ir.Expr, site: Site) -> ir.Expr:
        expr = self.expr(expr)
        for node in ir.walk(expr):
            if isinstance(node, ir.Ref) and any(is_float(i.dtype) for i in ir.operands(node)):
                raise SourceError(
                    f"An index of '{node.name}' is a floating-point number. "
                    "Convert it with int(...). "
                    "A half offset must be a constant.",
                    site,
                )
            match node:
                case ir.Literal(int() as n, own) if own[0] == "i" and int(n) not in values_of(own):
                    raise SourceError(f"{n} does not fit in {own}.", site)
                case ir.Call(op, _, dtype) if op in BITWISE and is_float(dtype):
                    raise SourceError(
                        f"The operator {op} takes truths and integers, but is given a "
                        f"floating-point number. {_ADVICE.get(op, 'Convert it with int(...).')}",
                        site,
                    )
        return expr

    def expr(self, expr: ir.Expr) -> ir.Expr:
        match expr:
            case ir.Literal(value, "float32"):
                return cast(ir.Literal(value, "float64"), "float32")
            case ir.Scalar(name):
                return ir.Scalar(name, self.types[name])
            case ir.Ref():
                ref = ir.map_indices(expr, self.expr)
                dtype = self.types[ref.name]
                return ir.Ref(ref.name, ref.offset, ref.level, ref.absolute, ref.index, dtype)
            case ir.Call("cast", (arg,), dtype):
                return cast(self.expr(arg), dtype)
            case ir.Call(op, args):
                return self.call(op, [self.expr(arg) for arg in args])
        return expr

    def call(self, op: str, args: list[ir.Expr]) -> ir.Expr:
        if op in _LOGICAL and all(arg.dtype == "bool" for arg in args):
            op = _LOGICAL[op]
        if op == "not":
            return ir.Call(op, (cast(args[0], "bool"),), "bool")
        if op == "select":
            dtype = _widest(args[1].dtype, args[2].dtype)
            branches = (cast(arg, dtype) for arg in args[1:])
            return ir.Call(op, (cast(args[0], "bool"), *branches), dtype)
        dtype = self.operand_type(op, args)
        operands = tuple(cast(arg, dtype) for arg in args)
        if op == "neg" and isinstance(operands[0], ir.Literal):
            return ir.Literal(-operands[0].value, dtype)
        if op == "**":
            return _power(*operands)
        gives_truth = OPERATIONS[op].rule in (Rule.COMPARES, Rule.TESTS)
        return ir.Call(op, operands, "bool" if gives_truth else dtype)

    def operand_type(self, op: str, args: list[ir.Expr]) -> str:
        dtype, rule = _widest(*(arg.dtype for arg in args)), OPERATIONS[op].rule
        if is_float(dtype) or rule in (Rule.COMPARES, Rule.CHOOSES):
            return dtype
        negative_power = op == "**" and isinstance(args[1], ir.Literal) and args[1].value < 0
        if rule in (Rule.FLOATS, Rule.TESTS) or negative_power:
            return self.float_type
        return self.int_type if dtype == "bool" else dtype


def _power(base: ir.Expr, exponent: ir.Expr) -> ir.Expr:
    """Small constant powers need no logarithm."""
    dtype = base.dtype
    match exponent.value if isinstance(exponent, ir.Literal) else math.nan:
        case 1:
            return base
        case 2:
            return ir.Call("square", (base,), dtype)
        case 3:
            return ir.Call("cube", (base,), dtype)
        case 4:
            return ir.Call("fourth", (base,), dtype)
        case -1:
            return ir.Call("/", (ir.Literal(1.0, dtype), base), dtype)
        case 0.5:
            return ir.Call("half_power", (base,), dtype)
    return ir.Call("pow", (base, exponent), dtype)
