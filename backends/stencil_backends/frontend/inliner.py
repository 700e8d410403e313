"""The statements of a computation, with each call of a helper replaced by the helper's body."""

import ast
import inspect
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from stencil_backends.contract import ir
from stencil_backends.contract.definition import Constant, Definition, FieldType, Helper, Partial
from stencil_backends.contract.errors import SourceError
from stencil_backends.contract.syntax import import_source, statements
from stencil_backends.frontend import assignments, clauses, loops, values
from stencil_backends.frontend.expressions import Evaluator
from stencil_backends.frontend.operands import (
    CALLABLES,
    Closure,
    Mistake,
    Operand,
    Tensor,
    describe,
    is_number,
    known_truth,
)
from stencil_backends.frontend.output import InRegions, Output
from stencil_backends.frontend.scopes import Code, Scope, assigned_in, signature_of

MAX_CALL_DEPTH = 200
_MANY_CALLS = 1000
_SMALL = 16
"""An argument of up to this many constants, scalars and operators gets no temporary."""

_REWRITES: dict[type, str] = {
    ast.Break: "GTScript has no `break`. Put what ends the loop in a `while`'s condition.",
    ast.Continue: "GTScript has no `continue`. Put the rest of the pass under an `if`.",
    ast.Assert: "GTScript has no `assert`. For constants, use compile_assert(...).",
    ast.FunctionDef: "A function cannot be defined here. Define it outside, or use a lambda.",
    ast.Match: "GTScript has no `match`. Use `if` and `elif`.",
    ast.Import: "Nothing can be imported here. Import it at the top of the module.",
}


