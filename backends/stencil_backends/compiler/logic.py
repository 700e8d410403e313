"""Formulas over truths that are not known, as ordered binary decision diagrams.

Equal formulas are the same number, so one that never holds is `NEVER`.
"""

from collections.abc import Hashable
from typing import TypeAlias

Formula: TypeAlias = int
NEVER, ALWAYS = 0, 1


class TooHard(Exception):
    """Diagrams can grow exponentially."""


class Logic:
    def __init__(self, effort: int) -> None:
        self._effort = effort
        self._atoms: dict[Hashable, int] = {}
        self._nodes = [(0, NEVER, NEVER), (0, ALWAYS, ALWAYS)]
        """An atom, and what is left if it holds and if not. Newer atoms are asked first."""
        self._numbers: dict[tuple[int, Formula, Formula], Formula] = {}
        self._choices: dict[tuple[Formula, Formula, Formula], Formula] = {}

    def atom(self, name: Hashable) -> Formula:
        return self._node(self._atoms.setdefault(name, len(self._atoms) + 1), ALWAYS, NEVER)

    def both(self, one: Formula, other: Formula) -> Formula:
        return self.choice(one, other, NEVER)

    def either(self, one: Formula, other: Formula) -> Formula:
        return self.choice(one, ALWAYS, other)

    def unless(self, one: Formula, other: Formula) -> Formula:
        return self.choice(other, NEVER, one)

    def choice(self, test: Formula, then: Formula, otherwise: Formula) -> Formula:
        if test <= ALWAYS or then == otherwise:
            return then if test else otherwise
        if (key := (test, then, otherwise)) not in self._choices:
            self.spend()
            atom = max(self._nodes[each][0] for each in key)
            (a, d), (b, e), (c, f) = (
                self._nodes[each][1:] if self._nodes[each][0] == atom else (each, each)
                for each in key
            )
            self._choices[key] = self._node(atom, self.choice(a, b, c), self.choice(d, e, f))
        return self._choices[key]

    def spend(self) -> None:
        self._effort -= 1
        if self._effort < 0:
            raise TooHard

    def _node(self, atom: int, then: Formula, otherwise: Formula) -> Formula:
        if then == otherwise:
            return then
        if (node := (atom, then, otherwise)) not in self._numbers:
            self._numbers[node] = len(self._nodes)
            self._nodes.append(node)
        return self._numbers[node]
