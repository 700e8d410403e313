"""Boundary conditions: as users give them, and as they apply to one field on one rank."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stencil_dsl._interop.arrays import is_instance
from stencil_dsl._interop.values import as_array, on_device, own_part
from stencil_dsl._interop.xarray import Placed
from stencil_indices import Flat, Indices, ProductSet
from stencil_indices.regular import Line, RegularSpace
from stencil_indices.topology import SIDES, end_layers


@dataclass(frozen=True)
class Dirichlet:
    """The field has this value on the wall: a scalar, or an array over the wall.

    A ghost is `2 * value - inside`. A field on the wall's own faces is also set on the wall.
    """

    value: Any


@dataclass(frozen=True)
class Neumann:
    """The field has this derivative along the increasing axis: a scalar, or an array over the wall.

    A ghost is `inside + gradient * (the ghost's coordinate - the inside's)`.
    """

    gradient: Any


@dataclass(frozen=True)
class Wall:
    """A condition on one side. Equal by value, so that fields with equal walls share plans."""

    side: str
    kind: type[Dirichlet | Neumann]
    shape: tuple[int, ...]
    raw: bytes
    is_scalar: bool = False
    """Whether the whole wall has one value, and not just this rank's part."""

    @property
    def values(self) -> NDArray[np.float64]:
        """Over this rank's part of the definition, with length 1 along axes that do not matter."""
        return np.frombuffer(self.raw).reshape(self.shape)

    def saved(self) -> Dirichlet | Neumann:
        """As a pickle holds it: with a number, or with this rank's `values`."""
        return self.kind(self.values.item() if self.is_scalar else self.values)

    @classmethod
    def from_saved(cls, side: str, condition: Dirichlet | Neumann, ndim: int) -> "Wall":
        given = _given(condition)
        values = np.array(given, np.float64, ndmin=ndim)
        return cls(side, type(condition), values.shape, values.tobytes(), np.ndim(given) == 0)


def walls_of(indices: Indices, key: Any, boundary: Any, field: str) -> tuple[Wall, ...]:
    """Check and copy the `boundary` of a field on the space `key`. `field` names it in errors."""
    if boundary is None:
        return ()
    if not isinstance(boundary, Mapping):
        raise TypeError(
            f"The 'boundary' of {field} must map sides to conditions, as in "
            f"{{'top': Neumann(0)}}, not be {boundary!r}."
        )
    for side in boundary:
        if side not in SIDES:
            raise ValueError(
                f"The 'boundary' of {field} names {side!r}, but the sides are {list(SIDES)}."
            )
    return tuple(
        _wall(indices, key, side, boundary[side], f"The {side!r} condition of {field}")
        for side in SIDES
        if side in boundary
    )


def _wall(indices: Indices, key: Any, side: str, condition: Any, what: str) -> Wall:
    if not isinstance(condition, Dirichlet | Neumann):
        raise TypeError(f"{what} must be Dirichlet(value) or Neumann(gradient), not {condition!r}.")
    space = indices.space(key)
    lines = space.lines if isinstance(space, RegularSpace) else ()
    normal = _normal(lines, side, what)
    given = _given(condition)
    whole, part = (
        ProductSet.from_spans((0, 1) if n == normal else span for n, span in enumerate(box.spans))
        for box in (space.subset["definition"].bounds, space.owned.bounds)
    )
    if is_instance(given, "xarray", "DataArray") and given.ndim:
        placed = Placed(given, indices, key, (), whole, what)
        if placed.box != whole:
            raise ValueError(f"{what} lacks a face at an end of the wall. Pad it to all faces.")
        given = placed.read(part)
    values = on_device(as_array(given, what), None).astype(np.float64)
    is_scalar = values.size == 1
    values = own_part(_with_all_axes(values, lines, normal, what), whole, part, what, values.shape)
    kind = Dirichlet if isinstance(condition, Dirichlet) else Neumann
    return Wall(side, kind, values.shape, values.tobytes(), is_scalar)


def _given(condition: Dirichlet | Neumann) -> Any:
    return condition.value if isinstance(condition, Dirichlet) else condition.gradient


def _normal(lines: tuple[Line, ...], side: str, what: str) -> int:
    """Which of the field's dimensions crosses the wall."""
    axis = SIDES[side][0]
    for dimension, line in enumerate(lines):
        if line.axis.name == axis and line.walled:
            if end_layers(line.topology) > line.topology.n:
                raise ValueError(
                    f"{what} cannot fill {end_layers(line.topology)} ghost layers by mirroring "
                    f"{line.topology.n} cell(s). Use fewer ghosts, or more cells."
                )
            return dimension
    raise ValueError(
        f"{what} has no wall to apply to: it needs a field that has the axis {axis}, on a regular "
        f"grid in which {axis} is Bounded."
    )


def _with_all_axes(
    values: NDArray[Any], lines: tuple[Line, ...], normal: int, what: str
) -> NDArray[Any]:
    """An array may leave out the axis across the wall, and with it those that are `Flat`."""
    every = range(len(lines))
    thin = [n for n in every if n == normal or isinstance(lines[n].topology, Flat)]
    for missing in (every, (), (normal,), thin):
        if values.ndim + len(missing) == len(lines):
            return np.expand_dims(values, tuple(missing))
    shape = tuple(line.count for n, line in enumerate(lines) if n != normal)
    raise ValueError(
        f"{what} has shape {values.shape}, but the wall has {shape}. Give it that many axes, with "
        "length 1 where it does not vary."
    )
