"""`record()`, and the program that it makes."""

import contextlib
import functools
import operator
import zlib
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from stencil_backends.config import configuration
from stencil_backends.contract.arrays import may_overlap
from stencil_backends.contract.errors import ABANDONED
from stencil_backends.contract.kernel import Scalars
from stencil_backends.steps.binding import Arrays, Binder, BoundStep
from stencil_dsl._calls.call import CheckedCall
from stencil_dsl._calls.operands import Operand
from stencil_dsl._calls.watch import is_watched
from stencil_dsl._fields.field import Field
from stencil_dsl._fields.refreshes import Refresh, lower_refreshes
from stencil_dsl._interop.copies import Copied, check_still_shared
from stencil_dsl._mpi.collectives import agree, failing_together
from stencil_dsl._programs.lean import LeanChain
from stencil_dsl._programs.listing import labels_of, listing
from stencil_dsl._programs.merging import merge_exchanges
from stencil_dsl._programs.narrowing import Narrowed, narrow
from stencil_dsl._programs.recorded import Recorded, RecordedCall, RecordedRefresh
from stencil_dsl._programs.replay import BETWEEN_AGREEMENTS, replay
from stencil_dsl._programs.slots import Slots
from stencil_dsl._recording import refuse_while_recording, state
from stencil_indices import Indices
from stencil_indices.sets import integer

_MOST_STEPS = 2**63 - 1
_is_writable = operator.attrgetter("flags.writeable")


class Program:
    """Recorded calls, which `run` repeats. It keeps their fields alive."""

    def __init__(self) -> None:
        self._complete = False

    def run(self, steps: int = 1) -> None:
        """Make the recorded calls, `steps` times over. Ctrl-C acts between steps.

        Afterwards every field, with its layers, has the same bits as after the plain calls.
        """
        if not (self._complete and type(steps) is int and 0 < steps <= _MOST_STEPS):
            steps = self._checked(steps)
            if not steps:
                return
        if state.recorder is not None:
            refuse_while_recording("Running a program")
        step = self._single if steps == 1 else self._repeated
        watched = configuration.calls_may_be_watched and is_watched()
        if watched or self._needs_care or not all(map(_is_writable, self._written)):
            self._run_with_care(step, steps, watched)
        else:
            self._run(step, self._slots.scalars(), steps)

    def __repr__(self) -> str:
        if not self._complete:
            return "<Program that is not completely recorded>"
        step, within = self._repeated, {}
        if isinstance(lean := step.chain, LeanChain) and lean.step:
            step, within = lean.step, lean.within
        sections = step.sections(BETWEEN_AGREEMENTS if self._messages else _MOST_STEPS)
        return listing(self._recording, self._narrowed, within, sections)

    def __copy__(self) -> "Program":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "Program":
        """The same calls on copies of the fields, arrays and parameters. It is not collective."""
        self._checked(0)
        twins: dict[Hashable, Operand] = {}
        recording = [recorded.copy(twins, memo) for recorded in self._recording]
        old, new, twin = self._slots, Slots(recording), Program()
        copied = (
            Copied(self._labels[slot], array, new.arrays[slot], slot in old.written)
            for slot, array in enumerate(old.arrays)
        )
        check_still_shared(copied, memo)
        twin._bind(recording, new, self._narrowed)
        return twin

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A program cannot be pickled, since it holds loaded code and addresses. Pickle its "
            "fields and parameters, and record it again."
        )

    def _bind(self, recording: Sequence[Recorded], slots: Slots, narrowed: Narrowed) -> None:
        self._recording, self._slots, self._narrowed = recording, slots, narrowed
        arrays = (slots.views[slot].shown for slot in slots.written)
        self._written = [array for array in arrays if isinstance(array, np.ndarray)]
        self._messages = _describe_messages(recording)
        self._needs_care = bool(self._messages) or any(view.holders for view in slots.views)
        binder = Binder(slots.arrays)
        lowered = [lower_refreshes(ops) for ops in narrowed]
        self._repeated, self._final, self._single = map(binder.step, lowered)
        if full := self._repeated.chain:
            lean = LeanChain.of(full, lowered[0], slots.arrays, alone=not self._messages)
            self._repeated = self._repeated._replace(chain=lean or full)
        self._complete = True

    def _checked(self, steps: int) -> int:
        if not self._complete:
            raise RuntimeError(
                "The program cannot run, since its `with record()` block has not ended, or has "
                "ended with an error. Run it after the block."
            )
        steps = integer(steps, "The 'steps' of a program's run", 0)
        if steps > _MOST_STEPS:
            raise ValueError(f"A program runs at most {_MOST_STEPS} steps at a time, not {steps}.")
        return steps

    def _run_with_care(self, step: BoundStep, steps: int, watched: bool) -> None:
        """Check again what can have changed since the recording, on all ranks together."""
        slots = self._slots
        with contextlib.ExitStack() as ranks:
            intents = [
                ranks.enter_context(failing_together(indices, f"{steps} step(s) of {messages}"))
                for indices, messages in self._messages.items()
            ]
            for intent in intents:
                intent.wish = watched
            for slot, view in enumerate(slots.views):
                check = view.check_write if slot in slots.written else view.check_read
                check(f"The program's field '{self._labels[slot]}'")
            scalars = slots.scalars()
        # The plain calls send other messages, so all ranks make them if one is watching.
        if watched or any(intent.wish for intent in intents):
            step = BoundStep((self._run_plainly,))
        with contextlib.ExitStack() as tensors:
            for slot, view in enumerate(slots.views):
                if view.tensor is not None:
                    tensors.enter_context(view.borrowed(written=slot in slots.written))
            self._run(step, scalars, steps)

    def _run_plainly(self, arrays: Arrays, scalars: Scalars) -> None:
        """Each call is then counted, and shows the checksums that it would."""
        for recorded in self._recording:
            recorded.run_plainly()

    def _run(self, step: BoundStep, scalars: Scalars, steps: int) -> None:
        try:
            if step.chain is None or self._messages:
                replay(step, self._slots.arrays, scalars, steps, self._messages)
            else:
                step.chain(scalars, steps)
            if step is self._repeated:
                self._run(self._final, (), 1)
        except BaseException as error:
            if step is not self._final and (not self._messages or self._stopped_together(error)):
                self._run(self._final, (), 1)
            raise

    def _stopped_together(self, error: BaseException) -> bool:
        """Whether all ranks are known to have raised this at the same place."""
        if not isinstance(error, IndexError):
            return isinstance(error, KeyboardInterrupt) and str(error) != ABANDONED
        calls = (each for each in self._recording if isinstance(each, RecordedCall))
        return all(
            each.indices.comm == split.comm
            for each in calls
            if each.call.binding.plan.kernel.interface.may_drop_writes
            for split in self._messages
        )

    @functools.cached_property
    def _labels(self) -> list[str]:
        return list(labels_of(self._recording).values())


