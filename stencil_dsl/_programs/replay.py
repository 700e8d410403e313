"""Repeating a step that needs Python, so that Ctrl-C still acts between steps, on all ranks."""

import contextlib
import time
from collections.abc import Collection
from typing import NamedTuple

from stencil_backends.build.waiting import new_bar
from stencil_backends.contract.arrays import device_of
from stencil_backends.contract.interrupts import Held, held_interrupts
from stencil_backends.contract.kernel import Scalars
from stencil_backends.steps.binding import BoundStep
from stencil_backends.steps.runs import Arrays, Invoked, Looped
from stencil_dsl._mpi.collectives import private_comm
from stencil_dsl._watching import wait_for
from stencil_indices import Indices

MOST_STEPS = 2**63 - 1
BETWEEN_AGREEMENTS = 15
"""Steps. Each rank may run as many of them at a time as suits its own tiles."""
_BETWEEN_REPORTS = 0.1
"""Seconds."""


class Course(NamedTuple):
    steps: int = 1
    until: int | None = None
    """A scalar slot."""
    progress: bool = False


def replay(
    step: BoundStep,
    arrays: Arrays,
    scalars: Scalars,
    course: Course,
    split: Collection[Indices],
    outer: Held | None = None,
) -> int:
    """Returns the steps that it made. `split` has the program's grids that are split over ranks.

    `outer` has the interrupts, if the caller holds them back already.
    """
    (steps, until, progress), made = course, 0
    if not step.runs and not split:
        return steps
    shows = progress and not any(indices.rank for indices in split)
    may_be_long = any(isinstance(run, Looped | Invoked) for run in step.runs)
    most = BETWEEN_AGREEMENTS if split else 1
    with contextlib.ExitStack() as stack:
        held = stack.enter_context(held_interrupts(may_be_long)) if outer is None else outer
        bar = (
            stack.enter_context(new_bar(steps % MOST_STEPS or None, "Running", "step"))
            if shows
            else None
        )
        while made < steps and not (made and until is not None and scalars[until]):
            batches, started = -(-(steps - made) // most), time.monotonic()
            made += (batch := _make(step, arrays, scalars, -(-(steps - made) // batches), until))
            if bar is not None:
                for device in set(map(device_of, arrays)):
                    wait_for(device)  # or the bar would count the steps that are queued
                bar.update(batch)
            if split:
                _stop_together(held, split)
            elif held:
                held.pop()()
            elif step.chain and time.monotonic() - started < _BETWEEN_REPORTS:
                most *= 2
    return made


def _make(step: BoundStep, arrays: Arrays, scalars: Scalars, steps: int, until: int | None) -> int:
    if step.chain:
        return step.chain(scalars, steps, until)
    for made in range(1, steps + 1):
        for run in step.runs:
            run(arrays, scalars)
        if until is not None and scalars[until]:
            return made
    return steps


def _stop_together(held: Held, split: Collection[Indices]) -> None:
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
