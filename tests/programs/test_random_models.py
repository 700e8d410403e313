"""Programs with all that a step can hold, against the plain calls that they stand for."""

import copy
import functools
import os
import pickle
import random

import pytest

from crowding import crowded
from random_grids import random_topology
from random_models import check_random_model
from random_programs import PROGRAM_STENCILS
from stencil_dsl import Indices, build_config, stencil

SEEDS = range(*map(int, os.environ.get("MODEL_SEEDS", "0 4").split()))


@functools.cache
def stencils(backend="native:cpu"):
    return [stencil(each, backend) for each in PROGRAM_STENCILS]


def random_grid(rng, sizes=(1, 4)):
    return Indices.regular(*random_topology(rng, [rng.choice(sizes) for _ in "IJK"]))


@pytest.mark.parametrize("seed", SEEDS)
def test_in_tiny_tiles_on_any_threads(seed):
    rng, listings = random.Random(seed), ""
    for _ in range(40):
        tiles = functools.partial(crowded, rng, rng.randint(1, 5))
        listings += check_random_model(rng, random_grid(rng, (1, 6, 14)), stencils(), tiles)
    assert listings.count("tiles of") > 20 and "iterate" in listings


def test_with_a_backend_of_gt4py_among_the_stencils():
    rng, mixed = random.Random(0), [*stencils()[:2], *stencils("numpy")[:2]]
    for _ in range(25):
        assert check_random_model(rng, random_grid(rng), rng.choice([mixed, mixed[2:]]))


def test_while_calls_are_profiled():
    rng, counts = random.Random(1), {}
    for _ in range(20):
        profiled = functools.partial(build_config.override, exec_info=counts)
        check_random_model(rng, random_grid(rng), stencils(), profiled)
    assert counts["total_reduction_time"].ncalls > 20


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_in_a_copy_of_the_model_before_each_run(clone):
    rng = random.Random(2)
    for _ in range(12):
        assert check_random_model(rng, random_grid(rng), stencils(), clone=clone)
