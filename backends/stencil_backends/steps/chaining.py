"""Which neighbouring runs of a step become a chain, and which are left to Python.

    launch, evaluate, loop, launch, reduce, finish, repeat   ->   chain(all of them)
    launch, loop, launch, call the host, repeat              ->   chain, loop(chain, host)

Scalars are computed by whichever engine runs the launches around them. A loop, and a reduction up
to its finish, are in a chain either whole or not at all.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from stencil_backends.contract.arithmetic import Evaluate
from stencil_backends.contract.arrays import device_of
from stencil_backends.contract.kernel import Engine, Member
from stencil_backends.contract.reckoning import (
    Finish,
    Loop,
    Reckoning,
    Reduce,
    ReduceAlong,
    Repeat,
)
from stencil_backends.devices.device import Place
from stencil_backends.steps.runs import Arrays, Chained, Launched, Looped, Reckoned, Run

Item: TypeAlias = Run | Loop | Repeat


@dataclass
class _Link:
    item: Item
    engine: Engine | None = None
    """`None` for Python."""
    is_free: bool = False
    """Whether any engine will do."""
    launched: Launched | None = None
    """What stands for it in a chain."""

    @property
    def op(self) -> object:
        return self.item.op if isinstance(self.item, Reckoned) else self.item


def chained(
    items: Sequence[Item], arrays: Arrays, engines: Mapping[Place | None, Engine]
) -> list[Run]:
    """`engines` are by device."""
    links = [_link(item, arrays, engines) for item in items]
    _place_reductions(links)
    _place_loops(links)
    for ordered in (links, links[::-1]):
        for before, link in itertools.pairwise(ordered):
            if link.is_free and before.engine and before.engine.reckons():
                link.engine, link.is_free = before.engine, False
    bodies: list[list[Run]] = [[]]
    for engine, group in itertools.groupby(links, lambda link: link.engine):
        if engine is not None:
            members, calls = zip(*_members(list(group), arrays), strict=True)
            bodies[-1].append(Chained(engine.chain(members), calls))
            continue
        for item in (link.item for link in group):
            if isinstance(item, Loop):
                bodies.append([])
            else:
                run = Looped(bodies.pop(), item.until) if isinstance(item, Repeat) else item
                bodies[-1].append(run)
    return bodies[0]


def _link(item: Item, arrays: Arrays, engines: Mapping[Place | None, Engine]) -> _Link:
    if isinstance(item, Launched):
        return _Link(item, item.launch.engine, launched=item)
    link = _Link(item)
    if isinstance(op := link.op, Reduce | ReduceAlong):
        own = [arrays[slot] for slot in op.slots]
        if (engine := engines.get(device_of(own[0]))) and (launch := engine.reduction(op, own)):
            link.engine, link.launched = engine, Launched(launch, op.slots, (), op.call)
    link.is_free = isinstance(op, Evaluate | Finish | Loop | Repeat)
    return link


def _place_reductions(links: Sequence[_Link]) -> None:
    first, unfinished = 0, 0
    for position, link in enumerate(links):
        if isinstance(link.op, Reduce):
            first, unfinished = first if unfinished else position, unfinished + 1
        elif isinstance(link.op, Finish) and not (
            unfinished := unfinished - len(link.op.reductions)
        ):
            stretch = links[first : position + 1]
            finishes = [each.op for each in stretch if isinstance(each.op, Finish)]
            engine = _sole_engine(stretch)
            engine = engine if engine and all(map(engine.reckons, finishes)) else None
            for each in stretch:
                if isinstance(each.op, Reduce | Finish):
                    each.engine, each.is_free = engine, False


def _place_loops(links: Sequence[_Link]) -> None:
    starts: list[tuple[int, Loop]] = []
    for position, link in enumerate(links):
        if isinstance(link.item, Loop):
            starts.append((position, link.item))
        elif isinstance(link.item, Repeat):
            start, loop = starts.pop()
            body = links[start : position + 1]
            engine = _sole_engine(links if all(each.is_free for each in body) else body)
            for end in (body[0], link):
                end.engine, end.is_free = engine if engine and engine.reckons(loop) else None, False


def _sole_engine(links: Sequence[_Link]) -> Engine | None:
    engines = {link.engine for link in links if not link.is_free}
    return engines.pop() if len(engines) == 1 else None


def _members(links: Sequence[_Link], arrays: Arrays) -> Iterator[tuple[Member, int]]:
    """Each with its call. Ops on scalars share a reckoning where their order allows."""
    finish, evaluations, calls = None, list[Evaluate](), list[int]()
    for link, following in itertools.zip_longest(links, links[1:]):
        if own := link.launched:
            yield Member(own.launch, [arrays[slot] for slot in own.slots], own.scalars), own.call
            continue
        op = link.op
        assert isinstance(op, Evaluate | Finish | Loop | Repeat)
        calls.append(op.call)
        finish = op if isinstance(op, Finish) else finish
        evaluations += [op] if isinstance(op, Evaluate) else []
        turn = op if isinstance(op, Loop | Repeat) else None
        if turn or not following or following.launched or isinstance(following.op, Finish):
            yield Member(Reckoning(finish, tuple(evaluations), turn)), max(calls)
            finish, evaluations, calls = None, [], []
