"""Let a loop's counter stay where it is when an argument that holds it is read at an offset.

    while n < 3:                                  while n < 3:
        out += a[1, 0, 0][n[1, 0, 0]]      ->         out += a[1, 0, 0][n]
        n += 1                                        n += 1

Each point goes through a loop on its own. But all that are on one pass agree about its counters.
"""

import functools
from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import replace

from stencil_backends.contract import ir
from stencil_backends.contract.errors import Site

Body = tuple[ir.Statement, ...]
Counters = Mapping[Site, set[str]]
"""By loop."""


def find_counters(body: Body, constants: set[str], excluded: Container[str]) -> Counters:
    """The temporaries that a loop writes, and that have one value wherever it reads them.

    The `constants` have one before `body`.
    """
    finder = _Finder(excluded)
    finder.body(body, set(constants))
    return {site: names - finder.differing[site] for site, names in finder.written.items()}


def hold_counters(body: Body, counters: Counters, recalled: Container[str]) -> Body:
    """The `recalled` ones are given a K offset by name, and keep it."""

    def held(ref: ir.Ref, own: Container[str]) -> ir.Ref:
        if ref.name not in own:
            return ref
        if ref.name in recalled:
            return replace(ref, offset=(0, 0, ref.offset[2]))
        return replace(ref, offset=ir.CENTRE, level=None, absolute=False)

    result: list[ir.Statement] = []
    for each in body if counters else ():
        each = ir.map_bodies(each, lambda inner: hold_counters(inner, counters, recalled))
        if isinstance(each, ir.While) and (own := counters.get(each.site)):
            [each] = ir.map_body((each,), functools.partial(held, own=own))
        result.append(each)
    return tuple(result) or body


class _Finder:
    def __init__(self, excluded: Container[str]) -> None:
        self.excluded = excluded
        self.written: dict[Site, set[str]] = defaultdict(set)
        self.differing: dict[Site, set[str]] = defaultdict(set)
        self.open: list[Site] = []

    def body(self, body: Body, alike: set[str]) -> None:
        """Updates `alike`, on which all the points that get here agree."""
        for statement in body:
            if isinstance(statement, ir.While):
                self.loop(statement, alike)
            elif isinstance(statement, ir.Assign):
                target = statement.target
                is_plain = not (target.is_moved or target.index or target.name in self.excluded)
                agree = self.agree(statement, alike) and is_plain
                (alike.add if agree else alike.discard)(target.name)
            else:
                agree = isinstance(statement, ir.If) and self.agree(statement, alike)
                self.body(getattr(statement, "otherwise", ()), other := set(alike))
                self.body(statement.body, alike)
                alike &= other if agree else other - ir.written((statement,))

    def loop(self, loop: ir.While, alike: set[str]) -> None:
        written, size = ir.written(loop.body), -1
        self.written[loop.site] |= written
        self.open.append(loop.site)
        while size != (size := len(alike)):
            agree = self.agree(loop, alike)
            self.body(loop.body, end := set(alike))
            alike &= end
        self.open.pop()
        alike -= set() if agree else written

    def agree(self, statement: ir.Statement, alike: set[str]) -> bool:
        others = {ref.name for ref in ir.refs(*ir.inputs(statement))} - alike
        for site in self.open:
            self.differing[site] |= others
        return not others and not any(map(ir.has_level, ir.inputs(statement)))
