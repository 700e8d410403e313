"""A solve, as a chain of steps between arrays.

    rhs -> transforms -> transpose -> transforms -> ... -> the last axis, in place
    out <- transforms <- transpose <- transforms <- ... <-'

On one rank that is a single step of transforms, so the values pass through memory three times. The
arrays after the fields lie in two rooms by turns. Their dimensions are ordered as in memory, from
the outermost.
"""

import itertools
import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from stencil_backends.contract import storage
from stencil_backends.contract.arrays import device_of
from stencil_backends.contract.kernel import Array
from stencil_dsl._solvers.blocks import Block, Worker, cut, for_each, is_well_laid_out, thread_count
from stencil_dsl._solvers.diagonal import Diagonal
from stencil_dsl._solvers.modes import Ends, Modes, fft_library
from stencil_dsl._solvers.splits import Route, Split, best_route
from stencil_dsl._solvers.transposes import Transpose
from stencil_dsl._solvers.tridiagonal import Tridiagonal
from stencil_indices import I, J, K
from stencil_indices.grid import RegularIndices
from stencil_indices.regular import Line
from stencil_indices.topology import SIDES

CENTRES = (I, J, K)

_FEWEST_POINTS_FOR_THREADS = 1 << 16


class _Form(NamedTuple):
    """The values between two steps."""

    shape: tuple[int, ...]
    """On all ranks together."""
    dtype: np.dtype[Any]
    split: Split


class Method:
    """`dirichlet` names the walls that are not `Neumann`. Making one communicates nothing."""

    def __init__(
        self,
        indices: RegularIndices,
        dirichlet: Collection[str],
        dtype: np.dtype[Any],
        backend: str,
    ) -> None:
        space = indices.index_spaces[CENTRES]
        self.order = _order(space.lines, backend)
        """Which of I, J and K each dimension is."""
        self._own = tuple(slice(*span) for span in space.to_memory(space.owned).bounds.spans)
        lines = [space.lines[axis] for axis in self.order]
        shape = tuple(line.count for line in lines)
        start = _Form(shape, dtype, Split.of(indices.ranks[:2], [*map(self.order.index, (0, 1))]))
        route = best_route(shape, start.split, _orders(lines))
        modes = _modes(lines, route, dirichlet)
        self._steps, forms = _steps(indices, start, route, modes)
        self._rooms, self._arrays = _allocate(forms, indices, backend)
        spans = forms[-1].split.spans([m.count for m in modes], indices.rank)
        self._last = _last_axis(self._arrays[-1], spans, lines[0], route, modes, backend)
        on_host = not storage.on_gpu(backend)
        fft_library(on_host)  # if it is missing, fail now and not between two messages
        is_large = space.owned.size >= _FEWEST_POINTS_FOR_THREADS
        self._threads = thread_count() if on_host and is_large else 1

    def prepare(self) -> None:
        """Wait for what is being built, and raise if that failed."""
        self._last.prepare()

    def run(self, rhs: Array, out: Array) -> None:
        """All of `rhs` is read before any of `out` is written."""
        first, last = (array[self._own].transpose(self.order) for array in (rhs, out))
        for n, (source, target) in enumerate(itertools.pairwise([first, *self._arrays])):
            self._take(n, source, target, forward=True)
        self._last.solve(self._threads)
        for n, (target, source) in [*enumerate(itertools.pairwise([last, *self._arrays]))][::-1]:
            self._take(n, source, target, forward=False)

    def _take(self, n: int, source: Array, target: Array, forward: bool) -> None:
        step = self._steps[n]
        if isinstance(step, Transpose):
            before, after = (self._rooms[m % 2].view(source.dtype) for m in (n, n + 1))
            if forward:
                step.forward(source, target, (before, after))
            else:
                step.backward(source, target, (after, before))
            return
        whole = [modes.dimension for modes in step]
        transforms = [m.forward for m in step] if forward else [m.backward for m in step[::-1]]
        is_ours = n > 0 or not forward
        is_only_read = forward and bool(step) and step[0].halves and device_of(source) is None

        def transform_block(block: Block, worker: Worker) -> None:
            values = source[block]
            if not (is_only_read or (is_ours and is_well_laid_out(values))):
                values = worker.copy(values)
            for transform in transforms:
                values = transform(values, worker.threads)
            target[block] = values

        for_each(cut(source if forward else target, whole), transform_block, self._threads)


