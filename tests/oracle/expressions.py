"""Random expressions."""

import re
from dataclasses import replace

from oracle.arithmetic import BEYOND_GT4PY, COMPARISONS, EXACT, INEXACT, PREDICATES
from oracle.places import EVERYWHERE
from oracle.sequences import Sequences

_GUARDS = [
    "K > 0", "K > 0", "K >= 2", "K < 1", "K <= 2", "K == 0", "K != 0", "1 < K", "K - 1 > 0",
    "not K < 1", "K < Mode.THIRD", "1 <= K < 4", "K > 0 and K < 5", "K == 0 or K == 1",
]  # fmt: skip
_HOLDS = {
    test: frozenset(k for k in EVERYWHERE if eval(test.replace("Mode.THIRD", "3"), {"K": k}))
    for test in _GUARDS
}


class Expressions(Sequences):
    def leaf(self, kind, place):
        named = [c.name for c in place.constants if c.kind == kind and not c.local]
        if named and not place.varying and self.random.random() < 0.25:
            return self.random.choice(named)
        chance = self.random.random()
        if chance < 0.75:
            return self.field(kind, place)
        if chance < 0.85 or place.varying:
            return self.scalar(kind)
        if kind == "int" and place.knows_its_level and self.maybe("levels", 0.6):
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
        if place.knows_its_level and self.maybe("guards", 0.1):
            self.note("a conditional expression on K")
            test, *sides = self.guard(place)
            then, otherwise = (self.expression(kind, side, size - 1) for side in sides)
            return f"({then} if {test} else {otherwise})"
        if not place.varying and self.maybe("constant conditions", 0.05):
            self.note("a conditional expression on constants")
            return f"({operand()} if {self.constant_condition(place)[0]} else {operand()})"
        if kind != "bool" and self.maybe("for", 0.05):
            return self.total(kind, place, size)
        for feature, chance in (("located", 0.2), ("moved results", 0.2), ("for", 0.05)):
            if kind == "float" and self.maybe(feature, chance):
                if call := self.moving_call(feature, place, size):
                    return call
        if self.maybe("bits", 0.08 if kind == "float" else 0.4):
            return self.bits(kind, operand)
        return self.logical(place, operand) if kind == "bool" else self.number(kind, place, operand)

    def number(self, kind, place, operand):
        choice = self.random.choice
        if kind == "float" and self.maybe("chains", 0.2):
            return self.math_call(operand(), place)
        if kind == "float" and self.maybe("constant conditions", 0.04):
            self.note("a helper that returns in one branch only")
            return f"chosen({operand()})"
        if self.maybe("functions", 0.3):
            return self.function(kind, place, operand)
        if kind == "float" and self.maybe("helpers", 0.15):
            return self.helper(place, operand)
        other = self.any_kind()
        sides = [operand(), operand("int" if kind == "int" and other == "float" else other)]
        self.random.shuffle(sides)
        op = choice("+++---**/" if kind == "float" else "++--**%")
        return f"({sides[0]} {op} {sides[1]})"

    def bits(self, kind, operand):
        choice = self.random.choice
        op = choice({"float": ["//"], "int": ["//", "<<", ">>", *"&|^~"], "bool": "&|^~"}[kind])
        self.note(f"{op} of {kind}s")
        if op == "~":
            return f"(~{operand()})"
        if op not in "&|^" and kind == "int" and self.random.random() < 0.1:
            return f"({operand('bool')} {op} {operand('bool')})"
        others = {"float": ["float", "int"], "int": ["int"] * 4 + ["bool"], "bool": ["bool"]}
        sides = [operand(), operand(choice(others[kind]))]
        self.random.shuffle(sides)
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
        if self.maybe("more math", 0.4):
            return self.further_math(argument, place)
        if self.random.random() < 0.1:
            exponent = self.field("float", place)
            if any(v.uniform and re.match(rf"{v.name}\b", exponent) for v in self.variables):
                exponent = self.scalar("float")  # a constant one may round otherwise
            return f"(abs({argument}) ** {exponent})"
        return (
            choice(forms) if self.random.random() < 0.8 else choice(list(INEXACT)) + "({})"
        ).format(argument)

    def further_math(self, argument, place):
        name = self.random.choice(list(BEYOND_GT4PY))
        self.note(name)
        if name in ("atan2", "hypot"):
            argument += ", " + self.leaf(self.random.choice(["float", "float", "int"]), place)
        elif self.random.random() < 0.7:
            argument = f"{'-' * (name == 'expm1')}abs({argument})"
        chance, spelt = self.random.random(), name
        if chance < 0.3:
            spelt = f"np.{name.replace('atan', 'arctan')}" if chance < 0.2 else f"math.{name}"
            self.note(f"a function of {spelt.partition('.')[0]}")
        return f"{spelt}({argument})"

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
        place = replace(place, varying=place.varying or place.settles)
        if self.maybe("numbers as conditions", 0.4):
            level = self.random.choice(["K", "K", "(K - 1)", "K % 3", "(not K)", *[None] * 5])
            level = place.knows_its_level and "K" in self.axes and level
            return level or self.expression(self.random.choice(["int", "float"]), place, size - 1)
        if self.maybe("scalar conditions", 0.35):
            return self.scalar_condition()
        if place.knows_its_level and self.maybe("levels", 0.2):
            return self.random.choice(["K > 1", "K % 2 == 0", "K == 0"])
        if self.maybe("logic", 0.1):
            return self.field(self.any_kind(), place)
        return self.expression("bool", place, size)

    def scalar_condition(self):
        tests = [lambda: self.scalar("bool"), lambda: f"{self.scalar('float')} > 0.0"]
        return self.random.choice(tests)()

    def guard(self, place, alone=False):
        """A condition that narrows the levels, and the places where it holds and where it fails."""
        levels = place.read_levels & place.own
        telling = [test for test, holds in _HOLDS.items() if levels & holds and levels - holds]
        test = self.random.choice(telling if telling and self.random.random() < 0.85 else _GUARDS)
        holds = _HOLDS[test]
        then, otherwise = place.where(holds), place.where(EVERYWHERE - holds)
        chance = 1 if alone else self.random.random()
        self.note("a condition on K beside another", chance < 0.3)
        if chance < 0.2:
            return f"({test}) and {self.condition(then, 1)}", then, place
        if chance < 0.3:
            return f"({test}) or {self.condition(otherwise, 1)}", place, otherwise
        return test, then, otherwise

    def constant_condition(self, place):
        """Its text, and whether it holds; `None` if that depends on the pass of a loop."""
        named = [c for c in place.constants if c.kind == "int" and not c.local]
        if named and self.random.random() < 0.7:
            self.note("a condition on a loop's variable")
            form = self.random.choice(["{}", "{} > 0", "{} != 1", "{} == 0 and ON"])
            return form.format(self.random.choice(named).name), None
        holds = self.random.random() < 0.5
        tests = ["ON", "not OFF", "Mode.THIRD == 3"] if holds else ["OFF", "RATE > 1", "ON and OFF"]
        return self.random.choice(tests), holds

    def inexact(self, place):
        """One function that rounds in its own way, of operands that are exact."""
        argument = self.expression(self.random.choice(["float", "float", "int"]), place)
        if self.maybe("more math", 0.6):
            return self.further_math(argument, place)
        if self.random.random() < 0.2:
            exponent = self.random.choice(["0.5", "(-1.5)", "(-2)", self.leaf("float", place)])
            return self.random.choice(
                ["abs({}) ** " + exponent, "({} * 1.0) ** 3", "({} * 1.0) ** 4"]
            ).format(argument)
        return f"{self.random.choice(list(INEXACT))}({argument})"
