"""Writes evaluated expressions in the plainest form that gt4py's frontend reads."""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stencil_backends.contract import ir
from stencil_backends.contract.definition import Definition
from stencil_backends.contract.errors import Site
from stencil_backends.frontend.operands import Mistake

ARITHMETIC: dict[str, ast.operator] = {
    "+": ast.Add(),
    "-": ast.Sub(),
    "*": ast.Mult(),
    "/": ast.Div(),
    "%": ast.Mod(),
    "**": ast.Pow(),
}
COMPARISONS: dict[str, ast.cmpop] = {
    "<": ast.Lt(),
    "<=": ast.LtE(),
    ">": ast.Gt(),
    ">=": ast.GtE(),
    "==": ast.Eq(),
    "!=": ast.NotEq(),
}
_LOGICAL: dict[str, ast.boolop] = {"and": ast.And(), "or": ast.Or()}
_UNARY: dict[str, ast.unaryop] = {"not": ast.Not(), "neg": ast.USub()}
_LOAD = ast.Load()

# These mean something else to gt4py's frontend, or in the code that its backends generate.
_TAKEN = frozenset(
    {"I", "J", "K", "IJ", "IJK", "Field", "np", "ufuncs", "self", "exec_info", "validate_args"}
    | {f"{axis}{suffix}" for axis in "ijk" for suffix in ("", "_", "_0", "_size")}
    | {"lk", "origin", "domain", "double", "float", "int", "long", "short", "char", "signed"}
    | {"auto", "case", "const", "default", "do", "new", "delete", "static", "switch", "template"}
    | {"this", "union", "operator", "register", "private", "public", "void", "volatile"}
)


@dataclass(frozen=True, slots=True)
class InRegions(ir.Horizontal):
    """A `with horizontal(...)` whose `region` is left open, since gt4py has yet to read it."""

    clause: ast.withitem
    site: Site


class Writer:
    def __init__(self, definition: Definition, variables: Mapping[str, ir.Variable]) -> None:
        self._variables = variables
        self._plain_types = ("bool", definition.float_type, definition.int_type)
        names = [parameter.name for parameter in definition.parameters]
        self.spellings = {name: name for name in names if name.isascii() and name not in _TAKEN}
        """The flat function's name for each parameter and temporary."""
        self._used = {*self.spellings, *_TAKEN}
        for name in names:
            self.spell(name)

    def spell(self, name: str) -> str:
        if name not in self.spellings:
            spelling = re.sub(r"\W", "x", name, flags=re.ASCII).lstrip("_") + "_"
            while spelling in self._used or not spelling[0].isalpha():
                spelling = f"v{len(self._used)}_{spelling}"
            self._used.add(spelling)
            self.spellings[name] = spelling
        return self.spellings[name]

    def expression(self, expr: ir.Expr) -> ast.expr:
        match expr:
            case ir.Ref():
                return self._reference(expr)
            case ir.Call(op, args, dtype):
                return _operation(dtype if op == "cast" else op, list(map(self.expression, args)))
            case ir.Literal(value, dtype):
                return constant(
                    value if dtype in self._plain_types else np.dtype(dtype).type(value)
                )
            case ir.Scalar(name):
                return word(self.spell(name))
            case ir.Level():
                return word("K")

    def _reference(self, ref: ir.Ref) -> ast.expr:
        node: ast.expr = word(self.spell(ref.name))
        index = list(map(self.expression, ref.index))
        offsets = dict(zip("IJK", map(constant, ref.offset), strict=True))
        if ref.level is not None:
            level = self.expression(ref.level)
            offsets["K"] = _operation("+", [level, offsets["K"]]) if ref.offset[2] else level
        if ref.absolute:
            if ref.offset[:2] != (0, 0):
                raise Mistake(
                    "An absolute K index cannot go with an offset in I or J. "
                    "Assign x.at(K=...) to a temporary, and read that at the offset."
                )
            keywords = [ast.keyword("K", offsets["K"])]
            keywords += [ast.keyword("ddim", ast.List(index, _LOAD))] if index else []
            return ast.Call(ast.Attribute(node, "at", _LOAD), [], keywords)
        axes = self._variables[ref.name].axes
        if not axes:
            node = ast.Attribute(node, "A", _LOAD)
        elif index or ref.offset != ir.CENTRE or ref.level is not None:
            node = subscript(node, [offsets[axis] for axis in axes])
        return subscript(node, index) if index else node


def word(name: str) -> ast.expr:
    return ast.Name(name, _LOAD)


def constant(value: Any) -> ast.expr:
    return ast.Constant(value)


def call(name: str, *args: ast.expr) -> ast.expr:
    return ast.Call(word(name), list(args), [])


def subscript(owner: ast.expr, entries: Sequence[ast.expr]) -> ast.expr:
    return ast.Subscript(owner, entries[0] if len(entries) == 1 else ast.Tuple([*entries]), _LOAD)


def _operation(op: str, args: list[ast.expr]) -> ast.expr:
    if op in ARITHMETIC:
        return ast.BinOp(args[0], ARITHMETIC[op], args[1])
    if op in COMPARISONS:
        return ast.Compare(args[0], [COMPARISONS[op]], [args[1]])
    if op in _LOGICAL:
        return ast.BoolOp(_LOGICAL[op], args)
    if op in _UNARY:
        return ast.UnaryOp(_UNARY[op], args[0])
    return ast.IfExp(*args) if op == "select" else call(op, *args)
