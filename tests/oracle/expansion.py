"""Rewrites a stencil's source in a smaller language, by substitution alone.

    for n in (1, 2):                      out = out + moved(a * b, 1, 0, 0)
        out += shifted(a * b, I, n)  ->   out = out + moved(a * b, 2, 0, 0)
    out = a[K - 1/2] + line[1]            out = a[[0, 0, -0.5]] + line[[0, 1, 0]]

No `for`, `sum`, `+=`, `__INLINED` or helper is left. A helper becomes one expression, so each of
its variables must keep one type.
"""

import ast
import copy
import functools
from dataclasses import dataclass

import numpy as np

from oracle.arithmetic import Arithmetic
from oracle.evaluation import Evaluator
from oracle.syntax import called, elements, literal, names_in, offsets, written

_OPERATORS = """
def difference(a, axis):
    return a[axis + 1/2] - a[axis - 1/2]

def average(a, axis):
    return (a[axis + 1/2] + a[axis - 1/2]) / 2
"""


@dataclass(frozen=True)
class Expanded:
    body: list
    """It declares the temporaries, and gives them their types."""
    live: list
    """What runs: the body without the branches that constants rule out."""
    halved: str
    """The axes along which it has half offsets. It is located if there are any."""


def expand(source, axes, arithmetic=None, constants=None):
    """The last function of `source`. Those before it are its helpers.

    `axes` are those of each field parameter, and `constants` the values of all other names.
    """
    tree = ast.parse(_OPERATORS + source)
    *helpers, stencil = (node for node in tree.body if isinstance(node, ast.FunctionDef))
    evaluator = Evaluator(arithmetic or Arithmetic(), constants or {})

    def body(settles, drops):
        with np.errstate(all="ignore"):
            return _Expansion(helpers, axes, evaluator, settles, drops).block(stencil.body)

    settled, whole = body(settles=True, drops=True), body(settles=False, drops=False)
    if _halved(whole):  # it is located, or is valid only without the branches that are ruled out
        return Expanded(settled, settled, _halved(settled))
    return Expanded(whole, body(settles=False, drops=True), "")


def _halved(body):
    axes = {
        axis
        for statement in body
        for node in ast.walk(statement)
        for axis, by in zip("IJK", offsets(node), strict=False)
        if (literal(by) or 0) % 1
    }
    return "".join(sorted(axes))


class _Rewriter(ast.NodeVisitor):
    """Makes new nodes, so that one tree can be rewritten for each pass of a loop."""

    def generic_visit(self, node):
        def visit(part):
            if isinstance(part, list):
                return list(map(visit, part))
            return self.visit(part) if isinstance(part, ast.AST) else part

        return type(node)(**{name: visit(part) for name, part in ast.iter_fields(node)})


