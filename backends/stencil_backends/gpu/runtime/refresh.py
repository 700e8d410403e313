"""Turn a refresh's phases into pieces that need no order, so that one launch can do them all.

A corner is copied from an edge that an earlier phase filled. As a piece, it comes straight from
the points that the edge came from, through the conditions of any walls on the way.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stencil_backends.contract.arrays import address
from stencil_backends.contract.geometry import Span, Triple
from stencil_backends.contract.kernel import Array
from stencil_backends.contract.layers import NO_WALL_VALUES, Layers, Move, WallValues
from stencil_backends.gpu.limits import Limits
from stencil_backends.native.structs import bits_of, declared

SOURCE = Path(__file__).with_name("refresh.cu").read_text(encoding="utf-8")
_piece_words, _term_words = declared(SOURCE, "piece"), declared(SOURCE, "term")

_Spans = tuple[Span, ...]
_Shift = tuple[int, ...]
_THREADS, _MOST_BLOCKS = 128, 256
"""Every piece gets as many blocks as the largest needs, so threads take several points of that."""


class _Term(NamedTuple):
    move: Move
    shift: _Shift
    """From a point of the piece to its index in the move's addend."""


class _Piece(NamedTuple):
    target: _Spans
    shift: _Shift | None
    """From the target to the source. `None` if the first term sets the value."""
    terms: tuple[_Term, ...]


class Table(NamedTuple):
    """The arguments of one launch of `refresh.cu`."""

    words: NDArray[np.int64]
    """The pieces, then the terms."""
    pieces: int
    terms_at: int
    """In bytes."""
    grid: Triple
    block: Triple


def tables(
    refreshed: Iterable[tuple[Array, str, Layers]],
    limits: Limits,
    walls: WallValues = NO_WALL_VALUES,
) -> Iterator[Table]:
    """For arrays with their axes and layers. Without pivots, a field needs just one table."""
    rounds = [
        [(array, axes, pieces) for pieces in _rounds(layers)] for array, axes, layers in refreshed
    ]
    for together in itertools.zip_longest(*rounds):
        every = [(own[0], own[1], piece) for own in together if own for piece in own[2]]
        terms: list[list[int]] = []
        if rows := [
            row for array, axes, piece in every for row in _rows(array, axes, piece, terms, walls)
        ]:
            largest = max(math.prod(b - a for a, b in piece.target) for _, _, piece in every)
            yield _table(rows, terms, largest, limits)


@functools.lru_cache(maxsize=128)
def _rounds(layers: Layers) -> list[list[_Piece]]:
    """A phase starts a new round only if it overwrites the source of a piece that stays.

    One with pivots has a round to itself.
    """
    rounds: list[list[_Piece]] = [[]]
    for phase in layers:
        moves = [move for move in phase if all(move.size)]
        if any(move.pivot for move in moves):
            rounds += [_after([], moves), []]
        elif _has_race(pieces := _after(rounds[-1], moves)):
            rounds.append(_after([], moves))
        else:
            rounds[-1] = pieces
    return rounds


def _after(pieces: list[_Piece], moves: Sequence[Move]) -> list[_Piece]:
    """The pieces that do what `pieces` and then `moves` do."""
    kept, added = pieces, list[_Piece]()
    for move in moves:
        target = tuple((at, at + n) for at, n in zip(move.target, move.size, strict=True))
        kept = [
            piece._replace(target=rest) for piece in kept for rest in _less(piece.target, target)
        ]
        added += _traced(move, target, pieces)
    return kept + added


def _traced(move: Move, target: _Spans, earlier: list[_Piece]) -> Iterator[_Piece]:
    own = () if move.addend is None else (_Term(move, tuple(-at for at in move.target)),)
    if own and move.weight == 0 and not move.pivot:
        yield _Piece(target, None, own)
        return
    shift = tuple(source - at for source, at in zip(move.source, move.target, strict=True))
    untouched = [target]
    for piece in earlier:
        filled = _moved(piece.target, tuple(-by for by in shift))
        if common := _common(target, filled):
            terms = tuple(term._replace(shift=_sum(term.shift, shift)) for term in piece.terms)
            yield _Piece(common, piece.shift and _sum(piece.shift, shift), terms + own)
            untouched = [rest for part in untouched for rest in _less(part, filled)]
    yield from (_Piece(part, shift, own) for part in untouched)


