"""A stencil whose fields all lack K runs on a space without K."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal as same

from stencil_dsl import (
    FORWARD,
    IJ,
    IJK,
    PARALLEL,
    Bounded,
    CompilationError,
    Field,
    I,
    IndexSpace,
    Indices,
    J,
    K,
    Periodic,
    ProductSet,
    UnitRange,
    computation,
    interval,
    record,
    stencil,
    stencil_args,
)
from stencil_dsl.operators import difference

GRID = Indices.regular(Periodic(5), Bounded(4), Bounded(3))
X_FACES, Y_FACES = (I - 1 / 2, J), (I, J - 1 / 2)
H = np.random.default_rng(0).random((5, 4))
Plane = Field[IJ, float]


def push(h: Plane, scale: Field[J, float], u: Plane):
    with computation(PARALLEL), interval(...):
        slope = difference(h, I)
        u -= scale * slope


def count(h: Plane, out: Plane):
    with computation(FORWARD), interval(...):
        out += h[0, 1] - h


def filled(values, space=IJ, grid=GRID):
    field = Field(grid, space)
    field.set(values)
    return field


@pytest.mark.parametrize("backend", ["native:cpu", "numpy"])
def test_plain_static_and_recorded_calls_refresh_their_planes(backend):
    built, u, scale = stencil(push, backend), Field(GRID, X_FACES), np.arange(4.0)
    built(GRID, X_FACES, h := filled(H), scale, u)
    static = built.static(GRID, X_FACES, constant_arrays={"scale": scale})
    with record() as program:
        static(h, u)
    program.run(1)
    same(u.data, np.pad(-2 * scale * (H - np.roll(H, 1, 0)), [(3, 3), (0, 0)], "wrap"))


def test_parallel_writes_once_on_any_number_of_levels():
    u = Field(GRID, X_FACES)
    stencil(push)(GRID, (*X_FACES, K), filled(H), np.ones(4), u)
    same(u.gather(), np.roll(H, 1, 0) - H)


def test_there_is_one_level_and_subdomains_are_those_of_the_plane():
    built, out = stencil(count), Field(GRID, Y_FACES)
    with pytest.raises(ValueError, match=r'wall.*subdomain=\("interior", \(0, 1, 0\)\)'):
        built(GRID, Y_FACES, filled(H), out)
    built(GRID, Y_FACES, filled(H), out, subdomain="interior")
    built(GRID, Y_FACES, filled(H), out, subdomain=("boundary", "top"))
    corners = ProductSet(UnitRange(0, 1), UnitRange(1, 2)) | ProductSet(*[UnitRange(3, 4)] * 2)
    built(GRID, Y_FACES, filled(H), out, subdomain=corners)
    wanted = np.diff(H, axis=1, prepend=H[:, :1], append=H[:, -1:])
    wanted[[0, 3], [1, 3]] *= 2
    same(out.gather(), wanted)
    assert stencil_args(GRID, Y_FACES, {"h": filled(H)}) == [({"h": (3, -1)}, (5, 5, 1))]


def test_a_models_own_plane():
    cells = ProductSet(UnitRange(0, 5), UnitRange(0, 3))
    space = IndexSpace({"definition": cells, "covering": cells | cells.translate(0, 1)})
    out = np.zeros(H.shape)
    stencil(count)(Indices({"cell": space}, {"cell": {"cell": (0, 0)}}), "cell", H, out)
    same(out[:, :3], np.diff(H, axis=1))


def test_a_field_with_levels_is_refused():
    @stencil
    def copy(a: Field[float], out: Plane):
        with computation(FORWARD), interval(...):
            out = a

    message = r"'a' of stencil 'copy' has the axis K, which the index space \(I, J\) lacks"
    with pytest.raises(ValueError, match=message):
        copy(GRID, IJ, Field(GRID, IJK), Field(GRID, IJ))
    with pytest.raises(ValueError, match=message):
        copy.static(GRID, IJ).wait()


def test_parallel_cannot_write_a_plane_from_a_value_that_varies_with_the_level():
    @stencil
    def level(out: Plane):
        with computation(PARALLEL), interval(...):
            out = K

    with pytest.raises(CompilationError, match="in a PARALLEL computation, as it has no K axis"):
        level.wait()
