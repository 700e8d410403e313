"""Sets of points, held as boxes, so that their cost does not depend on their size."""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn, Self, TypeAlias

Span: TypeAlias = tuple[int, int]
"""From the first point to one past the last."""
Spans: TypeAlias = tuple[Span, ...]


class PointSet:
    """What ranges, boxes and unions share. All are immutable, and equal by their points."""

    __slots__ = ("_boxes", "_hash", "ndim")

    ndim: int
    _boxes: tuple[Spans, ...]  # canonical: the same points always give the same boxes
    _hash: int

    @classmethod
    def _of(cls, ndim: int, boxes: tuple[Spans, ...]) -> Self:
        """Pickles of format 1 call this."""
        self = object.__new__(cls)
        self.__setstate__((ndim, boxes))
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (type(self),), (self.ndim, self._boxes)

    def __setstate__(self, state: tuple[int, tuple[Spans, ...]]) -> None:
        ndim, boxes = state
        object.__setattr__(self, "ndim", ndim)
        object.__setattr__(self, "_boxes", boxes)
        object.__setattr__(self, "_hash", hash(boxes))

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"A {type(self).__name__} cannot be changed.")

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self._boxes == other._boxes if isinstance(other, PointSet) else NotImplemented

    def __bool__(self) -> bool:
        return bool(self._boxes)

    def __contains__(self, point: int | Sequence[int]) -> bool:
        at = tuple(point) if isinstance(point, Iterable) else (point,)
        return len(at) == self.ndim and any(
            all(start <= x < stop and x == int(x) for x, (start, stop) in zip(at, box, strict=True))
            for box in self._boxes
        )

    def __iter__(self) -> Iterator[Any]:
        for box in self._boxes:
            yield from itertools.product(*itertools.starmap(range, box))

    def __and__(self, other: "PointSet") -> "PointSet":
        return self._combine(other, operator.and_)

    def __or__(self, other: "PointSet") -> "PointSet":
        return self._combine(other, operator.or_)

    def __sub__(self, other: "PointSet") -> "PointSet":
        return self._combine(other, operator.gt)

    @property
    def empty(self) -> bool:
        return not self._boxes

    @property
    def size(self) -> int:
        """The number of points."""
        return sum(math.prod(stop - start for start, stop in box) for box in self._boxes)

    @property
    def boxes(self) -> "tuple[ProductSet, ...]":
        """Disjoint boxes, none of them empty, that keep runs along the last axis whole."""
        return tuple(ProductSet._of(self.ndim, (box,)) for box in self._boxes)

    @property
    def bounds(self) -> "ProductSet":
        """The smallest box that holds every point."""
        hull = tuple(
            (min(start for start, _ in spans), max(stop for _, stop in spans))
            for spans in zip(*self._boxes, strict=True)
        )
        return ProductSet._of(self.ndim, (hull,) if hull else ())

    def translate(self, *offsets: int) -> Self:
        """The same set, moved by one offset per axis."""
        if len(offsets) != self.ndim:
            raise ValueError(f"{self} takes {self.ndim} offset(s), one per axis, not {offsets}.")
        steps = [integer(offset, "An offset") for offset in offsets]
        moved = tuple(
            tuple((start + by, stop + by) for (start, stop), by in zip(box, steps, strict=True))
            for box in self._boxes
        )
        return self._of(self.ndim, moved)

    def _combine(self, other: "PointSet", keep: Callable[[bool, bool], bool]) -> "PointSet":
        if not isinstance(other, PointSet):
            return NotImplemented
        ndim = _common_ndim((self, other))
        boxes = _sweep(self._boxes, other._boxes, keep)
        if len(boxes) > 1:
            return UnionCartesian._of(ndim, boxes)
        ranges = isinstance(self, UnitRange) or isinstance(other, UnitRange)
        return (UnitRange if ranges else ProductSet)._of(ndim, boxes)


