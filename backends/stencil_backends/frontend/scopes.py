"""A function that is being inlined, and what its names stand for."""

import ast
import inspect
import re
from dataclasses import dataclass, field
from functools import cached_property

from stencil_backends.contract.definition import Function
from stencil_backends.contract.errors import Site
from stencil_backends.contract.syntax import statements
from stencil_backends.frontend.operands import Operand


class Code:
    """A function of the definition, parsed once however often it is called."""

    def __init__(self, index: int, function: Function) -> None:
        self.index = index
        self.names = dict(function.names)
        self.defaults = dict(function.defaults)
        self.types = dict(function.types)
        self.shared = function.shared
        self._source = function.source
        self.lines = function.source.split("\n")
        self.node: ast.FunctionDef = ast.parse(function.source).body[0]  # type: ignore[assignment]

    @cached_property
    def signature(self) -> inspect.Signature:
        return signature_of(self.node.args, set(self.defaults))

    @cached_property
    def assigned(self) -> frozenset[str]:
        return assigned_in(self.node)

    def mentions(self, name: str) -> bool:
        """Whether its body has this variable, if only in code that is dropped."""
        return name in self._variables

    @cached_property
    def _variables(self) -> frozenset[str]:
        """No attribute, text or keyword. Walking the tree would take a fifth of the frontend."""
        return frozenset(re.findall(r"(?<![\w.'\"])\w+\b(?!=)", self._source.partition("\n")[2]))


@dataclass
class Scope:
    """One call of a function."""

    code: Code
    calls: tuple[tuple[int, int], ...] = ()
    """The chain of a `Site` that leads to it. Empty in the stencil itself."""
    variables: dict[str, Operand] = field(default_factory=dict)
    depth: int = 0
    """How many conditions and loops were open when it was called."""
    statement: ast.stmt = field(default_factory=ast.Pass)
    """The one at hand."""
    looping: frozenset[str] = frozenset()
    """The variables of the `for` loops that are open."""
    looped: set[str] = field(default_factory=set)
    """Those of loops that have ended, and that nothing has assigned since."""

    def site(self, node: ast.stmt | ast.expr) -> Site:
        text = self.code.lines[node.lineno - 1].strip()
        return Site(text, (*self.calls, (self.code.index, node.lineno)))


def assigned_in(root: ast.stmt) -> frozenset[str]:
    names: set[str] = set()
    pending: list[ast.expr] = []
    for node in statements(root):
        if isinstance(node, ast.Assign):
            pending += node.targets
        elif isinstance(node, ast.AugAssign | ast.AnnAssign | ast.For):
            pending.append(node.target)
    for target in pending:
        if isinstance(target, ast.Name):
            names.add(target.id)
        elif isinstance(target, ast.Tuple):
            pending += target.elts
        elif isinstance(target, ast.Subscript):
            pending.append(target.value)
    return frozenset(names)


def signature_of(args: ast.arguments, optional: set[str]) -> inspect.Signature:
    kind = inspect.Parameter
    groups = (
        (args.posonlyargs, kind.POSITIONAL_ONLY),
        (args.args, kind.POSITIONAL_OR_KEYWORD),
        ([args.vararg] if args.vararg else [], kind.VAR_POSITIONAL),
        (args.kwonlyargs, kind.KEYWORD_ONLY),
        ([args.kwarg] if args.kwarg else [], kind.VAR_KEYWORD),
    )
    return inspect.Signature(
        [
            inspect.Parameter(arg.arg, how, default=None if arg.arg in optional else kind.empty)
            for group, how in groups
            for arg in group
        ]
    )
