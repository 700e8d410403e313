"""Tangents against independent ones, and gradients against tangents."""

import contextlib
import functools
import os
import random
from pathlib import Path

import pytest

from crowding import crowded, eager_to_fuse
from mpi_jobs import mpiexec
from oracle.derivatives import check_derivatives, differentiable_case
from oracle.harness import report
from random_derivatives import check_random_derivatives
from random_grids import random_topology
from random_programs import PROGRAM_STENCILS, PURE_STENCILS
from stencil_dsl import Indices, stencil

SEEDS = range(*map(int, os.environ.get("DERIVATIVE_SEEDS", "0 2").split()))


@functools.cache
def stencils():
    return [stencil(each, "native:cpu") for each in (*PROGRAM_STENCILS, *PURE_STENCILS)]


@pytest.mark.parametrize("seed", [2, 3, 4, 10, 11, 14, 15, 19, 22, 25, 26, 33])
def test_a_random_stencil(seed):
    fault, checked = check_derivatives(case := differentiable_case(seed))
    assert fault is None, report(case, fault)
    assert checked > 50


@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs_in_tiny_tiles_on_any_threads(seed):
    rng, confirmed = random.Random(seed), 0

    @contextlib.contextmanager
    def surroundings(fuses):
        with crowded(rng), eager_to_fuse() if fuses else contextlib.nullcontext():
            yield

    for _ in range(20):
        grid = Indices.regular(*random_topology(rng, [rng.choice((1, 6, 14)) for _ in "IJK"]))
        own = stencils()[-5:] if (fuses := rng.random() < 0.3) else stencils()
        confirmed += check_random_derivatives(
            rng, grid, own, functools.partial(surroundings, fuses)
        )
    assert confirmed > 2000


@pytest.mark.parametrize("ranks", [2, 4])
def test_on_ranks(ranks):
    done = mpiexec(ranks, Path(__file__).with_name("derivatives_on_ranks.py"), ranks, 8)
    assert (done.returncode, done.stdout.strip()) == (0, f"passed on {ranks}"), done.stderr
