"""A stencil's own body, down to its intervals, with every helper and constant inlined."""

import ast
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from stencil_backends.contract import ir
from stencil_backends.contract.definition import Definition
from stencil_backends.contract.errors import Site, SourceError
from stencil_backends.contract.geometry import BOTTOM, TOP, Bound
from stencil_backends.frontend import assignments, clauses
from stencil_backends.frontend.inliner import Estimator, Inliner
from stencil_backends.frontend.operands import Mistake, known_truth
from stencil_backends.frontend.output import MAX_STATEMENTS, TOO_LARGE, InRegions, Output
from stencil_backends.frontend.scopes import Code, Scope, assigned_in
from stencil_backends.frontend.shifting import shift_locals

_OUTSIDE = (
    "This statement is outside any interval. "
    "Put it inside `with computation(PARALLEL), interval(...):`."
)


def read_stencil(definition: Definition, output: Output) -> ir.Stencil:
    """`output` is new, and is left with what else the reading has found."""
    for parameter in definition.parameters:
        if parameter.kind == "callable":
            raise SourceError(f"No helper is bound to its parameter '{parameter.name}'.", Site())
    if len(definition.origins[0].spans) > MAX_STATEMENTS:
        raise SourceError(TOO_LARGE, Site())
    codes = [Code(*entry) for entry in enumerate(definition.functions)]
    root = codes[0]
    output.reserved = root.assigned | set(root.signature.parameters)

    def check_size() -> None:
        try:
            draft = Output(definition, settles=output.settles)
            _run(definition, root, Estimator(definition, codes, draft))
        except SourceError as error:
            if error.message == TOO_LARGE:  # other mistakes are for the real pass to find
                raise

    blocks = _run(definition, root, Inliner(definition, codes, output, check_size))
    scalars = (ir.Scalar(p.name, p.dtype) for p in definition.parameters if p.kind == "scalar")
    return ir.Stencil(
        name=definition.name,
        fields=_fields(definition, root, output),
        scalars=tuple(scalars),
        temporaries=tuple(v for v in output.variables.values() if v.name not in output.fields),
        blocks=tuple(blocks),
        float_type=definition.float_type,
        int_type=definition.int_type,
        located=output.located,
        extended=output.located or definition.vertical_extents,
    )


def _run(definition: Definition, root: Code, inliner: Inliner) -> list[ir.Block]:
    scope = Scope(root, variables=dict(definition.bound), depth=1)
    for p in definition.parameters:
        scope.variables[p.name] = ir.Ref(p.name) if p.kind == "field" else ir.Scalar(p.name)
    return _TopLevel(inliner, scope).run()


def _fields(definition: Definition, root: Code, output: Output) -> tuple[ir.Variable, ...]:
    return tuple(
        replace(output.variables[p.name], optional=p.default is None or root.mentions(p.name))
        for p in definition.parameters
        if p.kind == "field"
    )


