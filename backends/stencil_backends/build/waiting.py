"""Waiting for every build so far, with a progress bar for whoever watches."""

import contextlib
import math
import sys
import textwrap
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from stencil_backends.contract import future
from stencil_backends.contract.errors import CompilationError
from stencil_backends.contract.future import STATE

_TICK = 0.1
"""Seconds between updates of the bar. A wait that is shorter, as a warm start's is, shows none."""


def wait_for_compilation_completion(
    timeout: float | None = None, progress: bool | None = None
) -> None:
    """Wait for all builds that have been started so far.

    Args:
        timeout: Seconds after which to raise `TimeoutError`. The builds go on.
        progress: Whether to draw a bar on standard error. By default, only on a terminal.

    Raises:
        CompilationError: Lists every failure that no wait or call has reported yet.
    """
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"'timeout' must be None or a number of seconds, not {timeout!r}.")
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    if progress is None:
        progress = sys.stderr is not None and sys.stderr.isatty()
    with STATE:
        now = future.next_serial()
        for build in list(future.pending(now)):
            build.nudge(urgent=False)
        total = len(_jobs(now))
    with _bar(total) if progress else contextlib.nullcontext(lambda left: None) as show:
        while not _finished(now, min(_TICK, deadline - time.monotonic())):
            left = _jobs(now)
            if time.monotonic() >= deadline:
                raise TimeoutError(
                    f"After {timeout:g} s, {len(left)} of the builds are still under way: "
                    f"{textwrap.shorten(', '.join(left), 200)}. They go on in the background."
                )
            show(len(left))
    _report(future.take_untold())


def _finished(before: int, seconds: float) -> bool:
    with STATE:
        return STATE.wait_for(lambda: not any(future.pending(before)), seconds)


def _jobs(before: int) -> list[str]:
    with STATE:
        return [build.name for build in future.pending(before) if build.name]


@contextlib.contextmanager
def _bar(total: int) -> Iterator[Callable[[int], None]]:
    """A function that shows how many jobs are left. The bar appears at its first call."""
    bar = None

    def show(left: int) -> None:
        nonlocal bar
        if bar is None:
            bar = new_bar(total, "Building stencils", "build")
        bar.total = max(bar.total, bar.n + left)  # a build may start further ones
        bar.update(bar.total - left - bar.n)

    try:
        yield show
        if bar is not None:
            show(0)
    finally:
        if bar is not None:
            bar.close()


def new_bar(total: int | None, title: str, unit: str) -> Any:
    import shutil

    from tqdm import tqdm

    # tqdm would start a thread and make a semaphore, and both would outlive the bar.
    plain = type("Bar", (tqdm,), {"monitor_interval": 0, "_lock": threading.RLock()})
    columns, rows = shutil.get_terminal_size()  # tqdm shows nothing on a terminal of unknown size
    style = {"desc": title, "unit": unit, "ncols": columns - 1, "nrows": rows}
    return plain(total=total, miniters=0, smoothing=0, **style)


def _report(news: list[Exception]) -> None:
    errors = [item for item in news if not isinstance(item, Warning)]
    for item in news:
        if isinstance(item, Warning):
            future.warn(item)
    if len(errors) == 1 and isinstance(errors[0], CompilationError):
        raise errors[0].with_traceback(None)
    if errors:
        listing = "\n\n".join(map(str, errors))
        causes = ExceptionGroup("the causes", [error.__cause__ or error for error in errors])  # type: ignore[type-var]
        raise CompilationError(f"{len(errors)} builds failed.\n\n{listing}") from causes
