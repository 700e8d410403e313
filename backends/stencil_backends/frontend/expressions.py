"""Evaluates the source's expressions to operands."""

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from stencil_backends.contract import ir
from stencil_backends.contract.definition import (
    UNDEFINED,
    Constant,
    Definition,
    Edge,
    Partial,
    Record,
    Unusable,
    Word,
)
from stencil_backends.contract.errors import spelt_alike
from stencil_backends.contract.syntax import dotted
from stencil_backends.contract.vocabulary import BUILT_IN
from stencil_backends.frontend import access, sequences, tensors, values
from stencil_backends.frontend.operands import (
    CALLABLES,
    Closure,
    Mistake,
    Operand,
    Tensor,
    as_axis,
    describe,
    known_integer,
    known_truth,
)
from stencil_backends.frontend.output import Output
from stencil_backends.frontend.scopes import Scope, assigned_in
from stencil_backends.frontend.words import TAKE_LISTS, call_word

Inline: TypeAlias = Callable[[Operand, Sequence[Operand], Mapping[str, Operand]], Operand]

_NOT_GTSCRIPT: dict[type, str] = {
    ast.List: "a list. Use a tuple, or a temporary with data dimensions",
    ast.ListComp: "a list. Write tuple(... for ...)",
    ast.Dict: "a dict. Use separate names",
    ast.JoinedStr: "an f-string",
    ast.NamedExpr: "the operator :=. Assign in a statement of its own",
    ast.Slice: "a slice. Offsets are single integers, as in a[1, 0, 0]",
}


