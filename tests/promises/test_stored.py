"""What the release stored opens whole, and what is stored today names nothing private."""

import copy
import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

import stencil_dsl
from mpi_jobs import mpiexec
from promises import samples
from promises.public import PublicOnly
from promises.samples import FIELDS, PROTOCOLS, ramp
from random_grids import covering_shape, inner, lines_of, refreshed
from stencil_dsl import Bounded, Field, I, Indices, K, update_periodic_layers
from stencil_dsl.solvers import PoissonSolver

PICKLES = {1: samples.released(), 2: samples.pickled(samples.values() | samples.objects())}


@pytest.fixture(params=PICKLES, ids="format {}".format)
def load(request):
    """Gives what is stored under a name, once for each protocol."""
    unpickler = pickle.Unpickler if request.param == 1 else PublicOnly

    def load(name):
        found = [data for key, data in PICKLES[request.param].items() if key[0] == name]
        assert found
        return [unpickler(io.BytesIO(data)).load() for data in found]

    return load


def expected(name, change=lambda values: values):
    """The array of a stored field whose definition has been changed, layers included."""
    axes, space, boundary, options = FIELDS[name]
    lines = lines_of(axes, space)
    array = np.zeros(covering_shape(lines) + options.get("data_dims", ()), options.get("dtype"))
    array[inner(lines)] = ramp(array[inner(lines)].shape)
    array = refreshed(array, lines, boundary)
    array[inner(lines)] = change(array[inner(lines)].copy())
    return refreshed(array, lines, boundary)


@pytest.mark.parametrize("name", FIELDS)
def test_a_field_has_its_values_layers_and_walls(load, name):
    axes, space, _, _ = FIELDS[name]
    for field in load(name):
        assert (field.name, field.indices, field.index_space) == (
            name,
            Indices.regular(*axes),
            space,
        )
        np.testing.assert_array_equal(field.data, expected(name), strict=True)
        field["definition"][...] = np.flip(field.gather())
        update_periodic_layers(field.indices, field)
        np.testing.assert_array_equal(field.data, expected(name, np.flip))


@pytest.mark.parametrize("name", ["scalars", "arrays", "faces", "slice", "torus"])
def test_a_stencil_refreshes_a_loaded_field(load, name):
    for a, out in zip(load(name), load(name), strict=True):
        samples.double(a.indices, a.index_space, a, out)
        np.testing.assert_array_equal(out.data, expected(name, lambda values: 2 * values))


def test_a_loaded_field_is_laid_out_like_a_new_one(load):
    new = samples.objects()
    for name in FIELDS:
        for field in load(name):
            assert (field._layout, field.data.strides) == (
                new[name]._layout,
                new[name].data.strides,
            )


def test_a_field_on_a_models_own_grid(load):
    for field in load("own"):
        assert field.data[:, 0, 0].tolist() == [6, 0, 2, 4, 6, 0]
        samples.double(samples.own_grid(), "cell", copy.copy(field), field)
        assert field.data[:, 0, 1].tolist() == [14, 2, 6, 10, 14, 2]


def test_a_view_keeps_even_its_stale_layers(load):
    for field in load("view"):
        np.testing.assert_array_equal(field.data, ramp((7, 8))[::-1, ::2])


def test_a_subclass_keeps_what_it_adds(load):
    for field in load("subclass"):
        for each in (field, copy.copy(field), copy.deepcopy(field)):
            assert (type(each), each.units) == (samples.Tracer, ["kg"])
            assert each.data.tolist() == [0, 0, 0, 1, 9, 10]
        assert each.units is not field.units


@pytest.mark.parametrize("name", samples.values())
def test_values_come_back_equal(load, name):
    wanted = samples.values()[name]
    for found in load(name):
        assert found == wanted and type(found) is type(wanted)
        if isinstance(wanted, list):
            assert list(map(repr, found)) == list(map(repr, wanted))
            assert set(found) == set(wanted)