def _is_swept(line: Line) -> bool:
    return line.is_stretched and line.count > 1


def _order(lines: Sequence[Line], backend: str) -> tuple[int, ...]:
    """The backend's, but a sweep needs long rows, and an axis of one cell makes none."""
    axes = map("IJK".index, storage.axis_order(backend))
    return tuple(sorted(axes, key=lambda a: (not _is_swept(lines[a]), lines[a].count > 1)))


def _orders(lines: Sequence[Line]) -> list[tuple[int, ...]]:
    """In which the dimensions can be solved. From the innermost outward is best for the cache."""
    needed = [d for d in (2, 1, 0) if lines[d].count > 1] or [0]
    return [o for o in itertools.permutations(needed) if o[-1] == 0 or not _is_swept(lines[0])]


def _ends(line: Line, dirichlet: Collection[str]) -> Ends | None:
    lower, upper = (side in dirichlet for side in SIDES if SIDES[side][0] == line.axis.name)
    return (lower, upper) if line.walled else None


def _modes(lines: Sequence[Line], route: Route, dirichlet: Collection[str]) -> list[Modes]:
    """By dimension. Of a swept axis, only the `ends` mean anything."""
    halved = next((d for d, _ in route if not lines[d].walled and lines[d].count > 1), None)
    return [
        Modes(d, line.count, line.widths(np.arange(1)).item(), _ends(line, dirichlet), d == halved)
        for d, line in enumerate(lines)
    ]


def _steps(
    indices: RegularIndices, start: _Form, route: Route, modes: Sequence[Modes]
) -> tuple[list[Transpose | list[Modes]], list[_Form]]:
    """All but the last axis, and the forms before, between and after them."""
    steps: list[Transpose | list[Modes]] = []
    forms = [start]
    for split, group in itertools.groupby(route, lambda visit: visit[1]):
        form = forms[-1]
        if split != form.split:
            steps.append(Transpose(indices, form.shape, form.split, split))
            forms.append(form := form._replace(split=split))
        transforms = [modes[d] for d, _ in group if d != route[-1][0]]
        # Even with nothing to transform, the last axis needs a copy to work in.
        if transforms or (not steps and split == route[-1][1]):
            shape = tuple(
                m.count if m in transforms else n for m, n in zip(modes, form.shape, strict=True)
            )
            halves = any(m.halves for m in transforms)
            dtype = np.result_type(form.dtype, np.complex64) if halves else form.dtype
            steps.append(transforms)
            forms.append(_Form(shape, dtype, split))
    return steps, forms


def _allocate(
    forms: Sequence[_Form], indices: RegularIndices, backend: str
) -> tuple[list[Array], list[Array]]:
    """The two rooms, and an array in them for each form but the first."""
    shapes = [tuple(b - a for a, b in f.split.spans(f.shape, indices.rank)) for f in forms]
    size = max(math.prod(shape) * f.dtype.itemsize for shape, f in zip(shapes, forms, strict=True))
    words = size // 16 + 1
    rooms = [
        storage.zeros(backend, [words if is_used else 1], np.complex128, "I", [0])
        for is_used in (indices.comm is not None, True)
    ]
    arrays = [
        rooms[n % 2].view(forms[n].dtype)[: math.prod(shapes[n])].reshape(shapes[n])
        for n in range(1, len(forms))
    ]
    return rooms, arrays


def _last_axis(
    values: Array,
    spans: Sequence[tuple[int, int]],
    outermost: Line,
    route: Route,
    modes: Sequence[Modes],
    backend: str,
) -> Diagonal | Tridiagonal:
    """`spans` says which modes this rank has in `values`."""
    eigenvalues = [m.eigenvalues()[slice(*span)] for m, span in zip(modes, spans, strict=True)]
    has_constant_mode = all(start == 0 < stop for start, stop in spans)
    is_singular = has_constant_mode and not any(any(m.ends or ()) for m in modes)
    if not _is_swept(outermost):
        growth = math.prod(m.growth for m in modes)
        return Diagonal(values, modes[route[-1][0]], eigenvalues, growth, is_singular)
    growth, ends = modes[1].growth * modes[2].growth, modes[0].ends or (False, False)
    widths = outermost.widths(np.arange(outermost.count))
    return Tridiagonal(values, widths, ends, eigenvalues[1:], growth, is_singular, backend)
