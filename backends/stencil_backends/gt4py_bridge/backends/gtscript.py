"""A definition as one GTScript function that needs none of the user's objects."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np

from stencil_backends import frontend
from stencil_backends.contract import ir
from stencil_backends.contract.definition import REQUIRED, Definition, Formal
from stencil_backends.contract.errors import Site, SourceError
from stencil_backends.contract.geometry import TOP, Bound
from stencil_backends.contract.syntax import deep_recursion
from stencil_backends.gt4py_bridge.backends.expressions import Speller
from stencil_backends.gt4py_bridge.backends.plainer import in_plain_gtscript


@dataclass(frozen=True)
class GTScript:
    source: str
    sites: tuple[Site, ...]
    """What each of its lines comes from."""
    names: dict[str, str]
    """What it calls each parameter."""
    options: dict[str, Any]
    """For `gtscript.stencil`: externals and the precision of literals."""

    def function(self) -> FunctionType:
        from gt4py.cartesian import gtscript

        namespace = {name: getattr(gtscript, name) for name in gtscript.__all__ if name[0] != "_"}
        namespace |= {"__name__": "stencil", "np": np, "GlobalTable": gtscript.GlobalTable}
        namespace |= {"inf": math.inf, "nan": math.nan}
        exec(compile(self.source, "<flat stencil>", "exec", dont_inherit=True), namespace)
        function: FunctionType = namespace["stencil"]
        vars(function)["__exec_source__"] = self.source
        return function


def write_gtscript(definition: Definition) -> GTScript:
    """Raises `SourceError` for what gt4py's backends cannot express."""
    with deep_recursion():
        stencil = in_plain_gtscript(frontend.parse_untyped(definition))
        writer = _Writer(stencil)
        for block in stencil.blocks:
            writer.block(block)
    speller, head = writer.speller, [f"def stencil({_signature(definition, writer.speller)}):"]
    if speller.externals:
        head.append(f"    from __externals__ import {', '.join(speller.externals)}")
    lines = [*((line, Site()) for line in head), *(writer.lines or [('    """Empty."""', Site())])]
    return GTScript(
        source="".join(f"{line}\n" for line, _ in lines),
        sites=tuple(site for _, site in lines),
        names={p.name: speller.name(p.name) for p in definition.parameters},
        options={
            "externals": speller.externals,
            "literal_float_precision": 8 * np.dtype(definition.float_type).itemsize,
            "literal_int_precision": 8 * np.dtype(definition.int_type).itemsize,
        },
    )


