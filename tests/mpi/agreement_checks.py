"""What every rank checks of ranks that disagree, and of calls that work in place."""

import contextlib
import copy
import pickle
import random

import numpy as np
import pytest
from field_checks import CASES, CENTRES, WORLD, random_grid, stored
from stencil_checks import assert_same, diagonal, grids, noise

from random_grids import covering_shape, lines_of, random_boundary, random_space, refreshed
from stencil_dsl import (
    PARALLEL,
    Bounded,
    Field,
    I,
    Indices,
    J,
    build_config,
    computation,
    horizontal,
    interval,
    record,
    region,
    stencil,
    update_periodic_layers,
)

IS_ODD_ONE = WORLD.rank == WORLD.size - 1


@stencil
def from_west(a: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = a[-1, 0, 0]


@stencil
def from_north_west(a: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = a[-1, 1, 0]


@stencil
def rereads(a: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        a = 2.0 * a
    with computation(PARALLEL), interval(...), horizontal(region[I[0], J[0] : J[-1]]):
        out = a[0, 1, 0]


def check_a_program_that_is_watched_on_one_rank():
    def script(grid, info):
        a, b, c = (noise(grid, CENTRES, seed) for seed in range(3))
        with record() as program:
            diagonal(grid, CENTRES, a, b, c)
            diagonal(grid, CENTRES, b, a, c)
        with build_config.override(exec_info=info):
            program.run(steps=3)
        twin, twin_c = copy.deepcopy((program, c))
        twin.run(steps=2)
        a *= 2
        return a, b, c, twin_c

    split, alone = grids()
    info = {} if IS_ODD_ONE else None
    for pair in zip(script(split, info), script(alone, None), strict=True):
        assert_same(*pair)
    assert info is None or info["diagonal_definition"]["ncalls"] == 6


def check_a_program_with_a_grid_that_only_some_ranks_have():
    grid, _ = grids()
    some = WORLD.Split(WORLD.rank < 2)
    own = Indices.regular(*grid.topology, comm=some)
    a, b, c, d = (noise(each, CENTRES, 0) for each in (grid, grid, own, own))
    with record() as program:
        from_west(grid, CENTRES, a, b)
        if WORLD.rank < 2:
            from_west(own, CENTRES, c, d)
    program.run(steps=2)
    np.testing.assert_array_equal(b.gather()[1:], a.gather()[:-1])


def check_that_ranks_which_disagree_all_raise():
    if WORLD.size == 1:
        return
    grid, alone = grids()
    a, b = noise(grid, CENTRES, 0), Field(grid, CENTRES)
    with build_config.override(float_type=np.float32 if IS_ODD_ONE else np.float64):
        mixed = Field(grid, CENTRES)
    with record() as program:
        from_west(grid, CENTRES, a, b)

    def recorded_on_one():
        with record() if IS_ODD_ONE else contextlib.nullcontext():
            from_west(grid, CENTRES, a, b)

    for attempt in (
        lambda: mixed.set(1.0),
        lambda: update_periodic_layers(grid, mixed),
        mixed.gather,
        lambda: from_west(grid, CENTRES, a, b, update_pbcs=not IS_ODD_ONE),
        lambda: program.run(steps=2 + IS_ODD_ONE),
        lambda: a.gather(root=int(IS_ODD_ONE)),
        a.sum if IS_ODD_ONE else lambda: b.set(1.0),
        recorded_on_one,
    ):
        with pytest.raises(ValueError, match="The ranks disagree"):
            attempt()
    assert_same(b, Field(alone, CENTRES))
    assert not mixed.data.any()


def check_pickles_that_go_to_another_rank():
    grid, _ = grids()
    field = noise(grid, CENTRES, 0)
    assert pickle.loads(pickle.dumps(field)).sum() == field.sum()
    received, first_ranks = WORLD.bcast((grid, field)), WORLD.bcast(field.data)
    assert received[0] == grid
    assert noise(received[0], CENTRES, 0).sum() == field.sum()
    assert copy.deepcopy(noise(received[0], CENTRES, 0)).sum() == field.sum()
    np.testing.assert_array_equal(received[1].data, first_ranks)
    if WORLD.size > 1:
        with pytest.raises(ValueError, match="saved by another rank"):
            received[1].sum()


def check_an_open_boundary_that_is_written_in_place():
    axes = Bounded(3 * WORLD.size + 1), Bounded(3 * WORLD.size + 1, ghosts=1), Bounded(2)
    for ranks in [(WORLD.size, 1), (1, WORLD.size)]:
        grid = Indices.regular(*axes, comm=WORLD, ranks=ranks)
        u = noise(grid, CENTRES, 0)
        wanted = u.gather()
        from_west(grid, CENTRES, u, u, subdomain=("boundary", "east"))
        wanted[-1] = wanted[-2]
        np.testing.assert_array_equal(u.gather(), wanted)
        from_north_west(grid, CENTRES, u, u, subdomain=("boundary", "east"))
        wanted[-1] = np.pad(wanted[-2, 1:], [(0, 1), (0, 0)])
        np.testing.assert_array_equal(u.gather(), wanted)
        if WORLD.size > 1:
            with pytest.raises(ValueError, match="split into boxes, ranks or"):
                from_north_west(grid, CENTRES, u, u, subdomain=("interior", (1, 1, 0)))
        if ranks[1] > 1:
            with pytest.raises(ValueError, match="another rank computes"):
                rereads(grid, CENTRES, u, Field(grid, CENTRES))


def check_that_new_fields_obey_their_walls():
    rng = random.Random(WORLD.size)
    for _ in range(CASES):
        grid, space = random_grid(rng), random_space(rng)
        lines = lines_of(grid.topology, space)
        boundary = {side: type(c)(rng.random()) for side, c in random_boundary(rng, lines).items()}
        field = Field(grid, space, boundary=boundary)
        wanted = refreshed(np.zeros(covering_shape(lines)), lines, boundary)
        np.testing.assert_array_equal(field.data, wanted[stored(field, lines)], repr(field))
