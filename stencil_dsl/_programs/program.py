"""`record()`, and the program that it makes."""

import contextlib
import functools
import itertools
import operator
import zlib
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from stencil_backends.config import configuration
from stencil_backends.contract.arrays import device_of, share_memory
from stencil_backends.contract.errors import ABANDONED
from stencil_backends.contract.kernel import Scalars
from stencil_dsl._calls.call import Call
from stencil_dsl._calls.operands import Operand
from stencil_dsl._calls.watch import is_watched
from stencil_dsl._fields.field import Field
from stencil_dsl._interop.arrays import View
from stencil_dsl._layouts.layers import Widths, layers_of
from stencil_dsl._layouts.layout import Layout
from stencil_dsl._mpi.collectives import agree, failing_together
from stencil_dsl._programs.narrowing import ALL_LAYERS, Narrowed, Refreshes, narrow, overlapping
from stencil_dsl._programs.replay import Replay
from stencil_dsl._programs.steps import CallStep, RefreshStep, Step, refresh_of
from stencil_dsl._recording import refuse_while_recording, state
from stencil_indices import Indices
from stencil_indices.sets import integer
from stencil_indices.topology import SIDES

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
        replay = self._single if steps == 1 else self._repeated
        watched = configuration.calls_may_be_watched and is_watched()
        if watched or self._needs_care or not all(map(_is_writable, self._written)):
            self._run_with_care(replay, steps, watched)
        else:
            self._run(replay, replay.scalars(), steps)

    def __repr__(self) -> str:
        """Each call, and under it the refreshes that remain."""
        if not self._complete:
            return "<Program that is not completely recorded>"
        labels = self._labels
        lines = [f"Program of {len(self._steps)} call(s) a step"]
        for number, step in enumerate(self._steps):
            lines.append(f"{number + 1:4}. {step.describe(labels)}")
            for identity, widths in self._narrowed.repeated[number].items():
                if extent := _describe_refresh(self._layouts[identity], widths):
                    lines.append(f"        refresh {labels[identity]}: {extent}")
        if final := [labels[identity] for identity in self._narrowed.final]:
            lines.append(f"After the last step, all layers of {', '.join(final)}")
        return "\n".join(lines)

    def __copy__(self) -> "Program":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "Program":
        """The same calls on copies of the fields, arrays and parameters. It is not collective."""
        self._checked(0)
        self._refuse_overlap()
        twins: dict[Hashable, Operand] = {}
        steps = [step.copy(twins, memo) for step in self._steps]
        twin = Program()
        twin._finish(steps, self._narrowed.renamed({n: each.identity for n, each in twins.items()}))
        return twin

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A program cannot be pickled, since it holds loaded code and addresses. Pickle its "
            "fields and parameters, and record it again."
        )

    def _refuse_overlap(self) -> None:
        effects = {name: effect for step in self._steps for name, effect in step.effects.items()}
        for one, other in itertools.combinations(overlapping(effects), 2):
            arrays = effects[one].array, effects[other].array
            if {one, other} & self._changed and share_memory(*arrays):
                raise ValueError(
                    f"The program cannot be copied: '{self._labels[one]}' and "
                    f"'{self._labels[other]}' share memory, which their copies would not. Copy the "
                    "fields, and record it again."
                )

    def _finish(self, steps: Sequence[Step], narrowed: Narrowed) -> None:
        self._steps, self._narrowed = steps, narrowed
        self._operands = {each.identity: each for step in steps for each in step.operands.values()}
        effects = [item for step in steps for item in step.effects.items()]
        self._layouts = {identity: e.refreshed for identity, e in effects if e.refreshed}
        self._changed = {identity for identity, effect in effects if effect.changes}
        arrays = (self._operands[identity].view.shown for identity in self._changed)
        self._written = [array for array in arrays if isinstance(array, np.ndarray)]
        self._messages = _describe_messages(steps)
        self._split_grids = list(self._messages)
        tensors = any(each.view.tensor is not None for each in self._operands.values())
        self._needs_care = tensors or bool(self._split_grids)
        self._repeated = self._replay(steps, self._narrowed.repeated)
        self._single = self._replay(steps, self._narrowed.single)
        final = self._narrowed.final
        self._final = self._replay(
            [RefreshStep(self._operands[identity], self._layouts[identity]) for identity in final],
            [{identity: ALL_LAYERS} for identity in final],
        )
        self._complete = True

    def _replay(self, steps: Sequence[Step], refreshes: Sequence[Refreshes]) -> Replay:
        calls = [step.call for step in self._steps if isinstance(step, CallStep)]
        engines = {
            device_of(call.arrays[0]): engine
            for call in calls
            if call.operands and (engine := call.binding.launch.engine)
        }
        pairs = zip(steps, refreshes, strict=True)
        tasks = [task for step, own in pairs for task in step.tasks(own, engines)]
        return Replay(tasks, self._split_grids)

    @functools.cached_property
    def _watched(self) -> Replay:
        """The plain calls, so that each is counted, and shows the checksums that it would."""
        tasks = [task for step in self._steps for task in step.watched_tasks()]
        return Replay(tasks, self._split_grids)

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

    def _run_with_care(self, replay: Replay, steps: int, watched: bool) -> None:
        """Check again what can have changed since the recording, on all ranks together."""
        labels = self._labels
        with contextlib.ExitStack() as ranks:
            intents = [
                ranks.enter_context(failing_together(indices, f"{steps} step(s) of {messages}"))
                for indices, messages in self._messages.items()
            ]
            for intent in intents:
                intent.wish = watched
            for identity, operand in self._operands.items():
                check = View.check_write if identity in self._changed else View.check_read
                check(operand.view, f"The program's field '{labels[identity]}'")
            scalars = replay.scalars()
        # The plain calls send other messages, so all ranks make them if one is watching.
        if watched or any(intent.wish for intent in intents):
            replay = self._watched
            scalars = replay.scalars()
        with contextlib.ExitStack() as tensors:
            for identity, operand in self._operands.items():
                if operand.view.tensor is not None:
                    tensors.enter_context(operand.view.borrowed(written=identity in self._changed))
            self._run(replay, scalars, steps)

    def _run(self, replay: Replay, scalars: Sequence[Scalars], steps: int) -> None:
        try:
            replay.run(scalars, steps)
        except BaseException as error:
            # Only after these are all ranks known to have stopped at the same place.
            together = isinstance(error, KeyboardInterrupt | IndexError) and str(error) != ABANDONED
            if together or not self._split_grids:
                self._final.run(self._final.scalars(), 1)
            raise
        if replay is self._repeated:
            self._final.run(self._final.scalars(), 1)

    @functools.cached_property
    def _labels(self) -> dict[Hashable, str]:
        """A field's name or, failing that, the first parameter that it is passed as."""
        labels: dict[Hashable, str] = {}
        taken = Counter[str]()
        for step in self._steps:
            for parameter, operand in step.operands.items():
                if operand.identity not in labels:
                    name = str(getattr(operand.field, "name", None) or parameter)
                    taken[name] += 1
                    labels[operand.identity] = name + f"#{taken[name]}" * (taken[name] > 1)
        return labels


