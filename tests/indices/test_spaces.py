import copy
import itertools
import pickle
import random
import subprocess
import sys

import numpy as np
import pytest

from random_grids import covering_shape, lines_of, random_space, random_subdomain, random_topology
from stencil_dsl import (
    Bounded,
    Field,
    Flat,
    I,
    IndexSpace,
    Indices,
    J,
    K,
    Periodic,
    ProductSet,
    RemovedDimension,
    UnitRange,
    stencil_args,
    translate_to_memory_index_convention,
)

CHANNEL = Indices.regular(Periodic(6, halo=2), Bounded(4, ghosts=1), Bounded(3))
CENTRES = (I, J, K)
LINE = IndexSpace({"definition": UnitRange(0, 4), "covering": UnitRange(-1, 5)})


def test_axes_are_equal_by_value():
    assert I - 1 / 2 == I - 0.5 == I + -0.5 != I == I - 1 / 2 + 1 / 2
    assert copy.deepcopy((I - 1 / 2, K)) == (I - 1 / 2, K)
    assert repr((I - 1 / 2, J)) == "(I - 1/2, J)"
    edge = J[-1] + 3 - 1
    assert (edge.axis, edge.index, edge.offset) == ("J", -1, 2)


def test_a_grid_from_another_process_is_the_same_key():
    script = (
        "import pickle, sys; from stencil_indices import *; "
        "grid = Indices.regular(Periodic(6, halo=2), Bounded(4, ghosts=1), Bounded(3)); "
        "general = Indices(grid.index_spaces, grid.index_conventions); "
        "pickle.dump((grid, general, (I - 1/2, K)), sys.stdout.buffer)"
    )
    sent = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    general = Indices(CHANNEL.index_spaces, CHANNEL.index_conventions)
    assert pickle.loads(sent) in {(CHANNEL, general, (I - 1 / 2, K))}


def test_grids_are_equal_by_value():
    assert len({Indices.regular(Periodic(4)), Indices.regular(Periodic(4, extent=[0, 4]))}) == 1
    others = [Periodic(4), Periodic(5), Periodic(4, halo=2), Periodic(4, extent=(0, 1)), Bounded(4)]
    grids = [Indices.regular(axis) for axis in others]
    assert all(a != b for a, b in itertools.combinations(grids, 2))
    with pytest.raises(AttributeError):
        CHANNEL.shape = (1, 1, 1)
    with pytest.raises(TypeError):
        CHANNEL.index_conventions[CENTRES][CENTRES] = (1, 1, 1)


def test_subdomains_of_random_grids():
    rng = random.Random(0)
    for _ in range(300):
        topology, key = random_topology(rng), random_space(rng)
        space, lines = Indices.regular(*topology).index_spaces[key], lines_of(topology, key)
        name, points = random_subdomain(rng, lines)
        assert set(space.subset[name]) == points
        assert space.shape == covering_shape(lines)
        covering = set(itertools.product(*(range(-x.layers, x.count + x.layers) for x in lines)))
        assert set(space.subset["covering"]) == covering
        periodic = [(n, line.count) for n, line in enumerate(lines) if line.kind is Periodic]
        images = {at for at in covering if any(not 0 <= at[n] < count for n, count in periodic)}
        assert set(space.subset["periodic_layers"]) == images


def test_offset_zero_is_the_same_point_or_half_a_cell_below():
    grid = Indices.regular(Periodic(4), Flat(), Bounded(4, extent=(0, 8)))
    assert len(grid.index_spaces) == 26 and len(grid.index_conventions) == 8 + 4  # the planes
    row = grid.index_conventions[I - 1 / 2, J - 1 / 2, K]
    assert row[I, J, K] == (-1, 0, 0)
    assert row[I - 1 / 2, J, K - 1 / 2] == (0, 0, 0)
    assert row[I, K] == (-1, RemovedDimension, 0)
    assert row[(K - 1 / 2,)] == (RemovedDimension, RemovedDimension, 0)


def test_coordinates():
    grid = Indices.regular(Periodic(4, extent=(1, 3)), Flat(), Bounded(49, extent=(0, 1)))
    assert (grid.shape, grid.spacing) == ((4, 1, 49), (0.5, 1.0, 1 / 49))
    x, y, z = grid.coordinates((I, J - 1 / 2, K - 1 / 2))
    assert (x.shape, y.shape, z.shape) == ((4, 1, 1), (1, 1, 1), (1, 1, 50))
    assert x.ravel().tolist() == [1.25, 1.75, 2.25, 2.75]
    assert z.ravel().tolist() == np.linspace(0, 1, 50).tolist()
    assert grid.coordinates((I - 1 / 2,))[0].tolist() == [1, 1.5, 2, 2.5]


