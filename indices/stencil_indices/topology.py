"""How an axis of a regular grid ends: it wraps around, meets walls, or is absent.

          centres  faces  layers at its ends  layers toward another rank
Periodic  n        n      halo                halo
Bounded   n        n + 1  ghosts              halo
Flat      1        1      none                (never split)
"""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, ClassVar, TypeAlias

from stencil_indices.sets import integer

MOST_LAYERS = 10_000
"""A refresh takes a step for each ghost layer, and for each time that a halo wraps around."""


class _Normalised:
    __post_init__: Callable[[], None]

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A field that is newer than the pickle gets its default, in its one spelling."""
        vars(self).update(state)
        self.__post_init__()


@dataclass(frozen=True)
class Periodic(_Normalised):
    """`n` cells that wrap around, with `halo` layers on each side. `extent` defaults to (0, n)."""

    n: int
    _: KW_ONLY
    halo: int = 3
    extent: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        _normalise(self, n=1, halo=0)


@dataclass(frozen=True)
class Bounded(_Normalised):
    """`n` cells between two walls, with `ghosts` layers beyond each. `extent` defaults to (0, n).

    `halo` layers are kept toward neighbouring ranks.
    """

    n: int
    _: KW_ONLY
    ghosts: int = 0
    halo: int = 3
    extent: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        _normalise(self, n=1, ghosts=0, halo=0)


@dataclass(frozen=True)
class Flat:
    """An axis along which nothing varies: one point, at coordinate 0, for faces too."""

    n: ClassVar[int] = 1
    halo: ClassVar[int] = 0
    extent: ClassVar[None] = None


Topology: TypeAlias = Periodic | Bounded | Flat

SIDES = {
    "west": ("I", False),
    "east": ("I", True),
    "south": ("J", False),
    "north": ("J", True),
    "bottom": ("K", False),
    "top": ("K", True),
}
"""Each side's axis, and whether it is at the upper end."""


def point_count(line: Topology, on_faces: bool) -> int:
    return line.n + (on_faces and isinstance(line, Bounded))


def end_layers(line: Topology) -> int:
    return line.ghosts if isinstance(line, Bounded) else line.halo


def extent_of(line: Topology) -> tuple[float, float]:
    return line.extent or (0.0, float(line.n))


def spacing_of(line: Topology) -> float:
    start, stop = extent_of(line)
    return (stop - start) / line.n


def _normalise(line: Periodic | Bounded, **least: int) -> None:
    """Check the values, and give each one spelling, so that equal axes compare equal."""
    kind = type(line).__name__
    for name, limit in least.items():
        value = integer(getattr(line, name), f"The {name!r} of a {kind} axis", limit)
        if name != "n" and value > MOST_LAYERS:
            raise ValueError(
                f"The {name!r} of a {kind} axis must be at most {MOST_LAYERS}, not {value}."
            )
        object.__setattr__(line, name, value)
    given: Any = extent_of(line) if line.extent is None else line.extent
    ends = tuple(given) if hasattr(given, "__len__") else ()
    if not (len(ends) == 2 and all(isinstance(end, Real) for end in ends)):
        raise TypeError(f"The 'extent' of a {kind} axis must be (start, stop), not {given!r}.")
    start, stop = map(float, ends)
    if not 0 < stop - start < math.inf:
        raise ValueError(
            f"The 'extent' of a {kind} axis must be finite and increasing, not {given!r}."
        )
    object.__setattr__(line, "extent", (start, stop))
