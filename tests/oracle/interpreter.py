"""A slow interpreter of a stencil's source.

Every statement is evaluated on the box and a wide margin around it, and then stored. So a temporary
exists wherever a later statement may read it, and nobody has to work out where that is. Near the
margin's rim values are wrong, and nothing that a stencil needs comes from there.

With vertical extents there is a margin in K too. Along an axis with half offsets every statement is
evaluated at each half step, so nobody has to work out where a temporary lies either.
"""

import ast
from collections import Counter

import numpy as np

from oracle.arithmetic import Arithmetic, cast, promote
from oracle.evaluation import Access, Evaluator, Storage
from oracle.expansion import expand
from oracle.syntax import (
    assignments,
    called,
    literal,
    names_in,
    offsets,
    python,
    root,
    targets,
    written,
)

MARGIN = 6
"""The furthest, in I and J, that a stencil's results may depend on."""
SPARE_LEVELS = 4
"""The furthest beyond the box, in K, that a temporary is read."""


def interpret(
    source, fields, scalars, domain, arithmetic=None, constants=None, vertical_extents=False
):
    """Run the last function of `source`, in place. Returns the names that lost a write.

    The functions before it are its helpers. `constants` are the values of all other names.
    """
    arithmetic, constants = arithmetic or Arithmetic(), constants or {}
    axes = {name: storage.axes for name, storage in fields.items()}
    stencil = expand(source, axes, arithmetic, constants)
    machine = _Machine(arithmetic, constants, fields, scalars, domain, halved=stencil.halved)
    with np.errstate(all="ignore"):
        machine.declare(stencil.body)
        intervals = list(_intervals(stencil.live))
        machine.find_uniform([body for body, _ in intervals])
        if vertical_extents or stencil.halved:
            machine.choose_extended([body for body, _ in intervals])
        for body, items in intervals:
            machine.run_interval(body, items)
    return machine.dropped


def _intervals(body, outer=()):
    """Each one's statements, and the items of the `with` around them."""
    for node in body:
        if isinstance(node, ast.AnnAssign):
            yield [node], {"computation": [ast.Name("PARALLEL")], "interval": [ast.Constant(...)]}
        elif isinstance(node, ast.With):
            items = {called(i.context_expr): i.context_expr.args for i in node.items}
            items.update(outer)
            yield from [(node.body, items)] if "interval" in items else _intervals(node.body, items)


