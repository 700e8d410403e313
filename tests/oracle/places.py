"""The variables of a random stencil, and what may be said of them at one place in it.

Three things keep a stencil valid by construction.

Depth. A stencil may not read, beyond its box, anything that depends on a field it writes. So each
variable has a depth: how far away in I and J the inputs lie that it may depend on. An expression
for a variable of depth d reads one of depth e at most d - e points away. Outputs, and temporaries
that may depend on them, have the depth `LOCAL`.

Levels. With vertical extents a stencil may not read a level that is unassigned. So each place has
the levels on which it may come to be evaluated, in a box of `HEIGHT` levels, and each variable has
those on which it can be read.

Location. Each variable and each place lies half a cell from the stencil's points along some axes.
An offset is a half along just those axes on which the two differ.
"""

from dataclasses import dataclass, replace

LOCAL = 100
HEIGHT = 16
"""So many that no interval is clipped, and no condition on K reaches the top."""
LIFT = 2
"""The furthest that a read is from its statement in K, with what helpers add."""
COUNTER, CONSTANT = "count", "step"
"""How the names of a loop's counter and of a local constant start. Nothing else assigns them."""


def around(reach):
    """The levels of the box, and so many more at each end."""
    return frozenset(range(-reach, HEIGHT + reach))


def between(levels):
    return frozenset(k + 0.5 for k in levels if k + 1 in levels)


BOX = around(0)
EVERYWHERE = around(8) | between(around(8))


@dataclass(eq=False)
class Variable:
    name: str
    role: str
    """"input", "output", "inexact" (an output that is only close), "temporary" or "scalar"; or,
    for the variable of a `for`, "member" of a tuple of fields or "term" of one of expressions."""
    kind: str
    dtype: str
    axes: str = "IJK"
    dims: tuple[int, ...] = ()
    depth: int = 0
    unread: bool = True
    half: str = ""
    """The axes along which it lies between the stencil's points."""
    flat: str = ""
    """Those of `axes` along which it does not vary, and so has no location."""
    uniform: bool = False
    """Whether it may be the same at every point."""
    hidden: bool = False
    """Whether its scope has ended."""
    extent: str = ""
    """With vertical extents: whether a temporary is "single" (one interval assigns it), "shared"
    (several may), or "fixed" (it is read only where its intervals assign it)."""
    assigned: frozenset = EVERYWHERE
    spoilt: frozenset = frozenset()
    """The levels to which one of its statements could not be extended."""
    members: tuple = ()
    needed: frozenset | None = None
    """The most levels at which an input is read, computed ones aside."""

    @property
    def readable(self):
        return self.assigned - self.spoilt

    @property
    def is_parameter(self):
        return self.role not in ("temporary", "member", "term")

    @property
    def is_reserved(self):
        return self.name.startswith((COUNTER, CONSTANT))


@dataclass(frozen=True)
class Constant:
    """The variable of a `for` over integers, floats or axes, or a local name for a number."""

    name: str
    kind: str
    values: tuple
    local: Variable | None = None


@dataclass(frozen=True)
class Place:
    """What may be said at one place in a stencil."""

    targets: list[Variable]
    """What this interval may assign."""
    fresh: list[Variable]
    """Those of `targets` that it declares; the others may not be read at offsets in I or J."""
    sweep: int = 0
    """The direction in which levels follow each other, if they do."""
    carried: bool = False
    """Whether targets may be read at other levels."""
    depth: int = 0
    """In an expression the greatest depth, and between statements the least."""
    inward: tuple[int, int] | None = None
    """In a region, the direction along I and J that stays in the box; 0 if there is none."""
    in_branch: bool = False
    in_loop: bool = False
    counters: tuple[Variable, ...] = ()
    in_subscript: bool = False
    repeated: bool = False
    """Whether the statements run once for each of several regions, or each pass of a `for`."""
    interval_repeated: bool = False
    """Whether a `for` stands around the computation."""
    moved: bool = False
    """Whether the expression is an argument that a helper reads at an offset in I and J."""
    lift: float = 0
    """How far helpers move it in K."""
    detached: bool = False
    """Whether it must be the same before and after this interval's assignments."""
    constants: tuple[Constant, ...] = ()
    settles: bool = False
    """Whether a branch that constants rule out may count for nothing, so none may by chance."""
    varying: bool = False
    """Whether the expression must not be a constant."""

    own: frozenset = BOX
    """The interval's levels."""
    ends: frozenset = frozenset()
    """The levels beyond those ends of the box that a `PARALLEL` interval reaches."""
    levels: frozenset = BOX
    """Those on which the expression may be evaluated, and between statements the most."""
    guard: frozenset = EVERYWHERE
    """Those that the conditions on K leave."""
    unguarded: frozenset | None = None
    """In an argument that is moved in K, what `levels` would be without those conditions."""
    earlier: dict | None = None
    """In a sweep, the readable levels of each variable when the interval began."""

    half: str = ""
    free: str = ""
    """The axes along which each statement may still choose to lie on half points."""
    flat: str = ""
    """The axes along which the expression must not vary."""
    between_levels: bool = False
    """Whether it is part of something that lies between levels."""

    @property
    def fixes_depths(self):
        """Whether a statement may see what a later one assigns, so that no depth can change."""
        return self.carried or self.in_loop or self.repeated

    @property
    def knows_its_level(self):
        """Whether it may use `K` and computed levels."""
        return not self.between_levels and "K" not in self.flat

    @property
    def takes_outputs(self):
        return not self.half and (not self.in_loop or self.levels == self.own)

    @property
    def read_levels(self):
        return self.levels & self.guard

    def where(self, holds):
        """Under a condition on K, which narrows the levels to one range without gaps."""
        left = (self.levels | BOX) & holds
        low, high = min(left, default=1), max(left, default=0)
        return replace(self, guard=frozenset(k for k in self.guard if low <= k <= high))

    def pins(self, variable):
        """Whether `variable` may be read in the point's own column only, whatever its depth."""
        return variable in self.targets and (variable not in self.fresh or self.interval_repeated)

    def shows_other_levels(self, variable):
        if variable not in self.targets:
            return True
        return self.carried or (variable.extent == "single" and not self.fixes_depths)

    def has(self, variable, levels, behind=True):
        """Whether those levels can be read. A sweep has yet to assign those not `behind` it."""
        known = variable.readable
        if variable.extent and self.sweep and not behind:
            known = self.earlier.get(variable, frozenset())
        return bool(known) and levels <= known

    def written(self, variable):
        """The levels to which an assignment may be extended."""
        return {"single": EVERYWHERE, "shared": self.own | self.ends}.get(variable.extent, self.own)

    def on(self, half):
        """For statements that lie on half points along these axes, if they have the choice."""
        if not self.free:
            return self
        if "K" not in half:
            return replace(self, half=half, free="")
        return replace(self, half=half, free="", levels=between(self.levels), between_levels=True)

    def without_freedom(self, axes):
        return replace(self, free="".join(axis for axis in self.free if axis not in axes))

    def for_value_of(self, target):
        place = self.on(target.half)
        return replace(place, depth=target.depth, levels=place.levels & place.written(target))

    def for_outputs(self):
        return replace(self.on(""), depth=LOCAL, levels=self.own)
