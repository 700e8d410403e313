"""A program's steps, bound to its arrays, and all that a run does before and after them."""

import contextlib
import functools
import operator
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from stencil_backends.config import configuration
from stencil_backends.contract.arithmetic import Evaluate
from stencil_backends.contract.errors import ABANDONED
from stencil_backends.contract.kernel import Scalars
from stencil_backends.contract.reckoning import Repeat
from stencil_backends.steps.binding import Binder, BoundStep
from stencil_backends.steps.runs import Arrays, Run
from stencil_dsl._fields.refreshes import lower_refreshes
from stencil_dsl._mpi.collectives import Intent, all_alike, failing_together
from stencil_dsl._programs import entries
from stencil_dsl._programs.entries import Recording
from stencil_dsl._programs.lean import LeanChain
from stencil_dsl._programs.listing import labels_of, listing
from stencil_dsl._programs.passes import Steps, describe_messages, sources_of
from stencil_dsl._programs.plainly import PlainSteps
from stencil_dsl._programs.replay import BETWEEN_AGREEMENTS, MOST_STEPS, Course, replay
from stencil_dsl._programs.slots import Slots
from stencil_dsl._scalars.values import Scalar, plain_within
from stencil_dsl._watching import is_watched

_is_writable = operator.attrgetter("flags.writeable")
_ONCE = Course()


