"""Listing and removing cache entries. Only names of the cache's own making are ever touched."""

import contextlib
import os
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from stencil_backends.build import cache

_CONTENT = re.compile(r"[0-9a-f]{32}")
_SLOT = re.compile(r"[0-9a-f]{12}-[0-9a-f]{12}(\.lock|\.[0-9a-f]{16})?")


@dataclass(frozen=True)
class Entry:
    folder: Path
    name: str | None
    """`None` for a damaged entry, or for what a killed build left behind."""
    target: str
    size: int
    last_used: float


def entries(root: Path) -> list[Entry]:
    """The entries of the cache in `root`, the most recently used first."""
    slots: dict[Path, list[Path]] = {}
    for content in _matching(root / cache.ENTRIES, _CONTENT):
        for path in _matching(content, _SLOT):
            slots.setdefault(path.with_suffix(""), []).append(path)
    found = []
    for folder, paths in slots.items():
        with contextlib.suppress(FileNotFoundError):  # another process is at work here
            manifest = cache.read_manifest(folder) or {}
            size = sum(file.lstat().st_size for path in paths for file in path.rglob("*"))
            used = (folder if manifest else paths[0]).stat().st_mtime
            found.append(
                Entry(folder, manifest.get("name"), manifest.get("target", ""), size, used)
            )
    return sorted(found, key=lambda entry: -entry.last_used)


def stale(found: Iterable[Entry], days: float, max_size: float) -> Iterator[Entry]:
    """Those of `entries` that are damaged, long unused, or beyond a total size in bytes."""
    oldest, total = time.time() - days * cache.DAY, 0
    for entry in found:
        if entry.name is not None and entry.last_used >= oldest:
            total += entry.size
            if total <= max_size:
                continue
        yield entry


def remove(entry: Entry) -> bool:
    """Remove an entry with its lock and leftovers, unless it is being built right now."""
    folder = entry.folder
    try:
        with cache.lock(folder, 0o664) as held:
            if not cache.remove_leftovers(folder, held):
                return False
            if folder.exists():
                cache.remove(folder)
            folder.with_suffix(".lock").unlink()
    except cache.BusyError:
        return False
    except FileNotFoundError:
        pass
    with contextlib.suppress(OSError):  # they hold other entries
        folder.parent.rmdir()
        folder.parent.parent.rmdir()
    return True


def _matching(folder: Path, pattern: re.Pattern[str]) -> list[Path]:
    try:
        with os.scandir(folder) as items:
            return [Path(i.path) for i in items if pattern.fullmatch(i.name) and not i.is_symlink()]
    except (FileNotFoundError, NotADirectoryError):
        return []
