"""What every rank checks of fields, against NumPy arrays over the whole domain."""

import math
import random
import sys
import tracemalloc
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import xarray
from mpi4py import MPI

from random_grids import (
    covering_shape,
    inner,
    lines_of,
    random_boundary,
    random_space,
    random_subdomain,
    random_topology,
    refreshed,
)
from stencil_dsl import (
    Bounded,
    Dirichlet,
    Field,
    I,
    Indices,
    J,
    K,
    Neumann,
    Periodic,
    dot,
    update_periodic_layers,
    widths,
)
from stencil_dsl._layouts.layers import ALL_LAYERS
from stencil_dsl._mpi.exchange import Exchange

WORLD = MPI.COMM_WORLD
CENTRES = (I, J, K)
CASES = 20 if WORLD.size == 1 else 150 // WORLD.size  # each rank does the work of all


def random_grid(rng):
    """A split grid, often as fine as its layers allow."""
    along_i = rng.choice([n for n in range(1, WORLD.size + 1) if WORLD.size % n == 0])
    ranks = along_i, WORLD.size // along_i
    while True:
        fewest = [1 if parts == 1 else parts * rng.randint(1, 3) for parts in (*ranks, 1)]
        try:
            return Indices.regular(*random_topology(rng, fewest), comm=WORLD, ranks=ranks)
        except ValueError as error:
            assert "largest count that works" in str(error)


def stored(field, lines):
    """Where this rank's array lies in one over the whole covering."""
    space = field.indices.index_spaces[field.index_space]
    starts = [first + line.layers for first, line in zip(space.origin, lines, strict=True)]
    return tuple(slice(start, start + n) for start, n in zip(starts, space.shape, strict=True))


def check_random_layers_and_reductions():
    rng = random.Random(WORLD.size)
    for seed in range(CASES):
        grid, space, data_dims = random_grid(rng), random_space(rng), rng.choice([(), (), (2,)])
        lines = lines_of(grid.topology, space)
        boundary = random_boundary(rng, lines)
        field = Field(grid, space, boundary=boundary, data_dims=data_dims)
        whole = np.random.default_rng(seed).normal(size=covering_shape(lines) + data_dims)
        field.data[...] = whole[stored(field, lines)]
        spoil_halos(field)
        update_periodic_layers(grid, field)
        whole = refreshed(whole, lines, boundary)
        np.testing.assert_array_equal(field.data, whole[stored(field, lines)], repr(field))

        values = whole[inner(lines)]
        np.testing.assert_array_equal(field.gather(), values)
        found = field.sum(), field.min(), field.max(), dot(field, field)
        exact = math.fsum(values.flat), values.min(), values.max(), math.fsum((values**2).flat)
        assert found == exact
        cancelling, terms = Field(grid, space, data_dims=data_dims), 1e-40 * values
        terms.flat[0], terms.flat[-1] = 1, -1
        cancelling.set(terms)
        assert cancelling.sum() == math.fsum(terms.flat)

        name, points = random_subdomain(rng, lines)
        field[name] = 7
        for point in points:
            values[point] = 7
        whole = refreshed(whole, lines, boundary)
        np.testing.assert_array_equal(field.data, whole[stored(field, lines)], repr(field))


def spoil_halos(field):
    for n, line in enumerate(field.indices.index_spaces[field.index_space].lines):
        planes, (below, above) = np.moveaxis(field.data, n, 0), line.layers
        planes[: below * line.has_neighbours[0]] = np.nan
        planes[len(planes) - above * line.has_neighbours[1] :] = np.nan


def check_a_ghost_that_mirrors_another_ranks_face():
    along_i = 2 if WORLD.size % 2 == 0 else 1
    ranks = along_i, WORLD.size // along_i
    topology = [Bounded(2 * parts, ghosts=2, halo=1) for parts in ranks] + [Periodic(2)]
    grid, space = Indices.regular(*topology, comm=WORLD, ranks=ranks), (I - 1 / 2, J - 1 / 2, K)
    lines = lines_of(topology, space)
    boundary = {"west": Dirichlet(1), "south": Neumann(2), "north": Dirichlet(3)}
    field, whole = Field(grid, space, boundary=boundary), np.zeros(covering_shape(lines))
    whole[inner(lines)] = np.random.default_rng(0).random(whole[inner(lines)].shape)
    field.set(whole[inner(lines)])
    np.testing.assert_array_equal(
        field.data, refreshed(whole, lines, boundary)[stored(field, lines)]
    )


def check_values_from_own_coordinates():
    def script(comm):
        grid = Indices.regular(Periodic(13, extent=(0, 1)), Bounded(11), Bounded(2), comm=comm)
        x, y, _ = grid.coordinates((I, J - 1 / 2, K - 1 / 2))
        a = Field(grid, (I, J - 1 / 2, K - 1 / 2), boundary={"top": Dirichlet(x * y)})
        a.set(lambda x, y, z: x + y * z)
        a["boundary", "north"] *= 2
        return a

    split, alone = script(WORLD), script(None)
    np.testing.assert_array_equal(split.gather(), alone.gather())
    on_last = split.gather(root=WORLD.size - 1)
    assert (on_last is None) == (WORLD.rank != WORLD.size - 1)
    assert on_last is None or (on_last == alone.gather()).all()
    if WORLD.size > 1:
        with pytest.raises(ValueError, match="gather"):
            np.asarray(split)
    if WORLD.size == 2:  # importing xarray on every rank of every job would take too long
        assert split.to_xarray().identical(alone.to_xarray())
        split.set(0)
        split.set(alone.to_xarray().T)
        source = alone.to_xarray()
        for each in (split, alone):
            each["boundary", "south"] = source.isel(y_face=3).T
            each["boundary", "bottom"] = source.isel(z_face=1).T
        np.testing.assert_array_equal(split.gather(), alone.gather())