class _Writer:
    def __init__(self, stencil: ir.Stencil) -> None:
        """The temporaries are annotated: gt4py would take the type of the first value."""
        typed = stencil.temporaries
        self.speller = Speller(stencil)
        self.lines: list[tuple[str, Site]] = []
        self._shown = {each.name: each.shown for each in (*stencil.fields, *typed)}
        self._undeclared = {each.name: each for each in typed if not each.data_dims}
        self._written: set[str] = set()
        """What gt4py lets no inner region read at an offset."""
        for vector in (each for each in typed if each.data_dims):
            self._add(1, f"{self.speller.name(vector.name)}: {_annotation(vector)} = 0", Site())

    def block(self, block: ir.Block) -> None:
        start, stop = (
            self.speller.text(end, block.site) if not isinstance(end, Bound) else end.offset
            for end in (block.start, block.stop)
        )
        head = f"with computation({block.order.name}), "
        head += f"interval({start}, {None if block.stop == TOP else stop})"
        body = block.body
        if self._needs_outer_region(groups := list(_grouped(body))):
            head, body = f"{head}, {_horizontal(groups[0])}", groups[0][0].body  # type: ignore[union-attr]
        self._add(1, f"{head}:", block.site)
        self._body(2, body, in_region=False)

    def _needs_outer_region(self, groups: list[list[ir.Statement]]) -> bool:
        """In the interval's own `with`, gt4py lets a region do more, but declare nothing."""
        if len(groups) > 1 or not isinstance(region := groups[0][0], ir.Horizontal):
            return False
        nests = any(isinstance(inner, ir.Horizontal) for inner in region.body)
        declares = not ir.written(region.body).isdisjoint(self._undeclared)
        is_absolute = any(ref.absolute for ref in ir.all_refs(region.body))
        return bool(nests or is_absolute or self._forbidden_read(region)) and not declares

    def _forbidden_read(self, region: ir.Horizontal) -> str | None:
        refs = ir.all_refs(region.body)
        return next((r.name for r in refs if r.leaves_column and r.name in self._written), None)

    def _body(self, depth: int, body: tuple[ir.Statement, ...], in_region: bool) -> None:
        for group in _grouped(body):
            statement, site = group[0], group[0].site
            if isinstance(statement, ir.Assign):
                self._add(depth, self._assignment(statement), site)
                self._written.update([] if in_region else [statement.target.name])
            elif isinstance(statement, ir.Horizontal):
                if name := self._forbidden_read(statement):
                    raise SourceError(
                        f"The region reads {self._shown[name]} at an offset in I or J after the "
                        "stencil has written it, which gt4py's backends refuse. Assign the shifted "
                        "value to a temporary before the region, or use a native backend.",
                        site,
                    )
                self._add(depth, f"with {_horizontal(group)}:", site)
                self._body(depth + 1, statement.body, in_region=True)
            else:
                word = "if" if isinstance(statement, ir.If) else "while"
                self._conditional(depth, word, statement, in_region)

    def _conditional(self, depth: int, word: str, node: ir.If | ir.While, in_region: bool) -> None:
        self._add(depth, f"{word} {self.speller.text(node.condition, node.site)}:", node.site)
        self._body(depth + 1, node.body, in_region)
        match node:
            case ir.If(otherwise=[ir.If() as only]):
                self._conditional(depth, "elif", only, in_region)
            case ir.If(otherwise=[_, *_] as otherwise):
                self._add(depth, "else:", node.site)
                self._body(depth + 1, otherwise, in_region)

    def _assignment(self, statement: ir.Assign) -> str:
        target, value = (self.speller.text(e, statement.site) for e in ir.expressions(statement))
        if target.isidentifier() and (new := self._undeclared.pop(statement.target.name, None)):
            target += f": {_annotation(new) if new.axes == 'IJ' else _scalar_type(new.dtype)}"
        return f"{target} = {value}"

    def _add(self, depth: int, text: str, site: Site) -> None:
        self.lines.append(("    " * depth + text, site))


def _grouped(body: tuple[ir.Statement, ...]) -> Iterator[list[ir.Statement]]:
    """Each statement alone, but the regions of one `with` together."""

    def key(each: ir.Statement) -> object:
        return (each.site, each.body) if isinstance(each, ir.Horizontal) else id(each)

    return (list(group) for _, group in itertools.groupby(body, key))


def _horizontal(group: list[ir.Statement]) -> str:
    def side(axis: str, bound: Bound | None) -> str:
        return f"{axis}[{-bound.from_end}] + {bound.offset + bound.from_end}" if bound else ""

    regions = (each.region for each in group if isinstance(each, ir.Horizontal))
    texts = ("region[{}:{}, {}:{}]".format(*map(side, "IIJJ", region)) for region in regions)
    return f"horizontal({', '.join(texts)})"


def _signature(definition: Definition, speller: Speller) -> str:
    def written(parameter: Formal) -> str:
        hint = (
            _annotation(parameter) if parameter.kind == "field" else _scalar_type(parameter.dtype)
        )
        default = parameter.default
        value = "None" if default is None else f"{hint}({default})"
        name = speller.name(parameter.name)
        return f"{name}: {hint}" if default is REQUIRED else f"{name}: {hint} = {value}"

    positional = [written(p) for p in definition.parameters if not p.keyword_only]
    by_name = [written(p) for p in definition.parameters if p.keyword_only]
    return ", ".join([*positional, *["*"] * bool(by_name), *by_name])


def _scalar_type(dtype: str) -> str:
    return "np.bool_" if dtype == "bool" else f"np.{dtype}"


def _annotation(variable: ir.Variable | Formal) -> str:
    element = _scalar_type(variable.dtype)
    element = f"({element}, {variable.data_dims})" if variable.data_dims else element
    return f"Field[{variable.axes}, {element}]" if variable.axes else f"GlobalTable[{element}]"
