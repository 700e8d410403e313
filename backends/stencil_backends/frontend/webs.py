"""Which assignments to a temporary belong together, because one read may find any of them.

    if wet:
        flux = a         # these two are one web
    else:
        flux = b
    out = flux
    flux = c             # and this starts another

Statements are numbered in the order of the source, and a web by one of its assignments.
"""

from collections import defaultdict
from collections.abc import Iterable

from stencil_backends.contract import ir
from stencil_backends.contract.geometry import BOTTOM, TOP

Body = tuple[ir.Statement, ...]
Reaching = dict[str, frozenset[int]]
"""For each temporary, the assignments that may have been the last."""
_NONE = frozenset[int]()


class Webs:
    """For these temporaries of a stencil with vertical extents. None is assigned at an offset."""

    def __init__(self, stencil: ir.Stencil, names: set[str]) -> None:
        self._names = names
        self._travelling = travelling(stencil, {each.name for each in stencil.temporaries})
        self._joined: dict[int, int] = {}
        self._home: dict[int, ir.Block] = {}
        self._assignments: dict[str, list[int]] = defaultdict(list)
        self._found: dict[tuple[int, str], frozenset[int]] = {}
        self._from_afar: set[int] = set()
        """The assignments that may be read beyond the levels of their interval."""
        self._count = 0
        reaching: Reaching = {}
        side_by_side: set[frozenset[int]] = set()
        for block in stencil.blocks:
            reaching = self._run(block, reaching)
            side_by_side.update(reaching.values())
        for found in self._found.values():
            self._join(found)
        # Alone, an interval would be extended into the levels that belong to the others.
        partial = {n for n in self._from_afar if not _is_whole(self._home[n])}
        for numbers in side_by_side:
            self._join(numbers if numbers & partial else ())

    def of(self, assignment: int) -> int:
        while (parent := self._joined.get(assignment, assignment)) != assignment:
            self._joined[assignment] = self._joined.get(parent, parent)
            assignment = parent
        return assignment

    def read_by(self, statement: int, name: str) -> int:
        """A read that finds nothing does so under any name."""
        return self.of(min(self._found[statement, name] or self._assignments[name][:1]))

    def heirs(self) -> dict[str, int]:
        """The web that keeps each name: the last that is read, if any is."""
        read = frozenset().union(*self._found.values())
        return {
            name: self.of(max(numbers, key=lambda number: (number in read, number)))
            for name, numbers in self._assignments.items()
        }

    def _join(self, assignments: Iterable[int]) -> None:
        webs = {self.of(number) for number in assignments}
        self._joined |= dict.fromkeys(webs, min(webs, default=0))

    def _run(self, block: ir.Block, before: Reaching) -> Reaching:
        self._block = block
        self._other_levels = {
            name: frozenset(n for n in numbers if not _covers(block, self._home[n]))
            for name, numbers in before.items()
        }
        across = {ref.name for ref in ir.all_refs(block.body) if block.order and ref.leaves_level}
        self._carried = {
            name: numbers | before.get(name, _NONE)
            for name, numbers in self._next_assignments(block.body).items()
            if name in across
        }
        return _either(self._body(block.body, before, {}), self._other_levels)

    def _next_assignments(self, body: Body) -> Reaching:
        """Those of `body`, which is about to be numbered."""
        found: dict[str, set[int]] = defaultdict(set)
        for number, statement in enumerate(ir.statements(body), self._count):
            if isinstance(statement, ir.Assign) and statement.target.name in self._names:
                found[statement.target.name].add(number)
        return {name: frozenset(numbers) for name, numbers in found.items()}

    def _body(self, body: Body, here: Reaching, aside: Reaching) -> Reaching:
        """`here` is for the points that run `body`, and `aside` for those that do not."""
        here = dict(here)
        for statement in body:
            number, self._count = self._count, self._count + 1
            if isinstance(statement, ir.While):
                here = _either(here, self._next_assignments(statement.body))
            self._read(number, statement, here, aside)
            match statement:
                case ir.Assign(target) if target.name in self._names:
                    self._home[number] = self._block
                    self._assignments[target.name].append(number)
                    here[target.name] = frozenset((number,))
                    # As in `t += x`, it may carry on what another interval began.
                    self._join((number, *self._foreign(self._found.get((number, target.name), ()))))
                case ir.If(condition, then, otherwise):
                    splits = not ir.is_uniform(condition) or ir.has_level(condition)
                    one = self._body(then, here, _either(aside, here) if splits else aside)
                    other = self._body(otherwise, here, _either(aside, one) if splits else aside)
                    here = _either(one, other)
                case ir.While() | ir.Horizontal():
                    here = _either(here, self._body(statement.body, here, _either(aside, here)))
        return here

    def _read(self, number: int, statement: ir.Statement, here: Reaching, aside: Reaching) -> None:
        refs = [ref for ref in ir.refs(*ir.inputs(statement)) if ref.name in self._names]
        if not refs:
            return
        travels = not self._block.order and not self._travelling.isdisjoint(
            ir.written((statement,))
        )
        for ref in refs:
            name, is_far = ref.name, travels or ref.leaves_level
            found = here.get(name, _NONE) | self._carried.get(name, _NONE)
            found |= aside.get(name, _NONE) if ref.is_moved else _NONE
            found |= self._other_levels.get(name, _NONE) if is_far else _NONE
            self._found[number, name] = found | self._found.get((number, name), _NONE)
            self._from_afar.update(found if is_far else self._foreign(found))

    def _foreign(self, assignments: Iterable[int]) -> list[int]:
        return [n for n in assignments if self._home.get(n, self._block) is not self._block]


