"""Whether this thread is inside `with record()`."""

import threading
from typing import Any, Protocol


class Recorder(Protocol):
    def add_call(self, call: Any) -> None: ...

    def add_refresh(self, field: Any) -> None: ...


class _State(threading.local):
    recorder: Recorder | None = None


state = _State()


def refuse_while_recording(what: str) -> None:
    """`what` is the attempt, such as "Reading the values of Field 'u'"."""
    if state.recorder is not None:
        raise RuntimeError(
            f"{what} is not possible inside `with record()`: calls in the block are recorded, not "
            "run, so this would happen once, now, before any of them, and not at each step. Do it "
            "before the block or between runs, or express it as a stencil."
        )
