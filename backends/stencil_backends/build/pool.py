"""The threads that take jobs from the queue: one finds hits, the others each drive a worker."""

import atexit
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeVar

from stencil_backends.build import cache
from stencil_backends.build.job import Job
from stencil_backends.build.task import Task
from stencil_backends.config.settings import Settings
from stencil_backends.contract.errors import CompilationError, SourceError
from stencil_backends.contract.future import STATE, Build

if TYPE_CHECKING:
    from stencil_backends.build.worker import Worker

T = TypeVar("T")

IDLE = 8.0
"""Seconds after which a worker without work goes away."""
_POLL = 0.05
"""Seconds between looks at an entry that another process is building."""
_ENDING = "The program is ending."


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
        key, root = job.key, settings.cache_dir
        identity = (key, root, settings.cache_only, settings.keep, settings.ahead_of_time)
        with STATE:
            self.submitted += 1
            if identity in self._builds and not settings.rebuild:
                return self._builds[identity]
            if self._closed:
                return Build.failed(CompilationError(_ENDING))
            slot = cache.Slot.of(root, key)
            build: Build[T] = Build(lambda urgent: self._nudge(task, urgent), job.name)
            task = Task(job, settings, slot, build)
            self._builds[identity] = build
            self._unfinished[task] = identity
            self._unseen.put(task, first=False)
            self._start_threads()
            return build

    def look_up(self) -> None:
        with STATE:
            self._start_threads()
            STATE.wait_for(lambda: not self._finding)

    def _nudge(self, task: Task, urgent: bool) -> None:
        if urgent:
            self._urgent.add(task)
            self._unseen.promote(task)
            self._misses.promote(task)
        self._start_threads()

    def _start_threads(self) -> None:
        if self._unseen.tasks and not self._finding:
            self._finding = self._start_thread(self._find, self._unseen, served=False)
        if self._drivers == self._running and self._next_miss():
            self._drivers += self._start_thread(self._drive, self._misses, self._drivers > 0)

    def _start_thread(self, work: Callable[[], None], queue: _Queue, served: bool) -> bool:
        """Whether the system allowed a thread. If not, and none serves `queue`, its tasks fail."""
        try:
            threading.Thread(target=work, name="stencil-dsl", daemon=True).start()
        except RuntimeError as error:
            if "interpreter shutdown" in str(error):  # Python 3.12 says so before `close` has run
                self._abandon(list(queue.tasks), _ENDING)
            elif not served:
                self._abandon(list(queue.tasks), f"Could not start a thread to build in: {error}.")
            return False
        return True

    def _abandon(self, tasks: list[Task], reason: str) -> None:
        for task in tasks:
            self._unseen.tasks.pop(task, None)
            self._misses.tasks.pop(task, None)
        for task in tasks:
            self._retire(task, CompilationError(reason))

    def _retire(self, task: Task, failure: Exception | None) -> None:
        identity = self._unfinished.pop(task, None)
        self._urgent.discard(task)
        if failure and not task.build.ready:
            self._builds.pop(identity, None)  # the cause may be mended, so an equal job tries again
            task.build.fail(failure)

    def _find(self) -> None:
        """Serve hits, which must not wait behind builds, and queue the rest."""
        while True:
            with STATE:
                task = self._unseen.peek()
                if task is None:
                    self._finding = False
                    STATE.notify_all()
                    return
                del self._unseen.tasks[task]
            self._attempt(task, Task.serve_from_cache)

    def _drive(self) -> None:
        while task := self._take_miss():
            self._attempt(task, lambda task: task.run(self._worker), took_miss=True)

    def _next_miss(self) -> Task | None:
        task = self._misses.peek()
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
            if failure or task.build.ready:
                self._retire(task, failure)
            else:
                self._misses.put(task, task in self._urgent, _POLL if took_miss else 0)
                self._start_threads()
                STATE.notify_all()

    def _worker(self) -> "Worker":
        """This thread's worker. It starts only once there is something to build."""
        with STATE:
            from stencil_backends.build.worker import Worker

            if self._closed:
                raise CompilationError(_ENDING)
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
            self._abandon(list(self._unfinished), _ENDING)  # a later exit handler must not wait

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


def look_up() -> None:
    """Wait until every job so far has either been loaded from the cache, or found missing."""
    _pool.look_up()


def jobs_submitted() -> int:
    """How many jobs this process has asked for so far."""
    return _pool.submitted
