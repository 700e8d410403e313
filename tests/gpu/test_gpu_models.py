"""Scalars, loops, reductions and live walls on a device."""

import random
from pathlib import Path

import pytest

from axis_reductions import check_random_reductions
from mpi_jobs import mpiexec
from random_derivatives import check_random_derivatives
from random_grids import random_topology
from random_models import check_random_model
from random_programs import PROGRAM_STENCILS
from scalar_cases import BINARY, INEXACT, UNARY, check_all_types
from stencil_backends.devices.choice import fleet_for
from stencil_dsl import Indices, stencil


def test_random_models_give_the_bits_of_the_plain_calls(device):
    rng, stencils = random.Random(0), [stencil(each) for each in PROGRAM_STENCILS[:3]]
    for _ in range(30):
        assert check_random_model(rng, Indices.regular(*random_topology(rng)), stencils)


@pytest.mark.parametrize("function", [*BINARY, *UNARY, *INEXACT], ids=lambda f: f.__name__)
def test_arithmetic_is_pythons(device, function):
    check_all_types(function)


def test_reductions_along_axes(device):
    rng = random.Random(0)
    for _ in range(30):
        check_random_reductions(rng, Indices.regular(*random_topology(rng)))


def test_derivatives_of_random_models(device):
    rng, stencils = random.Random(0), [stencil(each) for each in PROGRAM_STENCILS[1:4]]
    grids = [Indices.regular(*random_topology(rng)) for _ in range(5)]
    assert sum(check_random_derivatives(rng, grid, stencils) for grid in grids) > 100


@pytest.mark.parametrize(
    "device", ["opencl", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True
)
def test_under_mpi_each_rank_takes_a_device(device):
    done = mpiexec(2, Path(__file__).with_name("devices_on_ranks.py"), device)
    assert done.stdout == f"{min(fleet_for(device).count(), 2)} device(s)\n", done.stderr