class Inliner:
    """`check_size` is called once, if the calls of helpers become many."""

    def __init__(
        self,
        definition: Definition,
        codes: Sequence[Code],
        output: Output,
        check_size: Callable[[], None] = lambda: None,
    ) -> None:
        self._check_size = check_size
        self.output = output
        self.evaluator = Evaluator(definition, output, self._inline)
        self._codes = codes
        self._active: list[Hashable] = []
        self._calls = 0

    @contextmanager
    def at(self, node: ast.stmt, scope: Scope) -> Iterator[None]:
        """What is added or found wrong meanwhile belongs to this statement."""
        outer, self.output.site = self.output.site, scope.site(node)
        scope.statement = node
        try:
            self.output.count()
            yield
        except Mistake as mistake:
            raise SourceError(str(mistake), self.output.site) from None
        self.output.site = outer

    def run(self, body: Sequence[ast.stmt], scope: Scope) -> Operand | None:
        """Adds these statements to the output, and gives what they return, if anything."""
        for place, node in enumerate(body):
            with self.at(node, scope):
                if isinstance(node, ast.Return):
                    if not scope.calls:
                        raise Mistake("A stencil returns nothing. Assign to a field parameter.")
                    return self.evaluator.evaluate(node.value or ast.Constant(None), scope)
                if isinstance(node, ast.If) and scope.calls and _returns(node):
                    return self._if(node, scope, body[place + 1 :])
                self._statement(node, scope)
        return None

    def run_in_regions(self, call: ast.Call, body: Sequence[ast.stmt], scope: Scope) -> None:
        first, *others = clauses.horizontal(call, self.evaluator, scope)
        with self.output.body() as inside:
            self._run_to_end(body, scope)
        if inside:
            self.output.add(InRegions(first, tuple(inside), self.output.site, tuple(others)))

    def passes(self, node: ast.For, scope: Scope) -> Iterator[None]:
        """Computes the items of a `for` at once, and then sets its variables for each pass."""
        items = self.evaluator.items(node.iter, scope)
        items = tuple(self._argument("item", item) for item in items)
        items = loops.as_at_the_start(node, items, scope, self.output)
        return loops.passes(node, items, scope, self.output)

    def run_inert(self, node: ast.stmt, scope: Scope) -> bool:
        """Runs a statement if it is one of those that compute nothing, and says whether it was."""
        match node:
            case ast.ImportFrom() if import_source(node) not in ("__externals__", "__gtscript__"):
                raise Mistake("Only __externals__ and __gtscript__ can be imported from here.")
            case ast.Expr(value) if self.evaluator.evaluate(value, scope) != Constant(None):
                raise Mistake("This value is not used. Assign it to a field or a temporary.")
        return isinstance(node, ast.ImportFrom | ast.Expr | ast.Pass)

    def _statement(self, node: ast.stmt, scope: Scope) -> None:
        match node:
            case ast.Assign([target], value):
                self._assign(target, value, scope)
            case ast.Assign():
                raise Mistake("An assignment has one `=`. Write a statement for each target.")
            case ast.AugAssign(target, op, value):
                self._assign(target, ast.BinOp(target, op, value), scope)
            case ast.AnnAssign():
                assignments.declare(scope, node, self.output)
                if node.value is not None:
                    self._assign(node.target, node.value, scope)
            case ast.If():
                self._if(node, scope, ())
            case ast.While():
                self._while(node, scope)
            case ast.For():
                for _ in self.passes(node, scope):
                    self._run_to_end(node.body, scope)
            case ast.With():
                given = clauses.read_clauses(node, self.evaluator, scope)
                if list(given) != ["horizontal"]:
                    raise Mistake(
                        "A computation or an interval cannot start here. They nest only as "
                        "`with computation(...):` around nothing but `with interval(...):` blocks."
                    )
                self.run_in_regions(given["horizontal"], node.body, scope)
            case _ if not self.run_inert(node, scope):
                raise Mistake(_REWRITES.get(type(node), "GTScript cannot express this statement."))

    def _assign(self, target: ast.expr, node: ast.expr, scope: Scope) -> None:
        calls = self._calls
        value = self.evaluator.evaluate(node, scope)
        assignments.assign(self.evaluator, scope, target, value, from_helper=self._calls > calls)

    def _condition(self, node: ast.expr, scope: Scope) -> ir.Expr:
        test = values.truth(self.evaluator.evaluate(node, scope), self.output)
        return values.single(test, self.output)

    def _if(self, node: ast.If, scope: Scope, rest: Sequence[ast.stmt]) -> Operand | None:
        """`rest` follows the `if`, and runs in each branch that has not returned."""
        output = self.output
        test = values.truth(self.evaluator.evaluate(node.test, scope), output)
        holds = known_truth(test, output, roughly=False)
        if isinstance(test, Constant) or output.leaves_unread(holds):
            return self.run([*(node.body if holds else node.orelse), *rest], scope)
        condition = output.settle(values.single(test, output))
        branches, results, target = [], [], None
        for body in (node.body, node.orelse):
            with output.body() as inside:
                results.append(self.run([*body, *rest], self._fork(scope) if rest else scope))
                if results[-1] is not None:
                    target = self._merge(results[-1], target)
            branches.append(inside)
        if results.count(None) == 1:
            raise Mistake("The helper returns a value in only one branch of this `if`.")
        then, otherwise = map(tuple, branches)
        output.add(*ir.unless_empty(ir.If(condition, then, otherwise, output.site)))
        return target

    def _fork(self, scope: Scope) -> Scope:
        """For a branch that runs to the helper's end."""
        variables, looped = dict(scope.variables), set(scope.looped)
        return replace(scope, variables=variables, looped=looped, depth=self.output.depth)

    def _merge(self, value: Operand, target: Operand | None) -> Operand:
        """Assigns what a branch returns to the temporaries that all branches share."""
        if isinstance(value, tuple):
            targets = (None,) * len(value) if target is None else target
            if isinstance(targets, tuple) and len(targets) == len(value):
                return tuple(self._merge(*pair) for pair in zip(value, targets, strict=True))
        elif isinstance(target := target or self.output.temporary("result"), ir.Ref):
            self.output.assign(target, values.single(value, self.output))
            return target
        raise Mistake("The branches of this `if` return different numbers of values.")

    def _while(self, node: ast.While, scope: Scope) -> None:
        output = self.output
        if node.orelse:
            raise Mistake("A `while` has no `else` in GTScript. Put those statements after it.")
        self.forget_assigned(node, scope)
        with output.aside() as preparation:
            condition = output.settle(self._condition(node.test, scope))
        output.add(*preparation)
        # If the condition took statements to compute, each pass ends with them again.
        flag = output.store("again", condition) if preparation else None
        with output.body() as inside:
            self._run_to_end(node.body, scope)
            if flag is not None:
                output.assign(flag, self._condition(node.test, scope))
        if inside:
            output.add(ir.While(flag or condition, tuple(inside), output.site))

    def forget_assigned(self, node: ast.stmt, scope: Scope) -> None:
        """For statements that repeat: on a later pass, what they assign is no constant."""
        assigned = (scope.variables.get(name) for name in assigned_in(node))
        names = [each.name for each in assigned if isinstance(each, ir.Ref)]
        self.output.forget(None if self.evaluator.has_side_effects else names)
        loops.forget_items(assigned_in(node), scope)

    def _run_to_end(self, body: Sequence[ast.stmt], scope: Scope) -> None:
        if self.run(body, scope) is not None:
            raise Mistake("A helper cannot return from inside a loop or a region. Return after it.")

    def _inline(
        self, callee: Operand, args: Sequence[Operand], keywords: Mapping[str, Operand]
    ) -> Operand:
        self._calls += 1
        if self._calls == _MANY_CALLS:
            self._check_size()
        caller = self.output.site.chain
        if isinstance(callee, Closure):
            outer: Scope = callee.scope
            scope = Scope(outer.code, caller, dict(outer.variables), self.output.depth)
            signature = signature_of(callee.node.args, set(callee.defaults))
            given = _bind("lambda", signature, callee.defaults, args, keywords)
            body: list[ast.stmt] = [ast.copy_location(ast.Return(callee.node.body), callee.node)]
            assigned: frozenset[str] = frozenset()
        elif isinstance(callee, Helper):
            code = self._codes[callee.index]
            scope = Scope(code, caller, depth=self.output.depth)
            given = _bind(code.node.name, code.signature, code.defaults, args, keywords)
            shared = {name for name in code.shared if isinstance(given[name], ir.Ref)}
            body, assigned = code.node.body, code.assigned - shared
        else:
            raise Mistake(f"Found {describe(callee)} where a function is needed.")
        with self._entered(callee, given):
            for name, value in given.items():
                self._pass(scope, name, value, name in assigned)
            result = self.run(body, scope)
        if result is None:
            raise Mistake("The helper returns nothing. Return its results, and assign them here.")
        return result

    @contextmanager
    def _entered(self, callee: Operand, given: Mapping[str, Operand]) -> Iterator[None]:
        # One method of two objects, or one helper given other helpers, is no recursion.
        call = (callee, *(value for value in given.values() if isinstance(value, CALLABLES)))
        if call in self._active:
            raise Mistake("This call is a recursion, which cannot be inlined. Use a `while` loop.")
        if len(self._active) >= MAX_CALL_DEPTH:
            raise Mistake(f"Calls nest more than {MAX_CALL_DEPTH} deep, as in a recursion.")
        self._active.append(call)
        yield
        self._active.pop()

    def _pass(self, scope: Scope, name: str, value: Operand, assigned: bool) -> None:
        """A helper that assigns to a parameter changes its own copy."""
        output = self.output
        if not assigned or not is_number(value):
            scope.variables[name] = self._argument(name, value)
        elif isinstance(value := values.numeric(value, output), Tensor):
            hint = FieldType(ir.UNTYPED, data_dims=value.shape)
            output.variable(scope, name, hint)
            assignments.assign(self.evaluator, scope, ast.Name(name), value, from_helper=False)
        else:
            scope.variables[name] = output.store(name, value)

    def _argument(self, name: str, value: Operand) -> Operand:
        """Fields, constants and scalars stay what they are. Anything else is computed once."""
        if isinstance(value, tuple):
            return tuple(self._argument(name, item) for item in value)
        if isinstance(value, Tensor):
            return Tensor(value.shape, self._argument(name, value.items))  # type: ignore[arg-type]
        if not isinstance(value, ir.Call):
            return value
        for count, node in enumerate(ir.walk(value)):
            if count >= _SMALL or isinstance(node, ir.Ref):
                return self.output.store(name, value)
        return value


