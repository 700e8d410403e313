"""What a `with record()` block has seen, with the user's own objects.

An entry's position is the `call` of its ops. A number in one is a constant, a `Parameter` or a
`Scalar`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from stencil_backends.contract.arithmetic import Kind
from stencil_dsl._calls.call import CheckedCall
from stencil_dsl._calls.operands import Operand
from stencil_dsl._fields.field import Field
from stencil_dsl._scalars.values import Changing, Parameter, Scalar
from stencil_indices import Indices


class Use(NamedTuple):
    role: str
    """What an array without a name is called."""
    operand: Operand
    written: bool = False


@dataclass(frozen=True, eq=False)
class Entry:
    @property
    def parts(self) -> tuple[Any, ...]:
        """The arguments that make it."""
        return tuple(getattr(self, each.name) for each in fields(self))

    @property
    def indices(self) -> Indices | None:
        return next((use.operand.source.indices for use in self.uses()), None)

    @property
    def action(self) -> str:
        """What other ranks see of it."""
        return type(self).__name__

    def uses(self) -> Iterator[Use]:
        return iter(())


@dataclass(frozen=True, eq=False)
class Call(Entry):
    call: CheckedCall

    @property
    def indices(self) -> Indices:
        return self.call.binding.plan.domain.indices

    @property
    def action(self) -> str:
        return self.call.binding.action

    def uses(self) -> Iterator[Use]:
        plan = self.call.binding.plan
        pairs = list(zip(plan.kernel.interface.used_fields, self.call.operands, strict=True))
        yield from (Use(use.name, operand, use.written) for use, operand in pairs)
        for use, operand in pairs:
            if use.written and plan.domain.refreshes and operand.field is not None:
                yield from _walls(operand.field)


@dataclass(frozen=True, eq=False)
class Update(Entry):
    """`update_periodic_layers`."""

    field: Field

    @property
    def action(self) -> str:
        return self.field._action

    def uses(self) -> Iterator[Use]:
        return _refreshed("field", self.field)


@dataclass(frozen=True, eq=False)
class Reduction(Entry):
    name: str
    fields: tuple[Field, ...]
    result: Scalar

    def uses(self) -> Iterator[Use]:
        return (Use("field", operand_of_field(field)) for field in self.fields)


@dataclass(frozen=True, eq=False)
class ReductionAlong(Entry):
    name: str
    field: Field
    out: Field

    def uses(self) -> Iterator[Use]:
        yield Use("field", operand_of_field(self.field))
        yield from _refreshed("out", self.out)


@dataclass(frozen=True, eq=False)
class Solve(Entry):
    solver: Any
    rhs: Field
    out: Field

    def uses(self) -> Iterator[Use]:
        yield Use("rhs", operand_of_field(self.rhs))
        yield from _refreshed("out", self.out)


@dataclass(frozen=True, eq=False)
class Operation(Entry):
    name: str
    operands: tuple[Any, ...]
    kinds: tuple[Kind, ...]
    result: Scalar


@dataclass(frozen=True, eq=False)
class Assignment(Entry):
    parameter: Parameter
    value: Any


@dataclass(frozen=True, eq=False)
class HostCall(Entry):
    function: Callable[..., object]
    args: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class LoopStart(Entry):
    limit: Any


@dataclass(frozen=True, eq=False)
class Until(Entry):
    condition: Any
    depth: int
    """How many loops lie around its own."""


@dataclass(frozen=True, eq=False)
class LoopEnd(Entry):
    pass


class Recording(NamedTuple):
    entries: tuple[Entry, ...]
    kinds: dict[Changing, Kind]
    """Of each `Scalar`, and of each `Parameter` that is set or computed with."""


def operand_of_field(field: Field) -> Operand:
    return Operand(field._view, field._serial, field)


def _refreshed(role: str, field: Field) -> Iterator[Use]:
    yield Use(role, operand_of_field(field), written=True)
    yield from _walls(field)


def _walls(field: Field) -> Iterator[Use]:
    pairs = zip(field._layout.live_walls, field._wall_values, strict=True)
    return (Use(wall.side, operand_of_field(value)) for wall, value in pairs if wall.live)
