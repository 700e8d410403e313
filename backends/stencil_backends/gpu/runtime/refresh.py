"""The tables and the launches of `refresh.h`."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stencil_backends.contract.arrays import address
from stencil_backends.contract.kernel import Array
from stencil_backends.contract.layers import NO_WALL_VALUES, Layers, WallValues
from stencil_backends.gpu.limits import Limits
from stencil_backends.gpu.runtime.driver import Command, Driver, Frame, Given, Shape, uploaded
from stencil_backends.gpu.runtime.pieces import Piece, rounds_of
from stencil_backends.native.structs import bits_of, declared
from stencil_backends.reductions.native import element_size

_SOURCE = Path(__file__).with_name("refresh.h").read_text(encoding="utf-8")
_contents, _piece, _term = (declared(_SOURCE, name) for name in ("contents", "piece", "term"))

_THREADS, _MOST_BLOCKS = 128, 256
"""Every piece gets as many blocks as the largest needs, so threads take several points of that."""
_MOST_WALLS = 6


class Row(NamedTuple):
    """One component of a piece."""

    members: dict[str, Any]
    """Those of its `piece`, less where its terms are."""
    terms: list[list[int]]
    addresses: list[int]


def rounds(
    refreshed: Iterable[tuple[Array, str, Layers]], walls: WallValues = NO_WALL_VALUES
) -> Iterator[list[Row]]:
    """For arrays with their axes and layers. Without pivots, there is just one."""
    every = [
        [
            [row for piece in own for row in _rows(array, axes, piece, walls)]
            for own in rounds_of(layers)
        ]
        for array, axes, layers in refreshed
    ]
    together = itertools.zip_longest(*every, fillvalue=())
    return filter(None, ([*itertools.chain(*own)] for own in together))


def commands(
    rows: Sequence[Row],
    scalars: int,
    driver: Driver,
    module: Any,
    limits: Limits,
    kept: list[object],
) -> list[Command]:
    """One for a round, unless the device cannot reach that many arrays at once."""
    addresses = [at for row in rows for at in row.addresses]
    if driver.reach([0, *addresses]) is None:  # the table takes a buffer too
        halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
        return [n for own in halves for n in commands(own, scalars, driver, module, limits, kept)]
    words, terms = _contents(pieces=len(rows), run=limits.run), list[list[int]]()
    for row in rows:
        words += _piece(**row.members, first_term=len(terms), terms=len(row.terms))
        terms += row.terms
    table = uploaded(driver, itertools.chain(words, *terms), kept)
    threads = min(_THREADS, limits.usual_threads, limits.block[0])
    largest = max(math.prod(row.members["size"]) for row in rows)
    blocks = min(-(-largest // (threads * limits.run)), _MOST_BLOCKS, limits.grid[0])
    shape = Shape((blocks, min(len(rows), limits.grid[1]), 1), (threads, 1, 1))
    arguments = [table, *(driver.reach([table, *addresses]) or ()), *map(Given, range(_MOST_WALLS))]
    command = driver.command(module, "refresh", shape, arguments)
    unused = [np.int64(0)] * (_MOST_WALLS - scalars)

    def enqueue(given: Sequence[Any], workspace: int, frame: Frame) -> None:
        command([*given[:scalars], *unused], workspace, frame)

    return [enqueue]


def _rows(array: Array, axes: str, piece: Piece, walls: WallValues) -> Iterator[Row]:
    steps = [array.strides[axes.index(axis)] if axis in axes else 0 for axis in "IJK"]
    order = sorted(range(3), key=lambda n: abs(steps[n]))
    first = tuple(start for start, _ in piece.target)
    terms, addresses = [], [address(array)]
    for move, shift in piece.terms:
        values, live = walls.of(move) if move.live else move.addend, move.live
        along = [0, 0, 0] if values is None else _broadcast_steps(values)
        pivot, pivot_weight = move.pivot or (move.target, 0)
        addresses += [] if values is None else [address(values)]
        words = _term(
            addend=0 if values is None else addresses[-1] + _dot(first, along) + _dot(shift, along),
            addend_size=0 if values is None else element_size(values),
            step=[along[n] for n in order],
            scalar=live.number if live else 0,
            pivot=_dot(pivot, steps) - _dot(move.target, steps),
            scale=bits_of(live.scale if live else 1),
            weight=bits_of(move.weight),
            pivot_weight=bits_of(pivot_weight),
        )
        terms.append(words)
    for component in itertools.product(*map(range, array.shape[len(axes) :])):
        target = address(array) + _dot(first, steps) + _dot(component, array.strides[len(axes) :])
        members = {
            "target": target,
            "source": target + _dot(piece.shift, steps) if piece.shift else 0,
            "size": [piece.target[n][1] - piece.target[n][0] for n in order],
            "step": [steps[n] for n in order],
            "element": element_size(array),
        }
        yield Row(members, terms, addresses)


def _broadcast_steps(addend: Any) -> list[int]:
    return [step if n > 1 else 0 for n, step in zip(addend.shape, addend.strides, strict=True)]


def _dot(index: Sequence[int], steps: Sequence[int]) -> int:
    return sum(at * step for at, step in zip(index, steps, strict=True))
