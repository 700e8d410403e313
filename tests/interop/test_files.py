"""Other programs' NetCDF files, with their names, directions and missing faces."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from stencil_dsl import IJK, Bounded, Dirichlet, Field, Flat, I, Indices, J, K, Periodic

pytestmark = pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")  # netCDF4's import

GRID = Indices.regular(Periodic(6), Periodic(3), Bounded(4))
X, Y, Z = np.arange(6) + 0.5, np.arange(3) + 0.5, np.arange(4) + 0.5
OCEAN = Indices.regular(Flat(), Flat(), Bounded(3, faces=[-100, -40, -10, 0]))
W = (I, J, K - 1 / 2)


def noise(*shape):
    return np.random.default_rng(0).uniform(0.5, 2.0, shape)


def array(values, **coords):
    """`coords` gives the dimensions in order. `None` is no coordinate; a pair has attributes."""
    known = {
        name: (name, *each) if isinstance(each, tuple) else each
        for name, each in coords.items()
        if each is not None
    }
    return xr.DataArray(values, known, tuple(coords), name="q")


def filled(given, grid=GRID, space=IJK, **options):
    field = Field(grid, space, **options)
    field.set(-1.0)
    field.set(given)
    return field


def test_a_reanalysis_is_read_lazily_from_its_file(tmp_path):
    grid = Indices.regular(
        Periodic(4, extent=(-45, 315)), Bounded(3, extent=(-90, 90)), Bounded(2, extent=(200, 1000))
    )
    values = noise(1, 2, 3, 4)
    array(
        values,
        time=[np.datetime64("2020-01-01", "ns")],
        level=([800, 400], {"units": "millibars", "positive": "down"}),
        lat=([60.0, 0, -60], {"units": "degrees_north"}),
        lon=([0.0, 90, 180, 270], {"units": "degrees_east"}),
    ).to_netcdf(tmp_path / "q.nc")
    want = values[0, ::-1, ::-1].T
    with xr.open_dataarray(tmp_path / "q.nc") as given:
        field = filled(given, grid)
        assert_array_equal(field.gather(), want)
        field += given
        field["boundary", "top"] = given.sel(level=400)
    assert_array_equal(field.gather(), np.dstack([2 * want[:, :, 0], want[:, :, 0]]))


@pytest.mark.parametrize("names", ["ZYX", "KJI", "kji"])
def test_other_names_of_the_axes(names):
    given = array(noise(4, 3, 6), **dict(zip(names, (Z, None, X), strict=True)))
    assert_array_equal(filled(given).gather(), noise(4, 3, 6).T)


@pytest.mark.parametrize(
    ("axis", "key", "words"),
    [
        (I, "units", "degrees_east degree_east degree_E degrees_E degreeE degreesE"),
        (J, "units", "degrees_north degree_north degree_N degrees_N degreeN degreesN"),
        (K, "units", "Pa hPa kPa mb mbar millibar millibars dbar decibars bar atm hectopascal"),
        (I, "standard_name", "longitude grid_longitude projection_x_coordinate"),
        (J, "standard_name", "latitude grid_latitude projection_y_coordinate"),
        (K, "standard_name", "depth height altitude air_pressure ocean_s_coordinate_g2"),
        (K, "axis", "Z z"),
    ],
)
def test_cf_attributes_give_the_axis(axis, key, words):
    cube = Indices.regular(*[Bounded(3)] * 3)
    want = np.reshape([1, 2, 3], [3 if each is axis else 1 for each in IJK]) + np.zeros(cube.shape)
    for word in words.split():
        assert_array_equal(filled(array([1, 2, 3], n=(Y, {key: word})), cube).gather(), want)


def test_a_component_is_what_no_axis_claims():
    values = noise(2, 1, 4)
    given = array(values, species=None, time=None, lev=(Z, {"axis": "Z"}))
    assert_array_equal(filled(given, data_dims=(2,)).gather()[5, 2], values[:, 0].T)
    with pytest.raises(ValueError, match="Nothing says that 'n'"):
        filled(array(noise(3, 4), n=None, z=Z), data_dims=(3,))  # it may as well be J


@pytest.mark.parametrize(
    ("coords", "want"),
    [
        ({"z_face": None}, [1, 2, 3, -1]),
        ({"Z": [-100, -40, -10]}, [1, 2, 3, -1]),
        ({"z": [-40, -10, 0]}, [-1, 1, 2, 3]),
        ({"Zl": ([0.0, -10, -40], {"axis": "Z", "positive": "down"})}, [-1, 3, 2, 1]),
    ],
)
def test_an_absent_end_face_is_left_as_it_is(coords, want):
    given = array([1.0, 2, 3], **coords)
    w = filled(given, OCEAN, W)
    assert w.gather().ravel().tolist() == want
    w *= given
    assert w.gather().ravel().tolist() == [n * abs(n) for n in want]
    w[...] = given
    assert w.gather().ravel().tolist() == want


def test_gaussian_latitudes_lie_in_their_cells_but_not_midway():
    nodes, weights = np.polynomial.legendre.leggauss(6)
    faces = np.degrees(np.arcsin([-1, *(np.cumsum(weights)[:-1] - 1), 1]))
    southward = np.degrees(np.arcsin(nodes))[::-1].astype(np.float32)
    given = array(noise(6), lat=(southward, {"standard_name": "latitude"}))
    grid = Indices.regular(Flat(), Bounded(6, faces=faces))
    assert_array_equal(filled(given, grid, (J,)).gather(), noise(6)[::-1])


def test_a_centre_may_lie_on_a_face():
    assert filled(array([1, 2, 3], z=[0, -20, -100]), OCEAN).gather().ravel().tolist() == [3, 2, 1]


def test_a_wall_takes_a_file_too():
    plane = array(noise(3), lat=(Y[::-1], {"units": "degrees_north"}))
    w = filled(0.0, space=W, boundary={"top": Dirichlet(plane)})
    assert_array_equal(w.gather()[4, :, -1], noise(3)[::-1])
    with pytest.raises(ValueError, match="lacks a face"):
        lower = array(noise(2), z_face=None)
        Field(Indices.regular(*[Bounded(2)] * 3), W, boundary={"west": Dirichlet(lower)})


def with_latitudes(values, dims, latitudes=Y[::-1], **attrs):
    return xr.DataArray(values, {"lat": (dims[-1], latitudes, attrs)}, dims)


@pytest.mark.parametrize(
    ("name", "attrs"), [("y", {}), ("y", {"axis": "Y"}), ("row", {"units": "degrees_north"})]
)
def test_an_auxiliary_coordinate_gives_the_axis_and_its_direction(name, attrs):
    given = with_latitudes([[1, 2, 3]], ("time", name), **attrs)
    assert filled(given, space=(J,)).gather().tolist() == [3, 2, 1]
    assert filled(given.sortby("lat"), space=(J,)).gather().tolist() == [3, 2, 1]


def test_it_is_checked_if_it_says_that_it_lies_along_the_axis():
    given = with_latitudes([1, 2, 3], ("y",), [60, 0, -60])
    assert filled(given).gather()[0, :, 0].tolist() == [1, 2, 3]
    given.lat.attrs["units"] = "degrees_north"
    with pytest.raises(ValueError, match=r"'lat' from 60 to -60.*drop_vars\('lat'\)"):
        filled(given)


def test_an_array_with_just_our_dimensions_is_taken_as_it_is():
    given = with_latitudes([1, 2, 3], ("y",), units="degrees_north")
    with pytest.warns(match=r"'lat' descends along 'y'. Use sortby\('lat'\)"):
        assert filled(given, space=(J,)).gather().tolist() == [1, 2, 3]
    given = with_latitudes([1, 2, 3], ("y",), [-60, 0, 60], units="degrees_north")
    assert filled(given, space=(J,)).gather().tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "coords",
    [
        {"time": None},
        {"n": ([0, 1], {"axis": "T"})},
        {"n": ([0, 1], {"units": "days since 2000-01-01"})},
        {"n": np.array(["2000", "2001"], "datetime64[ns]")},
    ],
)
@pytest.mark.parametrize("data_dims", [(), (2,)])
def test_time_is_neither_an_axis_nor_a_component(coords, data_dims):
    given = array(noise(2, 4), **coords, Z=Z)
    with pytest.raises(ValueError, match=r"is time, by its .*isel\({'\w+': -1}\)"):
        filled(given, data_dims=data_dims)
    assert_array_equal(filled(given[-1:]).gather()[0, 0], noise(2, 4)[1])


THREE = [1, 2, 3]


@pytest.mark.parametrize(
    ("given", "space", "words"),
    [
        (array(THREE, depth=[-70, -25, -5]), IJK, "'depth'.*rename it to 'z'"),
        (array(THREE, Z=[-100, -40, -10]), IJK, "'Z' on the grid's faces"),
        (array(THREE, Z=[0, -10, -40]), IJK, "'Z' on the grid's faces"),
        (array(THREE, Z=[-70, -45, -5]), IJK, r"leaves the cells.*'Z'\).rename\({'Z': 'z'}\)"),
        (array(THREE, Z=([5, 25, 70], {"positive": "down"})), IJK, "'Z' from 5 to 70"),
        (array(THREE, Z=[-25, -70, -5]), IJK, r"out of order.*sortby\('Z'\)"),
        (array(THREE, Z=list("abc")), IJK, "'Z' from a to c"),
        (array(THREE, Z=[-70, -25, -5]), W, "'Z' from -70 to -5"),
        (array(THREE, Z=None), W, r"rename\({'Z': 'z_face'}\)"),
        (array([1, 2], z_face=None), W, "Interpolate 'z_face'"),
        (array(THREE, Z=(THREE, {"axis": "X"})), IJK, "name 'Z' says K and its axis 'X' says I"),
        (array(noise(3, 1), z=None, p=([5], {"units": "hPa"})), IJK, "Both 'z' and 'p'"),
        (array([[1]], x=None, p=([5], {"units": "hPa"})).isel(p=0), IJK, r"drop_vars\('p'\)"),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_fix(given, space, words):
    field = Field(OCEAN, space)
    with pytest.raises(ValueError, match=words):
        field.set(given)
    assert not field.data.any()
