"""Fill the structures of `folds.h`: a box of a reduction, and the finish of several."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stencil_backends.contract.arrays import address
from stencil_backends.contract.geometry import Triple
from stencil_backends.contract.memo import Memo
from stencil_backends.contract.reckoning import Reduce, ReduceAlong, Terms
from stencil_backends.native.structs import Tables
from stencil_backends.reductions import native, portable
from stencil_backends.reductions.partials import RECORD

NAMES = ("sum", "min", "max")
Boxes = Sequence[NDArray[Any]]
"""One box of each of a reduction's arrays."""
_plain_folds: Memo[tuple[int, int, Tables]] = Memo(64)


class Accumulator(NamedTuple):
    """Where the threads take in the boxes of one reduction."""

    states: NDArray[np.uint8]
    """A row for each thread."""
    folds: list[int]
    """Addresses."""

    @classmethod
    def of(cls, library: native.Library, threads: int) -> "Accumulator":
        size = library.code.state_bytes()
        memory = np.zeros(threads * size + 64, np.uint8)
        return cls(memory[-address(memory) % 64 :][: threads * size].reshape(threads, size), [])

    def add(self, op: Reduce, arrays: Boxes, tables: Tables) -> list[int]:
        """The words of a `Fold`."""
        order = fastest_first(arrays[0], range(arrays[0].ndim))
        layout = tables.address(_layout(arrays, order, op.roughly))
        unused: Any = {"kept": 0, "out": 0, "out_size": 0, "out_strides": (0,) * native.MAX_DIMS}
        words = _fold(op.terms, arrays, order, layout, address(self.states), divisor=0, **unused)
        self.folds.append(tables.address(words))
        return words


def size_of(axes: str, array: NDArray[Any]) -> Triple:
    i, j, k = (array.shape[axes.index(axis)] if axis in axes else 1 for axis in "IJK")
    return i, j, k


def finish_words(
    reductions: Sequence[tuple[Reduce, Accumulator, int]], records: int, join: int, tables: Tables
) -> list[int]:
    """Each reduction comes with its target's cell. `records` and `join` are addresses."""
    totals = []
    for op, (states, folds), cell in reductions:
        totals += native.struct("Total")(
            name=NAMES.index(op.terms.name),
            in_floats=op.kind is float,
            target=cell,
            record=records,
            threads=len(states),
            boxes=len(folds),
            states=address(states),
            box=tables.address(folds),
        )
        records += 8 * record_length(op)
    return native.struct("Finish")(count=len(reductions), total=tables.address(totals), join=join)


def record_length(op: Reduce) -> int:
    return RECORD if op.terms.name == "sum" and op.kind is float else 1


def along_words(op: ReduceAlong, arrays: Boxes, result: NDArray[Any], tables: Tables) -> list[int]:
    """A `result` with one more dimension than it should have gets limbs."""
    reduced = [n for n, axis in enumerate(op.terms.axes) if axis not in op.kept]
    others = [n for n in range(arrays[0].ndim) if n not in reduced]
    kept = fastest_first(arrays[0], others)
    strides = [result.strides[others.index(n)] for n in kept]
    is_rounded = result.ndim == len(others)
    return _fold(
        op.terms,
        arrays,
        kept,
        tables.address(_layout(arrays, fastest_first(arrays[0], reduced), is_rounded)),
        states=0,
        kept=tables.address(_layout(arrays, kept, False)),
        out=address(result),
        out_size=native.element_size(result) * is_rounded,
        out_strides=native.padded(strides),
        divisor=op.divisor,
    )


def along(library: native.Library, op: ReduceAlong, arrays: Boxes, result: NDArray[Any]) -> None:
    forms = [(address(each), each.shape, each.strides, each.dtype) for each in (*arrays, result)]
    key = (*op.terms[:2], op.kept, op.divisor, parts := library.parts(arrays[0]), *forms)
    fold, axis, _ = _plain_folds.get_or_make(key, lambda: _shared(op, arrays, result, parts))
    library.code.along(fold, axis, parts, library.team)


def _shared(
    op: ReduceAlong, arrays: Boxes, result: NDArray[Any], parts: int
) -> tuple[int, int, Tables]:
    """A `Fold`, the axis along which threads share it, and what keeps it alive."""
    tables, size = Tables(), size_of(op.terms.axes, arrays[0])

    def fitness(axis: str) -> tuple[int, int]:
        length, stride = size["IJK".index(axis)], arrays[0].strides[op.terms.axes.index(axis)]
        return min(length, 4 * parts), abs(stride)

    fold = tables.address(along_words(op, arrays, result, tables))
    return fold, "IJK".index(max(op.kept, key=fitness)), tables


def fastest_first(array: NDArray[Any], dimensions: Sequence[int]) -> list[int]:
    return sorted(dimensions, key=lambda n: (array.shape[n] == 1, abs(array.strides[n])))


def _layout(arrays: Boxes, order: Sequence[int], roughly: bool) -> list[int]:
    a, b, is_pair = arrays[0], arrays[-1], len(arrays) > 1
    dims = [(a.shape[n], a.strides[n], b.strides[n] * is_pair) for n in order]
    sizes = native.element_size(a), native.element_size(b) * is_pair
    return native.layout_words(dims, (*sizes, 1, 1, roughly))


def _fold(
    terms: Terms, arrays: Boxes, cut: Sequence[int], layout: int, states: int, **along: Any
) -> list[int]:
    """`cut` has the dimensions of the layout that tiles cut."""
    places = (terms.axes.find(axis) for axis in "IJK")
    return native.struct("Fold")(
        name=NAMES.index(terms.name),
        in_floats=portable.in_floats(*arrays),
        terms=layout,
        a=address(arrays[0]),
        b=address(arrays[-1]),
        size=size_of(terms.axes, arrays[0]),
        dimension=[cut.index(n) if n in cut else -1 for n in places],
        states=states,
        **along,
    )
