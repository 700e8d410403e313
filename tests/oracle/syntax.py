"""Small questions about a stencil's syntax tree."""

import ast


def assignments(body):
    """In the order of the source."""
    for node in body:
        if isinstance(node, ast.Assign | ast.AnnAssign):
            yield node
        else:
            yield from assignments([*getattr(node, "body", ()), *getattr(node, "orelse", ())])


def elements(node):
    return node.elts if isinstance(node, ast.Tuple) else [node]


def targets(node):
    return elements(node.target if isinstance(node, ast.AnnAssign) else node.targets[0])


def root(target):
    """The `a` of `a[0, 0, 1][2]`."""
    return target.id if isinstance(target, ast.Name) else root(target.value)


def written(body):
    return {root(target) for node in assignments(body) for target in targets(node)}


def names_in(*nodes):
    return {each.id for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)}


def called(node):
    return getattr(node.func, "id", None) if isinstance(node, ast.Call) else None


def literal(node):
    """The number that `node` spells, if it is one."""
    match node:
        case ast.Constant(value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(value)):
            return -value
    return None


def offsets(node):
    """Along I, J and K, if `node` is `a[i, j, k]` or `moved(a, i, j, k)` of an expanded stencil."""
    if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name):
        return node.slice.elts if isinstance(node.slice, ast.List) else []
    return node.args[1:] if called(node) == "moved" else []


def python(node, names):
    return eval(ast.unparse(node), dict(names))


def value_of(form, number):
    """The value of a text such as "{} - 1/2"."""
    return eval(form.format(f"({number})"))
