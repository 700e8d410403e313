"""The cache on disk. An entry is built aside, sealed with checksums, and published by a rename.

    <cache_dir>/entries/<content>/<target>-<compiler>/            the files, and entry.json
                                  <target>-<compiler>.lock        held while they are built
                                  <target>-<compiler>.<host,random>/   where they are built

Only the checksums and the rename keep results right. The lock merely saves double work: some file
systems have none, and on others it holds on one node only.
"""

import contextlib
import errno
import fcntl
import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stencil_backends.build.job import Key
from stencil_backends.config.machine import APPLICATION, default_cache
from stencil_backends.contract.digests import digest
from stencil_backends.contract.errors import CompilationError
from stencil_backends.contract.future import STATE, log

MANIFEST = "entry.json"
ENTRIES = "entries"
DAY = 24 * 3600
_SILENCE = 3600
"""Seconds without a sign of life after which a build counts as dead. Nodes' clocks may differ."""

_held: set[Path] = set()
"""The locks of this process. The system does not keep its threads from each other's."""
os.register_at_fork(after_in_child=_held.clear)


class BusyError(Exception):
    """Someone else holds an entry's lock."""


@dataclass(frozen=True)
class Slot:
    """The place of one key's entry in one cache."""

    root: Path
    key: Key
    private: bool
    """Whether this is the default cache, in which only its owner may write."""
    folder: Path

    @staticmethod
    def of(root: Path, key: Key) -> "Slot":
        private = root.name == APPLICATION and root == default_cache()
        name = f"{digest(key.target)[:12]}-{digest(key.compiler)[:12]}"
        return Slot(root, key, private, root.joinpath(ENTRIES, key.content, name))

    def find(self, any_compiler: bool) -> Iterator[Path]:
        """The folders that hold a whole, undamaged entry for the key, the best first."""
        if self.private:
            _keep_private(self.root)
        if self._is_sound(self.folder):
            yield self.folder
        if any_compiler:
            target = self.folder.name.partition("-")[0]
            for folder in self._siblings():
                if folder != self.folder and folder.name.startswith(target):
                    yield from filter(self._is_sound, [folder])

    def targets(self) -> list[str]:
        """The targets for which the cache has this content."""
        manifests = map(read_manifest, self._siblings())
        return sorted({manifest["target"] for manifest in manifests if manifest})

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the entry's lock, or raise `BusyError`."""
        self._make_parents()
        with lock(self.folder, 0o600 if self.private else 0o664) as held:
            remove_leftovers(self.folder, held)
            yield

    def show_life(self, staging: Path) -> None:
        """Tell those who wait for the lock, or would tidy up, that this build is still running."""
        for path in (self.folder.with_suffix(".lock"), staging):
            with contextlib.suppress(OSError):
                os.utime(path)

    def last_sign_of_life(self) -> float | None:
        with contextlib.suppress(OSError):
            return self.folder.with_suffix(".lock").stat().st_mtime
        return None

    def stage(self) -> Path:
        """A new, empty folder to build in."""
        self._make_parents()
        staging = _aside(self.folder)
        staging.mkdir(self._mode)
        return staging

    def occupant(self) -> tuple[int, int] | None:
        """Tells whatever is in the entry's place now from what takes that place later."""
        with contextlib.suppress(OSError):
            status = self.folder.lstat()
            return status.st_ino, status.st_ctime_ns
        return None

    def publish(self, staging: Path, unwanted: tuple[int, int] | None) -> bool:
        """Make `staging` the entry, and say whether that worked.

        It replaces only the `unwanted` occupant. Any other is new, and its maker may be loading it.
        """
        try:
            if unwanted and self.occupant() == unwanted:
                remove(self.folder)
            staging.rename(self.folder)
        except OSError as error:
            log.debug("Could not publish %s: %s", self.folder, error)
            return False
        return True

    @property
    def _mode(self) -> int:
        return 0o700 if self.private else 0o775

    def _make_parents(self) -> None:
        for folder in (self.root, self.root / ENTRIES, self.folder.parent):
            folder.mkdir(self._mode, parents=True, exist_ok=True)

    def _siblings(self) -> list[Path]:
        return sorted(self.folder.parent.glob(f"{'?' * 12}-{'?' * 12}"))

    def _is_sound(self, folder: Path) -> bool:
        manifest = read_manifest(folder)
        if manifest is None:
            return False
        sound = (manifest["content"], manifest["target"]) == (self.key.content, self.key.target)
        try:
            for name, checksum in manifest["files"].items():
                sound = sound and _checksum(f"{folder}/{name}") == checksum
        except OSError:
            sound = False
        if sound:
            _mark_used(folder)
        else:
            log.info("The cache entry %s is damaged, and will not be used.", folder)
        return sound


