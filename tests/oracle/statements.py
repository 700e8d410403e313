"""Random statements."""

from dataclasses import replace

from oracle.assignments import Assignments
from oracle.interpreter import MARGIN
from oracle.places import CONSTANT, COUNTER, LOCAL, Constant
from oracle.sequences import tuple_of

NESTING = 2
"""How deep statements nest in an interval."""


def indent(lines):
    return ["    " + line for line in lines]


class Statements(Assignments):
    def statements(self, place, count, nesting):
        return [line for _ in range(count) for line in self.statement(place, nesting)]

    def statement(self, place, nesting):
        def body(inner):
            return indent(self.statements(inner, self.random.choice([1, 1, 2, 3]), nesting - 1))

        self.varies = False
        if nesting and self.maybe("branches", 0.22):
            return self.branch(place, body)
        if nesting and self.maybe("loops", 0.2):
            return self.loop(place, body)
        may_restrict = place.inward is None or "nested regions" in self.features
        may_restrict &= not set(place.half) & set("IJ")
        if nesting and may_restrict and self.maybe("regions", 0.3):
            return self.restriction(place, body)
        if nesting and self.maybe("externals", 0.1):
            # The branch that is left out must declare nothing that later statements could read.
            never = f"    {self.variable('output', 'float', depth=LOCAL).name} = 1.0"
            return ["if __INLINED(OFF or not ON):", never, "else:", *body(place)]
        if nesting and self.maybe("for", 0.15):
            return self.unrolled(place, body)
        if nesting and place.knows_its_level and self.maybe("guards", 0.2):
            return self.guarded(place, body, nesting)
        if nesting and self.maybe("constant conditions", 0.2):
            return self.settled(place, body)
        if nesting and place.free and self.maybe("located", 0.1):
            return self.on_a_scalar(place, body)
        if nesting and self.maybe("local constants", 0.25):
            return self.local_constant(place, nesting)
        if place.takes_outputs and (not place.in_loop or place.depth == LOCAL):
            if self.maybe("inexact", 0.2):
                value = self.inexact(place.for_outputs())
                return [f"{self.variable('inexact', 'float', depth=LOCAL).name} = {value}"]
            if self.maybe("for", 0.04):
                return self.over_outputs(place)
        if nesting == NESTING and place.inward is None:
            if place.interval_repeated and place.depth < MARGIN and self.maybe("horizontal", 0.3):
                return self.anew_in_each_pass(place)
            if not place.repeated and self.maybe("moved results", 0.15):
                return self.with_a_uniform_factor(place)
            if not place.repeated and self.maybe("for", 0.08):
                return self.over_what_it_assigns(place)
            if not place.repeated and place.free and self.maybe("located", 0.12):
                return self.one_name_for_all_fluxes(place)
            if place.free and not place.repeated and self.maybe("located", 0.15):
                return self.flat_declaration(place)
        if self.maybe("chains", 0.15):
            return self.chain(self.nested(place))
        return self.assignment(place)

    # Branches

    def arms(self, *writers):
        """The lines of each in turn. With vertical extents, none reads what another assigns."""
        before, after, lines = {v: v.assigned for v in self.variables}, {}, []
        for writer in writers:
            lines += writer()
            for v in self.variables:
                if v.extent:
                    after[v] = after.get(v, frozenset()) | v.assigned
                    v.assigned = before.get(v, frozenset())
        for variable, levels in after.items():
            variable.assigned = levels
        return lines

    def branch(self, place, body):
        place = replace(self.nested(place), in_branch=True)
        arms = [lambda: [f"if {self.condition(place)}:", *body(place)]]
        if self.random.random() < 0.15:
            arms.append(lambda: [f"elif {self.condition(place)}:", *body(place)])
        if self.random.random() < 0.5:
            arms.append(lambda: ["else:", *body(place)])
        return self.arms(*arms)

    def on_a_scalar(self, place, body):
        """It leaves the location open."""
        self.note("a located branch on a scalar")
        head = f"if {self.scalar_condition()}:"
        return self.arms(lambda: [head, *body(place)], lambda: ["else:", *body(place)])

    def guarded(self, place, body, nesting):
        """A branch on K. If it tests nothing else, it leaves the location in I and J open."""
        self.note("a branch on K")
        alone = self.random.random() < 0.4
        place = place.without_freedom("K")
        place = place if alone else self.nested(place)

        outermost = nesting == NESTING and place.inward is None
        may_flag = not place.repeated and (outermost or not self.extends)

        def tested(word):
            nonlocal place
            self.note("an elif on K", word == "elif")
            before = place
            test, then, place = self.guard(place, alone)
            if word == "if" and may_flag and self.random.random() < 0.3:
                self.note("a flag on K")
                flag = self.temporary("bool", before, read_here=True)
                flag.hidden = True
                return [f"{flag.name} = {test}", f"if {flag.name}:", *body(then)]
            return [f"{word} {test}:", *body(then)]

        arms = [lambda: tested("if")] + [lambda: tested("elif")] * (self.random.random() < 0.3)
        if self.random.random() < 0.6:
            arms.append(lambda: ["else:", *body(place)])
        return self.arms(*arms)

    def settled(self, place, body):
        """A branch on constants."""
        self.note("a branch on constants")
        test, holds = self.constant_condition(place)
        if holds is None:
            return [
                f"if {test}:",
                *self.sometimes(place, body),
                "else:",
                *self.sometimes(place, body),
            ]
        dropped, taken = indent([self.dropped(place)]), body(place)
        then, otherwise = (taken, dropped) if holds else (dropped, taken)
        return [f"if {test}:", *then, "else:", *otherwise]

    def sometimes(self, place, body):
        """Statements that may be dropped, so that nothing else can rely on them."""
        before = {v: v.assigned for v in self.variables}
        lines = body(place)
        for variable in self.variables:
            variable.assigned = before.get(variable, variable.assigned)
            variable.hidden |= variable not in before and variable.role == "temporary"
        return lines

    def dropped(self, place):
        """A statement that would widen a temporary, or locate the stencil, if it counted."""
        plain = ("temporary", "float", ())
        floats = [v for v in self.candidates(place) if (v.role, v.kind, v.dims) == plain]
        if floats and self.random.random() < 0.7:
            self.note("a dropped branch that assigns a temporary")
            return f"{self.random.choice(floats).name} = float64(1.5)"
        output, other = (
            self.variable("output", "float", depth=LOCAL),
            self.variable("input", "float"),
        )
        other.hidden = True
        return f"{output.name} = {other.name}[1/2, 0, 0]"

    # Loops

    def loop(self, place, body):
        """All that a loop assigns has one depth, so that none of it is read at another point."""
        place, self.has_loop = replace(self.nested(place), in_loop=True), True
        counter = self.temporary("int", place)
        counter.name = counter.name.replace("tmp", COUNTER)
        limit = self.random.choice(["2", "3", f"{self.field('int', place)} % 4"])
        test = f"{counter.name} < {limit}" + (
            " and " + self.condition(place, 1)
        ) * self.random.randint(0, 1)
        if counter.name in limit:
            test = f"{counter.name} < 3"
        lines = body(replace(place, counters=(*place.counters, counter)))
        lines.insert(self.random.choice([0, len(lines)]), f"    {counter.name} += 1")
        # After a loop whose length varies, its counter is no longer the same at every point.
        counter.hidden = counter in self.moved_counters and test != f"{counter.name} < 3"
        return [f"{counter.name} = 0", f"while {test}:", *lines]

    def unrolled(self, place, body):
        self.note("a for loop")
        self.note("a for loop in a while loop", place.in_loop)
        self.note("a for loop in a region", place.inward)
        with self.passes(replace(self.narrower(place), repeated=True)) as (head, inner):
            return [f"{head}:", *body(inner)]

    def over_outputs(self, place):
        self.note("a loop that updates outputs")
        outputs = [self.variable("output", "float", depth=LOCAL) for _ in range(2)]
        place.targets.extend(outputs)
        value = self.expression("float", replace(place.for_outputs(), settles=True))
        update = f"result{[0] * len(outputs[0].axes)} {self.random.choice(['+=', '='])}"
        return [f"for result in {tuple_of(v.name for v in outputs)}:", f"    {update} {value}"]

    def over_what_it_assigns(self, place):
        self.note("a loop that assigns its own items")
        values = [self.expression("float", place.for_outputs()) for _ in range(2)]
        one, other, item = (self.variable("temporary", "float", hidden=True).name for _ in range(3))
        place.targets.append(output := self.variable("output", "float", depth=LOCAL))
        items = tuple_of(self.random.choices([one, other], k=3))
        body = [f"{other} = {other} - {item} * {one}", f"{output.name} += {item}"]
        lines = [f"{one} = {values[0]}", f"{other} = {values[1]}", f"for {item} in {items}:"]
        return lines + indent(self.random.sample(body, 2))

    def one_name_for_all_fluxes(self, place):
        """Each pass puts it on other points."""
        self.note("a name that is reused on other points")
        flux, axis = (
            self.variable("temporary", "float", hidden=True),
            self.loop_constant("axis", ()),
        )
        source = self.variable("input", "float", hidden=True)
        source.needed = None
        place.targets.append(output := self.variable("output", "float", depth=LOCAL))
        one, other = (
            f"{flux.name} = {operator}({source.name}, {axis.name})"
            for operator in ("difference", "average")
        )
        test = self.scalar_condition()
        body = self.random.choice(
            [
                [f"if {test}:", *indent([one]), "else:", *indent([other])],
                [one, f"if {test}:", *indent([other])],
            ]
        )
        body.append(f"{output.name} += difference({flux.name}, {axis.name})")
        last = f"{flux.name} = {source.name}", f"{output.name} -= {flux.name}"
        return [f"for {axis.name} in {tuple_of(place.free)}:", *indent(body), *last]

    def anew_in_each_pass(self, place):
        """In a `for` around the computation, only such a temporary may be read sideways."""
        self.note("a temporary that each pass of a computation reads sideways")
        place = replace(place.on(""), depth=max(place.depth, 1))
        value = self.expression("float", place)
        new, output = self.temporary("float", place), self.variable("output", "float", depth=LOCAL)
        new.hidden = True
        place.targets.append(output)
        offset = self.random.choice(["1, 0", "0, -1", "-1, 1"])
        return [f"{new.name} = {value}", f"{output.name} += {new.name}[{offset}, 0]"]

    def local_constant(self, place, nesting):
        """It is an offset in the statements that follow it in its block."""
        texts = {"1": 1, "-1": -1, "2": 2, "0": 0, "Mode.THIRD - 2": 1}
        texts |= {"1/2": 0.5, "-0.5": -0.5, "3 / 2": 1.5} if self.halved else {}
        text, value = self.random.choice(list(texts.items()))
        new = self.temporary("float" if value % 1 else "int", place.on(""), read_here=True)
        new.name = new.name.replace("tmp", CONSTANT)
        new.unread = False
        constant = Constant(new.name, new.kind, (value,), new)
        place = replace(place, constants=(*place.constants, constant))
        return [f"{new.name} = {text}", *self.statements(place, 2, nesting - 1)]

    def with_a_uniform_factor(self, place):
        """A temporary that is the same at every point, and so stays where it is in an argument."""
        factor = self.variable("temporary", "float", hidden=True, extent="single")
        output = self.variable("output", "float", depth=LOCAL)
        place.targets.append(output)
        value = self.moving_call("moved results", place.for_outputs(), 2, factor.name)
        self.note("a uniform temporary in a moved argument")
        return [f"{factor.name} = {self.scalar('float')} + 0.5", f"{output.name} = {value}"]

    # Regions

    def restriction(self, place, body):
        regions, inward, repeated = self.regions()
        inward = tuple(a or b for a, b in zip(inward, place.inward or (0, 0), strict=True))
        place = self.narrower(place).without_freedom("IJ")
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
