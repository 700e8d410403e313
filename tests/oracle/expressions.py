"""Random expressions, and the variables that they read.

A stencil may not read, beyond its box, anything that depends on a field it writes. To keep to that
by construction each variable has a depth: how far away in I and J the inputs lie that it may depend
on. An expression for a variable of depth d reads one of depth e at most d - e points away. Outputs,
and temporaries that may depend on them, have the depth `LOCAL`.
"""

from dataclasses import dataclass, replace

from oracle.arithmetic import COMPARISONS, EXACT, INEXACT, PREDICATES
from oracle.interpreter import MARGIN

LOCAL = 100
DTYPES = {
    "float": ("float64", "float32"),
    "int": ("int64", "int32", "int16", "int8"),
    "bool": ("bool",),
}
HELPERS = {
    "blend": """@function
def blend(x, y):
    mean = (x + y) * 0.5
    return mean * mean - x
""",
    "ordered": """@function
def ordered(x, y):
    low = min(x, y)
    return low, x + y - low
""",
    "slope": """@function
def slope(x):
    return x[1, 0, 0] - x[0, -1, 0]
""",
    "aside": """@function
def aside(x):
    return x[-1, 1, 0]
""",
}


@dataclass(eq=False)
class Variable:
    name: str
    role: str
    """"input", "output", "inexact" (an output that is only close), "temporary" or "scalar"."""
    kind: str
    dtype: str
    axes: str = "IJK"
    dims: tuple[int, ...] = ()
    depth: int = 0
    unread: bool = True


@dataclass(frozen=True)
class Place:
    """What may be said at one place in a stencil."""

    targets: list[Variable]
    """What this interval may assign."""
    fresh: list[Variable]
    """Those of `targets` that it declares; the others may not be read at offsets in I or J."""
    sweep: bool
    carried: bool
    """Whether targets may be read at other levels."""
    depth: int = 0
    """In an expression the greatest depth, and between statements the least."""
    inward: tuple[int, int] | None = None
    """In a region, the direction along I and J that stays in the box; 0 if there is none."""
    in_loop: bool = False
    in_subscript: bool = False
    repeated: bool = False
    """Whether the statements run once for each of several regions."""
    moved: bool = False
    """Whether the expression is an argument that a helper reads at an offset in I and J."""

    @property
    def fixes_depths(self):
        """Whether a statement may see what a later one assigns, so that no depth can change."""
        return self.carried or self.in_loop or self.repeated

    def pins(self, variable):
        """Whether `variable` may be read in the point's own column only, whatever its depth."""
        return variable in self.targets and variable not in self.fresh


