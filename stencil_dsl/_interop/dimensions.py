"""Which axis a dimension of a `DataArray` lies along: by its name, or by the CF conventions."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

_CLUES = {
    "name": {"I": "i|x(_face)?", "J": "j|y(_face)?", "K": "k|z(_face)?", "time": "time"},
    "axis": {"I": "x", "J": "y", "K": "z", "time": "t"},
    "standard_name": {
        "I": "(grid_)?longitude|projection_x_coordinate",
        "J": "(grid_)?latitude|projection_y_coordinate",
        "K": r"(air|sea_water)_pressure|altitude|(geopotential_)?height|height_above_\w+"
        r"|depth(_below_\w+)?|model_level_number|(atmosphere|ocean)_\w+_coordinate(_g[12])?",
        "time": "(forecast_reference_)?time",
    },
    "units": {
        "I": "degrees?(_east|_?e)",
        "J": "degrees?(_north|_?n)",
        "K": "[hk]?pa|(hecto|kilo)?pascals?|mb|[md]?bar|(milli|deci)?bars?|atm",
        "time": r"\w+ since .+",
    },
    "type": {"time": "datetime64.*"},
}
"""Patterns for the name, and for attributes of the coordinate. Letter case does not count."""


def clues(given: Any, name: Hashable) -> dict[str, str]:
    """For each axis that something speaks for, what that is. "time" counts as one."""
    said = {"name": name}
    if name in given.coords:
        said = {**given[name].attrs, **said, "type": given[name].dtype.name}
    return {
        axis: f"its {key} {said[key]!r}"
        for key, patterns in _CLUES.items()
        for axis, pattern in patterns.items()
        if re.fullmatch(pattern, str(said.get(key, "")).strip(), re.IGNORECASE)
    }


def auxiliaries(given: Any, name: Hashable) -> list[Hashable]:
    """The coordinates such as `lat(y)` of a dimension that has none of its own."""
    if name in given.coords:
        return []
    along = (key for key, each in given.coords.items() if each.dims == (name,))
    return sorted(along, key=lambda key: (not clues(given, key), str(key)))


def _clues_of_dimension(given: Any, name: Hashable) -> dict[str, str]:
    others = ((key, clues(given, key)) for key in auxiliaries(given, name))
    return clues(given, name) or {
        axis: f"{reason} in {key!r}" for key, found in others for axis, reason in found.items()
    }


def is_named_face(name: Hashable) -> bool:
    return str(name).lower().endswith("_face")


def match_dimensions(
    given: Any, sizes: Mapping[str, int], axes: str, what: str
) -> dict[str, Hashable]:
    """For each of our dimensions that `given` has, its own name. All its others have length 1.

    `sizes` has ours by name: those along `axes`, and then the data dimensions.
    """
    along, components = dict(zip(axes, sizes, strict=False)), list(sizes)[len(axes) :]
    found: dict[str, Hashable] = {name: name for name in sizes if name in given.dims}

    def others() -> list[Hashable]:
        return [name for name in given.dims if name not in found.values()]

    def missing() -> list[str]:
        return [name for name in along.values() if name not in found and sizes[name] > 1]

    def refusal(reason: str) -> ValueError:
        return ValueError(
            f"{what} has the dimensions {dict(given.sizes)}, but needs {dict(sizes)}. {reason}"
        )

    def take_component(candidates: list[Hashable]) -> None:
        if len(components) == len(candidates) == 1 and components[0] not in found:
            size = given.sizes[candidates[0]]
            if size == sizes[components[0]] and size not in map(sizes.get, missing()):
                found[components[0]] = candidates[0]

    if not missing():  # there is nothing to confuse a component with, whatever its name
        take_component(others())
    for name in others():
        reasons = _clues_of_dimension(given, name)
        if len(reasons) > 1:
            both = " and ".join(f"{reason} says {axis}" for axis, reason in reasons.items())
            raise refusal(f"Of {name!r}, {both}. Correct one, or rename it to one of ours.")
        if "time" in reasons and given.sizes[name] != 1:
            raise refusal(
                f"{name!r} is time, by {reasons['time']}, and a field holds one moment. Select the "
                f"first with isel({{{name!r}: 0}}), or the last with isel({{{name!r}: -1}})."
            )
        if ours := along.get(next(iter(reasons), "")):
            if ours in found:
                raise refusal(
                    f"Both {found[ours]!r} and {name!r} would be {ours!r}. Rename one, or select "
                    "a point of it with isel."
                )
            if is_named_face(name) and not is_named_face(ours):
                raise refusal(
                    f"{name!r} is on faces, and the field on centres. Interpolate it, or use the "
                    "index space that it describes."
                )
            found[ours] = name
    unknown = (name for name in others() if not _clues_of_dimension(given, name))
    take_component([name for name in unknown if given.sizes[name] > 1])
    for name in others():
        if given.sizes[name] != 1:
            rename = f", or rename it to {' or '.join(map(repr, missing()))}" * bool(missing())
            raise refusal(
                f"Nothing says that {name!r} is one of these. Select a point of it with "
                f"isel({{{name!r}: 0}}){rename}."
            )
    for name in (name for name, coordinate in given.coords.items() if not coordinate.ndim):
        for ours in set(missing()) & {along.get(axis) for axis in clues(given, name)}:
            raise refusal(
                f"It holds one {name!r}, {given[name].values}. To repeat that all along {ours!r}, "
                f"use drop_vars({name!r})."
            )
    return found