class Estimator(Inliner):
    """Finds the size of a stencil quickly, even if its helpers fan out. Its output is no use.

    A call like an earlier one is not inlined again, only counted.
    """

    def __init__(self, definition: Definition, codes: Sequence[Code], output: Output) -> None:
        super().__init__(definition, codes, output)
        self._seen: dict[Hashable, tuple[int, Operand]] = {}

    def _inline(
        self, callee: Operand, args: Sequence[Operand], keywords: Mapping[str, Operand]
    ) -> Operand:
        given = (*args, *keywords.values())
        key = (callee, *keywords, *(None if _varies(value) else value for value in given))
        if key in self._seen:
            self.output.count(self._seen[key][0])
        else:
            before = self.output.size
            result = super()._inline(callee, args, keywords)
            self._seen[key] = (self.output.size - before, self._argument("result", result))
        return self._seen[key][1]


def _varies(value: Operand) -> bool:
    return isinstance(value, ir.Ref | ir.Call | Tensor | tuple)


def _bind(
    name: str,
    signature: inspect.Signature,
    defaults: Mapping[str, Operand],
    args: Sequence[Operand],
    keywords: Mapping[str, Operand],
) -> dict[str, Operand]:
    try:
        given = signature.bind(*args, **keywords).arguments
    except TypeError as error:
        takes = ", ".join(signature.parameters)
        raise Mistake(f"The call does not fit {name}({takes}): {error}.") from error
    for key, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            given[key] = Partial(Constant(None), (), tuple(given.get(key, {}).items()))
        elif key not in given:
            given[key] = defaults.get(key, ())
    return given


def _returns(node: ast.stmt) -> bool:
    return any(isinstance(inner, ast.Return) for inner in statements(node))
