"""Finds the text of a function, makes sure that it is what Python compiled, and normalises it."""

import __future__

import ast
import contextlib
import copy
import inspect
import linecache
import sys
from collections.abc import Iterator
from functools import cached_property, lru_cache
from types import CodeType, FunctionType
from typing import Any, NamedTuple, TypeAlias

from stencil_backends.capture.uses import Uses, find_uses
from stencil_backends.contract.definition import Origin
from stencil_backends.contract.syntax import deep_recursion, statements

TEXT_KEY = "__stencil_source__"
"""Where, in its globals, code from `function_from_source` keeps its text."""

Node: TypeAlias = ast.FunctionDef | ast.Lambda


class NoSource(Exception):
    """The message completes a sentence that starts with the function's name."""


class FunctionText(NamedTuple):
    text: str
    origin: Origin
    uses: Uses
    scopes: tuple[CodeType, ...]
    """The functions and classes around it, innermost first."""


_sources: dict[int, tuple[CodeType, FunctionText]] = {}
_MAX_SOURCES = 4096


def source_of(function: FunctionType) -> FunctionText:
    code = function.__code__
    # By identity: code objects from different files, or of edited annotations, can be equal.
    if (known := _sources.get(id(code))) is None:
        if len(_sources) >= _MAX_SOURCES:
            _sources.clear()
        known = _sources[id(code)] = (code, _read_however_deep(function))
    return known[1]


def _read_however_deep(function: FunctionType) -> FunctionText:
    with contextlib.suppress(RecursionError):
        return _read(function)
    try:
        with deep_recursion():
            return _read(function)
    except RecursionError:
        raise NoSource("has an expression that is too long to read. Split it in parts.") from None


def _read(function: FunctionType) -> FunctionText:
    code = function.__code__
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise NoSource("is an `async def`, which GTScript cannot express.")
    for file in _timed_cells(code) or [_file_of(function)]:
        with contextlib.suppress(SyntaxError, ValueError):
            if found := file.find(code):
                break
    else:
        raise NoSource(
            f"is no longer what '{code.co_filename}' says: the file changed after it was "
            "imported. Reload the module, or start the program again."
        )
    node, scopes = found
    plain = _normalised(node)
    last = node.end_lineno or node.lineno
    lines = tuple(file.lines[node.lineno - 1 : last])
    spans = tuple(_own_lines(statement) for statement in statements(plain))
    origin = Origin(code.co_name, code.co_filename, node.lineno, lines, spans)
    owner = next((s.co_name for s in scopes if not s.co_flags & inspect.CO_OPTIMIZED), None)
    if owner is not None and any(".__" in line for line in lines):
        plain = _with_private_names(plain, owner)
    return FunctionText(ast.unparse(plain), origin, find_uses(plain), scopes)


def _with_private_names(function: ast.FunctionDef, owner: str) -> ast.FunctionDef:
    """In class `C`, Python reads `self.__x` as `self._C__x`."""
    function = copy.deepcopy(function)
    for node in ast.walk(function):
        if isinstance(node, ast.Attribute) and node.attr[:2] == "__" != node.attr[-2:]:
            node.attr = f"_{owner.lstrip('_')}{node.attr}"
    return function


_files: dict[str, "_File"] = {}
_MAX_FILES = 32


def _file_of(function: FunctionType) -> "_File":
    name = function.__code__.co_filename
    # `__exec_source__` is gt4py's convention for generated functions.
    if text := function.__globals__.get(TEXT_KEY) or getattr(function, "__exec_source__", None):
        return _generated_file(text)
    linecache.checkcache(name)
    lines = linecache.getlines(name, function.__globals__)
    if not lines:
        raise NoSource(
            f"has no source that Python kept (it comes from '{name}'). Define it in a file or "
            "a notebook, or make it from its text with function_from_source."
        )
    file = _files.get(name)
    if file is None or file.lines is not lines:
        if len(_files) >= _MAX_FILES:
            _files.clear()
        file = _files[name] = _File(lines)
    return file


def _timed_cells(code: CodeType) -> "list[_File]":
    """The cells that `%%time` may have compiled `code` from, newest first.

    IPython keeps only the call of the magic, which has the cell's text as an argument.
    """
    if code.co_filename != "<timed exec>" or "IPython" not in sys.modules:
        return []
    shell, start = sys.modules["IPython"].get_ipython(), "get_ipython().run_cell_magic('time',"
    texts = ("".join(entry[2]) for entry in list(linecache.cache.values()) if len(entry) == 4)
    calls: list[Any] = [ast.parse(text).body[0] for text in texts if text.startswith(start)]
    cells = (call.value.args[2].value for call in reversed(calls))
    return [_File(shell.transform_cell(cell).split("\n")) for cell in cells]


@lru_cache(maxsize=8)
def _generated_file(text: str) -> "_File":
    return _File(text.split("\n"))


