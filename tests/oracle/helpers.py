"""The helpers that random stencils call, and random calls of them."""

import ast
from dataclasses import replace

from oracle.interpreter import MARGIN
from oracle.places import EVERYWHERE, LIFT
from oracle.references import References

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
    "limited": """def limited(x, y):
    product = x * y
    if product > 0.0:
        product = product / (x + y)
    elif x > y:
        product = -product
    return product
""",
    "folded": """@function
def folded(x):
    part = x * 0.5
    if part > 0.25:
        return part * part
    else:
        return 1.0 - part
""",
    "chosen": """def chosen(x):
    from __externals__ import ON
    if ON:
        return x * 3.0
""",
    "shifted": """def shifted(x, axis, by):
    return x[axis + by]
""",
    "bend": """def bend(x, axis):
    rise = x[axis + 1] - x
    return rise - rise[axis - 1]
""",
    "window": """def window(x, axis):
    total = x * 0.5
    for n in (-1, 1):
        total = total + x[axis + n] * n
    return total
""",
}
_MOVERS = {
    "moved results": {
        "shifted({x}, {axis}, -1)": (-1,),
        "shifted({x}, {axis}, 1)": (1,),
        "bend({x}, {axis})": (-1, 0, 1),
    },
    "for": {"window({x}, {axis})": (-1, 0, 1)},
    "located": {
        "difference({x}, {axis})": (-0.5, 0.5),
        "average({x}, {axis})": (-0.5, 0.5),
        "difference(average({x}, {axis}), {axis})": (-1, 0, 1),
    },
}
"""For each feature, calls that move their argument, and by which offsets."""


class HelperCalls(References):
    def helper(self, place, operand):
        inner = self.moved(place, "IJ", (1,))
        sloped = [
            v
            for v in self.variables
            if (v.kind, v.axes) == ("float", "IJK") and v.role in ("input", "temporary")
            if inner and self.can_name(v, inner)
        ]
        if sloped and self.random.random() < 0.5:
            return f"slope({self.record(self.random.choice(sloped), inner)})"
        return f"blend({operand()}, {operand()})"

    def moved(self, place, axes, offsets):
        """The place of an argument that is read at `offsets` along any of `axes`, if it can be."""
        if set(axes) & set("IJ"):
            if place.depth < 1:
                return None
            place = replace(place, depth=min(place.depth, MARGIN) - 1, moved=True)
        if "K" in axes:
            lift = place.lift + max(map(abs, offsets))
            if lift > LIFT:
                return None
            levels, unguarded = (
                frozenset(k + by for k in each for by in (*offsets, *[0] * len(axes[1:])))
                for each in (place.read_levels, place.unguarded or place.levels)
            )
            place = replace(place, lift=lift, levels=levels, unguarded=unguarded, guard=EVERYWHERE)
        if offsets[0] % 1:
            half = "".join(sorted(set(place.half) ^ set(axes)))
            place = replace(place, half=half, between_levels=place.between_levels or "K" in half)
        return place

    def moving_call(self, feature, place, size, factor=None):
        """A call that reads its argument at an offset, if there is room for one."""
        form, offsets = self.random.choice(list(_MOVERS[feature].items()))
        choices = [(axis, axis) for axis in (self.halved if feature == "located" else "IJKK")]
        choices = [choice for choice in choices if choice[0] in self.axes]
        if not offsets[0] % 1:
            named = [(c.name, "".join(c.values)) for c in place.constants if c.kind == "axis"]
            choices += [c for c in named if feature != "located" or set(c[1]) <= {*self.halved}] * 4
        name, axes = self.random.choice(choices)
        if not (inner := self.moved(place, axes, offsets)):
            return None
        self.note("a loop's variable as an axis", name != axes)
        self.note("a loop in a helper", feature == "for")
        self.note("difference or average", feature == "located")
        first, argument = len(self.reads), self.argument(inner, size)
        argument = f"{factor} * {argument}" if factor else argument
        if "K" in axes and not self.extends:  # then a helper's variables count unshifted too
            is_field = isinstance(ast.parse(argument, mode="eval").body, ast.Name | ast.Subscript)
            for variable, by in self.reads[first:]:
                if not (is_field and form.startswith("shifted")):
                    self.need(variable, replace(place, guard=EVERYWHERE), by)
                by |= {k + each for k in by for each in offsets}
        return form.format(x=argument, axis=name)

    def argument(self, place, size):
        """Often the result of a helper that has variables and branches."""
        text = self.expression("float", place, size - 1)
        if counter := self.unmoved_counter(place):
            text = f"({text} * {counter})"
        if not self.maybe("moved results", 0.6):
            return text
        self.note("a helper's result at an offset")
        self.note("a helper's result at an offset in a branch", place.in_branch)
        self.note("a helper's result at a K offset in a sweep", place.lift and place.sweep)
        if self.random.random() < 0.5:
            return f"folded({text})"
        return f"limited({text}, {self.leaf('float', place)})"
