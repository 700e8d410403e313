"""One job's way through the cache: look it up, else lock, build, publish and load it."""

import contextlib
import errno
import functools
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stencil_backends.build import cache
from stencil_backends.build.job import Job
from stencil_backends.build.toolchain import KilledError
from stencil_backends.config.settings import Settings
from stencil_backends.contract.errors import CompilationError
from stencil_backends.contract.future import STATE, Build, CacheMissError, log

if TYPE_CHECKING:
    from stencil_backends.build.worker import Worker

TRIES = 3
"""How often a build is started before its being killed counts as a failure."""
PATIENCE = 15.0
"""Seconds without a sign of life after which a lock's holder counts as suspended."""

_NO_ROOM = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))


class Task:
    """A job in the pool. Only one thread at a time works on it."""

    def __init__(self, job: Job[Any], settings: Settings, slot: cache.Slot, build: Build[Any]):
        self.job = job
        self.settings = settings
        self.slot = slot
        self.build = build
        self.staging: Path | None = None
        self._unwanted: tuple[int, int] | None = None
        self._holder_seen: tuple[float | None, float] | None = None

    def serve_from_cache(self) -> bool:
        """Finish the build with an entry that is there already, if there is one."""
        only = self.settings.cache_only
        if self.settings.rebuild and not only:
            return False
        trouble = None
        for folder in self.slot.find(any_compiler=only):
            try:
                self._load(folder)
            except OSError as error:  # it was just pruned, or needs a library that is not here
                log.info("Could not load the cache entry %s: %s", folder, error)
                trouble = error
            else:
                log.debug("Loaded '%s' from %s.", self.job.name, folder)
                return True
        if only:
            raise self._miss(trouble)
        return False

    def run(self, worker: "Callable[[], Worker]") -> None:
        """Finish the build, or raise `BusyError` while another process is at it."""
        try:
            with self._exclusive():
                self._unwanted = self.slot.occupant()
                if not self.serve_from_cache():
                    self._build(worker, self.slot.stage, publish=True)
            return
        except (OSError, CompilationError) as error:
            if not isinstance(error, OSError) and not any(t in str(error) for t in _NO_ROOM):
                raise
            if self.settings.ahead_of_time:
                message = f"Could not write to the cache {self.slot.root}: {error}"
                raise CompilationError(message) from error
            reason = getattr(error, "strerror", None) or _NO_ROOM[_NO_ROOM[0] not in str(error)]
        if not self.serve_from_cache():
            self._build_aside(worker, reason)

    def _build_aside(self, worker: "Callable[[], Worker]", reason: str) -> None:
        """Build for this run alone, because the cache is read-only or full."""
        _warn_of_unwritable(self.slot.root, reason)
        try:
            self._build(worker, _temporary_folder, publish=False)
        except OSError as error:
            raise CompilationError(
                f"Could not write to the cache {self.slot.root} ({reason}), nor to a temporary "
                f"folder ({error})."
            ) from error

    def _exclusive(self) -> contextlib.ExitStack:
        stack = contextlib.ExitStack()
        try:
            stack.enter_context(self.slot.locked())
        except cache.BusyError:
            sign, now = self.slot.last_sign_of_life(), time.monotonic()
            if self._holder_seen is None or self._holder_seen[0] != sign:
                self._holder_seen = sign, now
            if now - self._holder_seen[1] < PATIENCE:
                raise
            log.info("The process that was building '%s' seems suspended.", self.job.name)
        return stack

    def _build(
        self, worker: "Callable[[], Worker]", stage: Callable[[], Path], publish: bool
    ) -> None:
        started = time.monotonic()
        try:
            folder = self._build_with_retries(worker, stage)
            if publish and self.slot.publish(folder, self._unwanted):
                folder, self.staging = self.slot.folder, None
            log.info("Built '%s' in %.2f s.", self.job.name, time.monotonic() - started)
            try:
                self._load(folder)
            except FileNotFoundError:
                raise  # the cache was deleted just now
            except OSError as error:
                raise CompilationError(f"The built code could not be loaded: {error}") from error
        except Exception:
            if self.settings.keep and self.staging:
                self._say_where(self.staging)
            raise
        finally:
            if not self.settings.keep:
                self.discard_staging()

    def _build_with_retries(
        self, worker: "Callable[[], Worker]", stage: Callable[[], Path]
    ) -> Path:
        tries = 1
        while True:
            process = worker()
            self.staging = folder = stage()
            try:
                show_life = functools.partial(self.slot.show_life, folder)
                process.build(self.job, folder, self.slot.private, show_life)
                return folder
            except (CompilationError, OSError) as error:
                cleared = not folder.exists()
                if tries == TRIES or not (cleared or isinstance(error, KilledError)):
                    raise
                log.info("Building '%s' again. %s", self.job.name, error)
            tries += 1
            self.discard_staging()

    def discard_staging(self) -> None:
        if folder := self.staging:
            shutil.rmtree(folder, ignore_errors=True)
            self.staging = None  # only now: a program that ends meanwhile removes the rest

    def _load(self, folder: Path) -> None:
        with STATE:
            value = self.job.load(folder)
            if self.settings.keep:
                self._say_where(folder)
            if not self.build.ready:  # the pool gives up its builds when the program ends
                self.build.succeed(value)

    def _say_where(self, folder: Path) -> None:
        # A warning is the least that shows where logging was never set up.
        log.warning("The files of '%s' are kept in %s", self.job.name, folder)

    def _miss(self, trouble: OSError | None) -> CacheMissError:
        target = self.slot.key.target
        others = [other for other in self.slot.targets() if other != target]
        return CacheMissError(
            f"'cache_only' is set, and the cache {self.slot.root} has no usable entry for "
            f"'{self.job.name}' on the target {target}. "
            + (f"It has entries for {', '.join(others)}. " if others else "")
            + (f"Loading one failed: {trouble}. " if trouble else "")
            + "Fill it with `stencil-dsl build`, under the same settings as this run."
        )


def _temporary_folder() -> Path:
    with STATE:
        import tempfile

        return Path(tempfile.mkdtemp(prefix="stencil-dsl-"))


@functools.cache
def _warn_of_unwritable(root: Path, reason: str) -> None:
    log.warning(
        "Could not write to the cache %s (%s), so what it lacks is built anew in every run. "
        "Choose another folder with STENCIL_DSL_CACHE_DIR.",
        root,
        reason,
    )
