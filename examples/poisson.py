"""Poisson's equation in 3-D by conjugate gradients, with a stencil in place of a matrix.

    python examples/poisson.py --size 96
    mpiexec -n 4 python examples/poisson.py

It solves −∇²u = f, periodic in x and y, with u = 0 on walls at z = 0 and z = 1. The whole solve
is one recorded loop. Since `dot` has the same bits on any number of ranks, so has every iterate.
"""

import argparse
import time

import numpy as np

from stencil_dsl import (
    PARALLEL,
    Bounded,
    Dirichlet,
    Field,
    I,
    Indices,
    J,
    K,
    Parameter,
    Periodic,
    build_config,
    computation,
    dot,
    interval,
    iterate,
    record,
    stencil,
    update_periodic_layers,
)

F = Field[float]
CENTRES = (I, J, K)
WALLS = {"bottom": Dirichlet(0), "top": Dirichlet(0)}


def minus_laplacian(p: F, out: F, cx: float, cy: float, cz: float):
    with computation(PARALLEL), interval(...):
        out = (
            cx * (2.0 * p - p[-1, 0, 0] - p[1, 0, 0])
            + cy * (2.0 * p - p[0, -1, 0] - p[0, 1, 0])
            + cz * (2.0 * p - p[0, 0, -1] - p[0, 0, 1])
        )


def advance(u: F, residual: F, direction: F, image: F, length: float):
    with computation(PARALLEL), interval(...):
        u += length * direction
        residual -= length * image


def turn(direction: F, residual: F, weight: float):
    with computation(PARALLEL), interval(...):
        direction = weight * direction + residual


class ConjugateGradients:
    def __init__(self, f):
        self.f, grid = f, f.indices
        self.u, self.direction = (Field(grid, CENTRES, boundary=WALLS) for _ in range(2))
        self.residual, self.image = Field(grid, CENTRES), Field(grid, CENTRES)
        self.stencils = [stencil(each) for each in (minus_laplacian, advance, turn)]
        self.reset()

    def reset(self):
        self.u.set(0.0)
        self.residual.set(self.f)
        self.direction.set(self.f)

    def converge(self, tolerance, limit):
        """Cuts the residual by `tolerance`. Returns a `Parameter` that counts the iterations."""
        grid, residual, direction, image = self.f.indices, self.residual, self.direction, self.image
        apply, advance, turn = self.stencils
        weights = [1 / step**2 for step in grid.spacing]
        # A Parameter carries a number from one pass to the next.
        norm, iterations = Parameter(dot(residual, residual)), Parameter(0)
        goal = tolerance**2 * norm
        for loop in iterate(limit):
            # Only `direction` is read at an offset, so only its layers are refreshed.
            apply(grid, CENTRES, direction, image, *weights, update_pbcs=False)
            length = norm / dot(direction, image)
            advance(grid, CENTRES, self.u, residual, direction, image, length, update_pbcs=False)
            new = dot(residual, residual)
            turn(grid, CENTRES, direction, residual, new / norm)
            norm.set(new)
            iterations.set(iterations + 1)
            loop.until(new <= goal)
        update_periodic_layers(grid, self.u)
        return iterations


def exact(x, y, z):
    return np.exp(np.sin(x) + np.cos(y) + z) * np.sin(np.pi * z)


def source(x, y, z):
    """−∇² of `exact`."""
    horizontal = np.cos(x) ** 2 - np.sin(x) + np.sin(y) ** 2 - np.cos(y)
    vertical = 1 - np.pi**2 + 2 * np.pi / np.tan(np.pi * z)
    return -(horizontal + vertical) * exact(x, y, z)


def run(size, comm=None):
    """The number of iterations, and the largest error, on `size` cells along each axis."""
    around = Periodic(size, halo=1, extent=(0, 2 * np.pi))
    grid = Indices.regular(around, around, Bounded(size, ghosts=1, extent=(0, 1)), comm=comm)
    f, error = Field(grid, CENTRES), Field(grid, CENTRES)
    f.set(source)
    solver = ConjugateGradients(f)
    with record() as program:
        iterations = solver.converge(tolerance=1e-10, limit=100 * size)
    program.run()
    error.set(exact)
    error -= solver.u
    return iterations.value, max(error.max(), -error.min())


def world():
    """All ranks, or `None` where MPI is not installed."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):  # the latter if mpi4py finds no MPI library
        return None
    return MPI.COMM_WORLD


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=48, help="cells along each axis (default: 48)")
    parser.add_argument("--backend", help="default: native:cpu")
    options, comm = parser.parse_args(), world()
    if options.size < 1:
        parser.error("--size must be at least 1")
    try:
        build_config.backend = options.backend or build_config.backend
    except ValueError as error:
        parser.error(str(error))
    start = time.perf_counter()
    iterations, error = run(options.size, comm)
    if comm is None or comm.rank == 0:
        print(f"Converged in {iterations} iterations ({time.perf_counter() - start:.1f} s).")
        print(f"Largest error against the exact solution: {error!r}")


if __name__ == "__main__":
    main()
