"""`stencil-dsl cache`."""

import time
from collections.abc import Sequence

from stencil_backends.build import upkeep
from stencil_backends.config.configuration import build_config
from stencil_dsl._cli.report import table


def show() -> None:
    entries = upkeep.entries(build_config.cache_dir)
    rows = [
        (
            entry.name or "(unfinished or damaged)",
            entry.target,
            time.strftime("%Y-%m-%d", time.localtime(entry.last_used)),
            _size(entry.size),
        )
        for entry in entries
        if entry.size  # a build that failed leaves only its lock
    ]
    if rows:
        print(table(("name", "target", "last used", "size"), rows, text_columns=3))
    print(f"{summary(entries)} in {build_config.cache_dir}")


def prune(days: float, max_size: float) -> None:
    _remove(list(upkeep.stale(upkeep.entries(build_config.cache_dir), days, max_size)))


def clear() -> None:
    _remove(upkeep.entries(build_config.cache_dir))


def summary(entries: Sequence[upkeep.Entry]) -> str:
    sizes = [entry.size for entry in entries if entry.size]
    return f"{len(sizes)} {'entry' if len(sizes) == 1 else 'entries'} ({_size(sum(sizes))})"


def _remove(entries: Sequence[upkeep.Entry]) -> None:
    removed = [entry for entry in entries if upkeep.remove(entry)]
    print(f"Removed {summary(removed)} from {build_config.cache_dir}")
    if busy := len(entries) - len(removed):
        print(f"Left {busy} that another process is building.")


def _size(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"
