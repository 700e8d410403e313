"""What GTScript forbids, although it can be written down. The rules are gt4py's."""

from collections.abc import Iterator

from stencil_backends.contract import ir
from stencil_backends.contract.errors import Site, SourceError
from stencil_backends.contract.geometry import Bound
from stencil_backends.frontend.webs import assigned_once


def check_stencil(stencil: ir.Stencil) -> None:
    rules = _Rules(stencil)
    for block in stencil.blocks:
        for message, site in rules.broken_by(block):
            raise SourceError(message, site)


class _Rules:
    """Each method gives a message for what is wrong, if anything is."""

    def __init__(self, stencil: ir.Stencil) -> None:
        self.shown = {each.name: each.shown for each in (*stencil.fields, *stencil.temporaries)}
        self.parameters = frozenset(field.name for field in stencil.fields)
        self.axes = {each.name: each.axes for each in (*stencil.fields, *stencil.temporaries)}
        self.is_extended, self.once = stencil.extended, assigned_once(stencil)
        self.existing = set(self.parameters)
        """The variables that have values before the interval at hand."""

    def broken_by(self, block: ir.Block) -> Iterator[tuple[str, Site]]:
        if message := _interval(block):
            yield message, block.site
        written = ir.written(block.body)
        moved: list[tuple[ir.Ref, Site]] = []
        for statement in ir.statements(block.body):
            refs = [ref for ref in ir.refs(*ir.expressions(statement)) if ref.is_moved]
            moved += ((ref, statement.site) for ref in refs if ref.name in written)
            if isinstance(statement, ir.Assign):
                message = self.plane(statement.target.name, block.order)
                message = message or _assignment(statement.target, refs, block.order)
            elif isinstance(statement, ir.While):
                message = self.loop(statement, block.order)
            else:
                message = _region(statement) if isinstance(statement, ir.Horizontal) else None
            if message:
                yield message, statement.site
        for ref, site in moved:
            if message := self.sideways(ref) or self.vertical(ref, block):
                yield message, site
        self.existing |= written

    def plane(self, name: str, order: ir.Order) -> str | None:
        if order or "K" in self.axes[name]:
            return None
        return (
            f"Cannot assign to field '{self.shown[name]}' in a PARALLEL computation, as it has no "
            "K axis. Use computation(FORWARD) or computation(BACKWARD)."
        )

    def loop(self, loop: ir.While, order: ir.Order) -> str | None:
        written = ir.written(loop.body)
        for ref in ir.all_refs((loop,)) if self.is_extended and not order else ():
            if ref.name in written and ref.leaves_level:
                return (
                    f"This loop writes '{self.shown[ref.name]}' and reads it on another level, but "
                    "each point runs through a loop on its own. Read a copy that is made before."
                )
        for ref in ir.all_refs(loop.body):
            if ref.name in written and ref.leaves_column:
                return (
                    "Illegal write and read with horizontal offset: the loop writes "
                    f"'{self.shown[ref.name]}' and reads it at an offset in I or J. Copy it to a "
                    "temporary before the loop."
                )
        return None

    def sideways(self, ref: ir.Ref) -> str | None:
        if not ref.leaves_column or ref.name not in self.existing:
            return None
        name = self.shown[ref.name]
        found = f"Illegal write and read with horizontal offset: this interval writes '{name}'"
        if ref.name in self.parameters:
            return (
                f"{found} and reads it at an offset in I or J. Write the result to another field."
            )
        return (
            f"{found}, which an earlier one has written, and reads it at an offset in I or J. "
            "Give the temporary another name here."
        )

    def vertical(self, ref: ir.Ref, block: ir.Block) -> str | None:
        is_one_level = isinstance(block.start, Bound) and block.stop == block.start.following
        if not ref.leaves_level or block.order is not ir.Order.PARALLEL or is_one_level:
            return None
        if ref.name in self.once and self.is_extended:
            return None
        how = "k-offsets" if ref.level is None else "`VariableKOffset` and/or `AbsoluteKIndex`"
        return (
            f"Not allowed to write and read with {how} in PARALLEL loops: "
            f"`{self.shown[ref.name]}`. Read it in a later computation, or sweep with "
            "computation(FORWARD) or computation(BACKWARD)."
        ) + " With vertical_extents=True it is computed where it is read." * (ref.name in self.once)


def _interval(block: ir.Block) -> str | None:
    """A bound that a call gives counts from the bottom."""
    start, stop = block.start, block.stop
    if not isinstance(start, Bound) or (
        start < stop if isinstance(stop, Bound) else not start.from_end
    ):
        return None
    return (
        "Invalid interval range specification: an interval starts at an integer and ends above "
        "it, as in interval(0, 1), interval(1, -1) or interval(-1, None)."
    )


def _region(statement: ir.Horizontal) -> str | None:
    sides = (statement.region[:2], statement.region[2:])
    is_reversed = any(start and stop and start > stop for start, stop in sides)
    return "The region ends before it starts." if is_reversed else None


def _assignment(target: ir.Ref, moved: list[ir.Ref], order: ir.Order) -> str | None:
    if target.leaves_column:
        return (
            "Assignment to non-zero offsets is not supported in IJ. Shift the other side instead: "
            "`a = b[-1, 0, 0]` for `a[1, 0, 0] = b`."
        )
    if target.leaves_level and order is ir.Order.PARALLEL:
        return (
            "Assignment to non-zero offsets in K is not available in PARALLEL. Choose FORWARD or "
            "BACKWARD."
        )
    if any(ref.name == target.name and ref.leaves_column and ref.level is None for ref in moved):
        return "Self-assignment with offset in I or J is illegal. Assign the value to another name."
    return None
