"""A reduction that Python steers, on whichever device holds its arrays."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from stencil_backends.config.configuration import settings_for
from stencil_backends.contract.arrays import computable, current, device_of, on_device
from stencil_backends.contract.errors import CompilationError
from stencil_backends.contract.kernel import Array
from stencil_backends.contract.reckoning import Partners, Terms
from stencil_backends.devices.choice import native_backend
from stencil_backends.devices.device import Place
from stencil_backends.devices.several import SpreadArray
from stencil_backends.reductions import native, portable
from stencil_backends.reductions.axes import along
from stencil_backends.reductions.partials import Extreme, FloatTotal, IntegerTotal, Partial

__all__ = ["along", "finish", "start"]

_without_kernels: set[Place] = set()
"""The devices for which ours cannot be built. gt4py's GPU backends need no NVRTC."""


class Started(NamedTuple):
    terms: Terms
    arrays: Sequence[Array]
    partial: Partial


def start(terms: Terms, arrays: Sequence[Array], roughly: bool) -> Started:
    """This rank's part. Products of floats are rounded to double precision.

    `roughly` is faster where terms span many orders of magnitude, but then the arrays must stay as
    they are until the finish.
    """
    every, partial = terms.arrays(arrays), None
    for boxes in (own for box in terms.boxes for own in _pieces([n[box] for n in every])):
        own: Any = _partial(terms.name, roughly, *boxes)
        partial = own if partial is None else partial + own
    if partial is None:
        partial = FloatTotal() if portable.in_floats(*every) else IntegerTotal()
    return Started(terms, arrays, partial)


def finish(started: Sequence[Started], partners: Partners | None) -> list[Any]:
    """The values of reductions, of which the sums come first. They share one message."""
    partials = [each.partial for each in started]
    if partners is not None:
        partials = _joined(partials, partners)
    if any(partial.in_doubt for partial in partials):
        again = [
            start(own.terms, own.arrays, False) if all_.in_doubt and _is_rough(own) else own
            for own, all_ in zip(started, partials, strict=True)
        ]
        return finish(again, partners)
    return [partial.value for partial in partials]


def _is_rough(started: Started) -> bool:
    return isinstance(started.partial, FloatTotal) and started.partial.doubt > 0


def _joined(partials: Sequence[Partial], partners: Partners) -> list[Partial]:
    records = [partial.record() for partial in partials]
    words = np.array([*itertools.chain(*records)], np.int64)
    partners.join(words, len(words) - sum(isinstance(each, Extreme) for each in partials))
    joined = iter(words.tolist())
    return [
        partial.joined([*itertools.islice(joined, len(record))])
        for partial, record in zip(partials, records, strict=True)
    ]


def _pieces(boxes: list[Array]) -> Iterator[list[Array]]:
    """What each device holds of some boxes."""
    if not isinstance(boxes[0], SpreadArray):
        yield boxes
        return
    for position, (_, piece, index) in enumerate(boxes[0].pieces()):
        others = (
            [*other.pieces()][position][1] if isinstance(other, SpreadArray) else other[index]
            for other in boxes[1:]
        )
        yield [piece, *(on_device(other, device_of(piece)) for other in others)]


def _partial(name: str, roughly: bool, *boxes: Array) -> Partial:
    if (device := device_of(boxes[0])) is None:
        return _by_arrays(name, roughly, *boxes)
    from stencil_backends.gpu.backend import runtime_on

    try:
        if boxes[0].size and device not in _without_kernels:
            runtime = runtime_on(device, settings_for(native_backend(device)))
            if partial := runtime.partial(name, boxes):
                return partial
    except CompilationError:
        _without_kernels.add(device)
    with current(device):
        return _by_arrays(name, roughly, *map(computable, boxes))


def _by_arrays(name: str, roughly: bool, a: Array, b: Array | None = None) -> Partial:
    on_host = isinstance(a, np.ndarray) and a.size
    library = native.library() if on_host and a.dtype.kind == "f" else None
    if name != "sum":
        return Extreme(
            name, library.extreme(name, a) if library else portable.extreme(name, a).item()
        )
    if library:
        return library.total(a, b, roughly)
    return portable.float_total(a, b) if portable.in_floats(a, b) else portable.integer_total(a, b)
