"""Steps in reverse order, from a bounded number of stored states.

The schedule is the binomial one of Griewank and Walther (ACM TOMS 26, 2000), which makes the fewest
steps again. With `c` states, the first included, and no step made more than `r` times, it reverses
`comb(c + r, c)` steps.
"""

import math
from array import array
from collections.abc import Callable

from stencil_dsl._autodiff.deriving import Deriver
from stencil_dsl._autodiff.flow import flow_of, state_of
from stencil_dsl._autodiff.snapshots import Contents, Snapshot
from stencil_dsl._autodiff.stepping import Stepper
from stencil_dsl._mpi.collectives import allreduce

ROOM = 2 << 30
"""Bytes. By default, more states than the root of twice the steps are stored only if they fit."""


def default_count(steps: int, state_bytes: int) -> int:
    return max(math.isqrt(2 * steps), min(math.isqrt(100 * steps), ROOM // max(state_bytes, 1)))


def next_stop(steps: int, free: int) -> int:
    """How far to go on from a stored state, from which `steps` are to be reversed."""

    def reach(states: int, repeats: int) -> int:
        return math.comb(states + repeats, states) if repeats >= 0 else 0

    if not free:
        return steps - 1
    repeats = next(n for n in range(steps) if reach(free + 1, n) >= steps)
    return max(1, reach(free + 1, repeats - 2), steps - reach(free, repeats))


class Checkpoints:
    """Making it is collective."""

    def __init__(self, deriver: Deriver, forwards: Stepper, backwards: Stepper) -> None:
        self._forwards, self._backwards = forwards, backwards
        written = flow_of(*forwards.ops).writes
        scalars = sorted(~key for key in written if key < 0)
        self._state = Contents(deriver, state_of(forwards.ops), scalars)
        is_linear = written.isdisjoint(flow_of(*backwards.ops).keys)
        agreed = array("q", [self._state.size, not is_linear])
        for grid in deriver.original.split:
            allreduce(grid, agreed, "MAX")
        self._state_bytes, self._needs_states = agreed
        self._snapshots: list[Snapshot] = []
        """They keep their memory from run to run."""
        self._stored: list[int] = []
        """The steps after which the first of them were taken."""
        self._first: Snapshot | None = None

    def forget(self) -> None:
        self._stored.clear()

    def run(self, steps: int, most: int | None) -> None:
        """From the present state, and on the way store those for `undo`."""
        self.forget()
        if self._needs_states:
            self._advance(steps, self._bound(steps, most), stores_last=True)
        self._forwards(1 if self._needs_states else steps)

    def undo(self, steps: int, most: int | None, restart: Callable[[], None]) -> None:
        """Take the cotangents from the last step to the first, whose state `restart` brings."""
        if not self._needs_states:
            self._backwards(steps)
            return
        most = self._bound(steps, most)
        for left in range(steps, 0, -1):
            while self._stored and self._stored[-1] >= left:
                self._stored.pop()
            (self._snapshots[len(self._stored) - 1].restore if self._stored else restart)()
            self._advance(left, most)
            self._backwards()

    def undo_from_here(self, steps: int) -> None:
        """`undo`, for steps that start from the present state, as a loop's passes do."""
        self.forget()
        self._first = self._first or Snapshot(self._state)
        self._first.store()
        self.undo(steps, None, self._first.restore)

    def _bound(self, steps: int, most: int | None) -> int:
        return default_count(steps, self._state_bytes) if most is None else most

    def _advance(self, steps: int, most: int, stores_last: bool = False) -> None:
        """From the newest stored state to the one before the last of `steps`."""
        made = self._stored[-1] if self._stored else 0
        while made < steps - 1:
            free = most - len(self._stored)
            self._forwards(more := next_stop(steps - made, free))
            made += more
            if free and (stores_last or made < steps - 1):
                if len(self._snapshots) == len(self._stored):
                    self._snapshots.append(Snapshot(self._state))
                self._snapshots[len(self._stored)].store()
                self._stored.append(made)
