"""Make bound calls, one at a time or as a chain."""

import ctypes
import struct
from collections.abc import Sequence
from typing import Protocol

from stencil_backends.contract.errors import ABANDONED
from stencil_backends.contract.kernel import Array, Engine, Member, Scalars, Section
from stencil_backends.cpu.runtime.calls import GAVE_UP, TeamCall, trials_words
from stencil_backends.cpu.runtime.messages import Messages
from stencil_backends.cpu.runtime.plans import Plans
from stencil_backends.cpu.runtime.structs import sd_chain
from stencil_backends.native.frames import Frame, formats_of
from stencil_backends.native.structs import Tables


class TeamEngine(Engine, Protocol):
    library: ctypes.CDLL

    @property
    def team(self) -> int: ...


class _Runner:
    """Calls that one team makes in turn."""

    def __init__(self, engine: TeamEngine, calls: Sequence[TeamCall]) -> None:
        self.engine, self.calls = engine, calls
        self._run, self._tables = engine.library.sd_run, Tables()

    def _sd_chain(
        self, team: int, frame: Frame | None = None, steps: int = 1, groups: int = 0, rival: int = 0
    ) -> int:
        words = sd_chain(
            calls=len(self.calls),
            team=team if groups or any(call.work.threads > 1 for call in self.calls) else 1,
            call=self._tables.address(call.address for call in self.calls),
            scalars_at=self._tables.address(8 * cell for cell in (frame.starts if frame else [0])),
            frame_bytes=8 * frame.size if frame and frame.changes else 0,
            group=groups,
            steps_at_once=steps,
            rival=rival,
            trials=self._tables.address(trials_words(0, 1)) if rival else 0,
        )
        return self._tables.address(words)

    def _explain_interrupt(self) -> None:
        """Python raises Ctrl-C as soon as a native call returns, before its result can be read."""
        if self.engine.library.sd_take_gave_up():
            raise KeyboardInterrupt(ABANDONED) from None

    def _messages(self) -> list[Messages]:
        return [call.work.messages for call in self.calls if call.work.messages]

    def _culprit(self, result: int) -> tuple[int, int]:
        """The call that has failed, and its fault. Raises what has no culprit."""
        for error in filter(None, [messages.take_error() for messages in self._messages()]):
            raise error
        culprit, code = divmod(~result, 1 << 32)
        if (fault := code + GAVE_UP) == GAVE_UP:
            self.engine.library.sd_take_gave_up()
            raise KeyboardInterrupt(ABANDONED)
        return culprit, fault

    def _fail(self, result: int) -> None:
        culprit, fault = self._culprit(result)
        raise self.calls[culprit].failure(fault)


class TeamLaunch(_Runner):
    def __init__(self, engine: TeamEngine, call: TeamCall) -> None:
        super().__init__(engine, [call])
        self._pack = struct.Struct("=" + "".join(formats_of(call.work.dtypes))).pack
        self._chain = ctypes.c_void_p(self._sd_chain(engine.team if call.work.threads > 1 else 1))

    def __call__(self, arrays: tuple[Array, ...], scalars: Scalars, /) -> None:
        try:
            result = self._run(self._chain, self._pack(*scalars))
        except KeyboardInterrupt:
            self._explain_interrupt()
            raise
        if result:
            self._fail(result)


class TeamChain(_Runner):
    """Its groups are planned when it first runs about so many steps."""

    def __init__(self, engine: TeamEngine, members: Sequence[Member]) -> None:
        super().__init__(engine, [])
        works = [member.work for member in members]
        dtypes = [
            each.calls[0].work.dtypes if isinstance(each, TeamLaunch) else () for each in works
        ]
        self._frame = Frame(members, dtypes)
        self.calls = [self._call_of(position, work) for position, work in enumerate(works)]
        self._plans = Plans(self.calls, [each.arrays for each in members], self._frame, engine.team)
        self._chains: dict[int, ctypes.c_void_p] = {}
        self._packed: tuple[Scalars | None, bytes] = None, b""

    def __call__(self, scalars: Scalars, steps: int, until: int | None = None, /) -> int:
        known, packed = self._packed
        if scalars is not known:
            packed = self._frame.pack(scalars)
            self._packed = scalars if type(scalars) is tuple else None, packed
        chain, left = self._chains.get(steps.bit_length()) or self._planned(steps), steps
        try:
            if left == 1:
                left = self._run(chain, packed)
            while left > 0:
                left = self.engine.library.sd_run_chain(chain, packed, ctypes.c_int64(left))
        except KeyboardInterrupt:
            self._explain_interrupt()
            raise
        if left:
            self._fail(left)
        return steps

    def sections(self, steps: int, /) -> Sequence[Section]:
        return self._plans.sections(steps)

    def _call_of(self, position: int, work: object) -> TeamCall:
        assert isinstance(work, TeamLaunch)
        return work.calls[0]

    def _planned(self, most: int) -> ctypes.c_void_p:
        chain, bits = 0, most.bit_length()
        for steps, groups in reversed(self._plans.groups((1 << bits) - 1, self._tables)):
            chain = self._sd_chain(self._plans.threads, self._frame, steps, groups, rival=chain)
        return self._chains.setdefault(bits, ctypes.c_void_p(chain))
