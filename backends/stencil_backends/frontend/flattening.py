"""From a definition to one flat function: no helpers, no externals, one statement to a line."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from stencil_backends.contract import ir
from stencil_backends.contract.definition import Definition
from stencil_backends.contract.errors import Site, SourceError
from stencil_backends.frontend import assignments, clauses, syntax
from stencil_backends.frontend.inliner import Estimator, Inliner
from stencil_backends.frontend.operands import Mistake, known_truth
from stencil_backends.frontend.output import MAX_STATEMENTS, TOO_LARGE, Output
from stencil_backends.frontend.scopes import Code, Scope
from stencil_backends.frontend.shifting import shift_locals

_OUTSIDE = (
    "This statement is outside any interval. "
    "Put it inside `with computation(PARALLEL), interval(...):`."
)


@dataclass(frozen=True)
class Flat:
    computations: list[ast.stmt]
    sites: list[Site]
    """By the `lineno` of each statement."""
    variables: dict[str, ir.Variable]
    """The field parameters and the temporaries."""
    spellings: dict[str, str]
    """What `computations` calls each variable and each scalar."""


def flatten(definition: Definition) -> Flat:
    for parameter in definition.parameters:
        if parameter.kind == "callable":
            raise SourceError(f"No helper is bound to its parameter '{parameter.name}'.", Site())
    if len(definition.origins[0].spans) > MAX_STATEMENTS:
        raise SourceError(TOO_LARGE, Site())
    codes = [Code(*entry) for entry in enumerate(definition.functions)]
    root = codes[0]
    reserved = root.assigned | set(root.signature.parameters)

    def check_size() -> None:
        try:
            _run(definition, root, Estimator(definition, codes, Output(definition, reserved)))
        except SourceError as error:
            if error.message == TOO_LARGE:  # other mistakes are for the real pass to find
                raise

    output = Output(definition, reserved)
    computations = _run(definition, root, Inliner(definition, codes, output, check_size))
    spellings = {name: output.writer.spell(name) for name in output.variables}
    variables = _with_optional(definition, root, output.variables)
    return Flat(computations, output.sites, variables, output.writer.spellings | spellings)


def _run(definition: Definition, root: Code, inliner: Inliner) -> list[ast.stmt]:
    scope = Scope(root, variables=dict(definition.bound), depth=1)
    for p in definition.parameters:
        scope.variables[p.name] = ir.Ref(p.name) if p.kind == "field" else ir.Scalar(p.name)
    return _TopLevel(inliner, scope).run()


def _with_optional(
    definition: Definition, root: Code, variables: dict[str, ir.Variable]
) -> dict[str, ir.Variable]:
    named = {node.id for node in ast.walk(root.node) if isinstance(node, ast.Name)}
    return variables | {
        p.name: replace(variables[p.name], optional=True)
        for p in definition.parameters
        if p.kind == "field" and (p.default is None or p.name in named)
    }


class _TopLevel:
    """The stencil's own body, down to its intervals."""

    def __init__(self, inliner: Inliner, scope: Scope) -> None:
        self._inliner, self._scope = inliner, scope
        self._evaluator, self._output = inliner.evaluator, inliner.output
        self._blocks: list[ast.stmt] = []

    def run(self) -> list[ast.stmt]:
        for node in self._live(self._scope.code.node.body):
            with self._inliner.at(node, self._scope):
                if isinstance(node, ast.AnnAssign):
                    self._declaration(node)
                elif isinstance(node, ast.With):
                    self._computation(node)
                elif isinstance(node, ast.Return) and node.value is None:
                    break
                elif isinstance(node, ast.Return | ast.For | ast.FunctionDef | ast.Import):
                    self._inliner.run([node], self._scope)  # says what is wrong with it
                else:
                    raise Mistake(_OUTSIDE)
        return self._blocks

    def _live(self, body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
        """The statements that constant conditions leave, less those that compute nothing."""
        for node in body:
            with self._inliner.at(node, self._scope):
                if self._inliner.run_inert(node, self._scope):
                    continue
                branch = self._branch(node) if isinstance(node, ast.If) else None
            if branch is None:
                yield node
            else:
                yield from self._live(branch)

    def _branch(self, node: ast.If) -> list[ast.stmt]:
        holds = known_truth(self._evaluator.evaluate(node.test, self._scope), self._output)
        if holds is None:
            raise Mistake(
                "Outside an interval, a condition must follow from constants and externals. "
                "Move the `if` inside `with computation(...), interval(...):`."
            )
        return node.body if holds else node.orelse

    def _declaration(self, node: ast.AnnAssign) -> None:
        """`t: Field[IJK, float] = 0` sets a temporary on all levels."""
        output = self._output
        assignments.declare(self._scope, node, output)
        if node.value is None:
            return
        target = self._evaluator.evaluate(node.target, self._scope)
        is_plane = isinstance(target, ir.Ref) and output.variables[target.name].axes == "IJ"
        output.order = ir.Order.FORWARD if is_plane else ir.Order.PARALLEL
        with output.body() as inside:
            self._inliner.run([node], self._scope)
        self._add(
            shift_locals(tuple(inside), output),
            [syntax.constant(0), syntax.constant(1 if is_plane else None)],
        )

    def _computation(self, node: ast.With) -> None:
        given = clauses.read_clauses(node, self._evaluator, self._scope)
        if "computation" not in given:
            raise Mistake("An interval or a region belongs in `with computation(...)`.")
        output = self._output
        output.order = clauses.order(given.pop("computation"), self._evaluator, self._scope)
        if "interval" in given:
            self._interval(node, given)
            return
        first = len(self._blocks)
        for inner in self._live(node.body):
            with self._inliner.at(inner, self._scope):
                own = {}
                if isinstance(inner, ast.With):
                    own = clauses.read_clauses(inner, self._evaluator, self._scope)
                if not isinstance(inner, ast.With) or "interval" not in own:
                    raise Mistake(_OUTSIDE)
                if own.keys() & {"computation", *given}:
                    raise Mistake("This repeats a clause of the `with` around it.")
                self._interval(inner, given | own)
        self._blocks[first:] = self._grouped(self._blocks[first:])

    def _interval(self, node: ast.With, given: dict[str, ast.Call]) -> None:
        bounds = clauses.interval(given["interval"], self._evaluator, self._scope)
        known = len(self._output.variables)
        with self._output.body() as inside:
            if "horizontal" in given:
                self._inliner.run_in_regions(given["horizontal"], node.body, self._scope)
            else:
                self._inliner.run(node.body, self._scope)
        match shifted := shift_locals(tuple(inside), self._output):
            # In the interval's own `with`, gt4py lets a region read more, but declare nothing.
            case [syntax.InRegions(body=body, clause=clause)] if "horizontal" in given:
                if len(self._output.variables) == known:
                    return self._add(body, bounds, [clause])
        return self._add(shifted, bounds)

    def _add(
        self,
        body: Sequence[ir.Statement],
        bounds: list[ast.expr],
        regions: Sequence[ast.withitem] = (),
    ) -> None:
        output = self._output
        order = syntax.call("computation", syntax.word(output.order.name))
        items = [ast.withitem(order), ast.withitem(syntax.call("interval", *bounds)), *regions]
        if body:
            self._blocks.append(output.numbered(ast.With(items, output.written(body)), output.site))

    def _grouped(self, blocks: list[ast.stmt]) -> list[ast.stmt]:
        """Nests intervals under their computation again, so that gt4py checks their order."""
        intervals = [block for block in blocks if isinstance(block, ast.With)]
        bounds = (b for block in intervals for b in block.items[1].context_expr.args)  # type: ignore[attr-defined]
        if len(intervals) < 2 or not all(isinstance(bound, ast.Constant) for bound in bounds):
            return blocks
        orders = [block.items.pop(0) for block in intervals]
        return [self._output.numbered(ast.With(orders[:1], blocks), self._output.site)]