class _File:
    """A file's text, parsed and compiled once for all the functions in it."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
        self._compiled: dict[int, _Index] = {}

    def find(self, code: CodeType) -> tuple[Node, tuple[CodeType, ...]] | None:
        """The node that compiles to `code`, and the scopes around it."""
        wanted = _essence(code)
        for twin, scopes in self._namesakes(code):
            nodes = self._nodes.get((twin.co_name, twin.co_firstlineno), [])
            # pytest rewrites `assert`, which is no GTScript and is refused by its line later.
            if nodes and (_essence(twin) == wanted or "@pytest_ar" in code.co_names):
                return _best_fit(nodes, twin), scopes
        return None

    def _namesakes(self, code: CodeType) -> Iterator[tuple[CodeType, tuple[CodeType, ...]]]:
        flags = code.co_flags & __future__.annotations.compiler_flag
        if flags not in self._compiled:
            self._compiled[flags] = _compile(self._tree.body, flags)
        key = (code.co_name, code.co_firstlineno)
        same_place = self._compiled[flags].get(key, [])
        yield from sorted(same_place, key=lambda entry: entry[0] != code)
        # A notebook compiles each statement of a cell alone, which can give other instructions.
        line = code.co_firstlineno
        around = [s for s in self._tree.body if _first_line(s) <= line <= (s.end_lineno or line)]
        yield from _compile(around, flags).get(key, [])
        # An edit elsewhere in the file may have moved it.
        for (name, _), entries in self._compiled[flags].items():
            if name == code.co_name:
                yield from entries

    @cached_property
    def _tree(self) -> ast.Module:
        return ast.parse("\n".join(line.rstrip("\r\n") for line in self.lines))

    @cached_property
    def _nodes(self) -> dict[tuple[str, int], list[Node]]:
        nodes: dict[tuple[str, int], list[Node]] = {}
        lambdas_on = {n for n, line in enumerate(self.lines, 1) if "lambda" in line}
        pending: list[ast.AST] = [self._tree]
        for node in pending:
            if isinstance(node, ast.FunctionDef):
                nodes[node.name, _first_line(node)] = [node]
            elif isinstance(node, ast.Lambda):
                nodes.setdefault(("<lambda>", node.lineno), []).append(node)
            pending += (
                child
                for child in ast.iter_child_nodes(node)
                if not isinstance(child, ast.expr)
                or not lambdas_on.isdisjoint(range(child.lineno, (child.end_lineno or 0) + 1))
            )
        return nodes


_Index: TypeAlias = dict[tuple[str, int], list[tuple[CodeType, tuple[CodeType, ...]]]]


def _compile(body: list[ast.stmt], flags: int) -> _Index:
    """The code objects in these statements, with the scopes around them, by name and line."""
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    module = compile(ast.Module(body, []), "<source>", "exec", flags, dont_inherit=True)
    index: _Index = {}
    pending: list[tuple[CodeType, tuple[CodeType, ...]]] = [(module, ())]
    for code, scopes in pending:
        index.setdefault((code.co_name, code.co_firstlineno), []).append((code, scopes))
        inner = () if code is module else (code, *scopes)
        pending += ((item, inner) for item in code.co_consts if isinstance(item, CodeType))
    return index


def _essence(code: CodeType) -> tuple[object, ...]:
    """What code does, whatever its place in a file."""
    constants = [
        _essence(c) if isinstance(c, CodeType) else c if isinstance(c, frozenset) else repr(c)
        for c in code.co_consts
    ]
    counts = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount)
    return code.co_code, code.co_names, code.co_varnames, code.co_freevars, counts, constants


def _best_fit(nodes: list[Node], code: CodeType) -> Node:
    """Of the lambdas that start on one line, the one whose body holds the code's instructions."""
    if len(nodes) == 1:
        return nodes[0]
    places = [(line, column) for line, _, column, _ in code.co_positions() if line and column]
    if not places:
        # Python 3.12 gives a lambda that returns a constant no columns. It needs no scope.
        for node in nodes:
            alone = _compile([ast.copy_location(ast.Expr(node), node)], 0)  # type: ignore[arg-type]
            if _essence(alone["<lambda>", node.lineno][0][0]) == _essence(code):
                return node
        raise NoSource("shares its line with another lambda. Give it a line of its own.")

    def fit(node: Node) -> tuple[int, int, int]:
        body = node.body if isinstance(node, ast.Lambda) else node
        start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
        return sum(start <= place < end for place in places), *start

    return max(nodes, key=fit)


def _first_line(node: ast.stmt) -> int:
    return min(item.lineno for item in (node, *getattr(node, "decorator_list", ())))


def _own_lines(node: ast.stmt) -> tuple[int, int]:
    if isinstance(node, ast.If | ast.While):
        return node.lineno, node.test.end_lineno or node.lineno
    if isinstance(node, ast.With):
        return node.lineno, node.items[-1].context_expr.end_lineno or node.lineno
    if hasattr(node, "body"):
        return node.lineno, node.lineno
    return node.lineno, node.end_lineno or node.lineno


def _normalised(node: Node) -> ast.FunctionDef:
    """A `def` with only what bears on the result. The file's tree is shared, and left as it is."""
    given = node.args
    args = ast.arguments(
        posonlyargs=[ast.arg(arg.arg) for arg in given.posonlyargs],
        args=[ast.arg(arg.arg) for arg in given.args],
        vararg=ast.arg(given.vararg.arg) if given.vararg else None,
        kwonlyargs=[ast.arg(arg.arg) for arg in given.kwonlyargs],
        kw_defaults=[None] * len(given.kwonlyargs),
        kwarg=ast.arg(given.kwarg.arg) if given.kwarg else None,
        defaults=[],
    )
    if isinstance(node, ast.Lambda):
        name, body = "lambda_", [ast.copy_location(ast.Return(node.body), node)]
        return ast.copy_location(ast.FunctionDef(name, args, [*body], []), node)
    return ast.copy_location(ast.FunctionDef(node.name, args, _without_prose(node.body), []), node)


def _without_prose(body: list[ast.stmt]) -> list[ast.stmt]:
    kept = []
    for node in body:
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            continue
        if isinstance(node, ast.With | ast.If | ast.While):
            node = copy.copy(node)
            node.body = _without_prose(node.body)
            if not isinstance(node, ast.With):
                node.orelse = _without_prose(node.orelse)
        kept.append(node)
    return kept or [ast.copy_location(ast.Pass(), node) for node in body[:1]]
