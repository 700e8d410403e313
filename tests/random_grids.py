"""Random regular grids, with their subdomains and layers worked out in plain Python and NumPy."""

import itertools
from dataclasses import dataclass

import numpy as np

from stencil_dsl import Bounded, Dirichlet, Flat, I, J, K, Neumann, Periodic

SIDES = {"I": ("west", "east"), "J": ("south", "north"), "K": ("bottom", "top")}
AXES = (I, J, K)


def random_topology(rng, fewest=(1, 1, 1), widest=3):
    """Three axes with at least `fewest` cells. Only an axis that may have one cell can be flat."""

    def axis(least):
        n, halo = least + rng.randrange(4), rng.randint(0, widest)
        extent = rng.choice([None, (-1.0, 2.5)])
        periodic = Periodic(n, halo=halo, extent=extent)
        bounded = Bounded(n, ghosts=rng.randint(0, min(n, widest)), halo=halo, extent=extent)
        return rng.choice([periodic, bounded] * 2 + [Flat()] * (least == 1))

    return tuple(map(axis, fewest))


def random_space(rng, ndim=None):
    chosen = sorted(rng.sample(range(3), ndim or rng.choice([1, 2, 3, 3, 3])))
    return tuple(AXES[n] - rng.choice([0, 1 / 2]) for n in chosen)


@dataclass(frozen=True)
class Line:
    """One axis of a space."""

    name: str
    kind: type
    on_faces: bool
    count: int
    layers: int
    step: float


def lines_of(topology, space):
    lines = []
    for n, axis in enumerate(AXES):
        if axis in space or axis - 1 / 2 in space:
            along, faces = topology[n], axis - 1 / 2 in space
            walled = isinstance(along, Bounded)
            start, stop = along.extent or (0, 1)
            count, layers = along.n + (faces and walled), along.ghosts if walled else along.halo
            lines.append(
                Line("IJK"[n], type(along), faces, count, layers, (stop - start) / along.n)
            )
    return lines


def inner(lines):
    """Where the definition lies in an array over the covering."""
    return tuple(slice(line.layers, line.layers + line.count) for line in lines)


def covering_shape(lines):
    return tuple(line.count + 2 * line.layers for line in lines)


def random_subdomain(rng, lines):
    """The name of a subdomain within the definition, and its points."""
    definition = set(itertools.product(*(range(line.count) for line in lines)))

    def interior(widths):
        return {
            point
            for point in definition
            if all(
                line.kind is not Bounded or widths[line.name] <= at < line.count - widths[line.name]
                for at, line in zip(point, lines, strict=True)
            )
        }

    ones, widths = dict.fromkeys("IJK", 1), {name: rng.randrange(3) for name in "IJK"}
    n, upper = rng.randrange(len(lines)), rng.randrange(2)
    side, depth = SIDES[lines[n].name][upper], rng.randrange(lines[n].count)

    def wall(depth):
        at = lines[n].count - 1 - depth if upper else depth
        return {point for point in definition if point[n] == at and lines[n].kind is Bounded}

    return rng.choice(
        [
            ("definition", definition),
            ("interior", interior(ones)),
            (("interior", tuple(widths.values())), interior(widths)),
            ("boundary", definition - interior(ones)),
            (("boundary", side), wall(0)),
            (("boundary", side, depth), wall(depth)),
        ]
    )


def random_boundary(rng, lines):
    boundary = {}
    for n, line in enumerate(lines):
        for side in SIDES[line.name] if line.kind is Bounded else ():
            shape = [other.count for other in lines[:n] + lines[n + 1 :]]
            values = np.random.default_rng(rng.randrange(2**32)).random(rng.choice([shape, ()]))
            if kind := rng.choice([Dirichlet, Neumann, None]):
                boundary[side] = kind(values)
    return boundary


def refreshed(covering, lines, boundary):
    """A copy of an array over the whole covering, with its layers filled axis by axis."""
    result = covering.copy()
    for n, line in enumerate(lines):
        planes = np.moveaxis(result, n, 0)
        first, last = line.layers, line.layers + line.count - 1
        if line.kind is Periodic:
            planes[...] = planes[first + (np.arange(len(planes)) - first) % line.count]
        walls = [
            (edge, outward, boundary[side], _spread(boundary[side], lines, n, result.ndim))
            for side, edge, outward in zip(SIDES[line.name], (first, last), (-1, 1), strict=True)
            if side in boundary
        ]
        for edge, _, condition, values in walls:
            if line.on_faces and isinstance(condition, Dirichlet):
                planes[edge] = values
        for (edge, outward, condition, values), depth in itertools.product(
            walls, range(line.layers)
        ):
            ghost, inside = edge + outward * (depth + 1), edge - outward * (depth + line.on_faces)
            if isinstance(condition, Dirichlet):
                planes[ghost] = (2 * values).astype(result.dtype) - planes[inside]
            else:
                rise = values * ((ghost - inside) * line.step)
                planes[ghost] = planes[inside] + rise.astype(result.dtype)
    return result


def _spread(condition, lines, n, ndim):
    """A condition's values over a whole plane of the covering."""
    values = np.asarray(condition.value if isinstance(condition, Dirichlet) else condition.gradient)
    for dimension, line in enumerate(lines[:n] + lines[n + 1 :] if values.ndim else ()):
        widths = [(line.layers * (each == dimension),) * 2 for each in range(values.ndim)]
        values = np.pad(values, widths, "edge" if line.kind is Bounded else "wrap")
    return values[(..., *(None,) * (ndim - len(lines)))] if values.ndim else values
