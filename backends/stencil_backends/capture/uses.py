"""What a function's text needs from outside it."""

import ast
from typing import NamedTuple

from stencil_backends.contract.syntax import dotted, import_source


class Uses(NamedTuple):
    paths: tuple[str, ...]
    """Names that it does not assign, with the attributes that follow them: "c", "np.pi"."""
    attributes: frozenset[str]
    """Attributes that it takes of its own parameters and variables."""
    externals: dict[str, str]
    """The external behind each name that it imports from `__externals__`."""
    words: frozenset[str]
    """The names that it imports from `__gtscript__`."""
    annotations: tuple[str, ...]
    """The text of each annotation in its body."""
    updated: tuple[str, ...]
    """The parameters that it assigns, but only with operators such as `+=`."""


def find_uses(function: ast.FunctionDef) -> Uses:
    read: set[str] = set()
    assigned: set[str] = set()
    augmented: set[str] = set()
    inner: set[str] = set()  # of lambdas and generators; each may hide a global used elsewhere
    parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    attributes: set[str] = set()
    imports: dict[str, dict[str, str]] = {"__externals__": {}, "__gtscript__": {}}
    annotations: set[str] = set()
    pending: list[ast.AST] = [*function.body]
    for node in pending:
        if isinstance(node, ast.Name):
            (read if isinstance(node.ctx, ast.Load) else assigned).add(node.id)
        elif isinstance(node, ast.Constant):
            pass
        elif isinstance(node, ast.BinOp):
            pending += (node.left, node.right)
        elif isinstance(node, ast.Subscript):
            pending += (node.value, node.slice)
        elif isinstance(node, ast.Tuple):
            pending += node.elts
        elif isinstance(node, ast.arg):
            inner.add(node.arg)
        elif isinstance(node, ast.comprehension):
            inner.update(each.id for each in ast.walk(node.target) if isinstance(each, ast.Name))
            pending += (node.iter, *node.ifs)
        elif isinstance(node, ast.Attribute):
            if path := dotted(node):
                read.add(path)
            else:
                attributes.add(node.attr)
                pending.append(node.value)
        elif isinstance(node, ast.AugAssign):
            target = node.target
            while isinstance(target, ast.Subscript):
                pending.append(target.slice)
                target = target.value  # type: ignore[assignment]
            augmented.add(dotted(target) or "")
            pending.append(node.value)
        elif isinstance(node, ast.AnnAssign):
            annotations.add(ast.unparse(node.annotation))
            pending += filter(None, (node.target, node.value))
        elif isinstance(node, ast.ImportFrom):
            names = {alias.asname or alias.name: alias.name for alias in node.names}
            imports.get(import_source(node), {}).update(names)
        else:
            pending += ast.iter_child_nodes(node)
    own, paths = parameters | assigned | augmented, []
    for path in sorted(read):
        root, *rest = path.split(".")
        if root in own or root in inner:
            attributes.update(rest)
        if root not in own:
            paths.append(path)
    return Uses(
        tuple(paths),
        frozenset(attributes),
        imports["__externals__"],
        frozenset(imports["__gtscript__"]),
        tuple(sorted(annotations)),
        tuple(sorted(augmented & parameters - assigned)),
    )
