"""A slow interpreter of a stencil's source.

Every statement is evaluated on the box and a wide margin around it, and then stored. So a temporary
exists wherever a later statement may read it, and nobody has to work out where that is. Near the
margin's rim values are wrong, and nothing that a stencil needs comes from there.
"""

import ast
import copy
from dataclasses import dataclass, field, replace

import numpy as np

from oracle.arithmetic import Arithmetic, cast, promote, select

MARGIN = 6
"""The furthest, in I and J, that a stencil's results may depend on."""
SPARE_LEVELS = 4
"""The largest constant K offset of a temporary."""

_OPERATORS = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Mod: "%", ast.Pow: "**",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
    ast.And: "and", ast.Or: "or", ast.Not: "not", ast.USub: "neg",
}  # fmt: skip


@dataclass(frozen=True)
class Storage:
    """An array, and the index of the box's first point along each of its `axes`."""

    array: np.ndarray
    axes: str
    origin: tuple[int, ...]
    temporary: bool = False


@dataclass(frozen=True)
class Access:
    name: str
    offsets: dict = field(default_factory=dict)
    """Per axis, an `int` for a constant offset and an array for a computed one."""
    index: tuple = ()


def interpret(source, fields, scalars, domain, arithmetic=None, constants=None):
    """Run the last function of `source`, in place. Returns the names that lost a write.

    The functions before it are its helpers, which may only assign and return. `constants` are the
    values of all other names.
    """
    *helpers, stencil = (n for n in ast.parse(source).body if isinstance(n, ast.FunctionDef))
    machine = _Machine(helpers, fields, domain, arithmetic or Arithmetic(), constants or {})
    machine.values.update({name: np.asarray(value) for name, value in scalars.items()})
    with np.errstate(all="ignore"):
        body = _Simplify(machine.constants).visit(stencil).body
        machine.declare(body)
        machine.run(body)
    return machine.dropped


class _Simplify(ast.NodeTransformer):
    """Spells out `+=`, and picks the branch of each `if __INLINED(...)`."""

    def __init__(self, constants):
        self.constants = constants

    def visit_AugAssign(self, node):
        return ast.Assign([node.target], ast.BinOp(node.target, node.op, node.value))

    def visit_If(self, node):
        self.generic_visit(node)
        if _called(node.test) != "__INLINED":
            return node
        return node.body if _python(node.test.args[0], self.constants) else node.orelse


