import numpy as np
import pytest
import xarray as xr

from stencil_dsl import Bounded, Dirichlet, Field, Flat, I, Indices, J, K, Periodic

CUBE = Indices.regular(Periodic(3, extent=(0, 0.3)), Periodic(3), Bounded(3, extent=(10, 16)))


def random_field(space, **options):
    field = Field(CUBE, space, **options)
    field.set(100 * np.random.default_rng(0).random(field["definition"].shape))
    return field


def test_dimensions_and_coordinates():
    array = random_field((I, K - 1 / 2), name="w").to_xarray()
    assert (array.name, array.dims) == ("w", ("x", "z_face"))
    assert array.z_face.values.tolist() == [10, 12, 14, 16]


@pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")  # netCDF4's, on import
def test_a_file_in_another_order_comes_back_exactly(tmp_path):
    options = {
        "u": ((I - 1 / 2, J, K), {"dtype": np.float32}),
        "p": ((I, J, K), {}),
        "wind": ((J, K - 1 / 2), {"data_dims": (3,)}),
        "stress": ((K,), {"data_dims": (2, 2)}),
    }
    fields = {name: random_field(space, **more) for name, (space, more) in options.items()}
    path = tmp_path / "état 1.nc"
    xr.Dataset({name: field.to_xarray().T for name, field in fields.items()}).to_netcdf(path)
    with xr.open_dataset(path) as file:
        for name, (space, more) in options.items():
            field = Field(CUBE, space, **more)
            field.set(file[name])
            assert field.data.tobytes() == fields[name].data.tobytes()


def test_flat_axes_and_coordinates_may_be_missing_or_single_precision():
    field = Field(Indices.regular(Periodic(2, extent=(0, 0.2)), Flat(), Bounded(2)), (I, J, K))
    x = np.array([0.05, 0.15], np.float32)
    field.set(xr.DataArray([[1, 2], [3, 4]], {"x": x}, ("z", "x")))
    assert field.gather()[:, 0].tolist() == [[1, 3], [2, 4]]
    field.set(field.to_xarray().mean())
    assert field.min() == field.max() == 2.5


def test_assignment_and_walls_go_by_name_too():
    plane = random_field((I, J)).to_xarray()
    field = Field(CUBE, (I, J, K - 1 / 2), boundary={"top": Dirichlet(plane.T)})
    field["boundary", "bottom"] = plane.T
    np.testing.assert_array_equal(field.gather()[:, :, [0, -1]], np.dstack([plane, plane]))
    with pytest.raises(ValueError, match="dimensions"):
        Field(CUBE, (I, J, K), boundary={"top": Dirichlet(plane.isel(y=0))})


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda a: a.rename(x="x_face"), "x_face"),
        (lambda a: xr.DataArray(a.values), "dim_0"),
        (lambda a: a.isel(z=0), "dimensions"),
        (lambda a: a.isel(z=[0]), "'z': 1"),
        (lambda a: a.expand_dims(time=2), r"isel\({'time': 0}\)"),
        (lambda a: a.isel(z=[1, 0, 2]), "coordinate 'z' from 13"),
        (lambda a: a.assign_coords(x=a.x - 0.05), "coordinate 'x'"),
    ],
)
def test_a_mismatch_is_an_error(change, words):
    field, wrong = Field(CUBE, (I, J, K)), change(random_field((I, J, K)).to_xarray())
    with pytest.raises(ValueError, match=words):
        field.set(wrong)
    with pytest.raises(ValueError, match=words):
        field.set(lambda x, y, z: wrong)
    with pytest.raises(ValueError, match=words):
        field["definition"] = wrong
    assert not field.data.any()


@pytest.mark.parametrize("name", ["z", "K", "level"])
def test_a_buffers_descending_coordinate_is_not_taken_for_an_ascending_one(name):
    def buffer(coordinate):
        return xr.DataArray(np.zeros(3), {name: coordinate}, (name,))

    expect, kind = (pytest.warns, UserWarning) if name == "level" else (pytest.raises, ValueError)
    with expect(kind, match=f"sortby\\('{name}'\\)"):
        Field(CUBE, (K,), buffer([15.0, 13.0, 11.0]))
    assert Field(CUBE, (K,), buffer([11.0, 13.0, 15.0])).sum() == 0


def test_a_buffers_layers_may_wrap_around_but_its_own_points_may_not():
    wrapped = np.pad(np.arange(3.0), 3, "wrap")
    assert Field(CUBE, (J,), xr.DataArray(np.ones(9), {"y": wrapped}, ("y",))).sum() == 3
    with pytest.raises(ValueError, match="does not ascend"):
        Field(CUBE, (J,), xr.DataArray(np.ones(9), {"y": np.roll(wrapped, 1)}, ("y",)))