class Evaluator:
    """Calls of helpers go to `inline`, which may add statements to the output."""

    def __init__(self, definition: Definition, output: Output, inline: Inline) -> None:
        self.output = output
        self._inline, self._origins = inline, definition.origins
        self._records = [dict(record) for record in definition.records]
        self.has_side_effects = any(function.shared for function in definition.functions)
        self._optional = {p.name for p in definition.parameters if p.default is None}

    def evaluate(self, node: ast.expr, scope: Scope) -> Operand:
        output = self.output
        match node:
            case ast.Name(name):
                return self._lookup(name, scope)
            case ast.BinOp(left, op, right):
                first = self.evaluate(left, scope)
                return values.binary(op, first, self.evaluate(right, scope), output)
            case ast.Constant(int() | float() as number):
                return output.literal(number)
            case ast.Subscript():
                return self._subscript(node, scope)
            case ast.Call():
                return self._call(node, scope)
            case ast.UnaryOp(sign, operand):
                return values.unary(sign, self.evaluate(operand, scope), output)
            case ast.Compare():
                return self._compare(node, scope)
            case ast.BoolOp():
                return self._logical(node, scope)
            case ast.IfExp():
                return self._choose(node, scope)
            case ast.Attribute():
                return self._attribute(node, scope)
            case ast.Tuple(items):
                return self._sequence(items, scope, self.evaluate)
            case ast.GeneratorExp(element, clauses):
                inner = replace(scope, variables=dict(scope.variables))
                return tuple(self._generated(element, clauses, inner))
            case ast.Constant(str() | None as text):
                return Constant(text)
            case ast.Lambda(args):
                names = [arg.arg for arg in (*args.posonlyargs, *args.args)]
                given = zip(names[::-1], args.defaults[::-1], strict=False)
                return Closure(node, scope, {k: self.evaluate(v, scope) for k, v in given})
        what = _NOT_GTSCRIPT.get(type(node), f"`{ast.unparse(node)}`")
        raise Mistake(f"GTScript cannot express {what}.")

    def callee(self, node: ast.expr, scope: Scope) -> Operand:
        """A number called `gamma` does not hide the function of that name, as in gt4py."""
        if isinstance(node, ast.Name) and node.id in BUILT_IN:
            value = scope.variables.get(node.id) or scope.code.names.get(node.id, Constant(None))
            is_object = isinstance(value, Record) and "__call__" not in self._records[value.index]
            if is_object or not isinstance(value, (*CALLABLES, Unusable)):
                return BUILT_IN[node.id]
        return self.evaluate(node, scope)

    def call(
        self, callee: Operand, args: Sequence[Operand], keywords: Mapping[str, Operand]
    ) -> Operand:
        if isinstance(callee, Word):
            return call_word(
                callee.name, args, keywords, self.output, lambda f, xs: self.call(f, xs, {})
            )
        if isinstance(callee, Partial):
            function = values.usable(callee.function, "The partial's function", self.output)
            return self.call(function, (*callee.args, *args), {**dict(callee.keywords), **keywords})
        if isinstance(callee, Record) and "__call__" in self._records[callee.index]:
            return self.call(self._member(callee, "__call__", "__call__"), args, keywords)
        return self._as_of_now(self._inline(callee, args, keywords), "result")

    def _as_of_now(self, value: Operand, label: str) -> Operand:
        """An expression can wait to be computed, unless some helper changes its caller's data."""
        if not self.has_side_effects:
            return value
        if isinstance(value, tuple):
            return tuple(self._as_of_now(item, label) for item in value)
        if not isinstance(value, ir.Ref | ir.Call) or ir.is_uniform(value):
            return value
        if isinstance(value, ir.Ref) and self.output.variables[value.name].data_dims:
            return self.output.store(label, value) if value.index else value
        return self.output.store(label, value)

    def _argument(self, node: ast.expr, scope: Scope) -> Operand:
        value = self.evaluate(node, scope)
        return value if isinstance(node, ast.Name) else self._as_of_now(value, "argument")

    def _lookup(self, path: str, scope: Scope) -> Operand:
        if path in scope.variables:
            return values.usable(scope.variables[path], path, self.output)
        name = path.partition(".")[0]
        captured = scope.code.names.get(path, UNDEFINED)
        if captured != UNDEFINED:
            return values.usable(captured, path, self.output)
        if name not in scope.code.assigned:
            raise Mistake(_undefined(name, scope, self._origins[scope.code.index].alike))
        # As in gt4py: a sweep may define a temporary by its own value on the level before.
        if path in assigned_in(scope.statement):
            return self.output.variable(scope, name)
        raise Mistake(f"'{name}' is read before anything is assigned to it.")

    def _attribute(self, node: ast.Attribute, scope: Scope) -> Operand:
        path = dotted(node)
        if path is not None and path.partition(".")[0] not in scope.variables:
            return self._lookup(path, scope)
        owner = self.evaluate(node.value, scope)
        if isinstance(owner, Record):
            return self._member(owner, node.attr, path or node.attr)
        if node.attr == "T":
            return tensors.transposed(values.numeric(owner, self.output))
        raise Mistake(f"'{ast.unparse(node.value)}' has no attribute '{node.attr}' in GTScript.")

    def _member(self, record: Record, name: str, path: str) -> Operand:
        if name not in self._records[record.index]:
            raise Mistake(f"'{path}' is not defined: the object has no attribute '{name}'.")
        return values.usable(self._records[record.index][name], path, self.output)

    def _subscript(self, node: ast.Subscript, scope: Scope) -> Operand:
        owner, output = node.value, self.output
        if isinstance(owner, ast.Attribute) and owner.attr == "A":
            base, name = self.evaluate(owner.value, scope), _name(owner.value)
            return access.at_index(base, name, self._entries(node.slice, scope), output)
        base, name = self.evaluate(owner, scope), _name(owner)
        if isinstance(node.slice, ast.Constant) and node.slice.value is Ellipsis:
            return base
        entries = self._entries(node.slice, scope)
        if entries and (isinstance(base, tuple) or (as_axis(base) and len(entries) == 1)):
            return self._item(base, name, entries)
        if isinstance(owner, ast.Subscript) and not self._is_item(owner, scope):
            return access.at_index(base, name, entries, output)
        if not access.by_axis(entries, output) and _mentions_level(node.slice, scope):
            raise Mistake(
                "Offsets are relative to the current point, so K cannot be part of one. Write "
                f"{name}[0, 0, -1] or {name}[K - 1] for the level below, "
                f"{name}[K + 1/2] for half a level up, {name}[0, 0, n] for a computed offset, "
                f"and {name}.at(K=n) for level n."
            )
        moved = access.at_offset(base, name, entries, output, in_helper=bool(scope.calls))
        self._note_recall(owner, moved, scope)
        return moved

    def _note_recall(self, node: ast.expr, value: Operand, scope: Scope) -> None:
        is_own = isinstance(node, ast.Name) and node.id in scope.code.assigned
        if is_own and isinstance(value, ir.Ref) and value.leaves_level:
            self.output.recalled.add(value.name)

    def _is_item(self, node: ast.Subscript, scope: Scope) -> bool:
        owner = node.value
        return isinstance(owner, ast.Name) and isinstance(scope.variables.get(owner.id), tuple)

    def _item(self, base: Operand, name: str, entries: Sequence[Operand]) -> Operand:
        index = known_integer(self.output.with_constants(entries[0]), self.output)
        if (index is None or len(entries) > 1) and as_axis(base):
            raise Mistake(
                f"'{name}' is {describe(base)}, which has no offsets, only ends such as I[0] and "
                "I[-1]. If it is an argument, check their order, as in difference(a, I)."
            )
        if index is None or len(entries) > 1:
            raise Mistake(
                f"Only a constant integer can index '{name}'. "
                "For a computed index, pass a GlobalTable parameter."
            )
        if (axis := as_axis(base)) and not axis.by % 1:
            return Edge(axis.axis, index < 0, index + int(axis.by))
        if not isinstance(base, tuple) or not -len(base) <= index < len(base):
            raise Mistake(f"'{name}' is {describe(base)}, and has no item {index}.")
        return values.usable(base[index], f"{name}[{index}]", self.output)

    def _entries(self, node: ast.expr, scope: Scope) -> tuple[Operand, ...]:
        entries = self.evaluate(node, scope)
        if not isinstance(entries, tuple):
            return (entries,)
        return tuple(values.usable(entry, "An index", self.output) for entry in entries)

    def items(self, node: ast.expr, scope: Scope) -> tuple[Operand, ...]:
        """What a `for` over `node` runs through."""
        return sequences.items_of(self._list(node, scope), self.output)

    def _generated(
        self, element: ast.expr, clauses: Sequence[ast.comprehension], scope: Scope
    ) -> Iterator[Operand]:
        if not clauses:
            self.output.count()
            yield self.evaluate(element, scope)
            return
        items = self.items(clauses[0].iter, scope)
        with self.output.unrolled(len(items)):
            for item in items:
                scope.variables |= sequences.loop_variables(clauses[0].target, item, self.output)
                if all(self._selects(test, scope) for test in clauses[0].ifs):
                    yield from self._generated(element, clauses[1:], scope)

    def _selects(self, test: ast.expr, scope: Scope) -> bool:
        value = self.output.with_constants(self.evaluate(test, scope))
        if (holds := known_truth(value, self.output)) is None:
            raise Mistake(
                "The `if` of a generator must follow from constants. For a condition on fields or "
                "scalars, write `x if condition else 0` as its term."
            )
        return holds

    def _list(self, node: ast.expr, scope: Scope) -> Operand:
        if isinstance(node, ast.ListComp):
            node = ast.GeneratorExp(node.elt, node.generators)
        return self.evaluate(ast.Tuple(node.elts) if isinstance(node, ast.List) else node, scope)

    def _sequence(
        self,
        nodes: Sequence[ast.expr],
        scope: Scope,
        evaluate: Callable[[ast.expr, Scope], Operand],
    ) -> tuple[Operand, ...]:
        items: list[Operand] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                if not isinstance(many := self.evaluate(node.value, scope), tuple):
                    raise Mistake(f"Only a tuple can be unpacked with *, not {describe(many)}.")
                items += (values.usable(item, _name(node.value), self.output) for item in many)
            else:
                items.append(evaluate(node, scope))
        return tuple(items)

    def _call(self, node: ast.Call, scope: Scope) -> Operand:
        match node.func:
            case ast.Attribute(owner, "at") if not _is_captured(node.func, scope):
                return self._at_level(node, owner, scope)
        callee = self.callee(node.func, scope)
        if not isinstance(callee, CALLABLES):
            raise Mistake(f"'{_name(node.func)}' is {describe(callee)}, not a function.")
        evaluate = self._argument
        if isinstance(callee, Word):
            evaluate = self._list if callee.name in TAKE_LISTS else self.evaluate
        args = self._sequence(node.args, scope, evaluate)
        keywords: dict[str, Operand] = {}
        for keyword in node.keywords:
            value = evaluate(keyword.value, scope)
            if keyword.arg is not None:
                keywords[keyword.arg] = value
            elif isinstance(value, Partial) and value.function == Constant(None):
                keywords.update(value.keywords)
            else:
                raise Mistake("Only a helper's own **kwargs can be passed on with **.")
        return self.call(callee, args, keywords)

    def _at_level(self, node: ast.Call, owner: ast.expr, scope: Scope) -> Operand:
        given = {keyword.arg: keyword.value for keyword in node.keywords}
        level, index = given.pop("K", None), given.pop("ddim", ast.List([]))
        if node.args or given or level is None or not isinstance(index, ast.List | ast.Tuple):
            raise Mistake(
                "Absolute K index: Bad syntax. It must be of the form .at(K=...), "
                "or .at(K=..., ddim=[...]) for a field with data dimensions."
            )
        name, output = _name(owner), self.output
        base = access.at_level(
            self.evaluate(owner, scope), name, self.evaluate(level, scope), output
        )
        self._note_recall(owner, base, scope)
        if not index.elts:
            return base
        return access.at_index(base, name, self._sequence(index.elts, scope, self.evaluate), output)

    def _compare(self, node: ast.Compare, scope: Scope) -> Operand:
        left, links = self.evaluate(node.left, scope), []
        for op, comparator in zip(node.ops, node.comparators, strict=True):
            right = self.evaluate(comparator, scope)
            if right == Constant(None) and getattr(left, "name", None) in self._optional:
                raise Mistake(
                    "A stencil is built before it is known which arguments are None. "
                    "Select the code with an external: `if __INLINED(HAS_FIELD):`."
                )
            links.append(values.compare(op, left, right, self.output))
            left = right
        return links[0] if len(links) == 1 else values.logical("and", links, self.output)

    def _logical(self, node: ast.BoolOp, scope: Scope) -> Operand:
        op = "or" if isinstance(node.op, ast.Or) else "and"
        operands = [self.evaluate(node.values[0], scope)]
        for value in node.values[1:]:
            if known_truth(operands[-1], self.output, roughly=False) == (op == "or"):
                break
            so_far = values.logical(op, operands, self.output)
            reached = so_far if op == "and" else values.unary(ast.Not(), so_far, self.output)
            operands = [so_far, self._only_if(reached, value, scope)]
        return values.logical(op, operands, self.output)

    def _choose(self, node: ast.IfExp, scope: Scope) -> Operand:
        test = values.truth(self.evaluate(node.test, scope), self.output)
        # SymPy ends a Piecewise with `x if True else None`.
        holds = known_truth(test, self.output, roughly=False)
        is_choice = isinstance(test, Constant) or isinstance(node.test, ast.Constant)
        if is_choice or self.output.leaves_unread(holds):
            return self.evaluate(node.body if holds else node.orelse, scope)
        then = self._only_if(test, node.body, scope)
        otherwise = self._only_if(values.unary(ast.Not(), test, self.output), node.orelse, scope)
        if isinstance(then, CALLABLES) and (known := known_truth(test, self.output)) is not None:
            return then if known else otherwise
        return self._select(test, then, otherwise)

    def _select(self, test: Operand, then: Operand, otherwise: Operand) -> Operand:
        if isinstance(then, tuple) and isinstance(otherwise, tuple) and len(then) == len(otherwise):
            return tuple(self._select(test, *pair) for pair in zip(then, otherwise, strict=True))
        return values.operate("select", (test, then, otherwise), self.output)

    def _only_if(self, reached: Operand, node: ast.expr, scope: Scope) -> Operand:
        """An operand that Python skips unless `reached`.

        Its helpers can run everywhere, as they change nothing. But a loop in one might never end.
        """
        output = self.output
        with output.aside() as statements:
            value = self.evaluate(node, scope)
        if not any(isinstance(each, ir.While) for each in ir.statements(tuple(statements))):
            output.add(*statements)
            return value
        with output.aside() as rest:
            value = self._held(value)
        # Reading the results where they were not computed would draw a warning.
        for statement in rest:
            if isinstance(statement, ir.Assign):
                output.assign(statement.target, output.literal(False))
        condition = output.settle(values.single(values.truth(reached, output), output))
        output.add(ir.If(condition, (*statements, *rest), (), output.site))
        return value

    def _held(self, value: Operand) -> Operand:
        if isinstance(value, tuple):
            return tuple(map(self._held, value))
        if not isinstance(value, ir.Ref | ir.Call | Tensor):
            return value
        number = values.numeric(value, self.output)
        if isinstance(number, Tensor):
            return Tensor(number.shape, tuple(self.output.store("result", n) for n in number.items))
        return self.output.store("result", number)


