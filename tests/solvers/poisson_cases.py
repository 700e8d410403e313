"""Grids for the solver, and its operator as a matrix, from nothing but the faces' coordinates."""

import dataclasses
import functools

import numpy as np
from scipy import sparse

from stencil_dsl import IJK, Bounded, Dirichlet, Field, Flat, Indices, Neumann, Periodic
from stencil_dsl.solvers import PoissonSolver

SIDES = (("west", "east"), ("south", "north"), ("bottom", "top"))
WALLS = ("NN", "ND", "DN", "DD")
KINDS = ("flat", "periodic", *WALLS)


@dataclasses.dataclass(frozen=True)
class Axis:
    kind: str
    n: int = 1
    length: float = 1.0
    ratio: float | None = None
    """Of the last cell's width to the first's, if it is stretched."""

    @property
    def faces(self):
        widths = np.geomspace(1, self.ratio or 1, self.n)
        return np.append(0, np.cumsum(widths)) * (self.length / widths.sum())

    def topology(self, layers):
        if self.kind == "flat":
            return Flat()
        if self.kind == "periodic":
            return Periodic(self.n, halo=layers, extent=(0, self.length))
        place = {"faces": self.faces} if self.ratio else {"extent": (0, self.length)}
        return Bounded(self.n, ghosts=layers, halo=layers, **place)

    def matrix(self):
        """What flows through each face, into the cells on both sides."""
        n, widths = self.n, np.diff(self.faces)
        matrix = sparse.lil_array((n, n))
        for cell in range(n if self.kind == "periodic" else n - 1):
            for here, there in ((cell, (cell + 1) % n), ((cell + 1) % n, cell)):
                rate = 2 / (widths[here] + widths[there]) / widths[here]
                matrix[here, there] += rate
                matrix[here, here] -= rate
        for cell, wall in zip((0, n - 1), self.kind, strict=False):
            if wall == "D":
                matrix[cell, cell] -= 2 / widths[cell] ** 2
        return matrix.tocsr()


class Case:
    def __init__(self, *axes, dtype=np.float64, layers=1, **split):
        self.axes = [Axis("flat") if axis.kind == "flat" else axis for axis in axes]
        self.dtype, self.shape = dtype, tuple(axis.n for axis in self.axes)
        self.grid = Indices.regular(*(axis.topology(layers) for axis in self.axes), **split)
        self.boundary = {
            side: {"D": Dirichlet, "N": Neumann}[wall](0)
            for axis, sides in zip(self.axes, SIDES, strict=True)
            if axis.kind in WALLS
            for side, wall in zip(sides, axis.kind, strict=True)
        }
        self.is_singular = not any("D" in axis.kind for axis in self.axes)
        self.volumes = functools.reduce(np.multiply.outer, (np.diff(a.faces) for a in self.axes))

    def __repr__(self):
        return f"Case({self.axes}, {self.dtype.__name__}, ranks={self.grid.ranks})"

    def solver(self, **options):
        return PoissonSolver(self.grid, boundary=self.boundary, dtype=self.dtype, **options)

    def field(self, values=0, **options):
        field = Field(self.grid, IJK, **{"boundary": self.boundary, "dtype": self.dtype} | options)
        field.set(values)
        return field

    def noise(self, seed=0):
        return (np.random.default_rng(seed).standard_normal(self.shape) + 0.3).astype(self.dtype)

    def solved(self, values, **options):
        out = self.field(np.nan, **options)
        self.solver(**options).solve(self.field(values, **options), out)
        return out.gather()

    def centred(self, values):
        return values - self.is_singular * np.average(values.astype(float), weights=self.volumes)

    def matrix(self):
        i, j, k = (axis.matrix() for axis in self.axes)
        return sparse.kronsum(sparse.kronsum(k, j), i).tocsr()

    def check(self, rhs, out):
        """The residual and the mean are a few roundings of the terms that they are made of."""
        matrix, limit = self.matrix(), 20 * np.finfo(self.dtype).eps
        assert out.dtype == self.dtype
        out, largest = out.astype(float), float(abs(out).max())
        residual = matrix @ out.ravel() - self.centred(rhs).ravel()
        terms = abs(matrix).sum(axis=1) * largest + abs(rhs).max()
        assert (abs(residual) <= limit * terms).all(), (self, (abs(residual) / terms).max())
        assert abs(out - self.centred(out)).max() <= limit * largest, self


def random_axes(rng, sizes=(1, 2, 3, 4, 5, 7, 8, 13)):
    stretched = rng.randrange(5)
    return [
        Axis(rng.choice(WALLS), rng.choice(sizes), rng.uniform(0.5, 3), rng.choice([0.1, 30]))
        if n == stretched
        else Axis(rng.choice([*KINDS, "periodic"]), rng.choice(sizes), rng.uniform(0.5, 3))
        for n in range(3)
    ]
