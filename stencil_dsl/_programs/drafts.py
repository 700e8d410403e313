"""Kernels made from IR, whose interfaces are known before anything is built, and fused ones."""

import functools
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

from stencil_backends import compiler
from stencil_backends.compiler import fusion
from stencil_backends.contract import ir
from stencil_backends.contract.errors import SourceError
from stencil_backends.contract.future import Build
from stencil_backends.contract.geometry import Bound
from stencil_backends.contract.interface import Interface
from stencil_backends.contract.kernel import Kernel, Launch, Workload
from stencil_backends.devices.device import DeviceKind

Links = tuple[tuple[str, fusion.Link], ...]

WORTH = 16
"""The additions for each point that it is worth to keep one field out of memory."""
_ROWS = 8
"""A tile has about so many along J, and computes again what it reads of its neighbours' rows."""
_MOST_STATEMENTS, _MOST_FIELDS = 100, 12
"""A longer kernel would be slow to build, and one with more streams to run."""
_MOST_EFFORT = 1000
"""Statements in all drafts of a step. Recording waits for their analysis."""


class Builder(NamedTuple):
    """As much of a `Kernel` as a draft needs."""

    device: DeviceKind
    family: Hashable | None
    derive: Callable[[ir.Stencil], Build[Kernel]]


class Draft:
    """A `Kernel` that builds when it is first asked to."""

    def __init__(self, parent: Kernel | Builder, stencil: ir.Stencil) -> None:
        self.stencil, self.interface = _analysed(stencil)
        self.device, self.family, self.derive = parent.device, parent.family, parent.derive
        self.general: Kernel = self

    @functools.cached_property
    def build(self) -> Build[Kernel]:
        return self.derive(self.stencil)

    def start(self) -> "Draft":
        _ = self.build
        return self

    @property
    def sources(self) -> Mapping[str, str]:
        return self.build.result().sources

    def bind(self, work: Workload) -> Launch:
        return self.build.result().bind(work)

    def static(self, likely: Workload, constants: Collection[str] = ()) -> Build[Kernel]:
        return self.build.then(lambda kernel: kernel.static(likely, constants))


def _analysed(stencil: ir.Stencil) -> tuple[ir.Stencil, Interface]:
    """The test that skips a costly branch may be all that reads its condition. In the parent that
    branch may be cheap, and then no call has passed or checked what the condition reads."""
    interface = compiler.analyse(stencil)
    statements = (each for block in stencil.blocks for each in ir.statements(block.body))
    if stencil.skips and any(isinstance(each, ir.If) for each in statements):
        steady = replace(stencil, skips=False)
        if (least := compiler.analyse(steady)) != interface:
            return steady, least
    return stencil, interface


class Drafter:
    """Makes the drafts of one step, each once."""

    def __init__(self) -> None:
        self.fused: Callable[..., Draft | None] = functools.cache(self._fused)
        self._effort = 0

    def _fused(self, producer: Kernel, consumer: Kernel, links: Links) -> Draft | None:
        """`None` if that would give other results, or would not pay. See `fusion.fuse`."""
        blocks = consumer.stencil.blocks
        bounds = (bound for block in blocks for bound in (block.start, block.stop))
        if not all(isinstance(bound, Bound) for bound in bounds) or self._effort > _MOST_EFFORT:
            return None
        if _length(producer.stencil) + _length(consumer.stencil) > _MOST_STATEMENTS:
            return None
        if fusion.may_change_powers(producer.stencil, consumer.stencil):
            return None
        stencil = fusion.fuse(producer.stencil, consumer.stencil, dict(links))
        self._effort += _length(stencil)
        try:
            draft = Draft(consumer, stencil)
        except SourceError:  # as when it writes a field that the producer reads beside the point
            return None
        updated = _written(consumer) & {link.name for _, link in links}
        if updated and not (len(blocks) == 1 and keeps_to_level(draft, updated)):
            return None
        outputs = {link.name for name, link in links if name in _written(producer)}
        return draft if _pays(draft, producer, consumer, outputs) else None


def _pays(draft: Draft, producer: Kernel, consumer: Kernel, outputs: Collection[str]) -> bool:
    reaches = (use.reaches for use in consumer.interface.fields if use.name in outputs)
    rows = max(by.j_high - by.j_low for own in reaches for reach in own for _, by in reach.zone)
    copies = fusion.cost_of(draft.stencil) - fusion.cost_of(consumer.stencil)
    extra = copies * (1 + rows / _ROWS) - fusion.cost_of(producer.stencil)
    streams = [len(kernel.interface.used_fields) for kernel in (draft, producer, consumer)]
    return extra <= WORTH * len(outputs) and streams[0] <= max(_MOST_FIELDS, *streams[1:])


def is_pure(kernel: Kernel) -> bool:
    return _length(kernel.stencil) <= _MOST_STATEMENTS and fusion.is_pure(kernel.stencil)


def keeps_to_level(kernel: Kernel, fields: Collection[str]) -> bool:
    uses = (use for use in kernel.interface.fields if use.name in fields)
    return all(reach.k_offset == 0 for use in uses for reach in use.reaches)


def _written(kernel: Kernel) -> set[str]:
    return {use.name for use in kernel.interface.used_fields if use.written}


def _length(stencil: ir.Stencil) -> int:
    return sum(1 for block in stencil.blocks for _ in ir.statements(block.body))