def check_a_stretched_axis_that_is_set_from_a_file():
    n = 3 * WORLD.size
    faces = np.arange(n + 1.0) ** 2
    grid = Indices.regular(Bounded(n, ghosts=1, faces=faces), comm=WORLD)
    space = grid.index_spaces[(I - 1 / 2,)]
    stored = slice(space.origin[0] + 1, space.origin[0] + 1 + space.shape[0])
    positions = np.array([-1, *faces, 2 * faces[-1] - faces[-2]])
    u = Field(grid, (I - 1 / 2,), boundary={"west": Dirichlet(0), "east": Neumann(3)})
    u.set(xarray.DataArray(3 * faces[:0:-1], {"X": faces[:0:-1]}, ("X",)))
    assert u.shape == (n + 1,) and u.data.tolist() == (3 * positions[stored]).tolist()
    gaps = [2, 1, *range(2, 2 * n, 2), 2 * n - 1, 2 * n - 2]
    assert widths(grid, I - 1 / 2).data.tolist() == gaps[stored]


def check_special_reductions():
    grid = Indices.regular(Periodic(18), comm=WORLD)
    field = Field(grid, (I,))
    field.set([1e300, 1] + [0] * 15 + [-1e300])
    assert field.sum() == 1
    field.set([1] * 17 + [np.nan])
    assert np.isnan([field.sum(), field.min(), field.max()]).all()
    counts = Field(grid, (I,), dtype=int)
    counts.set([2**62 + 1] + [-3] * 16 + [-(2**63)])
    assert (counts.sum(), counts.min(), counts.max()) == (-(2**62) - 47, -(2**63), 2**62 + 1)


def check_one_message_per_neighbour_and_no_allocation():
    grid = Indices.regular(Periodic(120), Periodic(120), Bounded(40), comm=WORLD)
    if grid.comm is None:
        return
    Field(grid, CENTRES).set(0)  # the buffer is made
    tracemalloc.start()
    fields = [Field(grid, CENTRES), Field(grid, (I - 1 / 2, J), dtype=np.int8)]
    fields[0].set(lambda x, y, z: x)
    assert tracemalloc.get_traced_memory()[1] < 120 * 120 * 40 * 8
    exchange = Exchange([each._layout for each in fields], [ALL_LAYERS] * 2)
    arrays = [each.data for each in fields]
    exchange.start(arrays).finish()
    tracemalloc.start()
    tracemalloc.clear_traces()
    models_own = WORLD.Irecv(bytearray(1), MPI.ANY_SOURCE, MPI.ANY_TAG)
    transfer = exchange.start(arrays)
    assert len(transfer.requests) == 2 * (WORLD.size - 1)  # up to 2 × 3, all others are neighbours
    transfer.finish()
    assert tracemalloc.get_traced_memory()[1] < 20_000
    tracemalloc.stop()
    assert not models_own.Test()
    models_own.Cancel()
    models_own.Wait()


def check_fields_on_stand_in_gpus():
    """Each rank takes its own device, and halos go through the host."""
    import host_gpu

    pinned = SimpleNamespace(empty_pinned=np.empty)
    axes = Periodic(13, halo=2), Bounded(11, ghosts=1, halo=2), Bounded(2)
    grid, values = Indices.regular(*axes, comm=WORLD), np.random.default_rng(0).random((13, 11, 2))
    with host_gpu.installed(), mock.patch.dict(sys.modules, cupyx=pinned):
        gpu, cpu = (
            Field(grid, CENTRES, backend=backend, boundary={"north": Neumann(values[:, 0])})
            for backend in ("native:gpu", "native:cpu")
        )
        devices = WORLD.allgather(gpu.data.device.id)  # a launcher may number a node's ranks anyhow
        assert sorted(devices) == sorted(rank % 2 for rank in range(WORLD.size))
        for field in (gpu, cpu):
            field.set(values)
            field["boundary"] = 3
        np.testing.assert_array_equal(gpu.data.get(), cpu.data)
        np.testing.assert_array_equal(gpu.gather(), cpu.gather())
        assert (gpu.sum(), gpu.min(), dot(gpu, gpu)) == (cpu.sum(), cpu.min(), dot(cpu, cpu))


def check_an_error_on_one_rank_is_raised_on_all():
    field = Field(Indices.regular(Periodic(18), comm=WORLD), (I,))

    def profile(x):
        if x.max() > 17:
            raise ValueError("Too far east.")
        return x

    with pytest.raises(ValueError, match="Too far east"):
        field.set(profile)
    assert field.max() == 0


def check_a_split_too_fine():
    if WORLD.size > 2:
        with pytest.raises(ValueError, match="largest count that works is 2"):
            Indices.regular(Periodic(8), Bounded(5), comm=WORLD)
        with pytest.raises(ValueError, match=r"along J .* largest count that works is 2"):
            Indices.regular(Periodic(80), Bounded(7), comm=WORLD, ranks=(1, WORLD.size))


def check_part_of_the_ranks():
    half = WORLD.Split(WORLD.rank % 2)
    field = Field(Indices.regular(Periodic(9), comm=half), (I,))
    field.set(WORLD.rank % 2)
    assert field.sum() == 9 * (WORLD.rank % 2)
    half.Free()
