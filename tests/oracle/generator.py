"""Random valid stencils.

Each seed turns on only some of the features, since a stencil that has them all takes none of an
optimiser's short cuts.
"""

import enum
import itertools
from dataclasses import dataclass, replace
from random import Random

from oracle.arithmetic import Arithmetic
from oracle.expressions import HELPERS, LOCAL, Expressions, Place, Variable
from oracle.interpreter import MARGIN

FEATURES = {
    "horizontal": 0.75, "vertical": 0.75, "sweeps": 0.7, "intervals": 0.65, "branches": 0.55,
    "scalar conditions": 0.5, "loops": 0.25, "regions": 0.35, "inward": 0.6, "planes": 0.35,
    "offset writes": 0.3, "computed": 0.3, "absolute": 0.25, "run-time intervals": 0.15,
    "data": 0.25, "tables": 0.2, "axes": 0.35, "integers": 0.4, "logic": 0.4, "dtypes": 0.4,
    "functions": 0.5, "inexact": 0.3, "levels": 0.35, "tuples": 0.25, "helpers": 0.25,
    "externals": 0.2, "annotations": 0.3, "chains": 0.35, "nested regions": 0.4,
    "skewed": 0.4, "numbers as conditions": 0.3, "chained comparisons": 0.8,
    "declarations": 0.3,
}  # fmt: skip
EXTERNALS = {"RATE": 0.3, "ON": True, "OFF": False}
COUNTER = "count"
"""How the name of a loop's counter starts."""


class Mode(enum.IntEnum):
    THIRD = 3


CONSTANTS = {**EXTERNALS, "Mode": Mode}


@dataclass(frozen=True)
class Case:
    seed: int
    source: str
    """The helpers and then the stencil, without imports."""
    parameters: tuple[Variable, ...]
    arithmetic: Arithmetic
    reads_outputs_sideways: bool


def generate(seed, to_the_bit=True, without=()):
    """A stencil that has none of the features `without`.

    Chains of math functions need a backend that the interpreter can follow `to_the_bit`.
    """
    random = Random(seed)
    features = {name for name, chance in FEATURES.items() if random.random() < chance}
    if not to_the_bit:
        features -= {"chains"}
    elif "chains" in features and random.random() < 0.8:
        features |= {"dtypes"}
    features -= set(without)
    types = random.choice(["float64"] * 3 + ["float32"]), random.choice(["int64"] * 3 + ["int32"])
    arithmetic = Arithmetic(*types, to_the_bit)
    writer = _Statements(random, features, arithmetic.float_type)
    body = writer.stencil()
    parameters = tuple(v for v in writer.variables if v.role != "temporary")
    fields = [_declaration(v) for v in parameters if v.role != "scalar"]
    scalars = [_declaration(v) for v in parameters if v.role == "scalar"]
    if writer.maybe("externals", 0.5):
        fields.append("absent: Field[np.float64] = None")
    signature = [f"{part}," for part in fields + ["*"] * bool(scalars) + scalars]
    lines = [f"def random_{seed}(", *_indent(signature), "):", *_indent(body), ""]
    helpers = [text for name, text in HELPERS.items() if any(f"{name}(" in line for line in body)]
    source = "\n\n".join([*helpers, "\n".join(lines)])
    return Case(seed, source, parameters, arithmetic, writer.reads_outputs_sideways)


def _declaration(variable):
    dtype = "bool" if variable.dtype == "bool" else f"np.{variable.dtype}"
    if variable.role == "scalar":
        return f"{variable.name}: {dtype}"
    element = f"({dtype}, {variable.dims})" if variable.dims else dtype
    kind = f"Field[{variable.axes}, {element}]" if variable.axes else f"GlobalTable[{element}]"
    return f"{variable.name}: {kind}"


def _indent(lines):
    return ["    " + line for line in lines]