class _Expansion(_Rewriter):
    def __init__(self, helpers, axes, evaluator, settles, drops):
        self.helpers = {helper.name: helper for helper in helpers}
        self.axes = axes
        self.evaluator = evaluator
        self.settles = settles
        """Whether a branch that constants rule out is dropped. If it stays, it widens types."""
        self.drops = drops
        """Whether that of an `if` statement is dropped in any case."""
        self.in_helper = False
        self.bound = {}
        """What each loop variable, and each variable of a helper, stands for."""
        self.assigned = {}
        """What each of the stencil's own names was last given."""

    def within(self, bound):
        inner = copy.copy(self)
        inner.bound, inner.settles = {**self.bound, **bound}, True
        return inner

    def constant(self, node):
        """The value of an expanded expression, if it has only constants."""
        nodes = list(ast.walk(node))
        names = {each.id for each in nodes if isinstance(each, ast.Name)} - set(map(called, nodes))
        if names <= set(self.evaluator.constants):
            return self.evaluator.value(node).item()
        return None

    # Statements

    def block(self, body):
        results = [self.visit(node) for node in body]
        return [node for each in results for node in (each if isinstance(each, list) else [each])]

    def visit_With(self, node):
        return ast.With(node.items, self.block(node.body))

    def visit_Assign(self, node):
        node = self.generic_visit(node)
        if isinstance(node.targets[0], ast.Name):
            self.assigned[node.targets[0].id] = node.value
        return node

    def visit_AnnAssign(self, node):
        return ast.AnnAssign(node.target, node.annotation, self.visit(node.value), node.simple)

    def visit_AugAssign(self, node):
        target = self.visit(node.target)
        return ast.Assign([target], ast.BinOp(target, node.op, self.visit(node.value)))

    def visit_If(self, node):
        inlined = called(node.test) == "__INLINED"
        test = self.visit(node.test.args[0] if inlined else node.test)
        holds = self.constant(test) if inlined or self.settles or self.drops else None
        if holds is None:
            return ast.If(test, self.block(node.body), self.block(node.orelse))
        return self.block(node.body if holds else node.orelse)

    def visit_While(self, node):
        return ast.While(self.visit(node.test), self.block(node.body), [])

    def visit_For(self, node):
        """An item that the loop assigns by name is copied first."""
        passes, copies = self.passes(node), {}
        changed = written(node.body) - set(self.bound) - names_in(node.target)
        for bound in passes:
            for variable, item in bound.items():
                if isinstance(item, ast.Name) and item.id in changed:
                    bound[variable] = ast.Name(f"{item.id} at line {node.lineno}")
                    copies[item.id] = ast.Assign([bound[variable]], item)
        body = [each for bound in passes for each in self.within(bound).block(node.body)]
        return [*copies.values(), *body]

    # Sequences

    def passes(self, loop):
        return [_unpacked(loop.target, item) for item in self.items(loop.iter)]

    def items(self, node):
        match called(node):
            case "range":
                bounds = (self.constant(self.visit(bound)) for bound in node.args)
                return [ast.Constant(n) for n in range(*bounds)]
            case "enumerate":
                items = enumerate(self.items(node.args[0]))
                return [ast.Tuple([ast.Constant(n), item]) for n, item in items]
            case "zip":
                return [ast.Tuple(list(z)) for z in zip(*map(self.items, node.args), strict=False)]
        return self.visit(node).elts

    # Expressions

    def visit_Name(self, node):
        return self.bound.get(node.id, node)

    def visit_IfExp(self, node):
        test = self.visit(node.test)
        holds = self.constant(test) if self.settles else None
        if holds is None:
            return ast.IfExp(test, self.visit(node.body), self.visit(node.orelse))
        return self.visit(node.body if holds else node.orelse)

    def visit_Call(self, node):
        if called(node) == "sum":
            term, (loop,) = node.args[0].elt, node.args[0].generators
            terms = [self.within(bound).visit(term) for bound in self.passes(loop)]
            return functools.reduce(lambda a, b: ast.BinOp(a, ast.Add(), b), terms, ast.Constant(0))
        node = self.generic_visit(node)
        if ast.unparse(node.func).startswith(("np.", "math.")):
            node.func = ast.Name(node.func.attr.replace("arc", "a"))
        if helper := self.helpers.get(called(node)):
            inner = self.within({})
            inner.in_helper = True
            inner.bound = dict(zip((p.arg for p in helper.args.args), node.args, strict=True))
            return inner.result(helper.body)
        return node

    def result(self, body):
        """What a helper returns. Among its statements, a dict starts a pass of a loop."""
        first, *rest = body
        match first:
            case ast.Return(value):
                return self.visit(value)
            case ast.Assign([target], value):
                return self.within(_unpacked(target, self.visit(value))).result(rest)
            case ast.If(test, then, otherwise):
                test = self.visit(test)
                if (holds := self.constant(test)) is not None:
                    return self.result((then if holds else otherwise) + rest)
                return ast.IfExp(test, self.result(then + rest), self.result(otherwise + rest))
            case ast.For():
                passes = [each for bound in self.passes(first) for each in (bound, *first.body)]
                return self.result(passes + rest)
            case dict():
                return self.within(first).result(rest)
            case ast.ImportFrom():
                return self.result(rest)
        raise NotImplementedError(f"A helper cannot have {ast.unparse(first)!r}.")

    # Offsets

    def visit_Subscript(self, node):
        if not isinstance(node.value, ast.Name):
            return self.generic_visit(node)
        base, parts = self.visit(node.value), elements(self.visit(node.slice))
        is_field = isinstance(base, ast.Name) and not self.in_helper
        axes = self.axes.get(base.id, "IJK") if is_field else "IJK"
        if _axis(parts[0]):
            axes = [_axis(part) for part in parts]
            parts = [self.within(dict.fromkeys("IJK", ast.Constant(0))).visit(p) for p in parts]
        given = dict(zip(axes, parts, strict=False))
        by = [self.offset(given.get(axis, ast.Constant(0)), axis) for axis in "IJK"]
        if is_field:
            return ast.Subscript(base, ast.List(by))
        return ast.Call(ast.Name("moved"), [base, *by], [])

    def offset(self, node, axis):
        """A local name for a constant counts as that constant, except as a whole offset in K."""
        if (value := self.constant(node)) is not None:
            return ast.Constant(value)
        value = self.constant(_Substitution(self.assigned).visit(node))
        computed = value is None or (axis == "K" and value % 1 == 0)
        return node if computed else ast.Constant(value)


class _Substitution(_Rewriter):
    def __init__(self, values):
        self.values = values

    def visit_Name(self, node):
        return self.values.get(node.id, node)

    def visit_Subscript(self, node):
        return node


def _unpacked(target, value):
    if isinstance(target, ast.Name):
        return {target.id: value}
    pairs = zip(target.elts, value.elts, strict=True)
    return {name: part for pair in pairs for name, part in _unpacked(*pair).items()}


def _axis(node):
    """The `I` of `I + n - 1/2`."""
    if isinstance(node, ast.BinOp):
        return _axis(node.left)
    return node.id if isinstance(node, ast.Name) and node.id in ("I", "J", "K") else None
