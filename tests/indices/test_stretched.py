import dataclasses
import pickle

import numpy as np
import pytest

from stencil_dsl import (
    IJK,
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
    Periodic,
    computation,
    interval,
    record,
    stencil,
    widths,
)

FACES = [0, 1, 3, 7]


def column(faces=FACES, **options):
    return Indices.regular(Flat(), Flat(), Bounded(len(faces) - 1, faces=faces, **options))


def test_coordinates_and_spacing():
    grid = column(ghosts=4)
    assert grid.spacing == (1, 1, None) and grid.topology[2].extent == (0, 7)
    assert grid.coordinates((K,))[0].tolist() == [0.5, 2, 5]
    assert Field(grid, (K - 1 / 2,)).to_xarray().z_face.values.tolist() == FACES
    beyond = grid.positions((K - 1 / 2,), 0, np.arange(-4, 8))
    assert beyond.tolist() == [-11, -7, -3, -1, 0, 1, 3, 7, 11, 13, 14, 15]


def test_axes_are_equal_by_their_faces():
    faces = np.linspace(0, 1, 50) ** 2
    grid, moved = column(faces), faces.copy()
    moved[20] += 1e-9
    assert grid == column(list(faces)) == pickle.loads(pickle.dumps(grid)) != column(moved)
    assert hash(grid) == hash(column(tuple(faces)))
    assert repr(grid) != repr(column(moved)) and len(repr(grid)) < 150
    assert dataclasses.replace(grid.topology[2], ghosts=1) == column(faces, ghosts=1).topology[2]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"faces": [0, 1, 1, 2]}, "face 1 is 1.0 and the next is 1.0.$"),
        ({"faces": FACES[::-1]}, "Reverse them"),
        ({"faces": [0, 1, 2]}, "4 numbers"),
        ({"faces": [0, 1, np.nan, 3]}, "face 2 is nan"),
        ({"faces": np.ma.masked_equal(FACES, 3)}, "face 2 is nan"),
        ({"faces": "0137"}, "real numbers"),
        ({"faces": FACES, "extent": (0, 1)}, "only one"),
    ],
)
def test_wrong_faces_are_refused(options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        Bounded(3, **options)


def test_widths_with_their_layers():
    assert widths(column(ghosts=4), K).data.tolist() == [4, 4, 2, 1, 1, 2, 4, 4, 2, 1, 1]
    assert widths(column(ghosts=1), K - 1 / 2).data.tolist() == [1.5, 1, 1.5, 3, 4, 3]
    assert widths(column(), K - 1 / 2).data.tolist() == [1, 1.5, 3, 4]
    even = Indices.regular(Periodic(2, halo=1, extent=(0, 1)))
    gaps = widths(even, I - 1 / 2, dtype=np.float32)
    assert (gaps.index_space, gaps.dtype, list(gaps.data)) == ((I - 1 / 2,), "f4", [0.5] * 4)
    assert widths(even, J).data.tolist() == widths(even, J - 1 / 2).data.tolist() == [1]
    with pytest.raises(TypeError, match="one location"):
        widths(even, IJK)
    with pytest.raises(ValueError, match="cannot represent"):
        widths(even, I, dtype=int)


@pytest.mark.parametrize(
    ("location", "positions"),
    [(K, [-2, -0.5, 0.5, 2, 5, 9, 12]), (K - 1 / 2, [-3, -1, *FACES, 11, 13])],
)
def test_walls_continue_a_straight_line(location, positions):
    for walls in ((Dirichlet(1), Neumann(2)), (Neumann(2), Dirichlet(15))):
        boundary = dict(zip(("bottom", "top"), walls, strict=True))
        field = Field(column(ghosts=2), (location,), boundary=boundary)
        field.set(lambda z: 1 + 2 * z)
        assert field.data.tolist() == [1 + 2 * z for z in positions]


def test_diffusion_between_walls_converges_at_second_order():
    @stencil
    def diffuse(
        q: Field[float], dz: Field[K, float], gap: Field[K, float], out: Field[float], dt: float
    ):
        with computation(PARALLEL), interval(...):
            out = q + dt * ((q[0, 0, 1] - q) / gap[1] - (q - q[0, 0, -1]) / gap) / dz

    def exact(z, time):
        return 1 + 2 * z + np.sin(np.pi / 2 * z) * np.exp(-(np.pi**2) / 4 * time)

    def error(n):
        grid = column(np.expm1(1.5 * np.linspace(0, 1, n + 1)) / np.expm1(1.5), ghosts=1)
        walls = {"bottom": Dirichlet(1), "top": Neumann(2)}
        a, b = (Field(grid, IJK, boundary=walls) for _ in "ab")
        a.set(lambda z: exact(z, 0))
        dz, gap, steps = widths(grid, K), widths(grid, K - 1 / 2), 2 * n**2
        with record() as program:
            diffuse(grid, IJK, a, dz, gap, b, 0.1 / steps)
            diffuse(grid, IJK, b, dz, gap, a, 0.1 / steps)
        program.run(steps)
        return abs(a.gather() - exact(grid.coordinates(IJK)[2], 0.2)).max()

    orders = -np.diff(np.log2([error(n) for n in (32, 64, 128)]))
    np.testing.assert_allclose(orders, 2, atol=0.1)
