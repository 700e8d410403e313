"""What the pool builds, and the key under which the cache keeps it."""

import functools
import hashlib
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from stencil_backends.contract.digests import digest

T_co = TypeVar("T_co", covariant=True)

_PACKAGE = Path(__file__).parent.parent

FRONT_END = ("contract", "compiler", "frontend")
"""The folders of this package that every stencil's build depends on."""


@dataclass(frozen=True)
class Key:
    """Everything that a cache entry depends on."""

    content: str
    """A digest of what is built, and of the code that generates it."""
    target: str
    """The processor that it is built for."""
    compiler: str
    """What builds it. Under `cache_only`, any compiler's entry will do."""
    generator: tuple[str, ...]

    @staticmethod
    def of(
        *parts: object, generator: tuple[str, ...] = (), target: str = "any", compiler: str = ""
    ) -> "Key":
        """The key for `parts`, whose `repr`s must say everything about them.

        `generator` names the files and folders of this package whose code affects the entry.
        """
        content = digest(parts, sys.implementation.cache_tag, generator_digest(generator))
        return Key(content, target, compiler, generator)


class Job(Protocol[T_co]):
    """A build's instructions. They are pickled, and sent to a worker process."""

    @property
    def name(self) -> str:
        """What people call it: a stencil's name, for example."""

    @property
    def key(self) -> Key: ...

    def build(self, folder: Path, /) -> None:
        """In a worker: write files into `folder`, which is empty, and moves afterwards."""

    def load(self, folder: Path, /) -> T_co:
        """In the program: read all that will be needed, since `folder` may not stay.

        All other builds stand still meanwhile, so slow imports should wait for the first use.
        """


def read_generator_digest(generator: tuple[str, ...]) -> str:
    """A digest of these files and folders of this package, as they are on disk now."""
    total = hashlib.sha256()
    for name in generator:
        for path in _source_files(os.path.join(_PACKAGE, name)):
            with open(path, "rb") as file:
                total.update(hashlib.sha256(file.read()).digest())
    return total.hexdigest()


generator_digest = functools.cache(read_generator_digest)


def _source_files(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]  # if it is missing, reading it raises
    return sorted(
        os.path.join(folder, name)
        for folder, _, names in os.walk(path)
        for name in names
        if name.endswith((".py", ".c", ".h", ".cu", ".cuh", ".cl")) and not name.startswith(".")
    )


@functools.cache
def installed_version(distribution: str) -> str | None:
    """A distribution's version. Importing `importlib.metadata` would slow a warm start by 15%."""
    prefix, suffix = f"{distribution}-", ".dist-info"
    for folder in filter(os.path.isdir, sys.path):
        if os.access(folder, os.R_OK):
            for name in os.listdir(folder):
                if name.startswith(prefix) and name.endswith(suffix):
                    return name[len(prefix) : -len(suffix)]
    return None


def write_sources(folder: Path, sources: Mapping[str, str]) -> None:
    for name, text in sources.items():
        (folder / name).write_text(text, encoding="utf-8")
