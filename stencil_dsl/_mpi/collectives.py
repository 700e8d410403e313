"""What the ranks of a split grid do together, apart from exchanging halos."""

import contextlib
import functools
import os
import zlib
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from stencil_backends.contract.errors import CompilationError
from stencil_backends.devices.choice import Fleet
from stencil_dsl._interop.values import slices
from stencil_indices import Indices, ProductSet
from stencil_indices.decomposition import position_of

Numbers = TypeVar("Numbers", NDArray[Any], "array[int]")

# Launchers state a process's rank on its node in these: Open MPI; MPICH and Intel MPI; MVAPICH;
# Cray's PALS; PMI; and Slurm.
_LOCAL_RANK = (
    *("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "MV2_COMM_WORLD_LOCAL_RANK"),
    *("PALS_LOCAL_RANKID", "PMI_LOCAL_RANK", "SLURM_LOCALID"),
)
_KNOWN_TO = "_known_to_ranks_of"
"""An attribute of an exception: the communicators whose ranks have all raised with it."""


def private_comm(indices: Indices, axis: str = "") -> Any:
    """A copy of the grid's communicator, on which the model's own messages cannot be mistaken for
    ours. It is made once, by all ranks together, and is freed with the original.

    With an `axis`, it has only the ranks that lie along that from this one.
    """
    comms = indices.comm.Get_attr(_attribute_key())
    if comms is None:
        indices.comm.Set_attr(_attribute_key(), comms := {"": indices.comm.Dup()})
    if axis and (axis, indices.ranks) not in comms:
        across = position_of(indices.comm.rank, indices.ranks)["JI".index(axis)]
        comms[axis, indices.ranks] = comms[""].Split(across)
    return comms[axis and (axis, indices.ranks)]


@functools.cache
def _attribute_key() -> int:
    from mpi4py import MPI

    def free(original: Any, key: int, comms: dict[object, Any]) -> None:
        for comm in comms.values():
            comm.Free()

    return int(MPI.Comm.Create_keyval(delete_fn=free))


def wait(requests: Sequence[Any]) -> None:
    """MPI's own wait holds on to the core. That is many times slower where ranks share cores,
    since the rank that is waited for cannot run, and it is deaf to Ctrl-C."""
    while not requests[0].Testall(requests):
        os.sched_yield()


def allreduce(indices: Indices, values: Numbers, operation: str) -> Numbers:
    """The "SUM", "MIN" or "MAX" of all ranks' `values`, which are overwritten."""
    from mpi4py import MPI

    wait([private_comm(indices).Iallreduce(MPI.IN_PLACE, values, getattr(MPI, operation))])
    return values


def all_alike(indices: Indices, mark: int) -> bool:
    least, negated_most = allreduce(indices, array("q", [mark, -mark]), "MIN")
    return least == -negated_most


@dataclass
class Intent:
    """What a rank is about to do with the others."""

    action: str = "a check"
    """All that shapes its messages, in words. It must be the same on every rank."""
    wish: bool = False
    """Afterwards, whether any rank had it."""


@contextlib.contextmanager
def failing_together(
    indices: Indices, action: str = Intent.action, caught: type[BaseException] = Exception
) -> Iterator[Intent]:
    """If the block raises on any rank, raise on all, so that none waits for one that gave up.

    Raise on all, too, if they leave the block with different actions.
    """
    intent = Intent(action)
    try:
        yield intent
    except caught as error:
        if indices.comm not in getattr(error, _KNOWN_TO, ()):
            agree(indices, action, error=error)
        raise
    intent.wish = agree(indices, intent.action, intent.wish)


def agree(
    indices: Indices, action: str, wish: bool = False, error: BaseException | None = None
) -> bool:
    """Compare intents in one message. A rank that brings no `error` raises another rank's."""
    if indices.comm is None:
        return wish
    comm, raises = indices.comm, error is None
    if error is None and indices.is_foreign:
        error = ValueError(
            f"This field was saved by another rank, or in a job of another size, than rank "
            f"{comm.rank} of {comm.size}, and holds that rank's part. Only its `data` can be used. "
            "To move values between ranks or jobs, use gather() and set()."
        )
    mark = zlib.crc32(action.encode())
    own = array("q", [comm.size if error is None else comm.rank, mark, -mark, -wish])
    first, least, negated_most, anyone = allreduce(indices, own, "MIN")
    if first < comm.size:
        theirs = private_comm(indices).bcast(error and _portable(error, comm.rank), root=first)
        error = error or theirs
    elif least != -negated_most:
        actions = private_comm(indices).allgather(action)
        other = next(rank for rank, each in enumerate(actions) if each != actions[0])
        error = ValueError(
            f"The ranks disagree on what comes next. For rank 0 it is {actions[0]}, and for rank "
            f"{other} {actions[other]}. All ranks must make the same calls, with the same settings."
        )
    if error is not None:
        setattr(error, _KNOWN_TO, (*getattr(error, _KNOWN_TO, ()), comm))
        if raises:
            raise error
    return bool(anyone)


def _portable(error: BaseException, rank: int) -> BaseException:
    """What the other ranks raise. It is of the nearest class that all are sure to have."""
    where = f"(This was found on rank {rank}.)"
    if isinstance(error, OSError) and error.errno:
        return OSError(error.errno, f"{error.strerror} {where}", error.filename)
    for kind in type(error).__mro__:
        if kind in (Exception, BaseException):
            break
        if kind is CompilationError or kind.__module__ == "builtins":
            with contextlib.suppress(TypeError):  # a few take more than a message
                portable: BaseException = kind(f"{error} {where}")
                return portable
    return RuntimeError(f"{error!r} {where}")


class Ranks(NamedTuple):
    """The `Peers` of a split grid."""

    indices: Indices

    def share(self, error: Exception | None) -> None:
        agree(self.indices, Intent.action, error=error)


def holds_first_copy(indices: Indices, axes: str, rank: int) -> bool:
    """A field is repeated on the ranks along an axis that it lacks. Only one of them counts."""
    places = zip("IJK", position_of(rank, indices.ranks), strict=True)
    return all(axis in axes or place == 0 for axis, place in places)


def gather(indices: Indices, key: Any, own: NDArray[Any], root: int | None) -> NDArray[Any] | None:
    """Join each rank's part of a definition, on `root` or on all."""
    comm, axes = private_comm(indices), indices.axes(key)
    data_dims = own.shape[len(axes) :]
    parts: dict[int, ProductSet] = {
        rank: indices.on_rank(rank).space(key).owned.bounds
        for rank in range(comm.size)
        if holds_first_copy(indices, axes, rank)
    }
    each = int(np.prod(data_dims))
    counts = [parts[rank].size * each if rank in parts else 0 for rank in range(comm.size)]
    mine = own.ravel()[: counts[comm.rank]]
    if root not in (None, comm.rank):
        wait([comm.Igatherv(mine, None, root)])
        return None
    joined = np.empty(sum(counts), own.dtype)
    if root is None:
        wait([comm.Iallgatherv(mine, (joined, counts))])
    else:
        wait([comm.Igatherv(mine, (joined, counts), root)])
    whole = np.empty(indices.points(key, "definition").bounds.shape + data_dims, own.dtype)
    pieces = np.split(joined, np.cumsum(counts))
    for rank, part in parts.items():
        whole[slices(part)] = pieces[rank].reshape(part.shape + data_dims)
    return whole


def use_own_device(indices: Indices, fleet: Fleet) -> None:
    """Before the first allocation, deal a node's devices out to its ranks."""
    if indices.comm is not None:
        _take_turn(fleet)


@functools.cache
def _take_turn(fleet: Fleet) -> None:
    from mpi4py import MPI

    named = (os.environ[name] for name in _LOCAL_RANK if name in os.environ)
    fleet.take_turn(int(next(named, MPI.COMM_WORLD.rank)))
