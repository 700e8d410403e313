"""Random valid stencils.

Each seed turns on only some of the features, since a stencil that has them all takes none of an
optimiser's short cuts.
"""

import enum
import itertools
from dataclasses import dataclass, replace
from random import Random

from oracle.arithmetic import Arithmetic
from oracle.helpers import HELPERS
from oracle.interpreter import interpret
from oracle.places import EVERYWHERE, HEIGHT, LOCAL, Place, Variable, around
from oracle.references import declaration
from oracle.statements import NESTING, Statements, indent

BEYOND_GTSCRIPT = {
    "bits": 0.25, "more math": 0.4, "for": 0.3, "local constants": 0.2, "guards": 0.25,
    "constant conditions": 0.2, "moved results": 0.25, "extents": 0.15, "located": 0.2,
}  # fmt: skip
"""The features of which gt4py knows nothing."""
FEATURES = {
    "horizontal": 0.75, "vertical": 0.75, "sweeps": 0.7, "intervals": 0.65, "branches": 0.55,
    "scalar conditions": 0.5, "loops": 0.25, "regions": 0.35, "inward": 0.6, "planes": 0.35,
    "offset writes": 0.3, "computed": 0.3, "absolute": 0.25, "run-time intervals": 0.15,
    "data": 0.25, "tables": 0.2, "axes": 0.35, "integers": 0.4, "logic": 0.4, "dtypes": 0.4,
    "functions": 0.5, "inexact": 0.3, "levels": 0.35, "tuples": 0.25, "helpers": 0.25,
    "externals": 0.2, "annotations": 0.3, "chains": 0.35, "nested regions": 0.4,
    "skewed": 0.4, "numbers as conditions": 0.3, "chained comparisons": 0.8,
    "declarations": 0.3, **BEYOND_GTSCRIPT,
}  # fmt: skip
ALONG_K = {
    "vertical", "sweeps", "intervals", "planes", "offset writes", "computed", "absolute", "levels",
    "run-time intervals", "guards", "extents",
}  # fmt: skip
"""Every twentieth stencil has none of these, and no field with K."""
EXTERNALS = {"RATE": 0.3, "ON": True, "OFF": False}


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
    vertical_extents: bool = False
    """The option. A located stencil needs none."""
    located: bool = False
    intended: bool = False
    """Whether the parameters say where, and on which levels, the source reads them."""
    shows: frozenset[str] = frozenset()
    """The constructs beyond GTScript that were written into it."""

    @property
    def options(self):
        return {"vertical_extents": True} if self.vertical_extents else {}

    def interpret(self, fields, scalars, domain):
        arguments = (self.source, fields, scalars, domain, self.arithmetic, CONSTANTS)
        return interpret(*arguments, **self.options)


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
    if features & {"extents", "located"}:
        features = features - {"run-time intervals"} | {"vertical"}
    if seed % 20 == 19 and not without:
        features = features - ALONG_K | {"no K"}
    types = random.choice(["float64"] * 3 + ["float32"]), random.choice(["int64"] * 3 + ["int32"])
    arithmetic = Arithmetic(*types, to_the_bit)
    writer = _Stencil(random, features, arithmetic.float_type)
    body = writer.stencil()
    writer.note("no field with K", "no K" in features)
    parameters = tuple(v for v in writer.variables if v.is_parameter)
    fields = [declaration(v) for v in parameters if v.role != "scalar"]
    scalars = [declaration(v) for v in parameters if v.role == "scalar"]
    if writer.maybe("externals", 0.5):
        fields.append(f"absent: Field[{writer.axes}, np.float64] = None")
    signature = [f"{part}," for part in fields + ["*"] * bool(scalars) + scalars]
    lines = [f"def random_{seed}(", *indent(signature), "):", *indent(body), ""]
    helpers = [text for name, text in HELPERS.items() if any(f"{name}(" in line for line in body)]
    source = "\n\n".join([*helpers, "\n".join(lines)])
    options = {"vertical_extents": "extents" in features, "located": "located" in features}
    shows = frozenset(writer.shows) | {name for name, holds in options.items() if holds}
    sideways = writer.reads_outputs_sideways
    return Case(
        seed, source, parameters, arithmetic, sideways, **options, intended=True, shows=shows
    )