def _either(one: Reaching, other: Reaching) -> Reaching:
    differing = other.items() - one.items()
    return one | {name: numbers | one.get(name, _NONE) for name, numbers in differing}


def _is_whole(block: ir.Block) -> bool:
    return not block.order and (block.start, block.stop) == (BOTTOM, TOP)


def _covers(block: ir.Block, earlier: ir.Block) -> bool:
    """Whether it runs on every level that `earlier` does, beyond the box too."""
    if _is_whole(block):
        return True
    is_alike = (block.start, block.stop) == (earlier.start, earlier.stop)
    is_fixed = not any(isinstance(end, ir.Ref) for end in (block.start, block.stop))
    return is_alike and is_fixed and (not block.order or bool(earlier.order))


def assigned_once(stencil: ir.Stencil) -> set[str]:
    """The temporaries that one `PARALLEL` interval assigns, and so have a value on any level."""
    return {
        name
        for name, (first, *others) in writers(stencil).items()
        if not others and not stencil.blocks[first].order
    }


def writers(stencil: ir.Stencil) -> dict[str, list[int]]:
    """The blocks that assign each temporary that has levels, unless one does so at an offset."""
    found = defaultdict(list)
    names = {each.name for each in stencil.temporaries if "K" in each.axes}
    for number, block in enumerate(stencil.blocks):
        names -= {target.name for target in ir.targets(block.body) if target.leaves_level}
        for name in ir.written(block.body):
            found[name].append(number)
    return {name: numbers for name, numbers in found.items() if name in names}


def travelling(stencil: ir.Stencil, among: set[str]) -> set[str]:
    """Those of some temporaries that may be needed beyond their intervals."""
    names: set[str] = set()
    seen: set[str] = set()
    sources: dict[str, set[str]] = defaultdict(set)
    for block in stencil.blocks:
        refs = list(ir.all_refs(block.body))
        names |= {ref.name for ref in refs if ref.leaves_level or ref.name in seen}
        seen |= {ref.name for ref in refs}
        for statement in ir.statements(block.body):
            for name in ir.written((statement,)):
                sources[name].update(ref.name for ref in ir.refs(*ir.inputs(statement)))
    pending = list(names := names & among)
    while pending:
        pending += (new := (sources[pending.pop()] & among) - names)
        names |= new
    return names
