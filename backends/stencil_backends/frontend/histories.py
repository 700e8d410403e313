"""How a helper's local variable came by its value, in a form that can be evaluated anywhere."""

from dataclasses import dataclass, field
from typing import TypeAlias

from stencil_backends.contract import ir
from stencil_backends.contract.errors import Site
from stencil_backends.frontend.output import InRegions

Local: TypeAlias = tuple[str, tuple[int, ...] | None]
"""A local variable, and a data index."""
Locals: TypeAlias = dict[Local, "History"]


@dataclass(eq=False)
class History:
    """One that is of no subclass holds only where it was made."""

    complete: bool
    """Whether the variable has this value on the whole plane, and not just under a condition."""


@dataclass(eq=False)
class Carried(History):
    """What a sweep left on another level."""


@dataclass(eq=False)
class Assigned(History):
    value: ir.Expr
    site: Site
    inputs: dict[ir.Ref, History | None]
    """For each local that `value` reads; `None` if nothing was assigned to it."""
    versions: dict[str, int]
    """How often each other variable that it reads had been written."""


@dataclass(eq=False)
class Chosen(History):
    """After an `if`."""

    condition: Assigned
    then: History | None
    otherwise: History | None


@dataclass(eq=False)
class Restricted(History):
    """After a region."""

    region: InRegions
    inside: History
    outside: History | None


@dataclass(eq=False)
class Repetition:
    guards: tuple[tuple[Assigned, bool], ...]
    """The conditions around it. Where one fails, it might never end."""
    before: dict[Local, History | None]
    starts: Locals
    """Each stands for its variable at the start of any pass."""
    ends: Locals = field(default_factory=dict)
    condition: Assigned = field(init=False)


@dataclass(eq=False)
class Looped(History):
    """After a `while`."""

    loop: Repetition
    slot: Local


def slot_of(ref: ir.Ref) -> Local:
    return ref.name, ir.constant_index(ref)
