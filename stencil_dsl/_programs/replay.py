"""Repeating a step that needs Python, so that Ctrl-C still acts between steps, on all ranks."""

import contextlib
import signal
import threading
from collections.abc import Callable, Collection, Iterator
from typing import Any

from stencil_backends.contract.kernel import Scalars
from stencil_backends.steps.binding import Arrays, BoundStep
from stencil_dsl._mpi.collectives import private_comm
from stencil_indices import Indices

BETWEEN_AGREEMENTS = 15
"""Steps. Each rank may run as many of them at a time as suits its own tiles."""


def replay(
    step: BoundStep, arrays: Arrays, scalars: Scalars, steps: int, split: Collection[Indices]
) -> None:
    """`split` has the program's grids that are split over ranks."""
    if not step.runs and not split:
        return
    with held_interrupts() as held:
        while steps:
            batches = -(-steps // BETWEEN_AGREEMENTS) if split else steps
            steps -= (batch := -(-steps // batches))
            if step.chain:
                step.chain(scalars, batch)
            else:
                for run in step.runs * batch:
                    run(arrays, scalars)
            if split:
                _stop_together(held, split)
            elif held:
                held.pop()()


def _stop_together(held: list[Callable[[], object]], split: Collection[Indices]) -> None:
    """Ctrl-C reaches each rank at another moment, but all must stop after the same step."""
    interrupted = False
    try:
        if held:
            held.pop()()
    except KeyboardInterrupt:
        interrupted = True
    for indices in split:
        interrupted = bool(private_comm(indices).allreduce(interrupted))
    if interrupted:
        raise KeyboardInterrupt


@contextlib.contextmanager
def held_interrupts() -> Iterator[list[Callable[[], object]]]:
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