class _Stencil(Statements):
    def stencil(self):
        lines = []
        while self.maybe("declarations", 0.4):
            declared = self.variable("temporary", self.any_kind(), dims=self.data_dims())
            declared.uniform, declared.extent = True, "shared" * self.extends
            value = {"float": "1.5", "int": "2", "bool": "True"}[declared.kind]
            lines.append(f"{declaration(declared)} = {value}")
        for _ in range(self.random.choice([1, 2, 2, 3])):
            self.new_output()
        for _ in range(self.random.choice([1, 1, 2, 2, 3, 4])):
            lines += self.computations()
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
        place = Place([], [], depth=LOCAL, settles=self.extends)
        unread = [v for v in self.variables if v.role == "temporary" and v.unread]
        unread = [v for v in unread if self.can_read(v, place)]
        lines = []
        for variable in self.random.sample(unread, min(len(unread), 6 if self.extends else 4)):
            lines.append(self.shown(variable.kind, self.read(variable, place), place))
        if self.halved:  # other half offsets may all be in dropped code
            lines.append(self.shown("float", self.moving_call("located", place, 1), place))
        return ["with computation(PARALLEL), interval(...):", *indent(lines)] if lines else []

    def shown(self, kind, value, place):
        place.targets.append(self.variable("output", kind, depth=LOCAL))
        return f"{place.targets[-1].name} = {value}"

    # Computations

    def computations(self):
        place = Place([], [], settles=self.extends or "constant conditions" in self.features)
        if not self.maybe("for", 0.12):
            return self.computation(place)
        self.note("a for loop around a computation")
        with self.passes(replace(place, repeated=True, interval_repeated=True)) as (head, inner):
            return [f"{head}:", *indent(self.computation(inner))]

    def computation(self, place):
        sweep = self.random.choice([1, -1]) if self.maybe("sweeps", 0.6 - self.extends / 4) else 0
        head = f"with computation({['PARALLEL', 'FORWARD', 'BACKWARD'][sweep]})"
        free = self.halved.replace("K", "") if sweep or place.repeated else self.halved
        place = replace(place, sweep=sweep, free=free)
        if self.maybe("run-time intervals", 0.5):
            bounds, depth = self.run_time_bounds()
            body = self.interval(replace(place, depth=depth))
            return [f"{head}, interval({bounds}):", *indent(body)]
        if self.maybe("regions", 0.1):
            regions, inward, repeated = self.regions()
            place = replace(place, inward=inward, repeated=place.repeated or repeated)
            body = self.interval(place.without_freedom("IJ"))
            return [f"{head}, interval(...), horizontal({regions}):", *indent(body)]
        if not self.maybe("intervals", 0.7):
            return [f"{head}, interval(...):", *indent(self.interval(place))]
        inner = sorted(self.random.sample(range(5), self.random.choice([1, 1, 2, 2, 3])))
        cuts = [0, *([1, 2, 3, -2, -1][n] for n in inner), None]
        spans = [span for span in itertools.pairwise(cuts) if self.random.random() < 0.8]
        lines = []
        for start, stop in (spans or [(1, None)])[:: sweep or 1]:
            body = self.interval(place, start, stop)
            lines += [f"with interval({start}, {stop}):", *indent(body)]
        return [f"{head}:", *indent(lines)]

    def run_time_bounds(self):
        planes = [v for v in self.variables if (v.kind, v.axes, v.dims) == ("int", "IJ", ())]
        planes = [v for v in planes if not v.hidden and v.role != "member"]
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

    def interval(self, place, start=0, stop=None):
        own = frozenset(range(HEIGHT)[start:stop])
        carried = bool(place.sweep) or (len(own) == 1 and not self.extends)
        place = replace(place, carried=carried and self.random.random() < 0.85, own=own, levels=own)
        if place.sweep:
            place = replace(place, earlier={v: v.readable for v in self.variables})
        elif self.extends and not place.interval_repeated:
            below, above = (k for k in EVERYWHERE if k < 0), (k for k in EVERYWHERE if k >= HEIGHT)
            ends = frozenset([*below] * (start == 0) + [*above] * (stop is None))
            levels = self.random.choice([own, around(1)]) if place.repeated else around(2)
            place = replace(place, ends=ends, levels=levels)
        targets = [v for v in self.variables if self.random.random() < self.chance(v, place)]
        for variable in targets:
            if not place.interval_repeated and not variable.half:
                variable.depth = self.deeper(variable.depth)
        place = replace(place, targets=targets, fresh=[])
        return self.statements(place, self.random.choice([1, 2, 3, 4, 6]), NESTING)

    def chance(self, variable, place):
        """That an interval may assign a variable that exists before it."""
        if variable.axes not in ("IJK", self.axes) and not (place.sweep and place.carried):
            return 0
        if variable.extent == "single" or variable.flat:
            return 0
        if variable.extent:
            return 0.7
        return {"output": 0.65, "temporary": 0.4}.get(variable.role, 0)
