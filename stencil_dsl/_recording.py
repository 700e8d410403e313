"""Whether this thread is inside `with record()`."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol


class Recorder(Protocol):
    """`_programs/recorder.py` has it. What has a result returns a `Scalar`."""

    def add_call(self, call: Any) -> None: ...

    def add_refresh(self, field: Any) -> None: ...

    def add_reduction(self, name: str, fields: Sequence[Any]) -> Any: ...

    def add_reduction_along(self, name: str, field: Any, out: Any) -> None: ...

    def add_solve(self, solver: Any, rhs: Any, out: Any) -> None: ...

    def add_operation(self, name: str, operands: Sequence[Any], in_numpy: bool) -> Any: ...

    def add_parameter(self, parameter: Any, value: Any) -> None: ...

    def add_assignment(self, parameter: Any, value: Any) -> None: ...

    def add_host_call(self, function: Callable[..., object], args: Sequence[Any]) -> None: ...

    def add_loop(self, limit: Any) -> Iterator[Callable[[Any], None]]:
        """Yields, for each run of the body, what records an `until`."""

    def note_use(self, value: Any, attempt: str) -> None:
        """Python asks for the number of a `Parameter` or a `Scalar`, or assigns one."""


class _State(threading.local):
    recorder: Recorder | None = None


state = _State()


def refuse_while_recording(what: str) -> None:
    """`what` is the attempt, such as "Reading the values of Field 'u'"."""
    if state.recorder is not None:
        raise RuntimeError(
            f"{what} is not possible inside `with record()`: calls in the block are recorded, not "
            "run, so this would happen once, now, before any of them, and not at each step. Do it "
            "before the block or between runs, express it as a stencil, or leave it to host_call."
        )