def _undefined(name: str, scope: Scope, around: Sequence[str]) -> str:
    if name in ("average", "difference"):
        return f"'{name}' {UNDEFINED.reason} Import it from stencil_dsl.operators."
    known = (each for each, value in scope.code.names.items() if value != UNDEFINED)
    alike = spelt_alike(name, (*BUILT_IN, *around, *known, *scope.variables))
    return f"'{name}' {UNDEFINED.reason}" + f" Did you mean '{alike}'?" * bool(alike)


def _is_captured(node: ast.expr, scope: Scope) -> bool:
    """The variable of a generator or a lambda hides what was captured under its name."""
    path = dotted(node) or ""
    return path in scope.code.names and path.partition(".")[0] not in scope.variables


def _name(node: ast.expr) -> str:
    while isinstance(node, ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ast.unparse(node)


def _mentions_level(node: ast.expr, scope: Scope) -> bool:
    if scope.code.names.get("K") != Word("K"):
        return False
    match node:
        case ast.Name(name):
            return name == "K"
        case ast.Tuple(parts):
            return any(_mentions_level(part, scope) for part in parts)
        case ast.BinOp(left, _, right):
            return _mentions_level(left, scope) or _mentions_level(right, scope)
    return isinstance(node, ast.UnaryOp) and _mentions_level(node.operand, scope)