class _TopLevel:
    def __init__(self, inliner: Inliner, scope: Scope) -> None:
        self._inliner, self._scope = inliner, scope
        self._evaluator, self._output = inliner.evaluator, inliner.output
        self._blocks: list[ir.Block] = []
        self._constants: set[str] = set()
        """The temporaries that held one at the end of the last block."""

    def run(self) -> list[ir.Block]:
        for node in self._live(self._scope.code.node.body):
            with self._inliner.at(node, self._scope):
                if isinstance(node, ast.AnnAssign):
                    self._declaration(node)
                elif isinstance(node, ast.With):
                    self._computation(node)
                elif isinstance(node, ast.Assign):
                    self._constant(node)
                elif isinstance(node, ast.Return) and node.value is None:
                    break
                elif isinstance(node, ast.Return | ast.FunctionDef | ast.Import):
                    self._inliner.run([node], self._scope)  # says what is wrong with it
                else:
                    raise Mistake(_OUTSIDE)
        return self._blocks

    def _live(self, body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
        """The statements that constant conditions and loops leave, less those without effect."""
        for node in body:
            with self._inliner.at(node, self._scope):
                if self._inliner.run_inert(node, self._scope):
                    continue
                if isinstance(node, ast.If):
                    yield from self._live(self._branch(node))
                elif isinstance(node, ast.For):
                    for _ in self._passes(node):
                        yield from self._live(node.body)
                else:
                    yield node

    def _passes(self, node: ast.For) -> Iterator[None]:
        """Items that take statements are computed on all levels, before the loop's intervals."""
        output = self._output
        order, output.order = output.order, ir.Order.PARALLEL
        with output.body(everywhere=True) as inside:
            passes = self._inliner.passes(node, self._scope)
        self._add(inside, BOTTOM, TOP)
        output.order = order
        return passes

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
        with output.body(everywhere=True) as inside:
            self._inliner.run([node], self._scope)
        self._add(inside, BOTTOM, Bound(False, 1) if is_plane else TOP)

    def _constant(self, node: ast.Assign) -> None:
        """`reach = 2` names a constant for all the computations that follow."""
        output = self._output
        output.order = ir.Order.PARALLEL
        if not output.fields.isdisjoint(assigned_in(node)):
            raise Mistake(_OUTSIDE)
        with output.body(everywhere=True) as inside:
            self._inliner.run([node], self._scope)
        for statement in inside:
            target = statement.target if isinstance(statement, ir.Assign) else None
            if target is None or output.with_constants(target) == target:
                raise Mistake(_OUTSIDE)
        self._add(inside, BOTTOM, TOP)

    def _computation(self, node: ast.With) -> None:
        given = clauses.read_clauses(node, self._evaluator, self._scope)
        if "computation" not in given:
            raise Mistake("An interval or a region belongs in `with computation(...)`.")
        output = self._output
        output.order = clauses.order(given.pop("computation"), self._evaluator, self._scope)
        if "interval" in given:
            self._interval(node, given)
            return
        own_blocks: list[ir.Block] = []
        for inner in self._live(node.body):
            with self._inliner.at(inner, self._scope):
                own = {}
                if isinstance(inner, ast.With):
                    own = clauses.read_clauses(inner, self._evaluator, self._scope)
                if not isinstance(inner, ast.With) or "interval" not in own:
                    raise Mistake(_OUTSIDE)
                if own.keys() & {"computation", *given}:
                    raise Mistake("This repeats a clause of the `with` around it.")
                first = len(self._blocks)
                self._interval(inner, given | own)
                own_blocks += self._blocks[first:]
        _check_order(own_blocks)

    def _interval(self, node: ast.With, given: dict[str, ast.Call]) -> None:
        bounds = clauses.interval(given["interval"], self._evaluator, self._scope)
        if self._output.order is not ir.Order.PARALLEL:
            self._inliner.forget_assigned(node, self._scope)
        with self._output.body(everywhere=bounds == (BOTTOM, TOP)) as inside:
            if "horizontal" in given:
                self._inliner.run_in_regions(given["horizontal"], node.body, self._scope)
            else:
                self._inliner.run(node.body, self._scope)
        if bounds != (BOTTOM, TOP):
            self._output.forget(ir.written(tuple(inside)))
        self._add(inside, *bounds)

    def _add(self, body: list[ir.Statement], start: Bound | ir.Expr, stop: Bound | ir.Expr) -> None:
        output = self._output
        if body:
            is_ragged = isinstance(start, ir.Ref) or isinstance(stop, ir.Ref)
            shifted = shift_locals(tuple(body), output, self._constants, is_ragged=is_ragged)
            separate = _one_by_one(shifted)
            self._blocks.append(ir.Block(output.order, start, stop, separate, output.site))
        self._constants = output.constant_names


def _check_order(blocks: Sequence[ir.Block]) -> None:
    """For the intervals of one computation. Nothing can be said if a call gives a bound."""
    spans = [
        (block.start, block.stop)
        for block in blocks
        if isinstance(block.start, Bound) and isinstance(block.stop, Bound)
    ]
    if not spans or len(spans) < len(blocks) or any(start >= stop for start, stop in spans):
        return
    upwards = spans[::-1] if blocks[0].order is ir.Order.BACKWARD else spans
    for (start, stop), (next_start, _) in itertools.pairwise(upwards):
        if next_start < start:
            raise Mistake(
                "Intervals must be specified in order of execution: from the bottom up, or from "
                "the top down in a BACKWARD computation."
            )
        if next_start < stop:
            raise Mistake(
                "Overlapping intervals detected. To visit a level twice, start another computation."
            )


def _one_by_one(body: tuple[ir.Statement, ...]) -> tuple[ir.Statement, ...]:
    """`body` with a statement for each region of a `with`."""
    result: list[ir.Statement] = []
    for statement in body:
        if isinstance(statement, InRegions):
            inside = _one_by_one(statement.body)
            regions = (statement.region, *statement.others)
            result += (ir.Horizontal(region, inside, statement.site) for region in regions)
        else:
            result.append(ir.map_bodies(statement, _one_by_one))
    return tuple(result)