def test_a_regular_space_keeps_the_subdomains_that_it_does_not_list(load):
    for space, spaces in zip(load("space"), load("spaces"), strict=True):
        assert list(space.subset["boundary", "top", 1]) == [(i, 0) for i in range(4)]
        assert spaces[I, K].shape == (7, 1)


def test_what_is_not_equal_by_value(load):
    for condition in load("array condition"):
        assert condition.gradient.tolist() == [[0, 1, 2], [3, 4, 5]]
    for parameter in load("parameter"):
        assert type(parameter) is stencil_dsl.Parameter and parameter.value == np.float32(0.25)
    for error in load("error"):
        assert type(error) is stencil_dsl.CompilationError
        assert str(error) == "Stencil 'f' cannot be built."


def test_an_axis_gets_defaults_for_fields_that_its_pickle_lacks():
    axis = object.__new__(Bounded)
    axis.__setstate__({"n": 4})
    assert axis == Bounded(4)


@pytest.mark.parametrize(
    "names", [("error", "grids", "space", "spaces", "sets", "axes", "arrays"), ("conditions",)]
)
def test_a_process_need_not_have_imported_the_package(names):
    script = "import pickle, sys; [pickle.loads(each) for each in pickle.load(sys.stdin.buffer)]"
    sent = pickle.dumps([PICKLES[1][name, 4] for name in names])
    subprocess.run([sys.executable, "-c", script], input=sent, check=True)


def test_the_space_of_another_rank_stays_that_ranks():
    grid = Indices.regular(*samples.SPLIT)
    for protocol in PROTOCOLS:
        space = pickle.loads(PICKLES[1]["space of rank 1", protocol])
        again = PublicOnly(io.BytesIO(pickle.dumps(space, protocol))).load()
        assert space == again and (again.origin, again.shape) == ((2, -1, -1), (5, 4, 4))
        assert again.subset == grid.index_spaces[stencil_dsl.IJK].subset


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_fields_that_two_ranks_saved(ranks):
    done = mpiexec(ranks, "-m", "promises.stored_on_ranks")
    assert done.returncode == 0, done.stderr


@pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")  # netCDF4's, on import
@pytest.mark.parametrize("name", ["faces", "tensor"])
def test_a_netcdf_file_is_read_back(name):
    axes, space, boundary, options = FIELDS[name]
    field = Field(Indices.regular(*axes), space, boundary=boundary, name=name, **options)
    with xr.open_dataarray(samples.RELEASED / f"{name}.nc") as saved:
        field.set(saved)
        xr.testing.assert_equal(field.to_xarray(), saved)
    np.testing.assert_array_equal(field.data, expected(name))


@pytest.mark.parametrize("protocol", samples.PROTOCOLS)
def test_a_whole_model_names_nothing_private(protocol):
    @stencil_dsl.stencil
    def add(a: Field[float], profile: Field[K, float], x: float):
        with stencil_dsl.computation(stencil_dsl.PARALLEL), stencil_dsl.interval(...):
            a += x * profile

    grid, count = Indices.regular(*samples.SLICE), stencil_dsl.Parameter(0)
    flux, p = Field(grid, stencil_dsl.IJ), Field(grid, stencil_dsl.IJK)
    a = Field(grid, stencil_dsl.IJK, boundary={"top": stencil_dsl.Robin(1, 2, flux, live=True)})
    static = add.static(grid, stencil_dsl.IJK, constant_arrays={"profile": np.ones(4)})
    with stencil_dsl.record() as program:
        for loop in stencil_dsl.iterate(9):
            count.set(count + 1)
            static(a, np.sqrt(count * count))
            loop.until(a.max() > 5)
        a.sum(axis=K, out=flux)
        PoissonSolver(grid).solve(a, p)
        stencil_dsl.host_call(abs, count)
    program, flux = PublicOnly(io.BytesIO(pickle.dumps((program, flux), protocol))).load()
    program.run()
    assert flux.min() == 2 * (1 + 2 + 3)
