"""The program that `record()` makes."""

from copy import deepcopy
from typing import Any

from stencil_backends.contract.arithmetic import KINDS
from stencil_dsl._programs import copying
from stencil_dsl._programs.entries import Recording
from stencil_dsl._programs.lowering import lower
from stencil_dsl._programs.passes import steps_of
from stencil_dsl._programs.replay import MOST_STEPS
from stencil_dsl._programs.running import Runner
from stencil_dsl._programs.slots import Slots
from stencil_dsl._recording import refuse_while_recording, state
from stencil_dsl._scalars.values import Scalar, plain
from stencil_indices.sets import integer


class Program:
    """A recorded step, which `run` repeats. It keeps its fields alive."""

    def __init__(self) -> None:
        self._runner: Runner | None = None
        self._saved: dict[str, Any] | None = None
        """What a pickle held, until the first run."""

    def run(
        self, steps: int | None = None, *, until: Scalar | None = None, progress: bool = False
    ) -> int:
        """Make `steps` steps, or fewer if `until` holds in one. Returns how many it made.

        Without `steps` it makes one or, with `until`, as many as that takes. Ctrl-C acts between
        steps. Afterwards every field, with its layers, has the same bits as after the plain calls.
        """
        if state.recorder is not None and (self._runner or self._saved):
            refuse_while_recording("Running a program")
        runner = self._runner or self._loaded()
        if steps is None:
            steps = 1 if until is None else MOST_STEPS
        elif not (type(steps) is int and 0 < steps <= MOST_STEPS):
            steps = _checked(steps)
        if until is not None:
            until = _condition(until, runner.recording)
        return steps and runner.run(steps, until, progress)

    def __repr__(self) -> str:
        if self._runner is not None:
            return str(self._runner)
        if self._saved is not None:
            return "<Program that is loaded from a pickle, and has not yet run>"
        return "<Program that is not completely recorded>"

    def __copy__(self) -> "Program":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "Program":
        """The same step on copies of the fields, arrays and parameters. It is not collective."""
        twin = memo[id(self)] = Program()
        if self._saved is not None:
            twin._saved = deepcopy(self._saved, memo)
            return twin
        runner = self._runner or self._loaded()
        recording = copying.copied(runner.recording, memo)
        slots = Slots(recording)
        lower(recording, slots)
        copying.check_copies(runner.slots, slots, runner.labels, memo)
        twin._runner = Runner(recording, slots, runner.steps)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        if self._saved is not None:
            return self._saved
        runner = self._runner or self._loaded()
        return copying.saved(runner.recording, runner.slots, runner.labels)

    def __setstate__(self, saved: dict[str, Any]) -> None:
        """What it refers to may not be loaded yet, and loading is not collective."""
        self._runner, self._saved = None, saved

    def _complete(self, recording: Recording) -> Runner:
        slots = Slots(recording)
        steps = steps_of(recording.entries, lower(recording, slots), slots.arrays)
        self._runner, self._saved = Runner(recording, slots, steps), None
        return self._runner

    def _loaded(self) -> Runner:
        if self._saved is None:
            raise RuntimeError(
                "The program cannot run, since its `with record()` block has not ended, or has "
                "ended with an error. Run it after the block."
            )
        return self._complete(copying.loaded(self._saved))


def _checked(steps: Any) -> int:
    count = integer(plain(steps), "The 'steps' of a program's run", 0)
    if count > MOST_STEPS:
        raise ValueError(f"A program runs at most {MOST_STEPS} steps at a time, not {count}.")
    return count


def _condition(until: Any, recording: Recording) -> Scalar:
    fix = "Compute the condition inside its block, as in `done = time >= end`."
    if not isinstance(until, Scalar):
        raise TypeError(
            f"The 'until' of a run must be a Scalar of the program, not {until!r}, which has "
            f"been computed already. {fix}"
        )
    if (kind := recording.kinds.get(until._own)) is None:
        raise ValueError(f"The 'until' of this run is a Scalar of another program. {fix}")
    if KINDS[kind] == "float64":
        raise TypeError(f"The 'until' of this run is a float, not a condition. {fix}")
    return until._own
