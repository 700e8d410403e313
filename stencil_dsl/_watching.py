"""Whether calls are watched, and the profile's account of all that is not a stencil."""

import contextlib
import threading
import time
from collections.abc import Iterator

from stencil_backends.config import configuration
from stencil_backends.config.configuration import build_config
from stencil_backends.devices.device import Place

KINDS = ("refresh", "exchange", "reduction", "solve")
"""For each, `exec_info[f"total_{kind}_time"]` is a `Total`."""
counters = threading.Lock()


class Total(float):
    """A time with its count, since readers take any other entry for a stencil's."""

    ncalls = 0

    def __reduce__(self) -> tuple[type, tuple[float]]:
        return float, (float(self),)


class _Spent(threading.local):
    seconds = 0.0


spent = _Spent()
"""By this thread, on those kinds."""


def is_watched() -> bool:
    return configuration.calls_may_be_watched and (
        build_config.exec_info is not None or build_config.debug_stencil_calls
    )


def is_profiled() -> bool:
    return configuration.calls_may_be_watched and build_config.exec_info is not None


def wait_for(device: Place | None) -> None:
    if device is not None:
        device.wait()


def counted(kind: str, device: Place | None) -> contextlib.AbstractContextManager[None]:
    return _counted(kind, device) if is_profiled() else contextlib.nullcontext()


@contextlib.contextmanager
def _counted(kind: str, device: Place | None) -> Iterator[None]:
    info = build_config.exec_info
    assert info is not None
    wait_for(device)
    started = time.perf_counter()
    yield
    wait_for(device)
    spent.seconds += (seconds := time.perf_counter() - started)
    with counters:
        before = info.get(key := f"total_{kind}_time", 0.0)
        info[key] = Total(before + seconds)
        info[key].ncalls = getattr(before, "ncalls", 0) + 1
