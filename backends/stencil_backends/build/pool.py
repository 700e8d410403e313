"""The threads that take jobs from the queue: one finds hits, the others each drive a worker."""

import atexit
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeVar

from stencil_backends.build import cache
from stencil_backends.build.future import STATE, Build
from stencil_backends.build.job import Job
from stencil_backends.build.settings import Settings
from stencil_backends.build.task import Task
from stencil_backends.errors import CompilationError, SourceError

if TYPE_CHECKING:
    from stencil_backends.build.worker import Worker

T = TypeVar("T")

IDLE = 8.0
"""Seconds after which a worker without work goes away."""
_POLL = 0.05
"""Seconds between looks at an entry that another process is building."""


class _Queue:
    """Tasks in order of arrival, except that the most recently wanted comes first."""

    def __init__(self) -> None:
        self.tasks: OrderedDict[Task, float] = OrderedDict()
        """The time before which each is not to be tried."""

    def put(self, task: Task, first: bool, delay: float = 0) -> None:
        self.tasks[task] = time.monotonic() + delay
        self.tasks.move_to_end(task, last=not first)

    def promote(self, task: Task) -> None:
        if task in self.tasks:
            self.tasks.move_to_end(task, last=False)

    def peek(self) -> Task | None:
        now = time.monotonic()
        return next((task for task, due in self.tasks.items() if due <= now), None)


class _Pool:
    """Everything here is guarded by `STATE`. Threads start on demand and end when idle."""

    def __init__(self) -> None:
        self._builds: dict[Hashable, Build[Any]] = {}
        """What is being built or has been loaded, so that equal jobs share it."""
        self._unfinished: dict[Task, Hashable] = {}
        self._urgent: set[Task] = set()
        self._closed = False
        self.submitted = 0
        self._reset()

    def _reset(self) -> None:
        self._unseen, self._misses = _Queue(), _Queue()
        self._workers: dict[int, Worker] = {}
        """By the thread that drives each."""
        self._finding = False
        self._drivers = 0
        self._running = 0

    def submit(self, job: Job[T], settings: Settings) -> Build[T]:
        private = settings.cache_dir.name == "stencil-dsl" and (
            settings.cache_dir == cache.default_directory()
        )
        slot = cache.Slot(settings.cache_dir, job.key, private)
        identity = (slot, settings.cache_only, settings.keep, settings.ahead_of_time)
        with STATE:
            self.submitted += 1
            if settings.rebuild or identity not in self._builds:
                build: Build[T] = Build(lambda urgent: self._nudge(task, urgent), job.name)
                task = Task(job, settings, slot, build)
                self._builds[identity] = build
                self._unfinished[task] = identity
                self._unseen.put(task, first=False)
                self._start_threads()
            return self._builds[identity]

    def _nudge(self, task: Task, urgent: bool) -> None:
        if urgent:
            self._urgent.add(task)
            self._unseen.promote(task)
            self._misses.promote(task)
        self._start_threads()

    def _start_threads(self) -> None:
        if self._unseen.tasks and not self._finding:
            self._finding = True
            threading.Thread(target=self._find, name="stencil-finder", daemon=True).start()
        if self._drivers == self._running and self._next_miss():
            self._drivers += 1
            threading.Thread(target=self._drive, name="stencil-builder", daemon=True).start()

    def _find(self) -> None:
        """Serve hits, which must not wait behind builds, and queue the rest."""
        while True:
            with STATE:
                task = self._unseen.peek()
                if task is None or self._closed:
                    self._finding = False
                    return
                del self._unseen.tasks[task]
            self._attempt(task, Task.serve_from_cache)

    def _drive(self) -> None:
        while task := self._take_miss():
            self._attempt(task, lambda task: task.run(self._worker), took_miss=True)

    def _next_miss(self) -> Task | None:
        task = None if self._closed else self._misses.peek()
        return task if task and self._running < task.settings.workers else None

    def _take_miss(self) -> Task | None:
        """The next task to build. After a while without one, this thread's worker is ended."""
        with STATE:
            deadline = time.monotonic() + IDLE
            while not (task := self._next_miss()):
                left = deadline - time.monotonic()
                if left <= 0 and not (self._misses.tasks and self._drivers == self._running + 1):
                    self._drivers -= 1
                    if worker := self._workers.pop(threading.get_ident(), None):
                        worker.close()
                    return None
                STATE.wait(_POLL if self._misses.tasks else left)
            del self._misses.tasks[task]
            self._running += 1
            self._start_threads()
            return task

    def _attempt(self, task: Task, step: Callable[[Task], object], took_miss: bool = False) -> None:
        """Take a step with `task`, and queue it again if that did not finish it."""
        failure = None
        try:
            step(task)
        except cache.BusyError:
            pass  # other tasks go first, so that processes on one cache share out the work
        except (CompilationError, SourceError) as error:
            failure = error
        except BaseException as error:  # a thread that died would leave its task waiting for ever
            failure = CompilationError(f"{type(error).__name__}: {error}")
            failure.__cause__ = error
        with STATE:
            self._running -= took_miss
            if failure and not task.build.ready:
                # The cause may be mended, so the next equal job tries again.
                self._builds.pop(self._unfinished[task], None)
                task.build.fail(failure)
            if task.build.ready:
                del self._unfinished[task]
                self._urgent.discard(task)
            else:
                self._misses.put(task, task in self._urgent, _POLL if took_miss else 0)
                self._start_threads()
                STATE.notify_all()

    def _worker(self) -> "Worker":
        """This thread's worker. It starts only once there is something to build."""
        with STATE:
            from stencil_backends.build.worker import Worker

            if self._closed:
                raise CompilationError("The program is ending.")
            thread = threading.get_ident()
            if thread in self._workers and not self._workers[thread].alive:
                self._workers.pop(thread).close()
            if thread not in self._workers:
                try:
                    self._workers[thread] = Worker()
                except OSError as error:
                    raise CompilationError(f"Could not start a worker process: {error}") from error
            return self._workers[thread]

    def close(self) -> None:
        """At exit: drop the queue, and leave no process and no half-built entry behind."""
        with STATE:
            self._closed = True
            for worker in self._workers.values():
                worker.kill()
            for task in self._unfinished:
                task.discard_staging()

    def after_fork(self) -> None:
        """The child has none of the threads. It takes up unfinished tasks once it wants one."""
        for worker in self._workers.values():
            worker.disown()
        self._reset()
        for task in self._unfinished:
            task.staging = None
            self._unseen.put(task, first=False)


_pool = _Pool()
atexit.register(_pool.close)
os.register_at_fork(after_in_child=_pool.after_fork)


def submit(job: Job[T], settings: Settings) -> Build[T]:
    """Start to load `job` from the cache, or to build it. Equal jobs share one build."""
    return _pool.submit(job, settings)


def jobs_submitted() -> int:
    """How many jobs this process has asked for so far."""
    return _pool.submitted