class ProductSet(PointSet):
    """A box: every combination of one point from each range."""

    __slots__ = ()

    def __new__(cls, *ranges: "UnitRange") -> Self:
        if not ranges or not all(isinstance(each, UnitRange) for each in ranges):
            raise TypeError(f"ProductSet takes one UnitRange per axis, not {ranges}.")
        return cls.from_spans((each.start, each.stop) for each in ranges)

    @classmethod
    def from_spans(cls, spans: Iterable[Span]) -> Self:
        """The box with this (start, stop) along each axis."""
        box = tuple(spans)
        return cls._of(len(box), (box,) if all(start < stop for start, stop in box) else ())

    def __repr__(self) -> str:
        return f"ProductSet({', '.join(map(repr, self.args))})"

    @property
    def bounds(self) -> "ProductSet":
        return self

    @property
    def spans(self) -> Spans:
        """(start, stop) along each axis; all are (0, 0) if the box is empty."""
        return self._boxes[0] if self._boxes else ((0, 0),) * self.ndim

    @property
    def args(self) -> "tuple[UnitRange, ...]":
        """The range along each axis."""
        return tuple(itertools.starmap(UnitRange, self.spans))

    @property
    def start(self) -> tuple[int, ...]:
        """The first point."""
        return tuple(start for start, _ in self.spans)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(stop - start for start, stop in self.spans)


class UnitRange(PointSet):
    """The integers from `start` up to, and without, `stop`."""

    __slots__ = ()

    def __new__(cls, start: int, stop: int) -> Self:
        span = integer(start, "A UnitRange's start"), integer(stop, "A UnitRange's stop")
        return cls._of(1, ((span,),) if start < stop else ())

    def __repr__(self) -> str:
        return f"UnitRange({self.start}, {self.stop})"

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.start, self.stop))

    @property
    def start(self) -> int:
        return self._boxes[0][0][0] if self._boxes else 0

    @property
    def stop(self) -> int:
        return self._boxes[0][0][1] if self._boxes else 0


class UnionCartesian(PointSet):
    """All points of the given sets, which may overlap."""

    __slots__ = ()

    def __new__(cls, *sets: PointSet) -> Self:
        if not all(isinstance(each, PointSet) for each in sets):
            raise TypeError(f"UnionCartesian takes ranges, boxes or unions, not {sets}.")
        boxes = [box for each in sets for box in each._boxes]
        return cls._of(_common_ndim(sets), _sweep(boxes, (), operator.or_))

    def __repr__(self) -> str:
        return f"UnionCartesian({', '.join(map(repr, self.args))})"

    @property
    def args(self) -> tuple[ProductSet, ...]:
        """The disjoint boxes."""
        return self.boxes


def integer(value: Any, what: str, least: int | None = None) -> int:
    """`value` as a Python integer, or an error whose subject is `what`."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{what} must be an integer, not {value!r}.")
    if least is not None and value < least:
        raise ValueError(f"{what} must be at least {least}, not {value}.")
    return operator.index(value)


def _common_ndim(sets: Sequence[PointSet]) -> int:
    counts = {each.ndim for each in sets} - {0}  # a union of nothing fits any number of axes
    if len(counts) > 1:
        raise ValueError(f"Sets with different numbers of axes cannot be combined: {sets}.")
    return max(counts, default=0)


def _sweep(
    left: Sequence[Spans], right: Sequence[Spans], keep: Callable[[bool, bool], bool]
) -> tuple[Spans, ...]:
    """The canonical boxes of the points for which `keep(in left, in right)` holds.

    The first axis is cut into the fewest slabs that each have one cross-section, and each
    cross-section is cut likewise. So the boxes depend on the points alone, and a column is
    divided only where it has a gap.
    """
    boxes = [*left, *right]
    if not boxes or not boxes[0]:
        return ((),) if keep(bool(left), bool(right)) else ()
    slabs: list[tuple[int, int, tuple[Spans, ...]]] = []
    for start, stop in itertools.pairwise(sorted({end for box in boxes for end in box[0]})):
        section = _sweep(_section(left, start), _section(right, start), keep)
        if slabs and slabs[-1][2] == section:
            slabs[-1] = (slabs[-1][0], stop, section)
        else:
            slabs.append((start, stop, section))
    return tuple(((start, stop), *rest) for start, stop, section in slabs for rest in section)


def _section(boxes: Sequence[Spans], at: int) -> list[Spans]:
    return [box[1:] for box in boxes if box[0][0] <= at < box[0][1]]
