"""Copies of some arrays and scalars of a workspace. Kernels make them, on all threads."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from stencil_backends.contract.kernel import Array, Workload
from stencil_backends.steps.ops import Compute
from stencil_dsl._autodiff.deriving import Deriver

_MUCH_LATER = 1 << 40


class Contents:
    """What a snapshot holds. The builds start at once."""

    def __init__(self, deriver: Deriver, arrays: Iterable[int], scalars: Iterable[int]) -> None:
        self.space, self.scalars = deriver.space, list(scalars)
        pairs = ((n, op) for n in arrays for op in deriver.copy(n, self.space.like(n)))
        self.copies = {slot: op for slot, op in pairs if isinstance(op, Compute)}
        for op in self.copies.values():
            deriver.started(op.kernel)
        forms = (self.space.forms[slot] for slot in self.copies)
        self.size = sum(math.prod(form.shape) * form.dtype.itemsize for form in forms)
        """In bytes."""


class Snapshot:
    def __init__(self, contents: Contents) -> None:
        self._space = space = contents.space
        self._scalars: dict[int, Any] = dict.fromkeys(contents.scalars)
        pairs = [(space[n], space.forms[n].zeros(space.firsts.get(n, ()))) for n in contents.copies]
        self._stores = [*_copiers(contents, pairs, _MUCH_LATER)]
        self._restores = [*_copiers(contents, [(b, a) for a, b in pairs], 2 * contents.size)]

    def store(self) -> None:
        for copy in self._stores:
            copy()
        self._scalars = {slot: self._space.scalars[slot] for slot in self._scalars}

    def restore(self) -> None:
        for copy in self._restores:
            copy()
        for slot, value in self._scalars.items():
            self._space.scalars[slot] = value


def _copiers(
    contents: Contents, pairs: Iterable[tuple[Array, Array]], further_bytes: int
) -> Iterator[Callable[[], None]]:
    for op, pair in zip(contents.copies.values(), pairs, strict=True):
        arrays = {use.name: n for use, n in zip(op.kernel.interface.used_fields, pair, strict=True)}
        launch = op.kernel.bind(Workload(arrays, op.boxes, further_bytes=further_bytes))
        yield functools.partial(launch, pair, ())