class _Recorder(list[Step]):
    def add_call(self, call: Call) -> None:
        self.append(CallStep(call))

    def add_refresh(self, field: Field) -> None:
        self.append(refresh_of(field))


@contextlib.contextmanager
def record() -> Iterator[Program]:
    """Check and record this thread's stencil calls and refreshes in a block, without running them.

    A scalar keeps the value that it has now, unless it is passed as a `Parameter`.
    """
    if state.recorder is not None:
        raise RuntimeError("A `with record()` block cannot be inside another. Record them in turn.")
    program, steps = Program(), _Recorder()
    state.recorder = steps
    try:
        yield program
    finally:
        state.recorder = None
    for indices, messages in _describe_messages(steps).items():
        agree(indices, f"the end of {messages}")
    program._finish(steps, narrow([step.effects for step in steps]))


def _describe_messages(steps: Sequence[Step]) -> dict[Indices, str]:
    """For each split grid, what its ranks must agree on. They need not share their other grids."""
    actions: dict[Indices, list[str]] = {}
    for step in steps:
        if step.indices.comm is not None:
            actions.setdefault(step.indices, []).append(step.action)
    return {
        indices: f"a program of {len(own)} call(s) whose refreshes have the checksum "
        f"{zlib.crc32(repr(own).encode()):08x}"
        for indices, own in actions.items()
    }


def _describe_refresh(layout: Layout, widths: Widths) -> str:
    """Empty if nothing is left of it."""
    if layout.indices.comm is None and not layers_of(layout, widths):
        return ""
    if widths == ALL_LAYERS:
        return "all layers"
    sides = [
        f"{side} {width}"
        for side, (axis, upper) in SIDES.items()
        if (width := widths["IJK".index(axis)][upper])
    ]
    return ", ".join(sides) or "wall faces" * bool(layers_of(layout, widths))
