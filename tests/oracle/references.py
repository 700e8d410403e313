"""Random variables, and valid ways to read them."""

from dataclasses import replace
from fractions import Fraction

from oracle.interpreter import MARGIN
from oracle.places import BOX, CONSTANT, LIFT, Variable
from oracle.syntax import value_of

DTYPES = {
    "float": ("float64", "float32"),
    "int": ("int64", "int32", "int16", "int8"),
    "bool": ("bool",),
}
_PREFIXES = {"input": "src", "output": "dst", "inexact": "near", "temporary": "tmp"}
_PREFIXES |= {"scalar": "arg", "member": "each", "term": "term"}
_WHOLE, _HALVES = (-2, -1, 0, 1, 2), (-1.5, -0.5, 0.5, 1.5)


def declaration(variable):
    dtype = "bool" if variable.dtype == "bool" else f"np.{variable.dtype}"
    if variable.role == "scalar":
        return f"{variable.name}: {dtype}"
    element = f"({dtype}, {variable.dims})" if variable.dims else dtype
    kind = f"Field[{variable.axes}, {element}]" if variable.axes else f"GlobalTable[{element}]"
    return f"{variable.name}: {kind}"


class References:
    def __init__(self, random, features, float_type):
        self.random = random
        self.features = features
        self.float_type = float_type
        self.extends = bool(features & {"extents", "located"})
        self.halved = ""
        """The axes along which there may be half offsets."""
        if "located" in features:
            self.halved = random.choice(["I", "I", "J", "K", "K", "K", "IJ", "IK", "JK", "IJK"])
        self.axes = "IJ" if "no K" in features else "IJK"
        """Those that parameters may have, and along which helpers may move their arguments."""
        if self.halved and "K" not in self.axes:
            self.halved = self.halved.replace("K", "") or "IJ"
        self.variables = []
        self.reads_outputs_sideways = False
        self.varies = False
        """Whether the present statement has read something that differs between points."""
        self.has_loop = False
        """So far. No condition on K around a reader narrows the levels on which a `while` runs."""
        self.moved_counters = set()
        self.reads = []
        """Each read so far: its variable, and its offsets in K with those that helpers add."""
        self.loop_constants = 0
        self.shows = set()

    def maybe(self, feature, chance):
        return feature in self.features and self.random.random() < chance

    def note(self, construct, holds=True):
        """For tests that want a stencil with a certain construct in it."""
        self.shows |= {construct} if holds else set()

    def any_kind(self):
        if self.maybe("integers", 0.3):
            return "int"
        return "bool" if self.maybe("logic", 0.15) else "float"

    def variable(self, role, kind, **properties):
        dtype = self.float_type if kind == "float" else DTYPES[kind][0]
        if self.maybe("dtypes", 0.6):
            dtype = self.random.choice(DTYPES[kind])
        name = f"{_PREFIXES[role]}{len(self.variables)}"
        if role in ("input", "output", "inexact") and "K" not in self.axes:
            axes = properties.get("axes", "IJK")
            properties["axes"] = axes.replace("K", "") or "IJ" * bool(axes)
        needed = frozenset() if role == "input" else None
        self.variables.append(Variable(name, role, kind, dtype, needed=needed, **properties))
        return self.variables[-1]

    def data_dims(self):
        return self.random.choice([(1,), (2,), (3,), (2, 3)]) if self.maybe("data", 0.3) else ()

    def new_input(self, kind, place):
        """One that can be read at this place."""
        if self.maybe("tables", 0.25):
            return self.variable("input", kind, axes="", dims=self.random.choice([(5,), (3, 4)]))
        axes = "IJK"
        if self.maybe("axes", 0.4):
            axes = self.random.choice(["IJ", "IJ", "K", "K", "I", "J", "IK", "JK"])
        axes = "".join(a for a in axes if a in self.axes and a not in place.flat)
        axes = axes or "JI"[place.flat == "J"]
        half = ""
        for axis in filter(self.halved.__contains__, axes):
            has_room = place.lift < LIFT if axis == "K" else place.depth > 0
            half += axis * ((axis in place.half) != (has_room and self.random.random() < 0.4))
        self.note("a located field that lacks an axis", self.halved and axes != "IJK")
        return self.variable("input", kind, axes=axes, dims=self.data_dims(), half=half)

    def scalar(self, kind):
        known = [v for v in self.variables if v.role == "scalar" and v.kind == kind]
        if not known or self.random.random() < 0.3:
            return self.variable("scalar", kind).name
        return self.random.choice(known).name

    # What can be read

    def sideways_room(self, variable, place):
        if place.pins(variable):
            return 0
        return max(min(place.depth, MARGIN) - variable.depth, 0)

    def valid_offsets(self, variable, place, axis):
        if axis not in variable.axes or axis not in self.axes:
            return [0]
        steps = _HALVES if (axis in variable.half) != (axis in place.half) else _WHOLE
        steps = _WHOLE + _HALVES if axis in variable.flat else steps
        if axis != "K":
            return [by for by in steps if abs(by) <= self.sideways_room(variable, place)]
        movable = place.shows_other_levels(variable) and variable.role != "term"
        may_need_loop = self.has_loop and variable.extent
        levels = (place.unguarded or place.levels) if may_need_loop else place.read_levels
        return [
            by
            for by in steps
            if abs(by) <= (LIFT - place.lift if movable else 0)
            if place.has(variable, {k + by for k in levels}, behind=by * place.sweep <= 0)
        ]

    def can_read(self, variable, place):
        if variable.role in ("scalar", "inexact") or variable.hidden:
            return False
        if variable.depth > place.depth or set(place.flat) & set(variable.axes) - {*variable.flat}:
            return False
        if place.detached and variable in place.targets:
            return False
        if place.moved and (place.pins(variable) or variable.name.startswith(CONSTANT)):
            return False
        if place.lift and not self.moves_in_k(variable, place):
            return False
        return all(self.valid_offsets(variable, place, axis) for axis in "IJK")

    def moves_in_k(self, variable, place):
        """Not what a helper would carry along a sweep, nor what may or may not be shifted."""
        if variable.role == "term" or (variable.uniform and not self.extends):
            return False
        return variable not in place.targets or (
            not place.carried and place.shows_other_levels(variable)
        )

    def can_name(self, variable, place):
        """Whether its bare name is a valid read."""
        return (
            not variable.dims
            and self.can_read(variable, place)
            and all(0 in self.valid_offsets(variable, place, axis) for axis in "IJK")
        )

    def can_compute_level(self, variable, place):
        return (
            "K" in variable.axes
            and "K" not in variable.half
            and variable.role != "term"
            and place.knows_its_level
            and not place.in_subscript
            and place.shows_other_levels(variable)
            and place.has(variable, BOX, behind=False)
        )

    # Reads

    def field(self, kind, place):
        """A reference to a field of this kind, most likely to a temporary that nothing has read."""
        if kind == "int" and (counter := self.unmoved_counter(place)):
            return counter
        known = [v for v in self.variables if v.kind == kind and self.can_read(v, place)]
        if not known or self.random.random() < 0.4 / len(known):
            return self.read(self.new_input(kind, place), place)
        weights = [1 if v.is_parameter else 8 if v.unread else 2 for v in known]
        return self.read(self.random.choices(known, weights)[0], place)

    def unmoved_counter(self, place):
        if place.counters and (place.moved or place.lift) and self.maybe("moved results", 0.6):
            self.note("a counter in a moved argument")
            counter = self.random.choice(place.counters)
            self.moved_counters.add(counter)
            return counter.name
        return None

    def need(self, variable, place, by):
        levels = {k + each for k in place.read_levels for each in by}
        for each in (variable, *variable.members):
            each.unread = False
            each.needed = None if each.needed is None else each.needed | levels
        return levels

    def record(self, variable, place, by=(0,)):
        """Take note of a read at each of these offsets in K, and give the name."""
        levels = self.need(variable, place, by)
        self.reads.append((variable, set(by)))
        self.varies |= not variable.uniform
        if variable.role == "temporary" and "K" in variable.axes and variable.extent:
            self.note(f"a {variable.extent} temporary read beyond the box", not levels <= BOX)
            same_interval = any(by) and variable in place.targets and not place.sweep
            self.note("a temporary read at a K offset in its own interval", same_interval)
        self.note("a read of a temporary on half points", variable.half and variable.extent)
        self.note("a read of a temporary that does not vary", variable.flat and variable.extent)
        self.note("a K offset under a condition on K", any(by) and place.levels - place.guard)
        return variable.name

    def read(self, variable, place):
        if not variable.axes:
            return f"{self.record(variable, place)}.A[{self.data_index(variable, place)}]"
        offsets = {axis: self.offset(variable, place, axis) for axis in variable.axes}
        offsets |= self.inward_offsets(variable, place)
        if self.can_compute_level(variable, place):
            in_column = all(0 in self.valid_offsets(variable, place, axis) for axis in "IJ")
            if in_column and self.maybe("absolute", 0.12):
                return self.absolute(variable, place)
            if self.maybe("computed", 0.15) and (in_column or "skewed" in self.features):
                offsets = offsets if not in_column or self.maybe("skewed", 0.5) else {}
                offsets["K"] = self.index(place), ()
        self.record(variable, place, offsets.get("K", (0, (0,)))[1])
        return self.spell(variable, offsets, self.data_index(variable, place), place)

    def absolute(self, variable, place):
        """Only a helper can add an offset in I or J to `.at`, and it moves the indices too."""
        self.record(variable, place, ())
        if moved := self.sideways_room(variable, place) and self.maybe("skewed", 0.6):
            place = replace(place, depth=min(place.depth, MARGIN) - 1, moved=True)
        level = self.random.choice(["0", "K - 1", "3 - K", None]) or self.index(place)
        index = self.data_index(variable, place)
        text = f"{variable.name}.at(K={level}{f', ddim=[{index}]' if index else ''})"
        return f"aside({text})" if moved else text

    def spell(self, variable, offsets, index, place):
        """An offset is its text and the values that it takes, of which a computed one has none."""
        offsets = {axis: offsets.get(axis, ("0", (0,))) for axis in variable.axes}
        parts = [text for text, _ in offsets.values()]
        if not index and set(parts) == {"0"}:
            return variable.name
        plain = all(values for _, values in offsets.values())
        if plain and not index and not place.in_subscript and self.random.random() < 0.1:
            parts = [f"{axis} + {by}" for axis, (by, _) in offsets.items() if by != "0"]
            parts = [part.replace("+ -", "- ") for part in parts]
        return f"{variable.name}[{', '.join(parts)}]" + (f"[{index}]" if index else "")

    # Offsets and indices

    def offset(self, variable, place, axis):
        valid = self.valid_offsets(variable, place, axis)
        if self.random.random() < 0.5 and (named := self.named_offset(valid, place, axis)):
            return named
        if axis == "K":
            telling = variable in place.targets or variable.extent or place.levels - place.guard
            far = self.maybe("vertical", 0.5 if telling else 0.3)
        else:
            far = self.maybe("horizontal", 0.45)
        nearest = min(map(abs, valid))
        choices = [by for by in valid if by] if far else [by for by in valid if abs(by) == nearest]
        choices = choices or valid
        (by,) = self.random.choices(choices, [3 if abs(by) <= 1 else 1 for by in choices])
        return str(by if self.random.random() < 0.1 else Fraction(by)), (by,)

    def named_offset(self, valid, place, axis):
        """One that is spelt with a loop's variable or a local constant."""
        choices = [
            (constant, form.format(constant.name), values)
            for constant in place.constants
            if constant.kind == "int" or constant.local
            for form in ("{}", "-{}", "{} - 1", "{} - 1/2")
            for values in [tuple(value_of(form, each) for each in constant.values)]
            if set(values) <= set(valid)
            if not (constant.local and axis == "K" and values[0] % 1 == 0)
        ]
        if not choices:
            return None
        constant, text, values = self.random.choice(choices)
        what = "a local constant" if constant.local else "a loop's variable"
        self.note(f"{what} as {'a half' if values[0] % 1 else 'an'} offset")
        return text, values

    def inward_offsets(self, variable, place):
        inward = "inward" in self.features and any(place.inward or ())
        if not inward or variable.role != "output" or variable in place.targets:
            return {}
        self.reads_outputs_sideways = True
        offsets = [sign * self.random.randint(0, 3) for sign in place.inward]
        return {axis: (str(by), (by,)) for axis, by in zip("IJ", offsets, strict=True)}

    def data_index(self, variable, place):
        computed = not place.in_subscript and self.maybe("computed", 0.5)
        return ", ".join(
            self.index(place) if computed else self.fixed_index(n, place) for n in variable.dims
        )

    def fixed_index(self, size, place):
        fitting = [c for c in place.constants if c.kind == "int" and not c.local]
        fitting = [c.name for c in fitting if set(c.values) <= set(range(size))]
        self.note("a loop's variable as a data index", fitting)
        return self.random.choice(fitting) if fitting else str(self.random.randrange(size))

    def index(self, place):
        """An integer that is no constant, and is outside an array now and then."""
        place = replace(place, in_subscript=True)
        named = [c.local for c in place.constants if c.local and c.kind == "int"]
        named = [each for each in named if self.can_name(each, place)]
        if named and self.random.random() < 0.6:
            self.note("a local constant as a computed index")
            return self.record(self.random.choice(named), place)
        value = self.scalar("int") if self.random.random() < 0.2 else self.field("int", place)
        return self.random.choice(["{}", "{} % 2", "{} % 3 - 1", "-{}", "{} + 1"]).format(value)
