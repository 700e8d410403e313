"""What flows where in a step: which slots carry a derivative, and which carry its state.

Arrays and scalars are told apart by their *keys*: an array's is its slot, and a scalar's `~slot`.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from stencil_backends.contract.arithmetic import Evaluate
from stencil_backends.contract.geometry import Points
from stencil_backends.contract.reckoning import Reduce, ReduceAlong, Repeat
from stencil_backends.steps.ops import Compute, Invoke, MoveLayers, Op, Send, Wait
from stencil_dsl._fields.refreshes import Refresh
from stencil_dsl._programs.drafts import is_pure
from stencil_dsl._programs.liveness import NOWHERE, Liveness, Touch, meet, minus, points_of, union
from stencil_indices import PointSet


def slot_of(key: int) -> int:
    return key if key >= 0 else ~key


class Flow(NamedTuple):
    reads: frozenset[int]
    writes: frozenset[int]

    @property
    def keys(self) -> frozenset[int]:
        return self.reads | self.writes

    @property
    def arrays(self) -> list[int]:
        return [key for key in self.keys if key >= 0]


def flow_of(*ops: Op) -> Flow:
    """It does not depend on the rank's part of the grid."""
    pairs = [pair for op in ops for pair in _accesses(op)]
    return Flow(*(frozenset(key for key, own in pairs if own is kind) for kind in (False, True)))


def _accesses(op: Op) -> Iterator[tuple[int, bool]]:
    reads: list[int] = []
    writes: list[int] = []
    match op:
        case Compute():
            uses = list(zip(op.kernel.interface.used_fields, op.slots, strict=True))
            reads = [*(slot for use, slot in uses if use.read), *(~slot for slot in op.scalars)]
            writes = [slot for use, slot in uses if use.written]
        case Refresh() | MoveLayers():
            reads, writes = [op.slot, *op.walls.arrays, *(~n for n in op.walls.scalars)], [op.slot]
        case Send():
            reads = [*op.slots]
        case Wait():
            writes = [*op.send.slots]
        case Reduce():
            reads, writes = [*op.slots], [~op.target]
        case ReduceAlong():
            reads, writes = [op.slots[0]], [op.slots[1]]
        case Evaluate():
            reads, writes = [~slot for slot in op.operands], [~op.target]
        case Repeat():
            reads = [~op.until]
        case Invoke():
            yield from ((points.slot, points.writes) for points in op.touched)
    yield from ((key, False) for key in reads)
    yield from ((key, True) for key in writes)


def active_keys(
    ops: Iterable[Op],
    inputs: Iterable[int],
    outputs: Iterable[int],
    is_float: Callable[[int], bool],
) -> frozenset[int]:
    """Those on a way of floats from an input to an output, in whatever order the ops may run."""
    after, before = defaultdict[int, set[int]](set), defaultdict[int, set[int]](set)
    for reads, writes in set(map(flow_of, ops)):
        for key in reads:
            after[key] |= writes
        for key in writes:
            before[key] |= reads

    def reached(keys: Iterable[int], neighbours: dict[int, set[int]]) -> set[int]:
        found, left = set[int](), list(keys)
        while left:
            if (key := left.pop()) not in found and is_float(key):
                found.add(key)
                left += neighbours[key]
        return found

    return frozenset(reached(inputs, after) & reached(outputs, before))


def state_of(step: Sequence[Op], results: Collection[Points] = ()) -> list[int]:
    """The arrays through which one lowered step affects the next, or the `results`."""
    touches, written = Liveness((), is_pure).touches, _sets()
    for slot, writes, points in (touch for op in step for touch in touches(op)):
        written[slot] = union(written[slot], points) if writes else written[slot]
    at_end = _sets()
    for slot, _, spans in results:
        at_end[slot] = points_of(spans)
    is_settled = False
    while not is_settled:
        live = _sets()
        live |= at_end
        for op in reversed(step):
            _go_before(op, touches(op), live)
        is_settled = not any(minus(points, at_end[slot]) for slot, points in live.items())
        at_end |= {slot: union(at_end[slot], points) for slot, points in live.items()}
    return [slot for slot in written if meet(written[slot], live[slot])]


def _go_before(op: Op, touches: Sequence[Touch], live: dict[int, PointSet]) -> None:
    """A move into a corner may be overwritten by the next, and then reads nothing that matters."""
    if isinstance(op, Compute):
        touches = sorted(touches, key=lambda touch: touch.writes)
    target: PointSet = NOWHERE
    needed: PointSet = NOWHERE
    for slot, writes, points in reversed(touches):
        if writes:
            target, needed = points, meet(points, live[slot])
            if not isinstance(op, Compute) or is_pure(op.kernel):
                live[slot] = minus(live[slot], points)
        elif not (isinstance(op, MoveLayers) and slot == op.slot):
            live[slot] = union(live[slot], points)
        elif needed:
            by = (a - b for a, b in zip(points.bounds.start, target.bounds.start, strict=True))
            live[slot] = union(live[slot], needed.translate(*by))


def _sets() -> dict[int, PointSet]:
    return defaultdict(lambda: NOWHERE)
