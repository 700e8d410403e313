"""Expressions of our IR in the plainest GTScript that gt4py's frontend reads."""

import ast
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from stencil_backends.contract import ir
from stencil_backends.contract.errors import Site, SourceError
from stencil_backends.frontend.values import ARITHMETIC, COMPARISONS

_ARITHMETIC = {symbol: node() for node, symbol in ARITHMETIC.items()}
_COMPARISONS = {symbol: node() for node, symbol in COMPARISONS.items()}
_LOGICAL: dict[str, ast.boolop] = {"and": ast.And(), "or": ast.Or()}
_UNARY: dict[str, ast.unaryop] = {"not": ast.Not(), "neg": ast.USub()}

# These mean something else to gt4py's frontend, or in the code that its backends generate.
_TAKEN = frozenset(
    {"I", "J", "K", "IJ", "IJK", "Field", "np", "ufuncs", "self", "exec_info", "validate_args"}
    | {f"{axis}{suffix}" for axis in "ijk" for suffix in ("", "_", "_0", "_size")}
    | {"lk", "origin", "domain", "double", "float", "int", "long", "short", "char", "signed"}
    | {"auto", "case", "const", "default", "do", "new", "delete", "static", "switch", "template"}
    | {"this", "union", "operator", "register", "private", "public", "void", "volatile"}
)


class Speller:
    def __init__(self, stencil: ir.Stencil) -> None:
        self._stencil = stencil
        self._axes = {each.name: each.axes for each in (*stencil.fields, *stencil.temporaries)}
        names = [*(each.name for each in stencil.fields), *(each.name for each in stencil.scalars)]
        self._spellings = {name: name for name in names if name.isascii() and name not in _TAKEN}
        self._used = {*self._spellings, *_TAKEN}
        self.externals: dict[str, Any] = {}
        """The constants that have no literal."""

    def name(self, name: str) -> str:
        if name not in self._spellings:
            spelling = re.sub(r"\W", "x", name, flags=re.ASCII).lstrip("_") + "_"
            while spelling in self._used or not spelling[0].isalpha():
                spelling = f"v{len(self._used)}_{spelling}"
            self._used.add(spelling)
            self._spellings[name] = spelling
        return self._spellings[name]

    def text(self, expr: ir.Expr, site: Site) -> str:
        for ref in ir.refs(expr):
            if ref.level is not None and ref.leaves_column:
                raise SourceError(
                    "gt4py's backends ignore an offset in I or J beside a computed offset in K. "
                    "Read at the K offset into a temporary, and read that at the other offset.",
                    site,
                )
        return ast.unparse(self._node(expr))

    def _node(self, expr: ir.Expr) -> ast.expr:
        match expr:
            case ir.Ref():
                return self._reference(expr)
            case ir.Call(op, args, dtype):
                return _operation(dtype if op == "cast" else op, list(map(self._node, args)))
            case ir.Literal():
                return self._literal(expr)
            case ir.Scalar(name):
                return ast.Name(self.name(name))
            case ir.Level():
                return ast.Name("K")

    def _literal(self, literal: ir.Literal) -> ast.expr:
        """gt4py's backends can print neither an infinity nor NaN."""
        value, dtype = literal.value, np.dtype(literal.dtype)
        if not math.isfinite(value):
            large = self._external(np.finfo(dtype).max)
            factor = self._external(dtype.type(0 if math.isnan(value) else np.sign(value)))
            return _operation("*", [_operation("*", [large, large]), factor])
        if literal.dtype not in ("bool", self._stencil.float_type, self._stencil.int_type):
            return self._external(dtype.type(value))
        return _number(value)

    def _external(self, value: np.generic) -> ast.expr:
        name = f"_constant_{len(self.externals)}"
        self.externals[name] = value
        return ast.Name(name)

    def _reference(self, ref: ir.Ref) -> ast.expr:
        node: ast.expr = ast.Name(self.name(ref.name))
        index = list(map(self._node, ref.index))
        offsets = dict(zip("IJK", map(_number, ref.offset), strict=True))
        if ref.level is not None:
            level = self._node(ref.level)
            offsets["K"] = _operation("+", [level, offsets["K"]]) if ref.offset[2] else level
        if ref.absolute:
            keywords = [ast.keyword("K", offsets["K"])]
            keywords += [ast.keyword("ddim", ast.List(index))] if index else []
            return ast.Call(ast.Attribute(node, "at"), [], keywords)
        if not (axes := self._axes[ref.name]):
            node = ast.Attribute(node, "A")
        elif index or ref.is_moved:
            node = _subscript(node, [offsets[axis] for axis in axes])
        return _subscript(node, index) if index else node


def _number(value: bool | int | float) -> ast.expr:
    is_negative = math.copysign(1, value) < 0
    return _operation("neg", [ast.Constant(-value)]) if is_negative else ast.Constant(value)


def _subscript(owner: ast.expr, entries: Sequence[ast.expr]) -> ast.expr:
    return ast.Subscript(owner, entries[0] if len(entries) == 1 else ast.Tuple([*entries]))


def _operation(op: str, args: list[ast.expr]) -> ast.expr:
    if op in _ARITHMETIC:
        return ast.BinOp(args[0], _ARITHMETIC[op], args[1])
    if op in _COMPARISONS:
        return ast.Compare(args[0], [_COMPARISONS[op]], [args[1]])
    if op in _LOGICAL:
        return ast.BoolOp(_LOGICAL[op], args)
    if op in _UNARY:
        return ast.UnaryOp(_UNARY[op], args[0])
    return ast.IfExp(*args) if op == "select" else ast.Call(ast.Name(op), args, [])
