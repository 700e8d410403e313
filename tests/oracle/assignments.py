"""Random assignments, and the temporaries that they declare."""

from dataclasses import replace

from oracle.expressions import Expressions
from oracle.interpreter import MARGIN
from oracle.places import LOCAL, around, between
from oracle.references import declaration


class Assignments(Expressions):
    # Where a statement is computed

    def deeper(self, depth):
        depth += self.random.choice([0, 0, 1, 1, 2, 2, LOCAL])
        return depth if depth < MARGIN else LOCAL

    def narrower(self, place):
        """Where a statement may see what a later one assigns, all have the same levels."""
        if not self.extends or place.in_loop or place.repeated or "K" in place.half:
            return place
        choices = [place.own, place.own, around(0), around(1), around(1), around(2), around(2)]
        levels = self.random.choice([each for each in choices if each <= place.levels])
        return replace(place, levels=levels)

    def nested(self, place):
        """For statements that share a depth, their levels and a location."""
        if place.in_loop:
            return place
        place = replace(self.narrower(place), depth=self.deeper(place.depth))
        return place.on("".join(a for a in self.may_halve(place) if self.random.random() < 0.45))

    def may_halve(self, place):
        """The axes along which something could read a temporary that lay on half points."""
        fits = {
            "I": place.depth < MARGIN,
            "J": place.depth < MARGIN,
            "K": place.levels >= around(1),
        }
        return [axis for axis in place.free if fits[axis]]

    # Temporaries

    def temporary(self, kind, place, axes="IJK", read_here=False):
        """Takes note of its first assignment too."""
        half = "".join(axis for axis in place.half if axis in axes)
        variable = self.variable(
            "temporary", kind, axes=axes, depth=place.depth, half=half, uniform=not self.varies
        )
        if self.extends:
            variable.extent = self.extent(place, read_here)
            variable.assigned = frozenset()
            self.assign(variable, place)
        place.targets.append(variable)
        place.fresh.append(variable)
        return variable

    def extent(self, place, read_here):
        if place.interval_repeated:
            return "fixed"
        if place.sweep:
            return self.random.choice(["shared", "shared", "fixed"])
        if "K" in place.half or (place.levels != place.own and (place.in_loop or read_here)):
            return "single"
        return self.random.choice(["single"] * 4 + ["shared"] * 3 + ["fixed"])

    def assign(self, target, place):
        if target.extent:
            target.assigned |= place.written(target) & place.levels
            target.spoilt |= place.written(target) - place.levels

    def candidates(self, place):
        return [v for v in place.targets if not v.is_reserved and self.can_assign(v, place)]

    def can_assign(self, target, place):
        if target.hidden or (place.in_loop and target.depth != place.depth):
            return False
        if target.depth < place.depth and (place.fixes_depths or set(target.half) & set("IJ")):
            return False
        if target.is_parameter:
            return place.takes_outputs
        if place.in_loop and place.levels != place.own and target.extent != "single":
            return False
        located = set(target.half) <= set(self.may_halve(place))
        return not target.flat and (located if place.free else target.half == place.half)

    # Statements

    def assignment(self, place):
        candidates = self.candidates(place)
        if not candidates or self.random.random() < 0.4:
            return self.declaration(self.nested(place))
        target = self.random.choice(candidates)
        if not place.fixes_depths and not set(target.half) & set("IJ"):
            target.depth = max(target.depth, self.nested(place).depth)
        self.note("a temporary on half points that is assigned again", target.half)
        place = (place if target.half else self.narrower(place)).for_value_of(target)
        partners = [v for v in candidates if self.can_swap(target, v, place)]
        if partners and self.maybe("tuples", 0.6):
            return [self.pair(target, self.random.choice(partners), place)]
        kind = (
            target.kind
            if target.role == "temporary"
            else self.random.choice([target.kind, self.any_kind()])
        )
        target.unread = True
        value = self.expression(kind, place)
        level = self.written_level(target, place)
        index = self.data_index(target, place)
        known = not target.extent or (not level and place.has(target, place.read_levels))
        sign = (
            self.random.choice(["=", "=", "+=", "-="]) if known and target.kind != "bool" else "="
        )
        if known and not level and target.kind == kind != "float" and self.maybe("bits", 0.3):
            sign = self.random.choice(["&=", "|=", "^="] + ["//=", "<<=", ">>="] * (kind == "int"))
        if not level:
            self.assign(target, place)
        destination = self.spell(target, level, index, replace(place, in_subscript=True))
        return [f"{destination} {sign} {value}"]

    def written_level(self, target, place):
        """An offset in K, or none."""
        possible = place.sweep and place.carried and target.extent in ("", "fixed")
        if not possible or not self.maybe("offset writes", 0.35):
            return {}
        if self.maybe("computed", 0.5):
            return {"K": (self.index(place), ())}
        by = self.random.choice([-1, 1])
        return {"K": (str(by), (by,))}

    def can_swap(self, one, other, place):
        return (
            one is not other
            and (one.kind, one.depth, one.half) == (other.kind, other.depth, other.half)
            and place.written(one) == place.written(other)
            and all(self.can_name(each, place) for each in (one, other))
        )

    def pair(self, one, other, place):
        one.unread = True
        values = f"{other.name}, {self.random.choice([one.name, self.expression(one.kind, place)])}"
        if one.kind == "float" and self.maybe("helpers", 0.7):
            values = f"ordered({values})"
        self.assign(one, place)
        self.assign(other, place)
        return f"{one.name}, {other.name} = {values}"

    def declaration(self, place):
        kind = self.any_kind()
        value = self.expression(kind, place)
        plane = place.sweep and place.carried and self.maybe("planes", 0.35)
        in_two_steps = kind == "float" and self.random.random() < 0.08
        new = self.temporary(kind, place, "IJ" if plane else "IJK", read_here=in_two_steps)
        if plane:
            return [f"{declaration(new)} = {value}"]
        if new.dtype[-2:] in ("32", "64") and self.maybe("annotations", 0.5):
            return [f"{new.name}: {new.dtype} = {value}"]
        if in_two_steps:
            return [f"{new.name} = 0", f"{new.name} += {value}"]
        if kind == "float" and place.carried and not self.extends and self.maybe("vertical", 0.3):
            return [f"{new.name} = {new.name}[0, 0, {self.random.choice([-1, 1])}] + {value}"]
        return [f"{new.name} = {value}"]

    def flat_declaration(self, place):
        """A temporary that does not vary along an axis, and so is read there at any offset."""
        axis = self.random.choice(place.free)
        place = replace(self.nested(place.without_freedom(axis)), flat=axis)
        if axis == "K" and not place.levels >= around(1):
            return self.declaration(place)
        value = self.expression("float", place)
        new = self.temporary("float", place, read_here=axis == "K")
        new.flat = axis
        if axis == "K":
            new.assigned, new.spoilt = place.levels | between(place.levels), frozenset()
        return [f"{new.name} = {value}"]

    def chain(self, place):
        """Math calls and arithmetic in turn. Each gets a loop of its own, with a row between."""
        value, lines = self.field("float", place), []
        for link in range(self.random.randint(4, 14)):
            if link % 2:
                value = self.math_call(value, place)
            else:
                other = self.field(self.random.choice(["float"] * 3 + [self.any_kind()]), place)
                value = f"{value} {self.random.choice('+-**')} {other}"
            new = self.temporary("float", place, read_here=True)
            hint = f": {new.dtype}" if self.random.random() < 0.2 else ""
            lines.append(f"{new.name}{hint} = {value}")
            new.unread, value = False, new.name
        new.unread = True
        return lines