class Runner:
    def __init__(self, recording: Recording, slots: Slots, steps: Steps) -> None:
        self.recording, self.slots, self.steps = recording, slots, steps
        arrays = (slots.views[slot].shown for slot in slots.written)
        self._written = [array for array in arrays if isinstance(array, np.ndarray)]
        self._messages = describe_messages(recording.entries)
        self._needs_care = bool(self._messages) or any(view.holders for view in slots.views)
        self._binder = Binder(slots.arrays, dict(self._functions()))
        lowered = lower_refreshes(steps.repeated)
        self._repeated = self._binder.step(lowered)
        self._single, self._first, self._final = map(
            self._bound, (steps.single, steps.first, steps.final)
        )
        if full := self._repeated.chain:
            lean = LeanChain.of(full, lowered, slots.arrays, alone=not self._messages)
            self._repeated = self._repeated._replace(chain=lean or full)
        self._until: int | None = None
        """The slot that ends this run."""
        self._steering = functools.cache(functools.partial(_steering, steps))

    def run(self, steps: int, until: Scalar | None, progress: bool) -> int:
        watched = configuration.calls_may_be_watched and is_watched()
        course = Course(steps, until if until is None else self.slots.of_number[until], progress)
        if not (watched or self._needs_care) and all(map(_is_writable, self._written)):
            return self._run(self.slots.scalars(), course)
        self._until = course.until
        what = f"{'any number of' if steps == MOST_STEPS else steps} step(s)"
        with self._on_all_ranks(what + " with an 'until'" * (until is not None)) as intents:
            self._check_arrays()
            scalars = self.slots.scalars()
            self._state_steering(intents, scalars)
            for intent in intents:
                intent.wish = watched or self._is_steered_alone()
        # The plain calls send other messages, so all ranks make them if one is watching.
        if watched or any(intent.wish for intent in intents):
            return self._run_plainly(until, course)
        with self._borrowed():
            return self._run(scalars, course)

    def __str__(self) -> str:
        step, within = self._repeated, {}
        if isinstance(lean := step.chain, LeanChain) and lean.step:
            step, within = lean.step, lean.within
        sections = step.sections(BETWEEN_AGREEMENTS if self._messages else MOST_STEPS)
        return listing(self.recording.entries, self.steps, within, sections)

    @functools.cached_property
    def labels(self) -> list[str]:
        return list(labels_of(self.recording.entries).values())

    def _bound(self, ops: Any) -> BoundStep:
        return self._binder.step(lower_refreshes(ops))

    def _run(self, scalars: Scalars, course: Course) -> int:
        step = self._single if course.steps == 1 else self._repeated
        fail_alike = self._would_fail_alike(scalars) if self._messages else True
        try:
            if step is self._repeated and self._first.runs:
                self._replay(self._first, scalars)
            made = self._replay(step, scalars, course)
            self._end(step, scalars)
        except BaseException as error:
            self._end_after(error, step, scalars, fail_alike)
            raise
        return made

    def _replay(self, step: BoundStep, scalars: Scalars, course: Course = _ONCE) -> int:
        if step.chain is None or self._messages or course.progress:
            return replay(step, self.slots.arrays, scalars, course, self._messages)
        return step.chain(scalars, course.steps, course.until)

    def _end(self, step: BoundStep, scalars: Scalars) -> None:
        """It can be done again, if Ctrl-C comes in between."""
        if self.slots.computed:
            self.slots.publish(scalars, len(self.recording.entries))
        if step is self._repeated:
            self._replay(self._final, scalars)

    def _end_after(
        self, error: BaseException, step: BoundStep, scalars: Scalars, fail_alike: bool
    ) -> None:
        failed = getattr(scalars, "failed", None)
        if failed is not None and isinstance(self.recording.entries[failed], entries.HostCall):
            return  # it found everything as it should be
        if isinstance(error, KeyboardInterrupt) and str(error) != ABANDONED:
            self._end(step, scalars)
            return
        self.slots.publish(scalars, failed or 0)
        if not self._messages or (fail_alike if failed is not None else self._all_have(error)):
            ops: Any = self.steps.mending
            own = [op for op in ops if failed is None or not op.layout.live_walls]
            self._replay(self._bound(own), scalars)

    def _run_plainly(self, until: Scalar | None, course: Course) -> int:
        step = PlainSteps(self.recording, self._call_host_plainly)

        def run(arrays: Arrays, ended: Any) -> None:
            step()
            ended[0] = until is not None and until.value
            with self._on_all_ranks("the last step" if ended[0] else "a further step"):
                pass

        return replay(BoundStep((run,)), (), [False], course._replace(until=0), self._messages)

    def _functions(self) -> Iterator[tuple[int, Run]]:
        for call, entry in enumerate(self.recording.entries):
            if isinstance(entry, entries.HostCall):
                yield call, functools.partial(self._call_host, call, entry)
            elif isinstance(entry, entries.Solve):
                yield call, functools.partial(_solve, entry)

    def _call_host(self, call: int, entry: entries.HostCall, arrays: Arrays, scalars: Any) -> None:
        self.slots.publish(scalars, call)
        scalars.failed = call
        with self._on_all_ranks("a host_call") as intents:
            with self._borrowed():
                pass  # PyTorch is told of the writes so far
            entry.function(*plain_within(entry.args))
            if self._needs_care or not all(map(_is_writable, self._written)):
                self._check_arrays()
                with self._borrowed():
                    pass  # and what the function has queued there is waited for
            self.slots.load(scalars)
            self._state_steering(intents, scalars)
        scalars.failed = None

    def _call_host_plainly(self, entry: entries.HostCall) -> None:
        with self._on_all_ranks("a host_call"):
            entry.function(*plain_within(entry.args))
            self._check_arrays()
            self.slots.scalars()

    @contextlib.contextmanager
    def _on_all_ranks(self, what: str) -> Iterator[list[Intent]]:
        with contextlib.ExitStack() as ranks:
            yield [
                ranks.enter_context(failing_together(indices, f"{what} of {own}", BaseException))
                for indices, own in self._messages.items()
            ]

    @contextlib.contextmanager
    def _borrowed(self) -> Iterator[None]:
        with contextlib.ExitStack() as tensors:
            for slot, view in enumerate(self.slots.views if self._needs_care else ()):
                if view.tensor is not None:
                    tensors.enter_context(view.borrowed(written=slot in self.slots.written))
            yield

    def _check_arrays(self) -> None:
        """Check again what can have changed since the recording."""
        for slot, view in enumerate(self.slots.views):
            check = view.check_write if slot in self.slots.written else view.check_read
            check(f"The program's field '{self.labels[slot]}'")

    def _state_steering(self, intents: list[Intent], scalars: Scalars) -> None:
        """Ranks that left a loop or a run at different times would wait for each other for ever."""
        if intents and (values := self.slots.given(self._steering(self._until), scalars)):
            for intent in intents:
                intent.action += f", which the numbers {values} steer"

    def _is_steered_alone(self) -> bool:
        """Whether a reduction that other ranks have no part in may end a loop or the run."""
        return not self._lone_results.isdisjoint(self._steering(self._until))

    @functools.cached_property
    def _lone_results(self) -> set[int]:
        reductions = (e for e in self.recording.entries if isinstance(e, entries.Reduction))
        return {self.slots.holding(e.result) for e in reductions if e.indices not in self._messages}

    def _would_fail_alike(self, scalars: Scalars) -> bool:
        if not self._fallible:
            return True
        mark = zlib.crc32(repr(self.slots.given(self._fallible, scalars)).encode())
        answers = [all_alike(indices, mark) for indices in self._messages]  # each is collective
        return all(answers)

    @functools.cached_property
    def _fallible(self) -> list[int]:
        ops = self.steps.single
        return sources_of(
            {op.target for op in ops if isinstance(op, Evaluate) and op.may_fail}, ops
        )

    def _all_have(self, error: BaseException) -> bool:
        """Whether all ranks are known to have raised this at the same place."""
        calls = (each for each in self.recording.entries if isinstance(each, entries.Call))
        return isinstance(error, IndexError) and all(
            each.indices.comm == split.comm
            for each in calls
            if each.call.binding.plan.kernel.interface.may_drop_writes
            for split in self._messages
        )


def _steering(steps: Steps, until: int | None) -> list[int]:
    ends = {op.until for op in steps.single if isinstance(op, Repeat)}
    return sources_of(ends if until is None else {*ends, until}, steps.single)


def _solve(entry: entries.Solve, arrays: Arrays, scalars: Scalars) -> None:
    entry.solver._work(entry.rhs._array, entry.out._array)