class _Machine:
    def __init__(self, helpers, fields, domain, arithmetic, constants):
        self.helpers = {helper.name: helper for helper in helpers}
        self.fields = dict(fields)
        self.domain = domain
        self.arithmetic = arithmetic
        self.constants = constants
        self.values = {}
        self.arguments = {}
        """In a helper, each parameter's expression, and the machine that it belongs to."""
        self.dropped = set()
        self.i = np.arange(-MARGIN, domain[0] + MARGIN)[:, None, None]
        self.j = np.arange(-MARGIN, domain[1] + MARGIN)[None, :, None]
        self.k = np.zeros((1, 1, 1), int)
        self.box = (self.i >= 0) & (self.i < domain[0]) & (self.j >= 0) & (self.j < domain[1])

    # Temporaries

    def declare(self, body):
        """Make the temporaries, widening those without a type until all that they get fits."""
        assignments = list(_assignments(body))
        for node in assignments:
            if isinstance(node, ast.AnnAssign):
                self.allocate(node.target.id, *self.annotation(node.annotation))
        untyped = {name for node in assignments for name in _written(node)} - set(self.fields)
        for name in untyped:
            self.allocate(name, "bool")
        widened = True
        while widened:
            widened = False
            for node in assignments:
                for name, value in zip(_written(node), self.results(node.value), strict=True):
                    dtype = self.fields[name].array.dtype
                    if name in untyped and promote(dtype, value.dtype) != dtype:
                        self.allocate(name, value.dtype)
                        widened = True

    def annotation(self, node):
        """The dtype, axes and data dimensions in `float32` or `Field[IJ, (np.float64, (2,))]`."""
        axes, dims = "IJK", ()
        if isinstance(node, ast.Subscript):
            node = node.slice
            if isinstance(node, ast.Tuple):
                axes, node = node.elts[0].id, node.elts[1]
            if isinstance(node, ast.Tuple):
                node, dims = node.elts[0], ast.literal_eval(node.elts[1])
        return self.arithmetic.dtype(ast.unparse(node).removeprefix("np.")), axes, dims

    def allocate(self, name, dtype, axes="IJK", dims=()):
        origin = (MARGIN, MARGIN, SPARE_LEVELS)[: len(axes)]
        shape = [n + 2 * spare for n, spare in zip(self.domain, origin, strict=False)]
        self.fields[name] = Storage(np.zeros((*shape, *dims), dtype), axes, origin, temporary=True)

    # Statements

    def run(self, body, outer=()):
        """Run the computations in `body`. `outer` are the items of the `with` around them."""
        for node in body:
            if isinstance(node, ast.AnnAssign):
                self.k = np.arange(self.domain[2])[None, None, :]
                dims = self.fields[node.target.id].array.shape[3:]
                for index in np.ndindex(dims):
                    self.store(Access(node.target.id, {}, index), self.value(node.value), True)
            elif isinstance(node, ast.With):
                items = {_called(i.context_expr): i.context_expr.args for i in node.items}
                items.update(outer)
                if "interval" in items:
                    self.run_interval(node.body, items)
                else:
                    self.run(node.body, items)

    def run_interval(self, body, items):
        levels = np.arange(self.domain[2])
        bounds = items["interval"]
        start, stop = (0, len(levels)) if len(bounds) == 1 else map(self.bound, bounds)
        if "horizontal" in items:
            call = ast.Call(ast.Name("horizontal"), items["horizontal"], [])
            body = [ast.With([ast.withitem(call)], body)]
        order = items["computation"][0].id
        steps = {"PARALLEL": [levels], "FORWARD": levels, "BACKWARD": levels[::-1]}[order]
        for step in steps:
            self.k = np.reshape(step, (1, 1, -1))
            self.execute(body, (start <= self.k) & (self.k < stop))

    def bound(self, node):
        constant = _literal(node)
        if constant is not None:
            return constant if constant >= 0 else self.domain[2] + constant
        return self.domain[2] if isinstance(node, ast.Constant) else self.value(node)

    def execute(self, body, mask):
        if not np.any(mask):
            return
        for node in body:
            if isinstance(node, ast.If):
                condition = self.value(node.test) != 0
                self.execute(node.body, mask & condition)
                self.execute(node.orelse, mask & ~condition)
            elif isinstance(node, ast.While):
                self.loop(node, mask)
            elif isinstance(node, ast.With):
                for region in node.items[0].context_expr.args:
                    self.execute(node.body, mask & self.region(region))
            else:
                for target, value in zip(_targets(node), self.results(node.value), strict=True):
                    self.store(self.access(target), value, mask)

    def loop(self, node, mask):
        written = {name for inner in _assignments(node.body) for name in _written(inner)}
        if not all(self.fields[name].temporary for name in written):
            mask = mask & self.box
        while np.any(mask := mask & (self.value(node.test) != 0)):
            self.execute(node.body, mask)

    def region(self, node):
        ends = {axis: {0: 0, -1: n - 1} for axis, n in zip("IJ", self.domain, strict=False)}
        parts = _python(node, {**self.constants, **ends, "region": np.s_})
        inside = True
        for at, part in zip((self.i, self.j), parts, strict=True):
            start, stop = (part.start, part.stop) if isinstance(part, slice) else (part, part + 1)
            inside = inside & (start is None or at >= start) & (stop is None or at < stop)
        return inside

    # Memory

    def access(self, node):
        """What `a`, `a[0, 0, n]`, `a[I + 1][m]`, `a.A[m]` or `a.at(K=n, ddim=[m])` refers to."""
        if isinstance(node, ast.Name):
            return Access(node.id)
        if isinstance(node, ast.Call):
            level, *ddim = (keyword.value for keyword in node.keywords)
            index = tuple(map(self.value, ddim[0].elts)) if ddim else ()
            return Access(node.func.value.id, {"K": _wide(self.value(level)) - self.k}, index)
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if not isinstance(node.value, ast.Name):
            spatial = node.value.value if isinstance(node.value, ast.Attribute) else node.value
            return replace(self.access(spatial), index=tuple(map(self.value, parts)))
        name, axes = node.value.id, self.fields[node.value.id].axes
        named = [getattr(getattr(part, "left", part), "id", None) for part in parts]
        if named[0] in ("I", "J", "K"):
            offsets = [_python(part, dict.fromkeys("IJK", 0)) for part in parts]
            return Access(name, dict(zip(named, offsets, strict=True)))
        offsets = [self.value(p) if _literal(p) is None else _literal(p) for p in parts]
        return Access(name, dict(zip(axes, offsets, strict=True)))

    def locate(self, access):
        """Per dimension of the array: the index at each point, and the least and greatest valid."""
        storage = self.fields[access.name]
        result = []
        for axis, origin, size in zip(
            storage.axes, storage.origin, storage.array.shape, strict=False
        ):
            offset = access.offsets.get(axis, 0)
            at = origin + {"I": self.i, "J": self.j, "K": self.k}[axis] + _wide(offset)
            if storage.temporary and not isinstance(offset, int):
                result.append((at, origin, origin + self.domain[2] - 1))
            else:
                result.append((at, 0, size - 1))
        dims = storage.array.shape[len(storage.axes) :]
        return result + [(_wide(at), 0, n - 1) for at, n in zip(access.index, dims, strict=True)]

    def load(self, access):
        index = [np.minimum(np.maximum(at, low), high) for at, low, high in self.locate(access)]
        return self.fields[access.name].array[tuple(index)]

    def store(self, access, value, mask):
        storage, places = self.fields[access.name], self.locate(access)
        wanted = kept = mask if storage.temporary else mask & self.box
        for at, low, high in places:
            kept = kept & (low <= at) & (at <= high)
        if np.any(wanted & ~kept):
            self.dropped.add(access.name)
        kept, value, *index = np.broadcast_arrays(kept, value, *(at for at, _, _ in places))
        storage.array[tuple(at[kept] for at in index)] = cast(value[kept], storage.array.dtype)

    # Expressions

    def results(self, node):
        result = self.value(node)
        return result if isinstance(result, list) else [result]

    def value(self, node):
        apply = self.arithmetic.apply
        match node:
            case ast.Constant(value):
                return self.arithmetic.literal(value)
            case ast.Name("K"):
                return self.k.astype(self.arithmetic.int_type)
            case ast.Name(name) if name in self.values:
                return self.values[name]
            case ast.Name(name) if name in self.arguments:
                return self.argument(name, (0, 0, 0))
            case ast.Subscript(ast.Name(name), offset) if name in self.arguments:
                return self.argument(name, ast.literal_eval(offset))
            case ast.Name(name) if name in self.fields:
                return self.load(self.access(node))
            case ast.Name() | ast.Attribute():
                return self.arithmetic.literal(_python(node, self.constants))
            case ast.Subscript() | ast.Call(ast.Attribute()):
                return self.load(self.access(node))
            case ast.Tuple(elements):
                return [self.value(element) for element in elements]
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.value(operand)
            case ast.UnaryOp(op, operand):
                return apply(_OPERATORS[type(op)], self.value(operand))
            case ast.BinOp(left, ast.Pow(), right) if (_literal(right) or 0) < 0:
                base = self.value(left)
                base = base if base.dtype.kind == "f" else apply("float", base)
                return apply("**", base, self.value(right))
            case ast.BinOp(left, ast.Pow(), ast.Constant(2) as right):
                return apply("** 2", self.value(left), self.value(right))
            case ast.BinOp(left, op, right):
                return apply(_OPERATORS[type(op)], self.value(left), self.value(right))
            case ast.BoolOp(op, operands):
                return apply(_OPERATORS[type(op)], *map(self.value, operands))
            case ast.Compare(left, ops, others):
                sides = [self.value(side) for side in (left, *others)]
                links = zip(ops, sides, sides[1:], strict=False)
                return apply("and", *(apply(_OPERATORS[type(op)], a, b) for op, a, b in links))
            case ast.IfExp(ast.Constant(holds), then, otherwise):
                return self.value(then if holds else otherwise)
            case ast.IfExp(test, then, otherwise):
                return select(self.value(test), self.value(then), self.value(otherwise))
            case ast.Call(ast.Name(name), args) if name in self.helpers:
                return self.call(self.helpers[name], args)
            case ast.Call(ast.Name(name), args):
                return apply(name, *map(self.value, args))
        raise NotImplementedError(f"The interpreter does not know {ast.unparse(node)!r}.")

    def call(self, helper, args):
        inner = copy.copy(self)
        inner.values, inner.fields = {}, {}
        pairs = zip(helper.args.args, args, strict=True)
        inner.arguments = {parameter.arg: (arg, self) for parameter, arg in pairs}
        *assignments, returned = helper.body
        for node in assignments:
            inner.values.update(zip(_written(node), inner.results(node.value), strict=True))
        return inner.value(returned.value)

    def argument(self, name, offset):
        """An argument at an offset is its expression at that offset."""
        node, caller = self.arguments[name]
        moved = copy.copy(caller)
        moved.i, moved.j, moved.k = map(np.add, (self.i, self.j, self.k), offset)
        return moved.value(node)


def _assignments(body):
    """In the order of the source."""
    for node in body:
        if isinstance(node, ast.Assign | ast.AnnAssign):
            yield node
        else:
            yield from _assignments([*getattr(node, "body", ()), *getattr(node, "orelse", ())])


def _targets(node):
    target = node.target if isinstance(node, ast.AnnAssign) else node.targets[0]
    return target.elts if isinstance(target, ast.Tuple) else [target]


def _written(node):
    return [ast.unparse(target).partition("[")[0] for target in _targets(node)]


def _called(node):
    return getattr(node.func, "id", None) if isinstance(node, ast.Call) else None


def _literal(node):
    """The number that `node` spells, if it is one."""
    match node:
        case ast.Constant(value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(value)):
            return -value
    return None


def _python(node, names):
    return eval(ast.unparse(node), dict(names))


def _wide(index):
    """An index that can be added to without wrapping, and is as far outside any array as before."""
    return np.minimum(np.maximum(np.asarray(index, np.int64), -(2**40)), 2**40)
