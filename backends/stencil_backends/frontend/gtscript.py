"""The flat function as text and as a Python function, for gt4py's own backends."""

import ast
import math
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np
from gt4py.cartesian import gtscript

from stencil_backends.contract import ir
from stencil_backends.contract.definition import REQUIRED, Definition, Parameter
from stencil_backends.contract.errors import SourceError
from stencil_backends.frontend.flattening import Flat


@dataclass(frozen=True)
class FlatFunction:
    function: FunctionType
    """Its parameters are the definition's, in order, though some may be spelt differently."""
    source: str
    options: dict[str, Any]
    """For `gtscript.stencil`: externals and the precision of literals."""


def write_function(definition: Definition, flat: Flat, typed: ir.Stencil) -> FlatFunction:
    """`typed` gives each temporary its type: gt4py would take that of its first value."""
    _refuse_lost_offsets(typed)
    temporaries = {flat.spellings[variable.name]: variable for variable in typed.temporaries}
    vectors = {name: item for name, item in temporaries.items() if item.data_dims}
    module = ast.Module(flat.computations, [])
    _annotate(module, {name: item for name, item in temporaries.items() if name not in vectors})
    constants = _Constants(definition.float_type)
    lines = [f"{name}: {_annotation(item)} = 0" for name, item in vectors.items()]
    lines += ast.unparse(constants.visit(module)).splitlines()
    if constants.externals:
        lines.insert(0, f"from __externals__ import {', '.join(constants.externals)}")
    body = "".join(f"    {line}\n" for line in lines or ['"""Computes nothing."""'])
    source = f"def stencil({_signature(definition, flat)}):\n{body}"
    namespace = {name: getattr(gtscript, name) for name in gtscript.__all__ if name[0] != "_"}
    namespace |= {"__name__": "stencil", "np": np, "GlobalTable": gtscript.GlobalTable}
    namespace |= {"inf": math.inf, "nan": math.nan}
    exec(compile(source, "<flat stencil>", "exec", dont_inherit=True), namespace)
    function = namespace["stencil"]
    function.__exec_source__ = source
    options = {
        "externals": constants.externals,
        "literal_float_precision": 8 * np.dtype(definition.float_type).itemsize,
        "literal_int_precision": 8 * np.dtype(definition.int_type).itemsize,
    }
    return FlatFunction(function, source, options)


def _refuse_lost_offsets(stencil: ir.Stencil) -> None:
    for statement in (s for block in stencil.blocks for s in ir.statements(block.body)):
        for ref in ir.refs(*ir.expressions(statement)):
            if ref.level is not None and ref.offset[:2] != (0, 0):
                raise SourceError(
                    "gt4py's backends ignore an offset in I or J beside a computed offset in K. "
                    "Read at the K offset into a temporary, and read that at the other offset.",
                    getattr(statement, "site"),  # noqa: B009
                )


def _signature(definition: Definition, flat: Flat) -> str:
    def written(parameter: Parameter) -> str:
        variable = flat.variables.get(parameter.name) if parameter.kind == "field" else None
        hint = _annotation(variable) if variable else _scalar_type(parameter.dtype)
        default = parameter.default
        value = "None" if default is None else f"{hint}({default})"
        name = flat.spellings[parameter.name]
        return f"{name}: {hint}" if default is REQUIRED else f"{name}: {hint} = {value}"

    positional = [written(p) for p in definition.parameters if not p.keyword_only]
    by_name = [written(p) for p in definition.parameters if p.keyword_only]
    return ", ".join([*positional, *["*"] * bool(by_name), *by_name])


def _scalar_type(dtype: str) -> str:
    return "np.bool_" if dtype == "bool" else f"np.{dtype}"


def _annotation(variable: ir.Variable) -> str:
    element = _scalar_type(variable.dtype)
    element = f"({element}, {variable.data_dims})" if variable.data_dims else element
    return f"Field[{variable.axes}, {element}]" if variable.axes else f"GlobalTable[{element}]"


def _annotate(root: ast.AST, pending: dict[str, ir.Variable]) -> None:
    """Gives the first assignment to each of these temporaries its annotation."""
    for body in (getattr(root, "body", []), getattr(root, "orelse", [])):
        for place, node in enumerate(body):
            if not isinstance(node, ast.Assign):
                _annotate(node, pending)
            elif isinstance(target := node.targets[0], ast.Name) and target.id in pending:
                variable = pending.pop(target.id)
                is_plane = variable.axes == "IJ"
                hint = _annotation(variable) if is_plane else _scalar_type(variable.dtype)
                body[place] = ast.AnnAssign(target, ast.Name(hint), node.value, simple=1)


class _Constants(ast.NodeTransformer):
    """Rewrites the constants that have no literal, or none that gt4py's backends can print."""

    def __init__(self, float_type: str) -> None:
        self.externals: dict[str, Any] = {}
        self._float_type = float_type

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        value: Any = node.value
        if isinstance(value, float | np.floating) and not math.isfinite(value):
            dtype = np.dtype(getattr(value, "dtype", self._float_type))
            large = self._external(np.finfo(dtype).max)
            infinity = ast.BinOp(large, ast.Mult(), large)
            factor = self._external(dtype.type(0 if math.isnan(value) else np.sign(value)))
            return ast.BinOp(infinity, ast.Mult(), factor)
        if isinstance(value, np.generic):
            return self._external(value)
        if isinstance(value, int | float) and math.copysign(1, value) < 0:
            return ast.UnaryOp(ast.USub(), ast.Constant(-value))
        return node

    def _external(self, value: np.generic) -> ast.expr:
        name = f"_constant_{len(self.externals)}"
        self.externals[name] = value
        return ast.Name(name)