class _Machine(Evaluator):
    def __init__(self, *arguments, halved):
        super().__init__(*arguments)
        self.halved = halved
        self.dropped = set()
        self.extended = {}
        """For each temporary that may be computed beyond its intervals, how many assign it."""
        self.levels = {}
        """For each name that the running interval assigns, on which of the levels `k` it does."""
        self.i, self.j = self.line("I")[:, None, None], self.line("J")[None, :, None]
        self.box = _among(self.i, 0, self.domain[0]) & _among(self.j, 0, self.domain[1])

    def line(self, axis):
        """The positions along an axis, with the margin."""
        size, spare = self.domain["IJK".index(axis)], SPARE_LEVELS if axis == "K" else MARGIN
        return np.arange(-spare, size + spare, 0.5 if axis in self.halved else 1)

    # Temporaries

    def declare(self, body):
        """Make the temporaries, widening those without a type until all that they get fits."""
        for node in assignments(body):
            if isinstance(node, ast.AnnAssign):
                self.allocate(node.target.id, *self.annotation(node.annotation))
        untyped = written(body) - set(self.fields)
        for name in untyped:
            self.allocate(name, "bool")
        point = self.moved((0, 0, 0))
        point.i = point.j = point.k
        widened = True
        while widened:
            widened = False
            for node in assignments(body):
                for target, value in zip(targets(node), point.results(node.value), strict=True):
                    dtype = self.fields[root(target)].array.dtype
                    if root(target) in untyped and promote(dtype, value.dtype) != dtype:
                        self.allocate(root(target), value.dtype)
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
        array = np.zeros(
            (*(len(self.line(axis)) for axis in axes), *dims), self.arithmetic.stored(dtype)
        )
        origin = (MARGIN, MARGIN, SPARE_LEVELS)[: len(axes)]
        self.fields[name] = Storage(array, axes, origin, temporary=True, halved=self.halved)

    def find_uniform(self, bodies):
        """Those of one interval that are assigned once, in no branch and from no field."""
        writes = Counter(root(t) for body in bodies for a in assignments(body) for t in targets(a))
        users = Counter(name for body in bodies for name in names_in(*body))
        self.uniform = {
            target.id
            for body in bodies
            for node in body
            if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name)
            if self.fields[target.id].temporary and writes[target.id] == users[target.id] == 1
            if names_in(node.value).isdisjoint({"K", *self.fields})
        }

    def choose_extended(self, bodies):
        """All temporaries but those that are written at a K offset."""
        counts = Counter(name for body in bodies for name in written(body))
        for target in (t for body in bodies for node in assignments(body) for t in targets(node)):
            by = offsets(target) or offsets(getattr(target, "value", None))
            if not self.fields[root(target)].temporary or (by and literal(by[2]) != 0):
                del counts[root(target)]
        self.extended = counts

    # Statements

    def run_interval(self, body, items):
        levels = np.arange(self.domain[2])
        bounds = items["interval"]
        bounds = [ast.Constant(0), ast.Constant(None)] if len(bounds) == 1 else bounds
        start, stop = map(self.bound, bounds)
        if "horizontal" in items:
            call = ast.Call(ast.Name("horizontal"), items["horizontal"], [])
            body = [ast.With([ast.withitem(call)], body)]
        order, names = items["computation"][0].id, written(body)
        extended = names & set(self.extended) if order == "PARALLEL" else ()
        at_once = self.line("K") if extended else levels
        for step in {"PARALLEL": [at_once], "FORWARD": levels, "BACKWARD": levels[::-1]}[order]:
            self.k = np.reshape(step, (1, 1, -1))
            own = _among(self.k, start, stop) & _among(self.k, 0, len(levels))
            self.levels = dict.fromkeys(names, own)
            for name in extended:
                self.levels[name] = own | self.beyond(name, *bounds)
            self.execute(body, self.levels_of(names))

    def beyond(self, name, start, stop):
        """The levels to which a `PARALLEL` interval extends a temporary."""
        if self.extended[name] == 1:
            return True
        below = (self.k < 0) & (literal(start) == 0)
        return below | (self.k >= self.domain[2]) & (ast.unparse(stop) == "None")

    def levels_of(self, names):
        return np.any([self.levels[name] for name in names], axis=0)

    def bound(self, node):
        constant = literal(node)
        if constant is not None:
            return constant if constant >= 0 else self.domain[2] + constant
        return self.domain[2] if isinstance(node, ast.Constant) else self.value(node)

    def execute(self, body, mask):
        if not np.any(mask):
            return
        for node in body:
            if isinstance(node, ast.If):
                condition = self.value(node.test).real != 0
                self.execute(node.body, mask & condition)
                self.execute(node.orelse, mask & ~condition)
            elif isinstance(node, ast.While):
                self.loop(node, mask)
            elif isinstance(node, ast.With):
                for region in node.items[0].context_expr.args:
                    self.execute(node.body, mask & self.region(region))
            elif isinstance(node, ast.AnnAssign):
                storage, value = self.fields[node.target.id], self.value(node.value)
                for index in np.ndindex(storage.array.shape[len(storage.axes) :]):
                    self.store(Access(node.target.id, {}, index), value, mask)
            else:
                for target, value in zip(targets(node), self.results(node.value), strict=True):
                    self.store(self.access(target), value, mask)

    def loop(self, node, mask):
        names, outer = written(node.body), self.looping
        mask = mask & self.levels_of(names)
        if not all(self.fields[name].temporary for name in names):
            mask = mask & self.box
        self.looping = outer | names
        while np.any(mask := mask & (self.value(node.test).real != 0)):
            self.execute(node.body, mask)
        self.looping = outer

    def region(self, node):
        ends = {axis: {0: 0, -1: n - 1} for axis, n in zip("IJ", self.domain, strict=False)}
        parts = python(node, {**self.constants, **ends, "region": np.s_})
        inside = True
        for at, part in zip((self.i, self.j), parts, strict=True):
            start, stop = (part.start, part.stop) if isinstance(part, slice) else (part, part + 1)
            inside = inside & (start is None or at >= start) & (stop is None or at < stop)
        return inside

    def store(self, access, value, mask):
        storage, places = self.fields[access.name], self.locate(access)
        mask = mask & self.levels[access.name]
        wanted = kept = mask if storage.temporary else mask & self.box
        for at, low, high in places:
            kept = kept & (low <= at) & (at <= high)
        if np.any(wanted & ~kept):
            self.dropped.add(access.name)
        kept, value, *index = np.broadcast_arrays(kept, value, *(at for at, _, _ in places))
        storage.array[tuple(at[kept] for at in index)] = cast(value[kept], storage.array.dtype)


def _among(positions, start, stop):
    """Which are the stencil's own points in a range."""
    return (start <= positions) & (positions < stop) & (positions % 1 == 0)
