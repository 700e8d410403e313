"""Which cells of a regular grid each rank owns."""

import math
from collections.abc import Sequence
from typing import Any

from stencil_indices.sets import Span, integer
from stencil_indices.topology import Bounded, Topology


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


def choose_split(topology: Sequence[Topology], size: int, ranks: Any) -> tuple[int, int, int]:
    """Into how many parts I, J and K are split: as `ranks` says, or into the squarest blocks."""
    if ranks is not None:
        return _checked_split(topology, size, ranks)
    splits = _splits(topology, size)
    if not splits:
        most_i, most_j = map(_most_parts, topology[:2])
        fewer = next(n for n in range(min(size, most_i * most_j), 0, -1) if _splits(topology, n))
        raise ValueError(
            f"A grid of {topology[0].n} × {topology[1].n} cells cannot be split over {size} ranks: "
            f"each rank needs as many cells as the halo and the ghosts are wide, which allows at "
            f"most {most_i} along I and {most_j} along J. Below {size}, the largest count that "
            f"works is {fewer}. Use that many ranks, or a smaller halo."
        )
    # Of equally square blocks the first is taken, whose rows along I are the longest.
    i, j = min(splits, key=lambda parts: topology[0].n * parts[1] + topology[1].n * parts[0])
    return i, j, 1


def _checked_split(topology: Sequence[Topology], size: int, ranks: Any) -> tuple[int, int, int]:
    if not isinstance(ranks, Sequence) or len(ranks) < 2 or tuple(ranks[2:]) not in ((), (1,)):
        raise ValueError(f"'ranks' must be (along I, along J), not {ranks!r}. K is never split.")
    i, j = (integer(parts, "An entry of 'ranks'", 1) for parts in ranks[:2])
    if math.prod(ranks) != size:
        raise ValueError(
            f"ranks={tuple(ranks)} makes {i * j} parts, but the grid has {size} rank(s). Change "
            "it, or pass a 'comm' of that size."
        )
    for axis, line, parts in zip("IJ", topology, (i, j), strict=False):
        if parts > _most_parts(line):
            raise ValueError(
                f"The {line.n} cells along {axis} cannot be split over {parts} ranks: each needs "
                f"at least {_fewest_cells(line)} to fill the halo and the ghosts. The largest "
                f"count that works is {_most_parts(line)}."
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