def _has_race(pieces: list[_Piece]) -> bool:
    sources = {_moved(piece.target, piece.shift) for piece in pieces if piece.shift}
    return any(_common(source, piece.target) for source in sources for piece in pieces)


def _sum(one: _Shift, other: _Shift) -> _Shift:
    return tuple(a + b for a, b in zip(one, other, strict=True))


def _moved(box: _Spans, shift: _Shift) -> _Spans:
    return tuple((start + by, stop + by) for (start, stop), by in zip(box, shift, strict=True))


def _common(one: _Spans, other: _Spans) -> _Spans | None:
    box = tuple((max(a[0], b[0]), min(a[1], b[1])) for a, b in zip(one, other, strict=True))
    return box if all(start < stop for start, stop in box) else None


def _less(box: _Spans, hole: _Spans) -> Iterator[_Spans]:
    """Disjoint boxes that cover `box` outside `hole`."""
    if (common := _common(box, hole)) is None:
        yield box
        return
    for n, ((start, stop), (low, high)) in enumerate(zip(box, common, strict=True)):
        for side in ((start, low), (high, stop)):
            if side[0] < side[1]:
                yield (*common[:n], side, *box[n + 1 :])


def _rows(
    array: Array, axes: str, piece: _Piece, terms: list[list[int]], walls: WallValues
) -> Iterator[list[int]]:
    """A `struct piece` for each component of the data dimensions. Appends to `terms`."""
    steps = [array.strides[axes.index(axis)] if axis in axes else 0 for axis in "IJK"]
    order = sorted(range(3), key=lambda n: abs(steps[n]))
    first = tuple(start for start, _ in piece.target)
    first_term = len(terms)
    for move, shift in piece.terms:
        values, live = walls.of(move) if move.live else move.addend, move.live
        along = [0, 0, 0] if values is None else _broadcast_steps(values)
        pivot, pivot_weight = move.pivot or (move.target, 0)
        words = _term_words(
            addend=0 if values is None else address(values) + _dot(_sum(first, shift), along),
            addend_size=8 if values is None else values.itemsize,
            step=[along[n] for n in order],
            scalar=live.number if live else 0,
            pivot=_dot(pivot, steps) - _dot(move.target, steps),
            scale=bits_of(live.scale if live else 1),
            weight=bits_of(move.weight),
            pivot_weight=bits_of(pivot_weight),
        )
        terms.append(words)
    sizes = [piece.target[n][1] - piece.target[n][0] for n in order]
    kind = -array.itemsize if array.dtype.kind == "f" else array.itemsize
    for component in itertools.product(*map(range, array.shape[len(axes) :])):
        target = address(array) + _dot(first, steps) + _dot(component, array.strides[len(axes) :])
        source = target + _dot(piece.shift, steps) if piece.shift else 0
        yield _piece_words(
            target=target,
            source=source,
            size=sizes,
            step=[steps[n] for n in order],
            kind=kind,
            first_term=first_term,
            terms=len(piece.terms),
        )


def _broadcast_steps(addend: Any) -> list[int]:
    return [step if n > 1 else 0 for n, step in zip(addend.shape, addend.strides, strict=True)]


def _dot(index: Sequence[int], steps: Sequence[int]) -> int:
    return sum(at * step for at, step in zip(index, steps, strict=True))


def _table(rows: list[list[int]], terms: list[list[int]], largest: int, limits: Limits) -> Table:
    threads = min(_THREADS, limits.threads, limits.block[0])
    blocks = min(-(-largest // threads), _MOST_BLOCKS, limits.grid[0])
    words = np.array([word for row in (*rows, *terms) for word in row], np.int64)
    grid = blocks, min(len(rows), limits.grid[1]), 1
    return Table(words, len(rows), 8 * len(rows) * len(rows[0]), grid, (threads, 1, 1))
