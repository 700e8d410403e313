"""The ranks that take part in a reduction."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stencil_dsl._mpi.collectives import private_comm, wait
from stencil_indices import Indices


@dataclass(frozen=True)
class Along:
    """Those whose places differ only along some axes. They are a reduction's `Partners`."""

    indices: Indices
    axes: str

    def join(self, words: NDArray[Any], sums: int, /) -> None:
        from mpi4py import MPI

        comm = private_comm(self.indices, self.axes)
        if sums in (0, len(words)):
            wait([comm.Iallreduce(MPI.IN_PLACE, words, MPI.SUM if sums else MPI.MAX)])
            return
        # As one element, the message reaches our own operation whole.
        message = np.append(sums, words)
        wait([comm.Iallreduce(MPI.IN_PLACE, (message, 1, _block(len(message))), _operation())])
        words[...] = message[1:]

    def total(self, values: NDArray[Any]) -> NDArray[Any]:
        """Of floats, in the order of the ranks, so that all get the same bits."""
        comm = private_comm(self.indices, self.axes)
        every = np.empty((comm.size, *values.shape), values.dtype)
        wait([comm.Iallgather(np.ascontiguousarray(values), every)])
        return np.asarray(every.sum(0))


def partners_along(indices: Indices, axes: str) -> Along | None:
    if indices.comm is None:
        return None
    split = "".join(axis for axis, n in zip("IJK", indices.ranks, strict=True) if n > 1)
    own = "".join(axis for axis in axes if axis in split)
    return Along(indices, "" if own == split else own) if own else None


@functools.cache
def _block(length: int) -> Any:
    from mpi4py import MPI

    return MPI.INT64_T.Create_contiguous(length).Commit()


@functools.cache
def _operation() -> Any:
    from mpi4py import MPI

    def join(theirs: Any, ours: Any, datatype: Any) -> None:
        a, b = np.frombuffer(theirs, np.int64), np.frombuffer(ours, np.int64)
        stop = 1 + a[0]
        b[1:stop] += a[1:stop]
        np.maximum(a[stop:], b[stop:], out=b[stop:])

    return MPI.Op.Create(join, commute=True)
