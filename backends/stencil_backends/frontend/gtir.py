"""Has gt4py's frontend parse a flat function, and converts its GTIR, before any pass, to our IR."""

import ast
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from gt4py.cartesian.definitions import BuildOptions
from gt4py.cartesian.frontend import nodes
from gt4py.cartesian.frontend.defir_to_gtir import DefIRToGTIR
from gt4py.cartesian.frontend.gtscript_frontend import IRMaker
from gt4py.cartesian.gtc import common, gtir

from stencil_backends.contract import ir
from stencil_backends.contract.definition import Definition
from stencil_backends.contract.errors import SourceError
from stencil_backends.contract.geometry import Bound, Region
from stencil_backends.frontend.flattening import Flat
from stencil_backends.frontend.messages import explain

_CASTS = ("int32", "int64", "float32", "float64")
_RENAMED = {"pow": "**", "mod": "%", "-": "neg"}


def to_blocks(definition: Definition, flat: Flat) -> tuple[ir.Block, ...]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is an experimental feature")
        computations = _Parser(definition, flat).parse()
        return tuple(map(_Converter(flat).block, computations))


@contextmanager
def _blaming(line: int, flat: Flat) -> Iterator[None]:
    """Many of gt4py's errors know no line. They belong to the innermost statement at hand."""
    try:
        yield
    except (SourceError, MemoryError):
        raise
    except Exception as error:
        raise SourceError(explain(error, flat), flat.sites[line]) from error


class _AbsoluteLevel(nodes.AbsoluteKIndex):  # type: ignore[misc]
    """In a region, gt4py asks every offset for its I and J, which its own class cannot tell."""

    def get(self, axis: str, default: int) -> int:
        return default


class _Interval(ast.With):
    """gt4py copies each nested interval whole, though it only adds to its `items`."""

    def __deepcopy__(self, memo: object) -> ast.With:
        return ast.copy_location(ast.With([*self.items], self.body), self)


class _Parser(IRMaker):  # type: ignore[misc]
    def __init__(self, definition: Definition, flat: Flat) -> None:
        self._flat = flat
        fields = {
            flat.spellings[variable.name]: nodes.FieldDecl(
                name=flat.spellings[variable.name],
                data_type=nodes.DataType.AUTO,
                axes=list(variable.axes),
                data_dims=list(variable.data_dims),
                is_api=False,
            )
            for variable in flat.variables.values()
        }
        options = BuildOptions(
            name="stencil",
            module="stencil",
            literal_float_precision=8 * np.dtype(definition.float_type).itemsize,
            literal_int_precision=8 * np.dtype(definition.int_type).itemsize,
        )
        scalars = dict.fromkeys(flat.spellings.values() - fields.keys())
        domain = nodes.Domain.LatLonGrid()
        super().__init__(fields, scalars, {}, "native", domain=domain, options=options)

    def parse(self) -> Sequence[Any]:
        for computation in self._flat.computations:
            if isinstance(computation, ast.With) and len(computation.items) == 1:
                for interval in computation.body:
                    interval.__class__ = _Interval
        function = ast.FunctionDef("stencil", None, self._flat.computations, [])  # type: ignore[arg-type]
        blocks: Sequence[Any] = self(ast.Module([function], []))
        return blocks

    def visit(self, node: ast.AST) -> Any:
        if not isinstance(node, ast.Assign | ast.If | ast.While | ast.With):
            return super().visit(node)
        with _blaming(node.lineno, self._flat):
            return super().visit(node)

    def _absolute_K_index_method(self, node: ast.Call) -> Any:
        field = super()._absolute_K_index_method(node)
        field.offset = _AbsoluteLevel(k=field.offset.k)
        return field

    def _visit_computation_node(self, node: ast.With) -> Any:
        with _blaming(node.lineno, self._flat):
            return super()._visit_computation_node(node)


