"""Loading a shared library safely."""

import contextlib
import ctypes
import hashlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from stencil_backends.build.toolchain import NEEDS
from stencil_backends.config import machine
from stencil_backends.contract.future import UnrunnableError

_loaded: dict[bytes, ctypes.CDLL] = {}
_copies = itertools.count()


def load_library(path: Path, mode: int = ctypes.DEFAULT_MODE) -> ctypes.CDLL:
    """Load a library that `Toolchain.compile` made. Equal files give the same object."""
    refuse_if_unrunnable(path.parent)
    code = path.read_bytes()
    checksum = hashlib.sha256(code).digest()
    if checksum not in _loaded:
        with private_copy(code) as copy:
            _loaded[checksum] = ctypes.CDLL(copy, mode)
    return _loaded[checksum]


def refuse_if_unrunnable(folder: Path) -> None:
    needs = (folder / NEEDS).read_text().split() if (folder / NEEDS).exists() else []
    if missing := sorted(set(needs) - machine.features()):
        raise UnrunnableError(
            f"The code was built for a target with {', '.join(missing)}, which this processor "
            "lacks. It is in the cache for other machines; to run it here, leave 'target' unset."
        )


@contextlib.contextmanager
def private_copy(code: bytes) -> Iterator[str]:
    """A path from which to load or run `code`.

    A program crashes if a file that it has mapped is truncated or, on a network file system,
    deleted. The cache is disposable at any time, so its own files are never mapped.
    """
    if not hasattr(os, "memfd_create"):
        import tempfile

        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "copy.so")
            path.write_bytes(code)
            path.chmod(0o700)
            yield str(path)
        return
    with open(os.memfd_create("stencil"), "wb") as memory:
        memory.write(code)
        memory.flush()
        # The loader takes a path that it has seen for the same library, and descriptors are
        # reused. So each copy's number is spelt out in steps that lead nowhere.
        detour = f"{next(_copies):b}".replace("0", "/").replace("1", "./")
        yield f"/proc/{os.readlink('/proc/self')}/fd/{detour}{memory.fileno()}"
