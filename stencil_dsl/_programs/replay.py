"""Running a program's steps: chained natively where possible, and from Python between."""

import contextlib
import itertools
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from stencil_backends.contract.kernel import Engine, Launch, Scalars
from stencil_dsl._mpi.collectives import private_comm
from stencil_indices import Indices

Stage = Callable[[Sequence[Scalars], int], None]


@dataclass(frozen=True)
class Task:
    """One call or refresh of a step."""

    run: Callable[[Scalars], None]
    launch: Launch | None
    """What `run` comes down to, if it needs no Python."""
    scalars: Scalars | Callable[[], Scalars] = ()
    """A function if they can change between runs."""

    @property
    def engine(self) -> Engine | None:
        return None if self.launch is None else self.launch.engine

    def __call__(self, scalars: Sequence[Scalars], steps: int) -> None:
        for _ in range(steps):
            self.run(scalars[0])


class Replay:
    """Runs tasks in order, a whole number of times."""

    def __init__(self, tasks: Sequence[Task], split_grids: Sequence[Indices]) -> None:
        self._split_grids = split_grids
        self._fixed = tuple(() if callable(task.scalars) else task.scalars for task in tasks)
        self._changing = [(n, t.scalars) for n, t in enumerate(tasks) if callable(t.scalars)]
        self._stages = list(_stages(tasks))
        native = len(self._stages) == 1 and tasks[0].engine is not None and not split_grids
        self._chain = self._stages[0][0] if native else None

    def scalars(self) -> Sequence[Scalars]:
        """For `run`. Raises if a `Parameter` has a bad value."""
        if not self._changing:
            return self._fixed
        scalars = list(self._fixed)
        for position, read in self._changing:
            scalars[position] = read()
        return tuple(scalars)

    def run(self, scalars: Sequence[Scalars], steps: int) -> None:
        if self._chain is not None:
            self._chain(scalars, steps)
        elif self._stages or self._split_grids:
            self._run_from_python(scalars, steps)

    def _run_from_python(self, scalars: Sequence[Scalars], steps: int) -> None:
        stages = [(stage, scalars[part]) for stage, part in self._stages]
        with _held_interrupts() as held:
            for _ in range(steps):
                for stage, own in stages:
                    stage(own, 1)
                if self._split_grids:
                    self._stop_together(held)
                elif held:
                    held.pop()()

    def _stop_together(self, held: list[Callable[[], object]]) -> None:
        """Ctrl-C reaches each rank at another moment, but all must stop after the same step."""
        interrupted = False
        try:
            if held:
                held.pop()()
        except KeyboardInterrupt:
            interrupted = True
        for indices in self._split_grids:
            interrupted = bool(private_comm(indices).allreduce(interrupted))
        if interrupted:
            raise KeyboardInterrupt


def _stages(tasks: Sequence[Task]) -> Iterator[tuple[Stage, slice]]:
    """Each with the positions of the tasks that it runs."""
    for engine, group in itertools.groupby(range(len(tasks)), lambda n: tasks[n].engine):
        positions = list(group)
        if engine is None:
            yield from ((tasks[n], slice(n, n + 1)) for n in positions)
        else:
            part = slice(positions[0], positions[-1] + 1)
            yield engine.chain([task.launch for task in tasks[part] if task.launch]), part


@contextlib.contextmanager
def _held_interrupts() -> Iterator[list[Callable[[], object]]]:
    """Hold Ctrl-C back: its handler is put in a list, to be called when the time is right."""
    held: list[Callable[[], object]] = []
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield held
        return

    def hold(number: int, frame: Any) -> None:
        held[:] = [lambda: handler(number, frame)]

    signal.signal(signal.SIGINT, hold)
    try:
        yield held
    finally:
        signal.signal(signal.SIGINT, handler)
    if held:
        held.pop()()
