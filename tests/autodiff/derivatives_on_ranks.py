"""Derivatives under MPI: `mpiexec -n 4 python derivatives_on_ranks.py SEED COUNT`."""

import random
import signal
import sys
from unittest import mock

import numpy as np
import pytest
from mpi4py import MPI

from crowding import crowded
from random_derivatives import check_random_derivatives
from random_grids import random_topology
from random_programs import PROGRAM_STENCILS
from stencil_dsl import (
    IJK,
    PARALLEL,
    Bounded,
    Dirichlet,
    Field,
    I,
    Indices,
    J,
    K,
    Neumann,
    Parameter,
    Periodic,
    computation,
    dot,
    horizontal,
    interval,
    iterate,
    record,
    region,
    sin,
    stencil,
)
from stencil_dsl._autodiff.snapshots import Snapshot
from stencil_dsl.autodiff import Differentiable
from stencil_dsl.solvers import PoissonSolver

WORLD = MPI.COMM_WORLD


@stencil
def stir(q: Field[float], profile: Field[K, float], out: Field[float], rate: float):
    with computation(PARALLEL), interval(...):
        out = 0.3 * sin(q + rate * profile * (q[1, 1, 0] * q[-2, 0, 0] - q[0, -1, 1]))
        with horizontal(region[I[-1] - 1 :, :], region[:, J[0] + 4]):
            out = out * sin(q[0, 1, 0])


def check_ctrl_c(f, values):
    """It comes on one rank, between two runs of steps, and all ranks stop."""
    restore, pullback = Snapshot.restore, f.vjp(*values)[1]
    signals = [signal.SIGINT] * (WORLD.rank == 1)

    def interrupted(snapshot):
        if signals:
            signal.raise_signal(signals.pop())
        restore(snapshot)

    with mock.patch.object(Snapshot, "restore", interrupted), pytest.raises(KeyboardInterrupt):
        pullback(None, None, 1)
    np.testing.assert_equal(pullback(None, None, 1), f.vjp(*values)[1](None, None, 1))


def gradients(comm):
    """Of a step with all that crosses ranks, as whole arrays."""
    heights = np.linspace(0, 1, 5) ** 2
    axes = Periodic(12, halo=2), Bounded(9, ghosts=1, halo=2), Bounded(4, ghosts=1, faces=heights)
    grid, rng = Indices.regular(*axes, comm=comm), np.random.default_rng(0)
    rate, wall, side = Parameter(0.0), Parameter(0.0), Field(grid, (I, K))
    walls = {"south": Dirichlet(side, live=True), "north": Neumann(wall), "top": Neumann(0)}
    q, out, p = Field(grid, IJK, boundary=walls), Field(grid, IJK), Field(grid, IJK)
    profile, solver = Field(grid, (K,)), PoissonSolver(grid)
    with record() as program:
        for loop in iterate(3):
            stir(grid, IJK, q, profile, out, rate / (1 + q.max()))
            solver.solve(out, p)
            stir(grid, IJK, p, profile, q, rate)
            loop.until(rate > 1)
        out.mean(axis=(I, J), out=profile)
        cost = dot(q, out) + p.integral() + profile.sum()

    def parts(fields):
        own = [each.copy() for each in fields]
        for field in own:
            field.set(rng.random(field.shape))
        return [field["definition"] for field in own]

    f = Differentiable(program, [q, profile, side, rate, wall], [q, profile, cost], steps=3)
    _, pullback = f.vjp(*parts([q, profile, side]), 0.1, 0.3)
    *arrays, by_rate, by_wall = pullback(*parts([q, profile]), 0.7)
    whole = [Field(grid, each.index_space) for each in (q, profile, side)]
    for field, array in zip(whole, arrays, strict=True):
        field["definition"][...] = array
    if comm is not None:
        first, *others = parts([q, profile, side])
        with pytest.raises(ValueError, match="that of this rank's part"):
            f(np.zeros(q.shape) if comm.rank else first, *others, 0.1, 0.3)
        with pytest.raises(ValueError, match=r"ranks disagree.* at the numbers"):
            f(first, *others, 2.0 * comm.rank, 0.3)
        check_ctrl_c(f, (first, *others, 0.1, 0.3))
        assert len(set(comm.allgather((by_rate, by_wall, arrays[1].tobytes())))) == 1
    return [*(field.gather() for field in whole), by_rate, by_wall]


def main(seed, count):
    for ours, alone in zip(gradients(WORLD), gradients(None), strict=True):
        assert np.abs(alone).max() > 0
        np.testing.assert_allclose(ours, alone, rtol=0, atol=1e-12 * np.abs(alone).max())
    rng, own = random.Random(seed), random.Random(f"{seed} {WORLD.rank}")
    stencils, confirmed = [stencil(each) for each in PROGRAM_STENCILS], 0
    for _ in range(count):
        ranks = rng.choice([(n, WORLD.size // n) for n in (1, 2, 3, 4) if WORLD.size % n == 0])
        topology = random_topology(rng, (4 * ranks[0], 4 * ranks[1], 1))
        grid = Indices.regular(*topology, comm=WORLD, ranks=ranks)
        confirmed += check_random_derivatives(rng, grid, stencils, lambda: crowded(own, 2))
    assert WORLD.allreduce(confirmed) > 20 * count
    if not WORLD.rank:
        print(f"passed on {WORLD.size}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
