"""Scalars, loops, reductions and live walls on a device."""

import random

import pytest

from axis_reductions import check_random_reductions
from random_derivatives import check_random_derivatives
from random_grids import random_topology
from random_models import check_random_model
from random_programs import PROGRAM_STENCILS
from scalar_cases import BINARY, INEXACT, UNARY, check_all_types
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
