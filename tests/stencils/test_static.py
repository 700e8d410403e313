"""Static stencils and their constant arrays."""

import numpy as np
import pytest
import xarray

from stencil_dsl import (
    IJK,
    PARALLEL,
    Bounded,
    CompilationError,
    Field,
    GlobalTable,
    I,
    Indices,
    J,
    K,
    Periodic,
    computation,
    function,
    interval,
    record,
    stencil,
)

FACES = (I - 1 / 2, J, K)
GRID = Indices.regular(Periodic(37), Periodic(5), Bounded(4))
CONSTANTS = {"profile": np.arange(4.0), "table": np.array([1.0, 10.0])}


@pytest.fixture(scope="module", params=["native:cpu", "numpy"])
def slope(request):
    @stencil(request.param)
    def slope(
        a: Field[float],
        profile: Field[K, float],
        table: GlobalTable[float, (2,)],
        out: Field[float],
        dx: float = 0.3,
    ):
        with computation(PARALLEL), interval(...):
            out = (a[1, 0, 0] - a) / dx * table.A[1] + profile

    return slope


@pytest.fixture
def a():
    field = Field(GRID, IJK)
    field.set(np.random.default_rng(0).random(GRID.shape))
    return field


@pytest.mark.parametrize("space", [IJK, FACES])
def test_the_same_bits_as_the_plain_call(slope, a, space):
    expected, out = Field(GRID, space), Field(GRID, space)
    slope(GRID, space, a, *CONSTANTS.values(), expected, 0.7, subdomain="interior")
    static = slope.static(GRID, space, subdomain="interior", constant_arrays=CONSTANTS)
    for _ in range(2):
        out.data[...] = 0
        static(a, out, dx=0.7)
        np.testing.assert_array_equal(out.data, expected.data)
    assert static.ready
    assert bool(static.sources) == bool(slope.sources)
    assert not static.sources or static.sources != slope.sources


def test_constant_arrays_are_copied_and_replaced(slope):
    profile, a, out = np.arange(4.0), Field(GRID, IJK), Field(GRID, IJK)
    static = slope.static(GRID, IJK, constant_arrays=CONSTANTS | {"profile": profile})
    with record() as program:
        static(a, out)
    profile += 10
    static(a, out)
    assert out.data[0, 0].tolist() == [0, 1, 2, 3]
    static.set_constant_array("profile", profile)
    static(a, out)
    assert out.data[0, 0].tolist() == [10, 11, 12, 13]
    static.set_constant_array("profile", [4, 3, 2, 1])
    for name, values, kind, message in [
        ("profile", np.zeros(5), ValueError, r"shape \(4,\).*shape \(5,\)"),
        ("profile", np.zeros(1), ValueError, "shape"),
        ("profile", np.zeros(4, np.float32), TypeError, "float32"),
        ("profil", np.zeros(4), ValueError, "Did you mean 'profile'"),
    ]:
        with pytest.raises(kind, match=message):
            static.set_constant_array(name, values)
    program.run()
    assert out.data[0, 0].tolist() == [4, 3, 2, 1]


def test_a_constant_field_keeps_its_staggering(slope):
    profile, a, out = Field(GRID, (K - 1 / 2,)), Field(GRID, IJK), Field(GRID, IJK)
    profile.set(np.arange(5.0))
    static = slope.static(GRID, IJK, constant_arrays=CONSTANTS | {"profile": profile})
    profile.set(0.0)
    static(a, out)
    assert out.data[0, 0].tolist() == [0, 1, 2, 3]


def test_a_new_constant_array_must_be_meant_for_the_old_ones_place(slope, a):
    out, on_faces = Field(GRID, FACES), Field(GRID, FACES)
    constants = CONSTANTS | {"a": np.zeros(a.data.shape)}
    static = slope.static(GRID, FACES, constant_arrays=constants)
    with pytest.raises(ValueError, match=r"lies on \(I - 1/2, J, K\), but the new values"):
        static.set_constant_array("a", a)
    on_faces.set(a.gather())
    static.set_constant_array("a", on_faces)
    static(out)
    slope(GRID, FACES, on_faces, *CONSTANTS.values(), expected := Field(GRID, FACES))
    np.testing.assert_array_equal(out.data, expected.data)

    static = slope.static(GRID, FACES, constant_arrays=CONSTANTS | {"a": a})
    with pytest.raises(ValueError, match="x_face"):
        static.set_constant_array("a", xarray.DataArray(a.data, dims=("x_face", "y", "z")))
    static.set_constant_array("a", xarray.DataArray(a.data, dims=("x", "y", "z")))


def test_a_list_does_not_wrap():
    @stencil
    def look_up(table: GlobalTable[(np.int8, (2,))], out: Field[float]):
        with computation(PARALLEL), interval(...):
            out = table.A[1]

    static, out = look_up.static(GRID, IJK, constant_arrays={"table": [1, 100]}), Field(GRID, IJK)
    for values in ([1, 300], (1, -129), [1, 0.5]):
        with pytest.raises(ValueError, match="cannot represent"):
            look_up.static(GRID, IJK, constant_arrays={"table": values})
        with pytest.raises(ValueError, match="cannot represent"):
            static.set_constant_array("table", values)
    static(out)
    assert out.min() == 100


def test_bad_uses_are_refused(slope, a):
    static, out = slope.static(GRID, IJK, constant_arrays=CONSTANTS), Field(GRID, IJK)
    static(a, out)
    other = Indices.regular(Periodic(37, extent=(0, 1)), Periodic(5), Bounded(4))
    with pytest.raises(ValueError, match=r"'out'.*another grid"):
        static(a, Field(other, IJK))
    with pytest.raises(TypeError, match="no 'table', which is bound"):
        static(a, out, table=np.zeros(2))
    with pytest.raises(TypeError, match="no 'subdomain'"):
        static(a, out, subdomain="interior")
    for options, kind, message in [
        ({"constant_arrays": np.zeros(2)}, TypeError, "must map parameters"),
        ({"constant_arrays": {"out": out}}, ValueError, "writes 'out'"),
        ({"constant_arrays": {"dx": np.zeros(1)}}, ValueError, "no field or table 'dx'"),
        ({"constant_arrays": {"table": np.zeros(3)}}, ValueError, "'table'.*shape"),
        ({"subdomain": "inside"}, ValueError, "no subdomain"),
        ({"fastmath": True}, TypeError, "fast_math"),
    ]:
        with pytest.raises(kind, match=message):
            slope.static(GRID, IJK, **options)


def test_a_constant_array_that_a_helper_writes_is_refused(a):
    @function
    def double(x):
        x *= 2.0
        return x

    @stencil
    def indirect(a: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            out = double(a)

    with pytest.raises(ValueError, match="writes 'a'"):
        indirect.static(GRID, IJK, constant_arrays={"a": a}).wait()


def test_options_reach_the_compiler():
    @stencil
    def fill(out: Field[float]):
        with computation(PARALLEL), interval(...):
            out = 1.0

    with pytest.raises(CompilationError, match="no-such-option"):
        fill.static(GRID, IJK, compiler_options=["--no-such-option"]).wait()
