"""In which order the axes are solved, and how the values are split over the ranks meanwhile.

The ranks keep their two-dimensional arrangement. Each of its directions divides one dimension of
the array, at first I and J, and moves to another when that one has to be whole:

    ranks=(2, 3)    I / 2, J / 3, K whole    ->    I and J whole, K / 6
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stencil_indices.decomposition import cells_of, position_of

_PRICE_OF_A_MOVE = 2
"""Sending a point to another rank, over transforming it along one axis."""


@dataclass(frozen=True)
class Split:
    ranks: tuple[int, ...]
    """How many there are in either direction."""
    divided: tuple[int | None, ...]
    """The dimension that each direction divides, or `None` if it has one rank."""

    @classmethod
    def of(cls, ranks: Sequence[int], dimensions: Sequence[int]) -> "Split":
        pairs = zip(ranks, dimensions, strict=True)
        return cls(tuple(ranks), tuple(d if count > 1 else None for count, d in pairs))

    def spans(self, shape: Sequence[int], rank: int) -> list[tuple[int, int]]:
        """Some may be empty. Rank 0 has the most."""
        spans = [(0, n) for n in shape]
        places = position_of(rank, self.ranks)
        for d, count, place in zip(self.divided, self.ranks, places, strict=False):
            if d is not None:
                first, last = spans[d]
                start, stop = cells_of(last - first, count, place)
                spans[d] = first + start, first + stop
        return spans


Route = tuple[tuple[int, Split], ...]
"""Each dimension in turn, with a split in which it is whole."""


def best_route(shape: Sequence[int], start: Split, orders: Sequence[Sequence[int]]) -> Route:
    """The cheapest that follows one of `orders`. Of equal ones, it is the first."""
    choices = itertools.product(range(len(shape)), repeat=2)
    splits = list(dict.fromkeys([start, *(Split.of(start.ranks, each) for each in choices)]))

    @functools.cache
    def load(split: Split) -> int:
        return math.prod(stop - first for first, stop in split.spans(shape, 0))

    def price(route: Route) -> tuple[bool, int]:
        used = [split for _, split in route]
        moves = [(a, b) for a, b in itertools.pairwise([start, *used]) if a != b]
        moved = sum(max(load(a), load(b)) for a, b in moves)
        gathers = math.prod(shape) in map(load, used)
        return gathers, sum(map(load, used)) + _PRICE_OF_A_MOVE * moved

    def routes() -> Iterator[Route]:
        for order in orders:
            fitting = ([split for split in splits if d not in split.divided] for d in order)
            for chosen in itertools.product(*fitting):
                yield tuple(zip(order, chosen, strict=True))

    return min(routes(), key=price)
