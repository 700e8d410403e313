"""Which cells of a regular grid each rank, or each device, owns."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

from stencil_indices.sets import Span, integer
from stencil_indices.topology import Bounded, Topology

_SPLITTERS = {"rank": "comm", "device": "devices"}


def position_of(rank: int, ranks: Sequence[int]) -> tuple[int, ...]:
    """A rank's place along I, J and K. J varies fastest, as in an MPI Cartesian communicator."""
    return (*divmod(rank, ranks[1]), 0)


def rank_at(i: int, j: int, ranks: Sequence[int]) -> int:
    """The rank at a place, which wraps around."""
    return i % ranks[0] * ranks[1] + j % ranks[1]


def cells_of(n: int, parts: int, position: int) -> Span:
    """One of `parts` runs of `n` cells. The first runs take the remainder, one cell each."""
    size, remainder = divmod(n, parts)
    start = position * size + min(position, remainder)
    return start, start + size + (position < remainder)


def checked_devices(devices: Any) -> tuple[int, ...]:
    if isinstance(devices, str | Set | Mapping) or not isinstance(devices, Iterable):
        raise TypeError(
            f"'devices' must be a sequence of numbers, such as (0, 1), not {devices!r}."
        )
    numbers = tuple(integer(number, "An entry of 'devices'", 0) for number in devices)
    if not numbers or len(set(numbers)) < len(numbers):
        raise ValueError(f"'devices' is {numbers}, but must name one device or more, each once.")
    return numbers


def choose_split(
    topology: Sequence[Topology], size: int, ranks: Any, holder: str = "rank"
) -> tuple[int, int, int]:
    """Into how many parts I, J and K are split: as `ranks` says, or into the squarest blocks."""
    if ranks is not None:
        return _checked_split(topology, size, ranks, holder)
    splits = _splits(topology, size)
    if not splits:
        most_i, most_j = map(_most_parts, topology[:2])
        fewer = next(n for n in range(min(size, most_i * most_j), 0, -1) if _splits(topology, n))
        raise ValueError(
            f"A grid of {topology[0].n} × {topology[1].n} cells cannot be split over {size} "
            f"{holder}s: each {holder} needs as many cells as the halo and the ghosts are wide, "
            f"which allows at most {most_i} along I and {most_j} along J. Below {size}, the "
            f"largest count that works is {fewer}. Use that many {holder}s, or a smaller halo."
        )
    # Of equally square blocks the first is taken, whose rows along I are the longest.
    i, j = min(splits, key=lambda parts: topology[0].n * parts[1] + topology[1].n * parts[0])
    return i, j, 1


def _checked_split(
    topology: Sequence[Topology], size: int, ranks: Any, holder: str
) -> tuple[int, int, int]:
    if not isinstance(ranks, Sequence) or len(ranks) < 2 or tuple(ranks[2:]) not in ((), (1,)):
        raise ValueError(f"'ranks' must be (along I, along J), not {ranks!r}. K is never split.")
    i, j = (integer(parts, "An entry of 'ranks'", 1) for parts in ranks[:2])
    if math.prod(ranks) != size:
        raise ValueError(
            f"ranks={tuple(ranks)} makes {i * j} parts, but the grid has {size} {holder}(s). "
            f"Change it, or pass {'a ' * (holder == 'rank')}{_SPLITTERS[holder]!r} of that size."
        )
    for axis, line, parts in zip("IJ", topology, (i, j), strict=False):
        if parts > _most_parts(line):
            raise ValueError(
                f"The {line.n} cells along {axis} cannot be split over {parts} {holder}s: each "
                f"needs at least {_fewest_cells(line)} to fill the halo and the ghosts. The "
                f"largest count that works is {_most_parts(line)}."
            )
    return i, j, 1


def _splits(topology: Sequence[Topology], size: int) -> list[tuple[int, int]]:
    most_i, most_j = map(_most_parts, topology[:2])
    candidates = range(1, min(size, most_i) + 1)
    return [(i, size // i) for i in candidates if size % i == 0 and size // i <= most_j]


def _most_parts(line: Topology) -> int:
    return max(line.n // _fewest_cells(line), 1)


def _fewest_cells(line: Topology) -> int:
    """A halo comes from the next rank alone, and ghosts mirror points that this rank stores."""
    ghosts = line.ghosts if isinstance(line, Bounded) else 0
    return max(line.halo, ghosts) if line.halo else ghosts + 1