class Expressions:
    def __init__(self, random, features, float_type):
        self.random = random
        self.features = features
        self.float_type = float_type
        self.variables = []
        self.reads_outputs_sideways = False

    def maybe(self, feature, chance):
        return feature in self.features and self.random.random() < chance

    def any_kind(self):
        if self.maybe("integers", 0.3):
            return "int"
        return "bool" if self.maybe("logic", 0.15) else "float"

    def variable(self, role, kind, **properties):
        dtype = self.float_type if kind == "float" else DTYPES[kind][0]
        if self.maybe("dtypes", 0.6):
            dtype = self.random.choice(DTYPES[kind])
        prefix = {"input": "src", "output": "dst", "inexact": "near", "temporary": "tmp"}
        name = f"{prefix.get(role, 'arg')}{len(self.variables)}"
        self.variables.append(Variable(name, role, kind, dtype, **properties))
        return self.variables[-1]

    def data_dims(self):
        return self.random.choice([(1,), (2,), (3,), (2, 3)]) if self.maybe("data", 0.3) else ()

    def new_input(self, kind):
        if self.maybe("tables", 0.25):
            return self.variable("input", kind, axes="", dims=self.random.choice([(5,), (3, 4)]))
        axes = "IJK"
        if self.maybe("axes", 0.4):
            axes = self.random.choice(["IJ", "IJ", "K", "K", "I", "J", "IK", "JK"])
        return self.variable("input", kind, axes=axes, dims=self.data_dims())

    def scalar(self, kind):
        known = [v for v in self.variables if v.role == "scalar" and v.kind == kind]
        if not known or self.random.random() < 0.3:
            return self.variable("scalar", kind).name
        return self.random.choice(known).name

    # References

    def field(self, kind, place):
        """A reference to a field of this kind, most likely to a temporary that nothing has read."""
        known = [
            v
            for v in self.variables
            if v.kind == kind and v.role not in ("scalar", "inexact") and v.depth <= place.depth
            if not (place.moved and place.pins(v))
        ]
        if not known or self.random.random() < 0.4 / len(known):
            return self.read(self.new_input(kind), place)
        weights = [1 if v.role != "temporary" else 8 if v.unread else 2 for v in known]
        return self.read(self.random.choices(known, weights)[0], place)

    def read(self, variable, place):
        variable.unread = False
        if not variable.axes:
            return f"{variable.name}.A[{self.data_index(variable, place)}]"
        offsets = dict(zip("IJ", self.horizontal_offset(variable, place), strict=True), K=0)
        if "K" in variable.axes and (place.carried or variable not in place.targets):
            if self.maybe("absolute", 0.12) and not place.in_subscript:
                return self.absolute(variable, place)
            if self.maybe("computed", 0.15) and not place.in_subscript:
                offsets = (offsets if self.maybe("skewed", 0.5) else {}) | {"K": self.index(place)}
            elif self.maybe("vertical", 0.5 if variable in place.targets else 0.3):
                offsets["K"] = self.random.choice([-1, -1, 1, 1, -2, 2])
        return self.spell(variable, offsets, self.data_index(variable, place), place)

    def absolute(self, variable, place):
        """Only a helper can add an offset in I or J to `.at`, and it moves the indices too."""
        if moved := self.sideways_room(variable, place) and self.maybe("skewed", 0.6):
            place = replace(place, depth=min(place.depth, MARGIN) - 1, moved=True)
        level = self.random.choice(["0", "K - 1", "3 - K", None]) or self.index(place)
        index = self.data_index(variable, place)
        text = f"{variable.name}.at(K={level}{f', ddim=[{index}]' if index else ''})"
        return f"aside({text})" if moved else text

    def spell(self, variable, offsets, index, place):
        offsets = {axis: offsets.get(axis, 0) for axis in variable.axes}
        if not index and not any(offsets.values()):
            return variable.name
        parts = map(str, offsets.values())
        plain = all(isinstance(offset, int) for offset in offsets.values())
        if plain and not index and not place.in_subscript and self.random.random() < 0.1:
            parts = (f"{axis} {'+-'[by < 0]} {abs(by)}" for axis, by in offsets.items() if by)
        return f"{variable.name}[{', '.join(parts)}]" + (f"[{index}]" if index else "")

    def sideways_room(self, variable, place):
        if place.pins(variable):
            return 0
        return max(min(place.depth, MARGIN) - variable.depth, 0)

    def horizontal_offset(self, variable, place):
        if variable.role == "output" and any(place.inward or ()) and "inward" in self.features:
            if variable not in place.targets:
                self.reads_outputs_sideways = True
                return tuple(sign * self.random.randint(0, 3) for sign in place.inward)
        room = min(self.sideways_room(variable, place), self.random.choice([1, 1, 2]))
        if not self.maybe("horizontal", 0.6):
            return 0, 0
        return self.random.randint(-room, room), self.random.randint(-room, room)

    def data_index(self, variable, place):
        computed = not place.in_subscript and self.maybe("computed", 0.5)
        parts = (
            self.index(place) if computed else str(self.random.randrange(n)) for n in variable.dims
        )
        return ", ".join(parts)

    def index(self, place):
        """An integer that is no constant, and is outside an array now and then."""
        place = replace(place, in_subscript=True)
        value = self.scalar("int") if self.random.random() < 0.2 else self.field("int", place)
        return self.random.choice(["{}", "{} % 2", "{} % 3 - 1", "-{}", "{} + 1"]).format(value)

    # Expressions

    def leaf(self, kind, place):
        chance = self.random.random()
        if chance < 0.75:
            return self.field(kind, place)
        if chance < 0.85:
            return self.scalar(kind)
        if kind == "int" and self.maybe("levels", 0.6):
            return "K"
        if self.maybe("externals", 0.4):
            return {"float": "RATE", "int": "Mode.THIRD", "bool": "ON"}[kind]
        literals = {
            "float": ["0.0", "1.0", "0.1", "(-2.5)", "3.0", "0.7", "1e-3"],
            "int": ["0", "1", "2", "(-1)", "(-3)", "7", "100"],
            "bool": ["True", "False"],
        }
        return self.random.choice(literals[kind])

    def expression(self, kind, place, size=None):
        size = self.random.choice([0, 1, 1, 2, 2, 3]) if size is None else size
        if size <= 0:
            return self.leaf(kind, place)

        def operand(of=kind):
            return self.expression(of, place, size - self.random.choice([1, 1, 2]))

        if self.maybe("logic", 0.1):
            return f"({operand()} if {self.condition(place, size - 1)} else {operand()})"
        return self.logical(place, operand) if kind == "bool" else self.number(kind, place, operand)

    def number(self, kind, place, operand):
        choice = self.random.choice
        if kind == "float" and self.maybe("chains", 0.2):
            return self.math_call(operand(), place)
        if self.maybe("functions", 0.3):
            return self.function(kind, place, operand)
        if kind == "float" and self.maybe("helpers", 0.15):
            return self.helper(place, operand)
        other = self.any_kind()
        sides = [operand(), operand("int" if kind == "int" and other == "float" else other)]
        self.random.shuffle(sides)
        op = choice("+++---**/" if kind == "float" else "++--**%")
        return f"({sides[0]} {op} {sides[1]})"

    def function(self, kind, place, operand):
        choice = self.random.choice
        forms = [
            lambda: f"{choice(['min', 'max'])}({operand()}, {operand()})",
            lambda: f"abs({operand()})",
            lambda: f"(-{operand()})",
            lambda: f"({operand()} ** 2)",
            lambda: choice(["mod({}, {})", "({} % {})"]).format(operand(), operand()),
            lambda: f"{kind}{choice(['', '32', '64'])}({operand(choice(['float', 'int']))})",
            lambda: (
                f"({self.field(kind, place)} {choice(['and', 'or'])} {self.field(kind, place)})"
            ),
        ]
        if kind == "int":
            forms.append(lambda: f"({operand()} ** ({self.field('int', place)} % 5))")
        else:
            forms += [
                lambda: f"{choice(list(EXACT))}({operand(choice(['float', 'float', 'int']))})",
                lambda: f"sqrt(abs({operand()}))",
                lambda: f"({operand('int')} / {operand('int')})",
            ]
        return choice(forms)()

    def math_call(self, argument, place):
        """Mostly of a function that keeps its values finite, so that a chain stays telling."""
        choice = self.random.choice
        forms = [f"{name}({{}})" for name in ("sin", "cos", "atan", "erf", "tanh", "asinh", "cbrt")]
        forms += ["exp(-abs({}))", "log(abs({}) + 1)", "sin(0.5 * {})", "cos(float32({}))"]
        if self.random.random() < 0.1:
            return f"(abs({argument}) ** {self.field('float', place)})"
        return (
            choice(forms) if self.random.random() < 0.8 else choice(list(INEXACT)) + "({})"
        ).format(argument)

    def helper(self, place, operand):
        sloped = [
            v
            for v in self.variables
            if (v.kind, v.axes, v.dims) == ("float", "IJK", ())
            and v.role in ("input", "temporary")
            and self.sideways_room(v, place)
        ]
        if sloped and self.random.random() < 0.5:
            return f"slope({self.random.choice(sloped).name})"
        return f"blend({operand()}, {operand()})"

    def logical(self, place, operand):
        choice = self.random.choice
        kind = "int" if self.maybe("integers", 0.3) else "float"
        forms = [
            lambda: (
                f"({operand(kind)} {choice(list(COMPARISONS))} {operand(choice([kind, 'float']))})"
            ),
            lambda: f"({self.field(kind, place)} {choice('<>')} {self.leaf(kind, place)})",
        ]
        if "logic" in self.features:
            forms += [
                lambda: f"({operand()} {choice(['and', 'or'])} {operand()})",
                lambda: f"(not {operand()})",
                lambda: f"{choice(list(PREDICATES))}({operand('float')})",
            ]
            if "chained comparisons" in self.features:
                forms.append(lambda: f"({operand(kind)} < {operand(kind)} <= {operand(kind)})")
        return choice(forms)()

    def condition(self, place, size=2):
        if self.maybe("numbers as conditions", 0.4):
            level = self.random.choice(["K", "K", "(K - 1)", "K % 3", "(not K)", *[None] * 5])
            return level or self.expression(self.random.choice(["int", "float"]), place, size - 1)
        if self.maybe("scalar conditions", 0.35):
            tests = [lambda: self.scalar("bool"), lambda: f"{self.scalar('float')} > 0.0"]
            return self.random.choice(tests)()
        if self.maybe("levels", 0.2):
            return self.random.choice(["K > 1", "K % 2 == 0", "K == 0"])
        if self.maybe("logic", 0.1):
            return self.field(self.any_kind(), place)
        return self.expression("bool", place, size)

    def inexact(self, place):
        """One function that rounds in its own way, of operands that are exact."""
        argument = self.expression(self.random.choice(["float", "float", "int"]), place)
        if self.random.random() < 0.2:
            exponent = self.random.choice(["0.5", "(-1.5)", "(-2)", self.leaf("float", place)])
            return self.random.choice(
                ["abs({}) ** " + exponent, "({} * 1.0) ** 3", "({} * 1.0) ** 4"]
            ).format(argument)
        return f"{self.random.choice(list(INEXACT))}({argument})"