class _Statements(Expressions):
    def stencil(self):
        lines = []
        while self.maybe("declarations", 0.4):
            declared = self.variable("temporary", self.any_kind(), dims=self.data_dims())
            value = {"float": "1.5", "int": "2", "bool": "True"}[declared.kind]
            lines.append(f"{_declaration(declared)} = {value}")
        for _ in range(self.random.choice([1, 2, 2, 3])):
            self.new_output()
        for _ in range(self.random.choice([1, 1, 2, 2, 3, 4])):
            lines += self.computation()
        lines += self.harvest()
        used = ", ".join(name for name in EXTERNALS if any(name in line for line in lines))
        return [f"from __externals__ import {used}", *lines] if used else lines

    def new_output(self):
        axes = "IJ" if self.maybe("planes", 0.3) else "IJK"
        return self.variable(
            "output", self.any_kind(), axes=axes, dims=self.data_dims(), depth=LOCAL
        )

    def harvest(self):
        """A last computation that shows most of the temporaries that nothing has read."""
        unread = [v for v in self.variables if v.role == "temporary" and v.unread]
        place = Place([], [], sweep=False, carried=False, depth=LOCAL)
        lines = []
        for variable in self.random.sample(unread, min(len(unread), 4)):
            value = self.read(variable, place)
            place.targets.append(self.variable("output", variable.kind, depth=LOCAL))
            lines.append(f"{place.targets[-1].name} = {value}")
        return ["with computation(PARALLEL), interval(...):", *_indent(lines)] if lines else []

    # Computations

    def computation(self):
        order = (
            self.random.choice(["FORWARD", "BACKWARD"]) if self.maybe("sweeps", 0.6) else "PARALLEL"
        )
        head = f"with computation({order})"
        if self.maybe("run-time intervals", 0.5):
            bounds, depth = self.run_time_bounds()
            return [f"{head}, interval({bounds}):", *_indent(self.interval(order, depth=depth))]
        if self.maybe("regions", 0.1):
            regions, inward, repeated = self.regions()
            body = self.interval(order, inward=inward, repeated=repeated)
            return [f"{head}, interval(...), horizontal({regions}):", *_indent(body)]
        if not self.maybe("intervals", 0.7):
            return [f"{head}, interval(...):", *_indent(self.interval(order))]
        inner = sorted(self.random.sample(range(5), self.random.choice([1, 1, 2, 2, 3])))
        cuts = [0, *([1, 2, 3, -2, -1][n] for n in inner), None]
        spans = [span for span in itertools.pairwise(cuts) if self.random.random() < 0.8]
        lines = []
        for start, stop in (spans or [(1, None)])[:: -1 if order == "BACKWARD" else 1]:
            body = self.interval(order, one_level=start + 1 == (stop or 0))
            lines += [f"with interval({start}, {stop}):", *_indent(body)]
        return [f"{head}:", *_indent(lines)]

    def run_time_bounds(self):
        planes = [v for v in self.variables if (v.kind, v.axes, v.dims) == ("int", "IJ", ())]
        bounds, depth = [], 0
        for constants in (["0", "1"], ["None", "-1"]):
            plane = self.random.choice([*planes, None, None])
            if self.random.random() < 0.3 and not any(b in ("0", "1") for b in bounds):
                bounds.append(self.random.choice(constants))
            elif self.random.random() < 0.5:
                bounds.append(self.scalar("int"))
            else:
                plane = plane or self.variable("input", "int", axes="IJ")
                bounds.append(plane.name)
                depth = max(depth, plane.depth)
        return ", ".join(bounds), depth

    def interval(self, order, one_level=False, **properties):
        sweep = order != "PARALLEL"
        carried = (sweep or one_level) and self.random.random() < 0.85
        chances = {"output": 0.65, "temporary": 0.4}
        targets = [
            v
            for v in self.variables
            if self.random.random() < chances.get(v.role, 0)
            and (v.axes == "IJK" or (sweep and carried))
        ]
        place = Place(targets, [], sweep, carried, **properties)
        for variable in targets:
            variable.depth = self.deeper(variable.depth)
        return self.statements(place, self.random.choice([1, 2, 3, 4, 6]), nesting=2)

    def deeper(self, depth):
        depth += self.random.choice([0, 0, 1, 1, 2, 2, LOCAL])
        return depth if depth < MARGIN else LOCAL

    # Statements

    def statements(self, place, count, nesting):
        return [line for _ in range(count) for line in self.statement(place, nesting)]

    def statement(self, place, nesting):
        def body(inner):
            return _indent(self.statements(inner, self.random.choice([1, 1, 2, 3]), nesting - 1))

        if nesting and self.maybe("branches", 0.22):
            return self.branch(place, body)
        if nesting and self.maybe("loops", 0.2):
            return self.loop(place, body)
        may_restrict = place.inward is None or "nested regions" in self.features
        if nesting and may_restrict and self.maybe("regions", 0.3):
            return self.restriction(place, body)
        if nesting and self.maybe("externals", 0.1):
            # The branch that is left out must declare nothing that later statements could read.
            never = f"    {self.variable('output', 'float', depth=LOCAL).name} = 1.0"
            return ["if __INLINED(OFF or not ON):", never, "else:", *body(place)]
        if (not place.in_loop or place.depth == LOCAL) and self.maybe("inexact", 0.2):
            value = self.inexact(replace(place, depth=LOCAL))
            return [f"{self.variable('inexact', 'float', depth=LOCAL).name} = {value}"]
        if self.maybe("chains", 0.15):
            return self.chain(self.nested(place))
        return self.assignment(place)

    def chain(self, place):
        """Math calls and arithmetic in turn. Each gets a loop of its own, with a row between."""
        value, lines = self.field("float", place), []
        for link in range(self.random.randint(4, 14)):
            if link % 2:
                value = self.math_call(value, place)
            else:
                other = self.field(self.random.choice(["float"] * 3 + [self.any_kind()]), place)
                value = f"{value} {self.random.choice('+-**')} {other}"
            new = self.temporary("float", place.depth, place)
            hint = f": {new.dtype}" if self.random.random() < 0.2 else ""
            lines.append(f"{new.name}{hint} = {value}")
            new.unread, value = False, new.name
        new.unread = True
        return lines

    def nested(self, place):
        return place if place.in_loop else replace(place, depth=self.deeper(place.depth))

    def branch(self, place, body):
        place = self.nested(place)
        lines = [f"if {self.condition(place)}:", *body(place)]
        if self.random.random() < 0.15:
            lines += [f"elif {self.condition(place)}:", *body(place)]
        return lines + (["else:", *body(place)] if self.random.random() < 0.5 else [])

    def loop(self, place, body):
        """All that a loop assigns has one depth, so that none of it is read at another point."""
        place = replace(self.nested(place), in_loop=True)
        counter = self.temporary("int", place.depth, place)
        counter.name = counter.name.replace("tmp", COUNTER)
        limit = self.random.choice(["2", "3", f"{self.field('int', place)} % 4"])
        test = f"{counter.name} < {limit}" + (
            " and " + self.condition(place, 1)
        ) * self.random.randint(0, 1)
        if counter.name in limit:
            test = f"{counter.name} < 3"
        lines = body(place)
        lines.insert(self.random.choice([0, len(lines)]), f"    {counter.name} += 1")
        return [f"{counter.name} = 0", f"while {test}:", *lines]

    def restriction(self, place, body):
        regions, inward, repeated = self.regions()
        inward = tuple(a or b for a, b in zip(inward, place.inward or (0, 0), strict=True))
        place = replace(place, inward=inward, repeated=place.repeated or repeated)
        return [f"with horizontal({regions}):", *body(place)]

    def regions(self):
        """The arguments of `horizontal`, their shared way into the box, and if they are several."""
        chosen = [[self.side(axis) for axis in "IJ"] for _ in range(self.random.choice([1, 1, 2]))]
        text = ", ".join(f"region[{i}, {j}]" for (i, _), (j, _) in chosen)
        signs = [{region[axis][1] for region in chosen} for axis in (0, 1)]
        return text, tuple(sign.pop() if len(sign) == 1 else 0 for sign in signs), len(chosen) > 1

    def side(self, axis):
        def at(end, offset):
            return f"{axis}[{end}]" + (f" {'+-'[offset < 0]} {abs(offset)}" if offset else "")

        end, inward = self.random.choice([(0, 1), (-1, -1)])
        offset = self.random.choice([0, 0, 0, 0, 1, 1, -1, -1, 2, -2, -32767]) * inward
        outer = f":{at(end, offset + 1)}" if end == 0 else f"{at(end, offset)}:"
        return self.random.choices(
            [
                (":", 0),
                (at(end, offset), inward),
                (f"{at(end, offset - (end < 0))}:{at(end, offset + 2 - (end < 0))}", inward),
                (outer, inward),
                (f"{at(0, self.random.randint(-1, 2))}:{at(-1, self.random.randint(-1, 2))}", 0),
            ],
            [5, 4, 1, 2, 1],
        )[0]

    # Assignments

    def temporary(self, kind, depth, place, axes="IJK"):
        variable = self.variable("temporary", kind, axes=axes, depth=depth)
        place.targets.append(variable)
        place.fresh.append(variable)
        return variable

    def candidates(self, place):
        fixed = place.fixes_depths
        return [
            v
            for v in place.targets
            if not v.name.startswith(COUNTER)
            and (v.depth == place.depth if place.in_loop else v.depth >= place.depth or not fixed)
        ]

    def assignment(self, place):
        candidates = self.candidates(place)
        if not candidates or self.random.random() < 0.4:
            return self.declaration(self.nested(place))
        target = self.random.choice(candidates)
        if not place.fixes_depths:
            target.depth = max(target.depth, self.nested(place).depth)
        target.unread = True
        place = replace(place, depth=target.depth)
        alike = (target.kind, target.depth, ())
        partners = [v for v in candidates if v is not target and (v.kind, v.depth, v.dims) == alike]
        if partners and not target.dims and self.maybe("tuples", 0.6):
            return [self.pair(target, self.random.choice(partners), place)]
        kind = (
            target.kind
            if target.role == "temporary"
            else self.random.choice([target.kind, self.any_kind()])
        )
        value = self.expression(kind, place)
        sign = self.random.choice(["=", "=", "+=", "-="]) if target.kind != "bool" else "="
        return [f"{self.destination(target, place)} {sign} {value}"]

    def destination(self, target, place):
        level = 0
        if place.sweep and place.carried and self.maybe("offset writes", 0.35):
            level = (
                self.index(place) if self.maybe("computed", 0.5) else self.random.choice([-1, 1])
            )
        plain = replace(place, in_subscript=True)
        return self.spell(target, {"K": level}, self.data_index(target, place), plain)

    def pair(self, one, other, place):
        values = f"{other.name}, {self.random.choice([one.name, self.expression(one.kind, place)])}"
        if one.kind == "float" and self.maybe("helpers", 0.7):
            values = f"ordered({values})"
        return f"{one.name}, {other.name} = {values}"

    def declaration(self, place):
        kind = self.any_kind()
        value = self.expression(kind, place)
        plane = place.sweep and place.carried and self.maybe("planes", 0.35)
        new = self.temporary(kind, place.depth, place, "IJ" if plane else "IJK")
        if plane:
            return [f"{_declaration(new)} = {value}"]
        if new.dtype[-2:] in ("32", "64") and self.maybe("annotations", 0.5):
            return [f"{new.name}: {new.dtype} = {value}"]
        if kind == "float" and self.random.random() < 0.08:
            return [f"{new.name} = 0", f"{new.name} += {value}"]
        if kind == "float" and place.carried and self.maybe("vertical", 0.3):
            return [f"{new.name} = {new.name}[0, 0, {self.random.choice([-1, 1])}] + {value}"]
        return [f"{new.name} = {value}"]