def seal(folder: Path, name: str, key: Key) -> None:
    """Record what `folder` holds, with a checksum of each file."""
    files = {
        str(path.relative_to(folder)): _checksum(path)
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }
    manifest = {"name": name, "content": key.content, "target": key.target}
    described = {**manifest, "compiler": key.compiler, "files": files}
    (folder / MANIFEST).write_text(json.dumps([described, digest(described)], indent=1))


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """What `seal` recorded, or `None` if that is missing or damaged."""
    try:
        manifest, checksum = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError, TypeError):
        return None
    return manifest if digest(manifest) == checksum else None


def remove(folder: Path) -> None:
    """Remove an entry in one step, as far as any reader can tell."""
    doomed = folder.rename(_aside(folder))
    if doomed.is_dir() and not doomed.is_symlink():
        shutil.rmtree(doomed, ignore_errors=True)
    else:
        doomed.unlink()


@contextlib.contextmanager
def lock(folder: Path, mode: int) -> Iterator[bool]:
    """Hold the lock of the entry in `folder`, or raise `BusyError`. Gives whether locks work.

    This is a POSIX record lock: it ends with its process, and unlike the `flock` that locking
    libraries use, a forked child does not keep it alive.
    """
    path = folder.with_suffix(".lock")
    with STATE:
        if path in _held:
            raise BusyError
        _held.add(path)
    with contextlib.ExitStack() as stack:
        stack.callback(_held.discard, path)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, mode)
        stack.callback(os.close, descriptor)
        held = True
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                raise BusyError from None
            held = False
        yield held


def remove_leftovers(folder: Path, locked: bool) -> bool:
    """Remove what dead builds of the entry in `folder` left. Returns whether none is alive."""
    alive = False
    for path in folder.parent.glob(f"{folder.name}.{'[0-9a-f]' * 16}"):
        with contextlib.suppress(FileNotFoundError):
            is_local = path.suffix.startswith(f".{_host()}")
            if (locked and is_local) or path.lstat().st_mtime < time.time() - _SILENCE:
                shutil.rmtree(path, ignore_errors=True)
            else:
                alive = True
    return not alive


def _aside(folder: Path) -> Path:
    return folder.with_suffix(f".{_host()}{os.urandom(5).hex()}")


def _host() -> str:
    return digest(os.uname().nodename)[:6]


def _checksum(path: str | Path) -> str:
    with open(path, "rb", buffering=0) as file:
        return hashlib.sha256(file.read()).hexdigest()


def _mark_used(folder: Path) -> None:
    """Pruning goes by this date. A day's precision spares a warm start nearly all writes."""
    with contextlib.suppress(OSError):
        if folder.stat().st_mtime < time.time() - DAY:
            os.utime(folder)


def _keep_private(root: Path) -> None:
    try:
        status = root.stat()
    except OSError:
        return
    if status.st_uid not in (os.geteuid(), 0):
        raise CompilationError(
            f"The cache {root} belongs to another user, and its contents would be executed. "
            "Choose a folder of your own with STENCIL_DSL_CACHE_DIR."
        )
    if status.st_mode & 0o022:
        root.chmod(0o700)
        log.warning(
            "Other users could write to the cache %s, whose contents are executed. It is now "
            "private. Run `stencil-dsl cache clear` unless you trust them.",
            root,
        )
