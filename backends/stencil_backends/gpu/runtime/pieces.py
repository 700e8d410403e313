"""Turn a refresh's phases into pieces that need no order, so that one launch can do them all.

A corner is copied from an edge that an earlier phase filled. As a piece, it comes straight from
the points that the edge came from, through the conditions of any walls on the way.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stencil_backends.contract.layers import Layers, Move
from stencil_backends.devices.several import Spans, common

_Shift = tuple[int, ...]


class _Term(NamedTuple):
    move: Move
    shift: _Shift
    """From a point of the piece to its index in the move's addend."""


class Piece(NamedTuple):
    target: Spans
    shift: _Shift | None
    """From the target to the source. `None` if the first term sets the value."""
    terms: tuple[_Term, ...]


@functools.lru_cache(maxsize=128)
def rounds_of(layers: Layers) -> list[list[Piece]]:
    """A phase starts a new round only if it overwrites the source of a piece that stays.

    One with pivots has a round to itself.
    """
    rounds: list[list[Piece]] = [[]]
    for phase in layers:
        moves = [move for move in phase if all(move.size)]
        if any(move.pivot for move in moves):
            rounds += [_after([], moves), []]
        elif _has_race(pieces := _after(rounds[-1], moves)):
            rounds.append(_after([], moves))
        else:
            rounds[-1] = pieces
    return rounds


def _after(pieces: list[Piece], moves: Sequence[Move]) -> list[Piece]:
    """The pieces that do what `pieces` and then `moves` do."""
    kept, added = pieces, list[Piece]()
    for move in moves:
        target = tuple((at, at + n) for at, n in zip(move.target, move.size, strict=True))
        kept = [
            piece._replace(target=rest) for piece in kept for rest in _less(piece.target, target)
        ]
        added += _traced(move, target, pieces)
    return kept + added


def _traced(move: Move, target: Spans, earlier: list[Piece]) -> Iterator[Piece]:
    own = () if move.addend is None else (_Term(move, tuple(-at for at in move.target)),)
    if own and move.weight == 0 and not move.pivot:
        yield Piece(target, None, own)
        return
    shift = tuple(source - at for source, at in zip(move.source, move.target, strict=True))
    untouched = [target]
    for piece in earlier:
        filled = _moved(piece.target, tuple(-by for by in shift))
        if both := common(target, filled):
            terms = tuple(term._replace(shift=_sum(term.shift, shift)) for term in piece.terms)
            yield Piece(both, piece.shift and _sum(piece.shift, shift), terms + own)
            untouched = [rest for part in untouched for rest in _less(part, filled)]
    yield from (Piece(part, shift, own) for part in untouched)


def _has_race(pieces: list[Piece]) -> bool:
    sources = {_moved(piece.target, piece.shift) for piece in pieces if piece.shift}
    return any(common(source, piece.target) for source in sources for piece in pieces)


def _sum(one: _Shift, other: _Shift) -> _Shift:
    return tuple(a + b for a, b in zip(one, other, strict=True))


def _moved(box: Spans, shift: _Shift) -> Spans:
    return tuple((start + by, stop + by) for (start, stop), by in zip(box, shift, strict=True))


def _less(box: Spans, hole: Spans) -> Iterator[Spans]:
    """Disjoint boxes that cover `box` outside `hole`."""
    if (both := common(box, hole)) is None:
        yield box
        return
    for n, ((start, stop), (low, high)) in enumerate(zip(box, both, strict=True)):
        for side in ((start, low), (high, stop)):
            if side[0] < side[1]:
                yield (*both[:n], side, *box[n + 1 :])
