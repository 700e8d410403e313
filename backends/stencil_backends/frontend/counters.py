"""Let a loop's counter stay where it is when an argument that holds it is read at an offset.

    while n < 3:                                  while n < 3:
        out += a[1, 0, 0][n[1, 0, 0]]      ->         out += a[1, 0, 0][n]
        n += 1                                        n += 1

Each point goes through a loop on its own. But all that are on one pass agree about its counters.
"""

from collections.abc import Container
from dataclasses import replace

from stencil_backends.contract import ir

Body = tuple[ir.Statement, ...]


def find_counters(body: Body, constants: set[str], excluded: Container[str]) -> set[str]:
    """The temporaries that have one value at all points, wherever a loop that writes them reads.

    The `constants` have one before `body`.
    """
    finder = _Finder(excluded)
    finder.body(body, set(constants), frozenset())
    return finder.counted - finder.differing


def hold_counters(body: Body, counters: set[str], recalled: Container[str]) -> Body:
    """The `recalled` ones are given a K offset by name, and keep it."""

    def inside(body: Body) -> Body:
        return hold_counters(body, counters, recalled)

    def in_loop(loop: ir.While) -> Body:
        own = counters & ir.written(loop.body)

        def held(ref: ir.Ref) -> ir.Ref:
            if ref.name not in own:
                return ref
            if ref.name in recalled:
                return replace(ref, offset=(0, 0, ref.offset[2]))
            return replace(ref, offset=ir.CENTRE, level=None, absolute=False)

        return ir.map_body((loop,), held)

    result: list[ir.Statement] = []
    for each in body if counters else ():
        result += in_loop(each) if isinstance(each, ir.While) else [ir.map_bodies(each, inside)]
    return tuple(result) or body


class _Finder:
    def __init__(self, excluded: Container[str]) -> None:
        self.excluded = excluded
        self.counted: set[str] = set()
        self.differing: set[str] = set()

    def body(self, body: Body, alike: set[str], looping: frozenset[str]) -> None:
        """Updates `alike`, on which the points that get here agree. Open loops write `looping`."""
        for statement in body:
            if isinstance(statement, ir.While):
                self.loop(statement, alike, looping)
                continue
            exprs = ir.expressions(statement)
            if isinstance(statement, ir.Assign):
                target = statement.target
                agree = self.agree((statement.value, *ir.operands(target)), alike, looping)
                is_plain = not (target.is_moved or target.index or target.name in self.excluded)
                (alike.add if agree and is_plain else alike.discard)(target.name)
                continue
            agree = bool(exprs) and self.agree(exprs, alike, looping)
            ends = [set(alike), set(alike)]
            self.body(statement.body, ends[0], looping)
            self.body(getattr(statement, "otherwise", ()), ends[1], looping)
            alike.clear()
            alike |= (ends[0] & ends[1]) - (set() if agree else ir.written((statement,)))

    def loop(self, loop: ir.While, alike: set[str], looping: frozenset[str]) -> None:
        written, size = ir.written(loop.body), -1
        self.counted |= written
        while size != (size := len(alike)):
            agree = self.agree((loop.condition,), alike, looping | written)
            self.body(loop.body, end := set(alike), looping | written)
            alike &= end
        alike -= set() if agree else written

    def agree(self, exprs: tuple[ir.Expr, ...], alike: set[str], looping: frozenset[str]) -> bool:
        others = {ref.name for ref in ir.refs(*exprs)} - alike
        self.differing |= others & looping
        return not others and not any(map(ir.has_level, exprs))
