"""Boundary conditions as stencil calls apply them."""

import random

import numpy as np
import pytest

from random_grids import inner, lines_of, random_boundary, random_space, random_topology, refreshed
from stencil_dsl import (
    PARALLEL,
    Bounded,
    Dirichlet,
    Field,
    Flat,
    I,
    Indices,
    J,
    K,
    Neumann,
    computation,
    interval,
    record,
    stencil,
)


def copy(source: Field[float], target: Field[float]):
    with computation(PARALLEL), interval(...):
        target = source


def heat(old: Field[float], new: Field[float], rate: float):
    with computation(PARALLEL), interval(...):
        new = old + rate * (old[-1, 0, 0] + old[1, 0, 0] + old[0, 0, -1] + old[0, 0, 1] - 4.0 * old)


@pytest.mark.parametrize("backend", ["native:cpu", "numpy"])
def test_calls_fill_random_walls(backend):
    call, rng = stencil(copy, backend=backend), random.Random(4)
    for seed in range(60):
        fewest = (40, 30, 30) if seed % 20 == 0 else (1, 1, 1)  # enough for threads
        topology, space = random_topology(rng, fewest), random_space(rng, 3)
        grid, lines = Indices.regular(*topology), lines_of(topology, space)
        boundary = random_boundary(rng, lines)
        source, target = Field(grid, space), Field(grid, space, boundary=boundary)
        numbers = np.random.default_rng(seed)
        source.data[...], target.data[...] = numbers.random((2, *target.data.shape))
        expected = target.data.copy()
        expected[inner(lines)] = source["definition"]
        call(grid, space, source, target)
        np.testing.assert_array_equal(
            target.data, refreshed(expected, lines, boundary), repr(target)
        )


def steady(x, z):
    """Harmonic, with values and slopes that vary along every wall."""
    return np.exp(x) * np.sin(z + 0.5)


def steady_error(call, n, space, neumann):
    """How far the heat equation's steady state is from `steady`."""
    unit = Bounded(n, ghosts=1, extent=(0, 1))
    grid = Indices.regular(unit, Flat(), unit)
    x, _, z = grid.coordinates(space)
    boundary = {}
    for side, at in {"west": (0, z), "east": (1, z), "bottom": (x, 0), "top": (x, 1)}.items():
        slope = steady(*at) if side in ("west", "east") else np.exp(x) * np.cos(at[1] + 0.5)
        boundary[side] = Neumann(slope) if side in neumann else Dirichlet(steady(*at))
    a, b = (Field(grid, space, boundary=boundary) for _ in "ab")
    a.set(0)
    with record() as program:
        call(grid, space, a, b, 0.2)
        call(grid, space, b, a, 0.2)
    program.run(steps=12 * n * n)
    return np.abs(a.gather() - steady(x, z)).max()


@pytest.mark.parametrize("space", [(I, J, K), (I - 1 / 2, J, K), (I, J, K - 1 / 2)], ids=str)
@pytest.mark.parametrize("neumann", [(), ("west", "top"), ("east", "bottom")], ids=str)
def test_second_order_convergence(space, neumann):
    call = stencil(heat)
    coarse, fine = (steady_error(call, n, space, neumann) for n in (16, 32))
    assert np.log2(coarse / fine) == pytest.approx(2, abs=0.15)


def test_a_new_field_obeys_its_walls():
    grid = Indices.regular(Flat(), Flat(), Bounded(2, ghosts=1))
    walls = {"bottom": Dirichlet(300), "top": Neumann(2)}
    assert Field(grid, (I, J, K), boundary=walls).data[0, 0].tolist() == [600, 0, 0, 2]
    assert Field(grid, (K - 1 / 2,), boundary=walls).data.tolist() == [600, 300, 0, 0, 4]
    assert not Field(grid, (K,), np.zeros(4), boundary=walls).data.any()


def test_a_mask_is_mirrored():
    grid = Indices.regular(Bounded(3, ghosts=2))
    mask = Field(grid, (I,), dtype=bool, boundary={"west": Neumann(0), "east": Neumann(0)})
    mask.set([True, False, True])
    assert mask.data.tolist() == [False, True, True, False, True, True, False]
