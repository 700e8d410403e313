import itertools
import random

import numpy as np
import pytest

from random_grids import lines_of, random_boundary, random_space, random_topology, refreshed
from stencil_dsl import (
    Bounded,
    Dirichlet,
    Field,
    Flat,
    I,
    IndexSpace,
    Indices,
    J,
    K,
    Neumann,
    Periodic,
    ProductSet,
    UnitRange,
    update_periodic_layers,
)


def test_random_layers_agree_with_numpy():
    rng = random.Random(1)
    for seed in range(400):
        topology, space = random_topology(rng, widest=rng.choice([2, 7])), random_space(rng)
        grid, lines = Indices.regular(*topology), lines_of(topology, space)
        boundary = random_boundary(rng, lines)
        field = Field(grid, space, boundary=boundary, data_dims=rng.choice([(), (), (2,)]))
        field.data[...] = np.random.default_rng(seed).random(field.data.shape)
        expected = refreshed(field.data, lines, boundary)
        update_periodic_layers(grid, field)
        np.testing.assert_array_equal(field.data, expected, err_msg=repr(field))


def test_a_halo_wider_than_the_period():
    field = Field(Indices.regular(Periodic(2, halo=5)), (I,), dtype=int)
    field.set([7, 8])
    assert field.data.tolist() == [8, 7, 8, 7, 8, 7, 8, 7, 8, 7, 8, 7]


def test_general_layers_mirror_congruent_points():
    definition = ProductSet(UnitRange(1, 4), UnitRange(-2, 0))
    covering = ProductSet(UnitRange(-5, 6), UnitRange(-3, 5))
    layers = covering - definition - ProductSet(UnitRange(-5, 6), UnitRange(4, 5))
    subset = {"definition": definition, "covering": covering, "periodic_layers": layers}
    field = Field(Indices({"plane": IndexSpace(subset)}, {}), "plane")
    field.set(lambda i, j: 10 * i + j)
    for i, j in itertools.product(range(-5, 6), range(-3, 5)):
        image = 10 * (1 + (i - 1) % 3) + (-2 + j % 2)
        assert field.data[i + 5, j + 3] == (0 if j == 4 else image)


@pytest.mark.parametrize(
    ("location", "inside", "expected"),
    [
        (K, [1, 2, 4], [18, 19, 1, 2, 4, 4 + 3 * 2, 2 + 3 * 6]),
        (K - 1 / 2, [1, 2, 4, 8], [16, 18, 10, 2, 4, 8, 4 + 3 * 4, 2 + 3 * 8]),
    ],
)
def test_ghosts_worked_by_hand(location, inside, expected):
    grid = Indices.regular(Flat(), Flat(), Bounded(3, ghosts=2, extent=(0, 6)))
    field = Field(grid, (location,), boundary={"bottom": Dirichlet(10), "top": Neumann(3)})
    field.set(inside)
    assert field.data.tolist() == expected


@pytest.mark.parametrize("shape", [(4,), (4, 1), (4, 1, 1)])
def test_wall_values_may_leave_out_axes_of_one_point(shape):
    grid = Indices.regular(Periodic(4, halo=1), Flat(), Bounded(2))
    values = np.arange(4.0).reshape(shape)
    field = Field(grid, (I, J, K - 1 / 2), boundary={"top": Dirichlet(values)})
    values += 1  # the field has its own copy
    field.set(0)
    assert field.data[:, 0, -1].tolist() == [3, 0, 1, 2, 3, 0]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"boundary": {"up": Neumann(0)}}, ValueError, "sides are"),
        ({"boundary": {"west": Neumann(0)}}, ValueError, "no wall"),
        ({"boundary": {"top": 0.0}}, TypeError, "Dirichlet"),
        ({"boundary": Neumann(0)}, TypeError, "map sides"),
        ({"boundary": {"top": Dirichlet(np.ones((2, 4)))}}, ValueError, r"\(4, 2, 1\)"),
        ({"boundary": {"top": Dirichlet(np.ones(2))}}, ValueError, r"wall has \(4, 2\)"),
        ({"boundary": {"top": Dirichlet("1")}}, TypeError, "'top'"),
        ({"boundary": {"south": Neumann(0)}}, ValueError, "3 ghost layers"),
        ({"boundary": {"top": Neumann(0.5)}, "dtype": int}, ValueError, "cannot represent"),
    ],
)
def test_bad_conditions_are_refused(options, error, words):
    grid = Indices.regular(Periodic(4), Bounded(2, ghosts=3), Bounded(3, ghosts=1))
    with pytest.raises(error, match=words):
        Field(grid, (I, J, K), **options)
