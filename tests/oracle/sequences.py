"""Random heads of `for` loops and of sums."""

import contextlib
from dataclasses import replace

from oracle.helpers import HelperCalls
from oracle.places import EVERYWHERE, Constant
from oracle.syntax import value_of

_INTEGERS = {
    1: ["range(1)", "(1,)"],
    2: ["range(2)", "range(2)", "(-1, 1)", "range(1, -1, -1)", "range(1, Mode.THIRD)"],
    3: ["range(3)", "range(-1, 2)", "range(Mode.THIRD)", "(1, 0, -1)", "range(-2, 3, 2)"],
}


class Sequences(HelperCalls):
    @contextlib.contextmanager
    def passes(self, place):
        """The text `for ... in ...`, and the place in which its variables exist."""
        count = self.random.choice([1, 2, 2, 2, 3, 3])
        parts = [self.sequence(place, count) for _ in range(self.random.choice([1, 1, 1, 2]))]
        loose = [each for each, _ in parts]
        names, items = ", ".join(each.name for each in loose), ", ".join(text for _, text in parts)
        if len(parts) > 1:
            self.note("zip")
            names, items = f"({names})", f"zip({items})"
        if self.random.random() < 0.2:
            self.note("enumerate")
            loose.append(self.loop_constant("int", range(count)))
            names, items = f"{loose[-1].name}, {names}", f"enumerate({items})"
        constants = [each for each in loose if isinstance(each, Constant)]
        variables = [each for each in loose if each not in constants]
        for each in variables:
            each.hidden = False
        inner = replace(place, constants=(*place.constants, *constants), settles=True)
        yield f"for {names} in {items}", inner
        for each in variables:
            each.hidden = True

    def loop_constant(self, kind, values):
        self.loop_constants += 1
        name = {"int": "n", "float": "weight", "axis": "axis"}[kind]
        return Constant(f"{name}{self.loop_constants}", kind, tuple(values))

    def sequence(self, place, count):
        """A loop's variable, and the text of what it runs over."""
        what = self.random.choice(
            ["integers"] * 4 + ["fields", "fields", "terms", "floats", "axes"]
        )
        if what == "terms" and not place.interval_repeated:
            return self.terms(place, count)
        if what == "fields":
            return self.members(place, count)
        if what == "floats":
            values = self.random.sample(["0.25", "-1.5", "RATE", "2.0"], count)
            return self.loop_constant("float", ()), tuple_of(values)
        if what == "axes":
            values = self.random.sample("IJK" if "K" in self.axes else "IJI", count)
            return self.loop_constant("axis", values), tuple_of(values)
        text = self.random.choice(_INTEGERS[count])
        return self.loop_constant("int", value_of(text.replace("Mode.THIRD", "{}"), 3)), text

    def members(self, place, count):
        """Fields that are alike, and that the loop does not assign."""
        self.note("a loop over fields")
        roles = ("input",) if place.interval_repeated else ("input", "temporary")
        known = [
            v
            for v in self.variables
            if v.role in roles and v.axes and not (v.hidden or v.flat or v.is_reserved)
            if v not in place.targets
        ]
        first = self.random.choice([*known, None]) or self.variable("input", self.any_kind())
        shape = {"axes": first.axes, "dims": first.dims, "half": first.half}
        alike = [v for v in known if v.kind == first.kind and shape.items() <= vars(v).items()]
        members = [first]
        for _ in range(count - 1):
            other = self.random.choice([*alike, None])
            members.append(other or self.variable("input", first.kind, **shape))
        variable = self.variable(
            "member",
            first.kind,
            **shape,
            members=tuple(members),
            depth=max(v.depth for v in members),
            assigned=EVERYWHERE.intersection(*(v.readable for v in members)),
            uniform=any(v.uniform for v in members),
            hidden=True,
        )
        return variable, tuple_of(v.name for v in members)

    def terms(self, place, count):
        """Expressions whose values do not depend on when they are evaluated."""
        self.note("a loop over expressions")
        kind, depth = self.random.choice(["float", "float", "int"]), self.random.choice([0, 1, 2])
        depth = min(depth, place.depth) if place.moved or place.in_loop else depth
        inner = replace(place, depth=depth, detached=True, counters=())
        texts = [
            f"{self.field(kind, inner)} {self.random.choice('+-*')} {self.leaf(kind, inner)}"
            for _ in range(count)
        ]
        properties = {"half": place.half, "flat": place.flat, "assigned": place.read_levels}
        variable = self.variable("term", kind, depth=depth, uniform=True, hidden=True, **properties)
        return variable, tuple_of(texts)

    def total(self, kind, place, size):
        self.note("sum")
        with self.passes(place) as (head, inner):
            return f"sum({self.expression(kind, inner, size - 1)} {head})"


def tuple_of(texts):
    texts = list(texts)
    return f"({', '.join(texts)}{',' * (len(texts) == 1)})"
