"""The outcome of a build that may still be under way, and what the user has yet to hear of."""

import itertools
import logging
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from stencil_backends.contract.errors import CompilationError, StencilWarning

T = TypeVar("T")
U = TypeVar("U")

log = logging.getLogger("stencil_dsl")

STATE = threading.Condition()
"""Guards builds and the pool. The pool's threads also hold it while they import or load anything,
and a `fork` waits for it, so that a child never inherits half of a step."""

_pending: "dict[Build[Any], None]" = {}
_untold: dict[int, Exception] = {}
"""Failures and warnings that no wait or call has passed on yet, by their `id`."""
_serials = itertools.count()
_following: "list[Build[Any]]" = []
"""The builds whose follow-ups are running, innermost last."""

os.register_at_fork(
    before=STATE.acquire,
    after_in_parent=STATE.release,
    after_in_child=STATE.release,
)


class CacheMissError(CompilationError):
    """`cache_only` is set, and the cache has no such entry."""


class UnrunnableError(CompilationError):
    """The code is in the cache, but this machine cannot run it. Only using it is an error."""


class Build(Generic[T]):
    """A value that is being built. Any thread may wait for it."""

    _value: T

    def __init__(self, nudge: Callable[[bool], None] | None = None, name: str = "") -> None:
        """`nudge(urgent)` tells whoever does the work that it is wanted. Only jobs have names."""
        self.name = name
        self._nudge = nudge
        self._done = False
        self._urgent = False
        self._error: Exception | None = None
        self._warnings: tuple[StencilWarning, ...] = ()
        self._listeners: list[Callable[[], None]] = []
        with STATE:
            # A follow-up is as old as what it follows, so a wait that covers one covers both.
            self.serial: int = _following[-1].serial if _following else next(_serials)
            _pending[self] = None

    @staticmethod
    def done(value: U, notices: Iterable[str] = ()) -> "Build[U]":
        """A build that is over. The first wait issues its `notices` as warnings."""
        with STATE:
            build: Build[U] = Build()
            build._warnings = tuple(map(StencilWarning, notices))
            _untold.update((id(warning), warning) for warning in build._warnings)
            build.succeed(value)
        return build

    @staticmethod
    def failed(error: Exception) -> "Build[Any]":
        """A build that has failed, and that the next wait reports."""
        with STATE:
            build: Build[Any] = Build()
            build.fail(error)
        return build

    @property
    def ready(self) -> bool:
        """Whether the build is over, well or badly."""
        if not self._done:
            self.nudge(urgent=False)
        return self._done

    def result(self, timeout: float | None = None) -> T:
        """Move the build to the front of the queue, wait for it, and return or raise."""
        if not self._done:
            with STATE:
                if _following:
                    raise RuntimeError("A follow-up must return a build, not wait for it.")
                self.nudge(urgent=True)
                if not STATE.wait_for(lambda: self._done, timeout):
                    raise TimeoutError(f"The build is still under way after {timeout:g} s.")
        if self._error is not None:
            _untold.pop(id(self._error), None)
            raise self._error.with_traceback(None)
        for warning in self._warnings:
            if _untold.pop(id(warning), None):
                warn(warning)
        return self._value

    def then(
        self,
        follow: "Callable[[T], U | Build[U]]",
        recover: "Callable[[Exception], U | Build[U]] | None" = None,
    ) -> "Build[U]":
        """The build of `follow(value)` or, after a failure, of `recover(error)`.

        Either may return a value, return a further build, or raise. They run in any thread while
        all other builds stand still, so they must be quick and must not wait.
        """
        with STATE:
            after: Build[U] = Build(self.nudge)
            self._listen(lambda: after._continue(self, follow, recover))
        return after

    def dismiss(self) -> None:
        """Should it fail, no wait for all builds is to report that."""
        self.then(lambda value: None, recover=lambda error: None)

    def speak_for(self, other: "Build[Any]") -> None:
        """If this build fails, `other` is of no use, so its own failure is not reported as well."""

        def silence() -> None:
            if self._error is not None and not isinstance(self._error, UnrunnableError):
                other.dismiss()

        with STATE:
            self._listen(silence)

    def nudge(self, urgent: bool) -> None:
        """See that the build is being worked on and, if `urgent`, before all others."""
        with STATE:
            self._urgent |= urgent
            if self._nudge is not None:
                self._nudge(urgent)

    def succeed(self, value: T) -> None:
        self._value = value
        self._finish()

    def fail(self, error: Exception) -> None:
        if not isinstance(error, UnrunnableError):
            _untold[id(error)] = error
        self._error = error
        self._finish()

    def _finish(self) -> None:
        with STATE:
            self._done, self._nudge = True, None
            del _pending[self]
            STATE.notify_all()
            listeners, self._listeners = self._listeners, []
            for listener in listeners:
                listener()

    def _listen(self, listener: Callable[[], None]) -> None:
        if self._done:
            listener()
        else:
            self._listeners.append(listener)

    def _continue(
        self,
        before: "Build[Any]",
        follow: Callable[[Any], Any],
        recover: Callable[[Exception], Any] | None,
    ) -> None:
        _following.append(self)
        try:
            if before._error is None:
                self._warnings = before._warnings
                outcome = follow(before._value)
            elif recover is None:
                outcome = before
            else:
                _untold.pop(id(before._error), None)
                outcome = recover(before._error)
        except Exception as error:
            outcome = Build.failed(error)
        except BaseException:
            self._error = CompilationError("The build was interrupted.")
            self._finish()
            raise
        finally:
            _following.pop()
        if not isinstance(outcome, Build):
            self.succeed(outcome)
            return
        self._nudge = outcome.nudge
        if self._urgent:
            outcome.nudge(urgent=True)
        outcome._listen(lambda: self._adopt(outcome))

    def _adopt(self, other: "Build[T]") -> None:
        self._warnings += other._warnings
        self._error = other._error
        if other._error is None:
            self._value = other._value
        self._finish()


def next_serial() -> int:
    """A number greater than the `serial` of every build so far."""
    return next(_serials)


def pending(before: int) -> Iterable[Build[Any]]:
    """The builds under way whose serial is less than `before`. The caller holds `STATE`."""
    return (build for build in _pending if build.serial < before)


def take_untold() -> list[Exception]:
    """The failures and warnings that the user has not heard of, which now count as told."""
    with STATE:
        return [news for key in list(_untold) if (news := _untold.pop(key, None))]


def warn(warning: Warning) -> None:
    """Issue `warning` from the nearest line of the user's own code."""
    level, frame = 1, sys._getframe()
    ours = ("stencil_backends.", "stencil_dsl.")
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(ours):
        level, frame = level + 1, frame.f_back
    warnings.warn(warning, stacklevel=level)
