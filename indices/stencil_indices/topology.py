"""How an axis of a regular grid ends: it wraps around, meets walls, or is absent.

          centres  faces  layers at its ends  layers toward another rank
Periodic  n        n      halo                halo
Bounded   n        n + 1  ghosts              halo
Flat      1        1      none                (never split)
"""

import math
import zlib
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stencil_indices.sets import integer

MOST_LAYERS = 10_000
"""A refresh takes a step for each ghost layer, and for each time that a halo wraps around."""
_MOST_CELLS_SHOWN = 6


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

    `halo` layers are kept toward neighbouring ranks. With `n + 1` increasing `faces` in place of an
    extent, the axis is stretched: a centre is midway between its faces, and ghosts mirror cells.
    """

    n: int
    _: KW_ONLY
    ghosts: int = 0
    halo: int = 3
    extent: tuple[float, float] | None = None
    faces: Any = None

    def __post_init__(self) -> None:
        _normalise(self, n=1, ghosts=0, halo=0)

    def __repr__(self) -> str:
        """Ranks compare it, so it tells all axes apart."""
        place = f"extent={self.extent}" if self.faces is None else f"faces={self.faces}"
        if self.faces is not None and self.n > _MOST_CELLS_SHOWN:
            checksum = zlib.crc32(np.array(self.faces).tobytes())
            place = f"faces=<from {self.faces[0]} to {self.faces[-1]}, checksum {checksum:08x}>"
        return f"Bounded(n={self.n}, ghosts={self.ghosts}, halo={self.halo}, {place})"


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


def spacing_of(line: Topology) -> float | None:
    """`None` if the axis is stretched."""
    start, stop = extent_of(line)
    return None if getattr(line, "faces", None) else (stop - start) / line.n


def face_positions(line: Any, numbers: NDArray[Any]) -> NDArray[np.float64]:
    """Of a stretched axis, which is mirrored about each wall, and about their images."""
    faces = np.array(line.faces)
    turns, within = np.divmod(numbers + line.n - 1, 2 * line.n)
    within -= line.n - 1
    images = np.where(within < 0, 2 * faces[0] - faces[abs(within)], faces[abs(within)])
    return np.asarray(images + 2 * turns * (faces[-1] - faces[0]))


def cell_widths(line: Any, numbers: NDArray[Any]) -> NDArray[np.float64]:
    if (spacing := spacing_of(line)) is not None:
        return np.full(len(numbers), spacing)
    widths = np.diff(line.faces)
    return np.concatenate([widths, widths[::-1]]).take(numbers, mode="wrap")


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
    if isinstance(line, Bounded) and line.faces is not None:
        faces = _checked_faces(line)
        object.__setattr__(line, "faces", faces)
        object.__setattr__(line, "extent", (faces[0], faces[-1]))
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


def _checked_faces(line: Bounded) -> tuple[float, ...]:
    what, given = "The 'faces' of a Bounded axis", np.ma.asarray(line.faces)
    if given.dtype.kind not in "iuf":
        raise TypeError(f"{what} must be an array of real numbers, not {line.faces!r}.")
    if given.shape != (line.n + 1,):
        raise ValueError(
            f"{what} must be {line.n + 1} numbers, one more than its {line.n} cells, but have the "
            f"shape {given.shape}."
        )
    faces = np.ma.filled(given.astype(np.float64), np.nan) + 0.0  # one zero
    if (odd := np.flatnonzero(~np.isfinite(faces))).size:
        raise ValueError(f"{what} must be finite, but face {odd[0]} is {faces[odd[0]]}.")
    if (odd := np.flatnonzero(faces[1:] <= faces[:-1])).size:
        hint = " Reverse them: `set` flips a file's values to match." * (odd.size == line.n)
        raise ValueError(
            f"{what} must increase, but face {odd[0]} is {faces[odd[0]]} and the next is "
            f"{faces[odd[0] + 1]}.{hint}"
        )
    if line.extent is not None and not np.array_equal(line.extent, faces[[0, -1]]):
        raise ValueError(
            f"{what} end at {faces[0]} and {faces[-1]}, but its 'extent' is {line.extent!r}. Give "
            "only one of the two."
        )
    return tuple(faces.tolist())
