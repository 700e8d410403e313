"""Cuts a stencil that shows a fault down to a small one that shows it too."""

import ast
import copy
import time
from dataclasses import replace

from oracle.harness import INTENTIONS, find_fault
from oracle.places import CONSTANT, COUNTER


def shrink(case, fault, backend, seconds):
    """The smallest case found in about that time, and its fault."""
    if fault.kind in INTENTIONS:
        return case, fault
    case = replace(case, intended=False)
    deadline = time.monotonic() + seconds
    tree, calls = ast.parse(case.source), [fault.trial] if fault.trial else []
    for edits in (_without_a_statement, _with_a_smaller_expression, _without_a_statement):
        position = 0
        while time.monotonic() < deadline:
            smaller = copy.deepcopy(tree)
            choices = list(edits(smaller.body[-1]))
            if position >= len(choices):
                break
            choices[position]()
            candidate = _case(case, smaller)
            found = candidate and find_fault(candidate, backend, only=calls)
            if found == fault:
                tree, case, fault = smaller, candidate, found
            else:
                position += 1
    return case, fault


def _case(case, tree):
    """`None` if the stencil is plainly invalid, which saves a build."""
    stencil = tree.body[-1]
    names = [node for statement in stencil.body for node in ast.walk(statement)]
    assigned = {
        ast.unparse(node).partition("[")[0]
        for node in names
        if isinstance(getattr(node, "ctx", None), ast.Store)
    }
    read = {node.id for node in names if isinstance(node, ast.Name)}
    if any(name.startswith(("tmp", COUNTER, CONSTANT)) for name in read - assigned):
        return None
    if any(getattr(node, "body", None) == [] for node in ast.walk(stencil)):
        return None
    return replace(case, source=ast.unparse(tree) + "\n")


def _without_a_statement(stencil):
    for parent in ast.walk(stencil):
        for body in (getattr(parent, "body", None), getattr(parent, "orelse", None)):
            for at, node in reversed(list(enumerate(body if isinstance(body, list) else []))):
                if _counts(node):
                    continue
                yield lambda body=body, at=at: body.pop(at)
                if isinstance(node, ast.If | ast.While) or ast.unparse(node).startswith("with hor"):
                    yield lambda body=body, at=at: body.__setitem__(
                        slice(at, at + 1), body[at].body
                    )


def _counts(node):
    return isinstance(node, ast.AugAssign) and ast.unparse(node).startswith(COUNTER)


def _with_a_smaller_expression(stencil):
    for statement in ast.walk(stencil):
        if isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign):
            yield from _replacements(statement, "value")
        elif isinstance(statement, ast.If):
            yield from _replacements(statement, "test")


def _replacements(parent, name):
    node = getattr(parent, name)
    names = {ast.BinOp: ("left", "right"), ast.UnaryOp: ("operand",), ast.IfExp: ("body", "orelse")}
    children = names.get(type(node), ())
    operands = [getattr(node, child) for child in children]
    for operand in [*operands, *getattr(node, "args", ()), *getattr(node, "values", ())]:
        yield lambda operand=operand: setattr(parent, name, operand)
    for child in children:
        yield from _replacements(node, child)