class _Lowering(DefIRToGTIR):  # type: ignore[misc]
    def __init__(self, flat: Flat) -> None:
        self._flat = flat
        self.sideways: dict[int, tuple[int, int]] = {}
        """The offsets in I and J of accesses at a computed level, which GTIR has no place for."""

    def visit(self, node: Any, **kwargs: Any) -> Any:
        if not isinstance(node, nodes.Statement) or isinstance(node, nodes.BlockStmt):
            return super().visit(node, **kwargs)
        place = node.body.loc if isinstance(node, nodes.HorizontalIf) else node.loc
        with _blaming(place.line, self._flat):
            return super().visit(node, **kwargs)

    def visit_FieldRef(self, node: Any) -> Any:
        access = super().visit_FieldRef(node)
        if isinstance(access.offset, gtir.VariableKOffset):
            self.sideways[id(access)] = (node.offset.get("I", 0), node.offset.get("J", 0))
        return access


class _Converter:
    def __init__(self, flat: Flat) -> None:
        self._sites = flat.sites
        self._names = {spelling: name for name, spelling in flat.spellings.items()}
        self._lowering = _Lowering(flat)

    def block(self, computation: Any) -> ir.Block:
        """No `gtir.VerticalLoop` is made: its checks take quadratic time. `rules` has them."""
        start, stop = map(self._level, self._lowering.visit(computation.interval))
        body = self._body(self._lowering.visit(computation.body))
        order = ir.Order[computation.iteration_order.name]
        return ir.Block(order, start, stop, body, self._sites[computation.loc.line])

    def _level(self, bound: Any) -> Bound | ir.Expr:
        if isinstance(bound, common.RuntimeAxisBound):
            return self._expression(bound.offset)
        return _bound(bound)

    def _body(self, statements: Sequence[Any]) -> tuple[ir.Statement, ...]:
        return tuple(map(self._statement, statements))

    def _statement(self, node: Any) -> ir.Statement:
        if isinstance(node, gtir.HorizontalRestriction):
            ends = (end for span in node.mask.intervals for end in (span.start, span.end))
            region = Region(*(None if end is None else _bound(end) for end in ends))
            return ir.Horizontal(region, self._body(node.body))
        site = self._sites[node.loc.line]
        if isinstance(node, gtir.ParAssignStmt):
            return ir.Assign(self._reference(node.left), self._expression(node.right), site)
        condition = self._expression(node.cond)
        if isinstance(node, gtir.While):
            return ir.While(condition, self._body(node.body), site)
        otherwise = self._body(node.false_branch.body) if node.false_branch else ()
        return ir.If(condition, self._body(node.true_branch.body), otherwise, site)

    def _expression(self, node: Any) -> ir.Expr:
        match type(node):
            case gtir.FieldAccess:
                return self._reference(node)
            case gtir.BinaryOp:
                return self._call(node.op.value, node.left, node.right)
            case gtir.Literal:
                return _literal(node)
            case gtir.ScalarAccess:
                return ir.Scalar(self._names[node.name])
            case gtir.UnaryOp:
                return self._call(_RENAMED.get(node.op.value, node.op.value), node.expr)
            case gtir.TernaryOp:
                return self._call("select", node.cond, node.true_expr, node.false_expr)
            case gtir.IteratorAccess:
                return ir.Level(node.dtype.name.lower())
            case gtir.Cast:  # the frontend casts only True and False, to bool
                return self._expression(node.expr)
        name = node.func.value
        if name in _CASTS:
            return ir.Call("cast", (self._expression(node.args[0]),), name)
        return self._call(_RENAMED.get(name, name.replace("arc", "a")), *node.args)

    def _call(self, op: str, *args: Any) -> ir.Expr:
        return ir.Call(op, tuple(map(self._expression, args)))

    def _reference(self, node: Any) -> ir.Ref:
        name, offset = self._names[node.name], node.offset
        index = tuple(map(self._expression, node.data_index))
        if isinstance(offset, common.CartesianOffset):
            return ir.Ref(name, (offset.i, offset.j, offset.k), index=index)
        level = self._expression(offset.k)
        if isinstance(offset, gtir.AbsoluteKIndex):
            return ir.Ref(name, level=level, absolute=True, index=index)
        return ir.Ref(name, (*self._lowering.sideways[id(node)], 0), level, index=index)


def _bound(bound: Any) -> Bound:
    return Bound(bound.level == common.LevelMarker.END, bound.offset)


def _literal(node: Any) -> ir.Literal:
    dtype = node.dtype.name.lower()
    if dtype == "bool":
        return ir.Literal(node.value == common.BuiltInLiteral.TRUE, dtype)
    return ir.Literal(float(node.value) if node.dtype.isfloat() else int(node.value), dtype)
