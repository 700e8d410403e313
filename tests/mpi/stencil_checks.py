"""What every rank checks of stencil calls, against the same calls on an unsplit grid."""

import random

import density_current
import numpy as np
import poisson
import pytest
from field_checks import CASES, CENTRES, WORLD, random_grid

from random_grids import lines_of, random_boundary, random_space, random_subdomain
from stencil_dsl import (
    PARALLEL,
    Bounded,
    Field,
    I,
    Indices,
    J,
    Neumann,
    Periodic,
    ProductSet,
    UnitRange,
    computation,
    horizontal,
    interval,
    record,
    region,
    stencil,
)


def diagonal_definition(a: Field[float], b: Field[float], c: Field[float]):
    with computation(PARALLEL), interval(...):
        b = a[1, 1, 0] - 0.5 * a[-1, 0, 0] + 0.25 * a[0, -1, 0]
        c = c + a


diagonal = stencil(diagonal_definition)


@stencil
def increment(a: Field[float], b: Field[float]):
    with computation(PARALLEL), interval(...):
        b = b + a


@stencil
def mark_edges(a: Field[float]):
    with computation(PARALLEL), interval(...):
        a = 1.0
        with horizontal(region[I[0], :], region[:, J[-1] - 1 :]):
            a = 2.0


def assert_same(split, alone):
    """Equal in every point that this rank stores, layers included."""
    spaces = [each.indices.index_spaces[each.index_space] for each in (split, alone)]
    starts = np.subtract(spaces[0].origin, spaces[1].origin)
    index = tuple(map(slice, starts, starts + spaces[0].shape))
    np.testing.assert_array_equal(split.data, alone.data[index], repr(split))


def noise(grid, space, seed, **options):
    field = Field(grid, space, **options)
    shape = grid.index_spaces[space].subset["definition"].bounds.shape
    field.set(np.random.default_rng(seed).random(shape))
    return field


def check_random_calls():
    rng, compared = random.Random(WORLD.size), 0
    for _ in range(CASES):
        grid, space = random_grid(rng), random_space(rng, 3)
        spaces = [rng.choice([space, space, random_space(rng, 3)]) for _ in "abc"]
        walls = [random_boundary(rng, lines_of(grid.topology, each)) for each in spaces]
        subdomain, _ = random_subdomain(rng, lines_of(grid.topology, space))
        call, count = rng.choice([(diagonal, 3), (increment, 2), (mark_edges, 1)])
        results = []
        for each in (grid, Indices.regular(*grid.topology)):
            fields = [noise(each, spaces[n], n, boundary=walls[n]) for n in range(count)]
            try:
                call(each, space, *fields, subdomain=subdomain)
                results.append(fields)
            except ValueError as error:
                results.append(error)
        split, alone = results
        assert len(set(WORLD.allgather(type(split)))) == 1
        if isinstance(split, ValueError):
            assert isinstance(alone, ValueError) or "halo" in str(split), split
        else:
            compared += 1
            for pair in zip(split, alone, strict=True):
                assert_same(*pair)
    assert compared > CASES // 4


def grids():
    axes = Periodic(13, halo=2), Bounded(11, ghosts=1, halo=2), Bounded(2)
    return Indices.regular(*axes, comm=WORLD), Indices.regular(*axes)


def check_subdomains_that_reach_into_the_layers():
    def script(grid, subdomain):
        a, b = noise(grid, CENTRES, 0), noise(grid, CENTRES, 1)
        increment(grid, CENTRES, a, b, subdomain=subdomain, update_pbcs=False)
        diagonal(grid, CENTRES, b, a, Field(grid, CENTRES))
        return a

    for subdomain in (
        "covering",
        ProductSet(UnitRange(-1, 14), UnitRange(-1, 12), UnitRange(0, 2)),
    ):
        assert_same(*(script(grid, subdomain) for grid in grids()))


def check_programs_static_stencils_and_a_gt4py_backend():
    def script(grid, call):
        walls = {"south": Neumann(1), "north": Neumann(0)}
        a, b, c = (noise(grid, CENTRES, seed, boundary=walls) for seed in range(3))
        with record() as program:
            call(grid, CENTRES, a, b, c)
            increment(grid, CENTRES, b, c, subdomain=("boundary", "north"))
            call(grid, CENTRES, b, a, c)
        program.run(steps=3)
        return a, b, c

    split, alone = grids()
    calls = [diagonal]
    if WORLD.size == 2:  # each rank builds its own static stencil, and imports gt4py
        static = diagonal.static(split, CENTRES)
        calls += [
            lambda _, __, *fields: static(*fields),
            stencil(diagonal_definition, backend="numpy"),
        ]
    for call in calls:
        for pair in zip(script(split, call), script(alone, diagonal), strict=True):
            assert_same(*pair)


def check_a_bad_call_on_one_rank_is_refused_on_all():
    grid, _ = grids()
    a, b = noise(grid, CENTRES, 0), Field(grid, CENTRES)
    increment(grid, CENTRES, a, b)
    wrong = Field(grid, CENTRES, dtype=np.float32) if WORLD.rank == WORLD.size - 1 else a
    with pytest.raises((TypeError, ValueError), match="float32"):
        increment(grid, CENTRES, wrong, b)
    assert_same(b, noise(grids()[1], CENTRES, 0))


def check_poisson():
    assert poisson.run(5, WORLD) == poisson.run(5)


def check_density_current():
    if WORLD.size == 4:
        states = (density_current.simulate(400, comm, seconds=40) for comm in (WORLD, None))
        for pair in zip(*states, strict=True):
            assert pair[1].min() < 0
            assert_same(*pair)