class _Recorder(list[Recorded]):
    def add_call(self, call: CheckedCall) -> None:
        self.append(RecordedCall(call))

    def add_refresh(self, field: Field) -> None:
        self.append(RecordedRefresh(field))


@contextlib.contextmanager
def record() -> Iterator[Program]:
    """Check and record this thread's stencil calls and refreshes in a block, without running them.

    A scalar keeps the value that it has now, unless it is passed as a `Parameter`.
    """
    if state.recorder is not None:
        raise RuntimeError("A `with record()` block cannot be inside another. Record them in turn.")
    program, recording = Program(), _Recorder()
    state.recorder = recording
    try:
        yield program
    finally:
        state.recorder = None
    for indices, messages in _describe_messages(recording).items():
        agree(indices, f"the end of {messages}")
    slots = Slots(recording)
    aliased, grids = may_overlap(slots.arrays), [recorded.indices for recorded in recording]
    repeated, final, single = narrow(slots.ops, aliased)
    narrowed = Narrowed(
        merge_exchanges(repeated, grids, aliased),
        merge_exchanges(final, [op.layout.indices for op in final if isinstance(op, Refresh)], ()),
        merge_exchanges(single, grids, aliased),
    )
    program._bind(recording, slots, narrowed)


def _describe_messages(recording: Sequence[Recorded]) -> dict[Indices, str]:
    """For each split grid, what its ranks must agree on. They need not share their other grids."""
    actions: dict[Indices, list[str]] = {}
    for recorded in recording:
        if recorded.indices.comm is not None:
            actions.setdefault(recorded.indices, []).append(recorded.action)
    return {
        indices: f"a program of {len(own)} call(s) whose refreshes have the checksum "
        f"{zlib.crc32(repr(own).encode()):08x}"
        for indices, own in actions.items()
    }