def test_a_huge_grid_costs_nothing():
    grid = Indices.regular(*[Bounded(10**9)] * 3)
    assert grid.index_spaces[CENTRES].subset["boundary"].size == 10**27 - (10**9 - 2) ** 3


def test_stencil_args_and_memory_indices():
    fields = {"p": Field(CHANNEL, CENTRES), "profile": Field(CHANNEL, (K,))}
    assert stencil_args(CHANNEL, (I - 1 / 2, J, K), fields, subdomain="interior") == [
        ({"p": (1, 2, 1), "profile": (1,)}, (6, 2, 1))
    ]
    boxes = stencil_args(CHANNEL, CENTRES, fields, subdomain="boundary")
    assert sum(np.prod(domain) for _, domain in boxes) == 6 * (4 * 3 - 2 * 1)
    assert stencil_args(CHANNEL, CENTRES, fields, subdomain=("boundary", "west")) == []
    assert translate_to_memory_index_convention(fields["p"], (-2, 0, 2)) == (0, 1, 2)
    definition = CHANNEL.index_spaces[CENTRES].subset["definition"]
    assert translate_to_memory_index_convention(fields["p"], definition) == ProductSet(
        UnitRange(2, 8), UnitRange(1, 5), UnitRange(0, 3)
    )


def test_a_general_grid():
    cells = ProductSet(UnitRange(1, 5), UnitRange(1, 4), UnitRange(0, 4))
    inlet = ProductSet(UnitRange(1, 2), UnitRange(1, 4), UnitRange(0, 4))
    covering = cells | cells.translate(-1, 0, 0)
    grid = Indices(
        {"cell": IndexSpace({"definition": cells, "covering": covering, 7: inlet}), "level": LINE},
        {"cell": {"cell": [0, 0, 0], "level": (RemovedDimension, RemovedDimension, 1)}},
    )
    fields = {"a": Field(grid, "cell"), "b": Field(grid, "level")}
    assert stencil_args(grid, "cell", fields, subdomain=7) == [
        ({"a": (1, 0, 0), "b": (2,)}, (1, 3, 4))
    ]
    assert fields["b"].to_xarray().dims == ("z",)
    with pytest.raises(ValueError, match="no subdomain 'interior'"):
        stencil_args(grid, "cell", fields, subdomain="interior")


def _args(space=CENTRES, subdomain="definition", grid=CHANNEL):
    return stencil_args(CHANNEL, space, {"a": Field(grid, CENTRES)}, subdomain=subdomain)


@pytest.mark.parametrize(
    ("attempt", "error", "words"),
    [
        (lambda: I + 1 / 2, ValueError, "faces are I - 1/2"),
        (lambda: Periodic(0), ValueError, "at least 1"),
        (lambda: Periodic(1, halo=10**9), ValueError, "at most"),
        (lambda: Periodic(8.0), TypeError, "integer"),
        (lambda: Bounded(4, ghosts=-1), ValueError, "ghosts"),
        (lambda: Bounded(4, extent=(1, 1)), ValueError, "increasing"),
        (lambda: Bounded(4, extent=5), TypeError, "start, stop"),
        (lambda: Indices.regular(4), TypeError, "Periodic"),
        (lambda: Indices.regular(Periodic(8), ranks=(2, 1)), ValueError, "comm"),
        (lambda: Indices(Periodic(4), Periodic(4)), TypeError, "Indices.regular"),
        (lambda: _args(space=(J, I, K)), ValueError, "no index space"),
        (lambda: _args(space=[I, J, K]), ValueError, "tuples"),
        (lambda: _args(space=(I, K)), ValueError, "only holds fields"),
        (lambda: _args(subdomain=("boundary", "left")), ValueError, "west"),
        (lambda: _args(subdomain=("boundary", "top", 3)), ValueError, "opposite wall"),
        (lambda: _args(subdomain=("interior", (0, -1, 0))), ValueError, "at least 0"),
        (lambda: _args(subdomain=ProductSet(*[UnitRange(0, 4)] * 3)), ValueError, "not inside"),
        (lambda: _args(grid=Indices.regular(Periodic(6))), ValueError, "'a' is on the grid"),
        (lambda: IndexSpace({"definition": UnitRange(0, 4)}), ValueError, "covering"),
        (lambda: IndexSpace({**LINE.subset, "far": UnitRange(0, 9)}), ValueError, "'far'"),
        (lambda: Indices({"a": LINE}, {"a": {"b": (0,)}}), ValueError, "'b'"),
        (lambda: Indices({"a": LINE}, {"a": {"a": (0, 0)}}), ValueError, "1 entries"),
    ],
)
def test_bad_input_is_refused(attempt, error, words):
    with pytest.raises(error, match=words):
        attempt()
