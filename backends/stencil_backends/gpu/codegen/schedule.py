"""Arrange a stencil's steps into kernels in which no thread needs what another one writes.

So there are no barriers: a new kernel starts wherever a step reads its neighbours' results.

    t = exp(a)                       kernel 0, a thread per point:    t
    u = t[1, 0, 0] - t         ->    kernel 1, a thread per point:    u
    FORWARD: s = s[0, 0, -1] + u     kernel 2, a thread per column:   s
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from stencil_backends.compiler import flat
from stencil_backends.contract import ir


class ThreadWork(NamedTuple):
    """One kernel. A thread goes through all `sections`, at one point or along one column."""

    columns: bool
    sections: tuple[flat.Section, ...]

    @property
    def steps(self) -> Iterator[flat.Step]:
        return (step for section in self.sections for step in section.steps)


class Group(NamedTuple):
    """Kernels that are launched in turn."""

    stages: tuple[ThreadWork, ...]
    sweep: flat.Section | None = None
    """If set, they are launched for each level of this sweep, whose columns need each other."""


@dataclass
class _Contacts:
    """The variables that some steps touch. `far` means at points that belong to other threads."""

    touched: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    far: set[str] = field(default_factory=set)
    written_far: set[str] = field(default_factory=set)

    @staticmethod
    def of(steps: Iterable[flat.Step], *, levels_apart: bool) -> "_Contacts":
        found = _Contacts()
        for step in steps:
            for ref, writes in flat.accesses(step):
                far = ref.leaves_column or (levels_apart and ref.leaves_level)
                found.touched.add(ref.name)
                if far:
                    found.far.add(ref.name)
                if writes:
                    found.written.add(ref.name)
                if writes and far:
                    found.written_far.add(ref.name)
        return found

    def absorb(self, other: "_Contacts") -> bool:
        """Take in the steps of `other`, unless that would make a race."""
        for one, two in ((self, other), (other, self)):
            if one.written & two.far or one.written_far & two.touched:
                return False
        self.touched |= other.touched
        self.written |= other.written
        self.far |= other.far
        self.written_far |= other.written_far
        return True


def schedule(stencil: flat.Flat) -> tuple[Group, ...]:
    groups: list[Group] = []
    last: _Contacts | None = None
    for section, columns in zip(stencil.sections, _by_columns(stencil.sections), strict=True):
        parts = _cut(section)
        if section.order is not ir.Order.PARALLEL and not _one_after_another(parts, stencil):
            groups.append(Group(tuple(ThreadWork(False, (part,)) for part in parts), section))
            last = None
            continue
        for part in parts:
            own = _Contacts.of(part.steps, levels_apart=not columns)
            if last and groups[-1].stages[0].columns == columns and last.absorb(own):
                groups[-1] = Group((ThreadWork(columns, (*groups[-1].stages[0].sections, part)),))
            else:
                groups.append(Group((ThreadWork(columns, (part,)),)))
                last = own
    return tuple(groups)


def _by_columns(sections: tuple[flat.Section, ...]) -> Iterator[bool]:
    """Sweeps take a thread per column, and so do the few levels that start or finish one."""
    sweeps = [section.order is not ir.Order.PARALLEL for section in sections]
    for number, section in enumerate(sections):
        thin = section.interval.start.from_end == section.interval.stop.from_end
        yield sweeps[number] or (thin and any(sweeps[max(number - 1, 0) : number + 2]))


def _one_after_another(parts: list[flat.Section], stencil: flat.Flat) -> bool:
    """Whether each part of a sweep can go through all levels before the next part starts."""
    touched: set[str] = set()
    final: dict[str, bool] = {}  # whether each level keeps the value that an earlier part gave it
    for part in parts:
        accesses = [access for step in part.steps for access in flat.accesses(step)]
        for ref, writes in accesses:
            behind = ref.level is None and ref.offset[2] * part.order <= 0
            if ref.name in touched and (writes or (ref.name in final and not behind)):
                return False
            if not final.get(ref.name, True):
                return False
        for ref, writes in accesses:
            touched.add(ref.name)
            if writes:
                own_level = "K" in stencil.variables[ref.name].axes and not ref.leaves_level
                final[ref.name] = final.get(ref.name, True) and own_level
    return True


def _cut(section: flat.Section) -> list[flat.Section]:
    """`section` in as few parts as can each be run by threads that do not meet."""
    parts: list[list[flat.Step]] = []
    last = _Contacts()
    for step in section.steps:
        own = _Contacts.of([step], levels_apart=section.order is ir.Order.PARALLEL)
        if parts and last.absorb(own):
            parts[-1].append(step)
        else:
            parts.append([step])
            last = own
    return [replace(section, steps=tuple(steps)) for steps in parts]
