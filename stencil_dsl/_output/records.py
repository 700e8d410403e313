"""A NetCDF file that grows by whole records, whenever the process ends.

Readers see as many records as the header counts. So a record's bytes go past the end first, and
the count is raised once they are on the disk. The NetCDF library cannot be made to keep that order:
it counts a record at its first value, and stores that count on closing, even after an error.
"""

import contextlib
import errno
import fcntl
import io
import os
import stat
from collections.abc import Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

from stencil_dsl._output import header
from stencil_dsl._output.offsets import COUNT_AT, COUNT_BYTES, read_offsets
from stencil_dsl._output.variables import Variable


class RecordFile:
    """A record is `begin`, any number of `put`s, and `commit`."""

    def __init__(self, path: str, variables: Mapping[str, Variable], append: bool) -> None:
        self._path = path
        empty = header.empty_file(variables)
        self._offsets = read_offsets(io.BytesIO(empty))
        empty = empty[: self._offsets.end(0)]
        is_there = os.path.exists(path)
        try:
            with contextlib.ExitStack() as undo:
                if is_there and append:
                    self._file = undo.enter_context(io.FileIO(path, "r+"))
                    self._resume(variables, empty)
                elif is_there:
                    raise _exists(path)
                else:
                    self._create(empty, undo)
                undo.pop_all()
        except OSError as error:
            attempt = "append to" if is_there and append else "create"
            raise OSError(error.errno, f"Cannot {attempt} {path!r}: {_why(error, path)}.") from None

    def begin(self) -> None:
        self._count = self._finished()
        with self._writing():
            self._drop_unfinished()

    def put(self, name: str, first: int, values: NDArray[Any]) -> None:
        """Store a run of a variable's elements, which starts at element `first` of its record."""
        start = self._offsets.starts[name] + self._count * self._offsets.record_bytes
        with self._writing():
            self._write(start + first * values.itemsize, values.data)

    def commit(self) -> None:
        with self._writing():
            self._file.truncate(self._offsets.end(self._count + 1))  # the last variable's padding
            os.fsync(self._file.fileno())  # some file systems only now report that they are full
            self._write(COUNT_AT, (self._count + 1).to_bytes(COUNT_BYTES))
            os.fsync(self._file.fileno())

    def close(self) -> None:
        with self._file, contextlib.suppress(OSError):
            fcntl.flock(self._file, fcntl.LOCK_UN)  # a forked child would hold on to it

    def _create(self, empty: bytes, undo: contextlib.ExitStack) -> None:
        """The file is made aside, so that it has a header from the moment it has its name."""
        draft = os.path.join(os.path.dirname(self._path), f".{os.urandom(8).hex()}.part")
        self._file = undo.enter_context(io.FileIO(draft, "x+"))
        try:
            self._lock()
            self._write(0, empty)
            os.fsync(self._file.fileno())
            try:
                os.link(draft, self._path)  # unlike a rename, it never replaces a file
            except OSError:  # or the file system has no links
                if os.path.lexists(self._path):
                    raise _exists(self._path) from None
                os.rename(draft, self._path)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft)

    def _resume(self, variables: Mapping[str, Variable], empty: bytes) -> None:
        if not stat.S_ISREG(os.fstat(self._file.fileno()).st_mode):
            raise OSError(errno.EINVAL, "It is not a regular file")
        self._lock()
        length = self._file.seek(0, os.SEEK_END)
        if length < len(empty) and empty.startswith(os.pread(self._file.fileno(), length, 0)):
            self._write(0, empty)  # such as the empty file that `mktemp` leaves
            return
        try:
            self._offsets = read_offsets(self._file)
            if length < self._offsets.end(count := self._finished()):
                raise ValueError(f"it is too short for its {count} record(s), like a partial copy")
        except (ValueError, OverflowError) as error:
            raise ValueError(
                f"Cannot append to {self._path!r}: {error}. Write to a new file."
            ) from None
        header.check_file(self._path, variables)
        self._drop_unfinished()

    def _lock(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OSError(errno.EAGAIN, "Another Writer has it open. Close that first") from None
        except OSError:  # some file systems of clusters have no locks
            pass

    def _finished(self) -> int:
        """Only the file knows: Ctrl-C can come between a write and any note of it."""
        return int.from_bytes(os.pread(self._file.fileno(), COUNT_BYTES, COUNT_AT))

    def _drop_unfinished(self) -> None:
        if self._file.seek(0, os.SEEK_END) > (end := self._offsets.end(self._finished())):
            self._file.truncate(end)

    def _write(self, offset: int, content: bytes | memoryview) -> None:
        left = memoryview(content).cast("B")
        while left:
            written = os.pwrite(self._file.fileno(), left, offset)
            left, offset = left[written:], offset + written

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            with contextlib.suppress(OSError):
                self._drop_unfinished()
            raise OSError(
                error.errno,
                f"Cannot write a record of {self._offsets.record_bytes:,} bytes to {self._path!r}: "
                f"{error.strerror}. The {self._count} record(s) before it are intact.",
            ) from None


def _exists(path: str) -> OSError:
    if os.path.isdir(path):
        return OSError(errno.EISDIR, "It is a folder")
    return OSError(errno.EEXIST, "It exists already. Pass append=True to add to it, or remove it")


def _why(error: OSError, path: str) -> str:
    if error.errno == errno.ENOENT and not os.path.isdir(folder := os.path.dirname(path)):
        return f"There is no folder {folder!r}. Make it first"
    return str(error.strerror)
