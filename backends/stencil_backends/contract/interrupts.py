"""Ctrl-C is held back while Python makes a call or a step in several parts."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from stencil_backends.contract.errors import ABANDONED

Held: TypeAlias = list[Callable[[], object]]


@contextlib.contextmanager
def held_interrupts(just_one: bool = False) -> Iterator[Held]:
    """Hold Ctrl-C back: its handler is put in a list, to be called when the time is right."""
    held: Held = []
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield held
        return

    def hold(number: int, frame: Any) -> None:
        if held and just_one:
            raise KeyboardInterrupt(ABANDONED)
        held[:] = [lambda: handler(number, frame)]

    signal.signal(signal.SIGINT, hold)
    try:
        yield held
    finally:
        signal.signal(signal.SIGINT, handler)
    if held:
        held.pop()()
