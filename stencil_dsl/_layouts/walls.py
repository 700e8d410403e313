"""Boundary conditions: as users give them, and as they apply to one field on one rank."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stencil_backends.contract.arrays import on_device
from stencil_backends.contract.errors import StencilWarning
from stencil_backends.contract.future import warn
from stencil_dsl._interop.arrays import is_instance
from stencil_dsl._interop.values import as_array, own_part
from stencil_dsl._interop.xarray import Placed
from stencil_dsl._scalars.values import Derived, Parameter, plain
from stencil_indices import Flat, Indices, ProductSet
from stencil_indices.regular import Line, RegularSpace
from stencil_indices.topology import SIDES, end_layers


@dataclass(frozen=True)
class Dirichlet:
    """The field has this value on the wall: a scalar, or an array over the wall.

    A ghost is `2 * value - inside`. A field on the wall's own faces is also set on the wall.
    With a `Parameter`, or with a field and `live=True`, each refresh reads the value anew.
    """

    value: Any
    _: KW_ONLY
    live: bool = False


@dataclass(frozen=True)
class Neumann:
    """The field has this derivative along the increasing axis: a scalar, or an array over the wall.

    A ghost is `inside + gradient * (the ghost's coordinate - the inside's)`.
    """

    gradient: Any
    _: KW_ONLY
    live: bool = False


@dataclass(frozen=True)
class Robin:
    """`a * q + b * dq/dx = value` on the wall, for numbers `a` and `b`, along the increasing axis.

    `dq/dx` is the difference of a ghost and its mirror point over their distance. `q` is their mean
    on centres, and the wall's own point on faces.
    """

    a: float
    b: float
    value: Any
    _: KW_ONLY
    live: bool = False

    def __post_init__(self) -> None:
        for name in "ab":
            factor = getattr(self, name)
            if not isinstance(factor, Real):
                raise TypeError(
                    f"The '{name}' of Robin must be a number, not {factor!r}. Only its value can "
                    "vary."
                )
            if not np.isfinite(float(factor)):
                raise ValueError(f"The '{name}' of Robin must be finite, not {factor}.")
        if not (self.a or self.b):
            raise ValueError("Robin(0, 0, value) is singular: it says nothing of the field.")


Condition: TypeAlias = Dirichlet | Neumann | Robin


@dataclass(frozen=True)
class Wall:
    """A condition on one side. Equal by value, so that fields with equal walls share plans."""

    side: str
    kind: type[Condition]
    factors: tuple[float, float]
    """Its `a` and `b`, as those of a `Robin`."""
    shape: tuple[int, ...] = ()
    raw: bytes = b""
    is_scalar: bool = False
    """Whether the whole wall has one value, and not just this rank's part."""
    live: str | None = None
    """If its value is read at each refresh: the axes of the field that holds it, or none."""

    @property
    def values(self) -> NDArray[np.float64]:
        """Over this rank's part of the definition, with length 1 along axes that do not matter."""
        return np.frombuffer(self.raw).reshape(self.shape)

    def saved(self, live: Any) -> Condition:
        """As a pickle holds it: with a number, this rank's `values`, or the `live` one."""
        if self.live is None:
            live = self.values.item() if self.is_scalar else self.values
        arguments = (*self.factors, live) if self.kind is Robin else (live,)
        return self.kind(*arguments, live=bool(self.live))

    @classmethod
    def from_saved(cls, side: str, condition: Condition, ndim: int) -> "Wall":
        wall, given = _without_values(side, condition), given_of(condition)
        if wall.live is not None:
            return wall
        values = np.array(given, np.float64, ndmin=ndim)
        return replace(
            wall, shape=values.shape, raw=values.tobytes(), is_scalar=np.ndim(given) == 0
        )


def given_of(condition: Condition) -> Any:
    return condition.gradient if isinstance(condition, Neumann) else condition.value


def _without_values(side: str, condition: Condition) -> Wall:
    given = given_of(condition)
    live = "" if isinstance(given, Parameter) else given._layout.axes if condition.live else None
    if isinstance(condition, Robin):
        wall = Wall(side, Robin, (float(condition.a), float(condition.b)))
    else:
        is_value = isinstance(condition, Dirichlet)
        wall = Wall(side, Dirichlet, (1, 0)) if is_value else Wall(side, Neumann, (0, 1))
    return replace(wall, live=live, is_scalar=live == "")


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
    if not isinstance(condition, Condition):
        raise TypeError(
            f"{what} must be Dirichlet(value), Neumann(gradient) or Robin(a, b, value), not "
            f"{condition!r}."
        )
    space = indices.space(key)
    lines = space.lines if isinstance(space, RegularSpace) else ()
    normal, given = _normal(lines, side, what), given_of(condition)
    if isinstance(condition, Robin):
        _check_regular(condition, lines[normal], side, what)
    is_field = hasattr(given, "_layout")
    if is_field or (condition.live and not isinstance(given, Parameter)):
        _check_field(given, indices, lines[:normal] + lines[normal + 1 :], what)
    if (wall := _without_values(side, condition)).live is not None:
        return wall
    if isinstance(given, Derived):
        message = f"{what} was computed from a Parameter, and will not follow it. Give the wall a "
        warn(StencilWarning(message + "Parameter of its own and set that, or write float(x)."))
    if is_field:
        given = given[...] if given.indices.devices is None else given.gather()
    else:
        given = plain(given)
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
    return replace(wall, shape=values.shape, raw=values.tobytes(), is_scalar=is_scalar)


def mirror_of(line: Line, side: str, ghost: int) -> int:
    """Point numbers are half a cell apart from positions, except on faces."""
    return 2 * line.topology.n * SIDES[side][1] - (not line.axis.on_faces) - ghost


def _check_regular(condition: Robin, line: Line, side: str, what: str) -> None:
    for depth in () if line.axis.on_faces else range(end_layers(line.topology)):
        ghost = line.count + depth if SIDES[side][1] else -1 - depth
        distance = line.distance(mirror_of(line, side, ghost), ghost)
        if abs(condition.a * distance / 2 + condition.b) <= 1e-12 * abs(condition.b):
            raise ValueError(
                f"{what} is singular: for a ghost at {distance:g} from its mirror point, "
                "a / 2 + b / distance is 0, so no value of the ghost meets it. Check the sign of "
                "b, which goes with the derivative along the increasing axis."
            )


def _check_field(given: Any, indices: Indices, lines: tuple[Line, ...], what: str) -> None:
    if (layout := getattr(given, "_layout", None)) is None:
        raise TypeError(
            f"{what} is live, so its value must be a Field or a Parameter, not of type "
            f"{type(given).__name__!r}. To view an array, write Field(indices, space, array)."
        )
    wanted = tuple(line.axis for line in lines)
    thick = tuple(line.axis for line in lines if not isinstance(line.topology, Flat))
    if layout.indices != indices or layout.space not in (wanted, thick) or layout.data_dims:
        fix = f"Field(indices, {wanted!r}) on the same grid, without data_dims"
        raise ValueError(
            f"{what} needs a field on the wall's own axes, not\n{given!r}\nMake it as "
            f"{fix if wanted else 'a Parameter'}."
        )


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
