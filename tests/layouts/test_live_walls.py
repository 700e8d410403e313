"""Walls whose values change, and `Robin`."""

import copy
import functools
import pickle
import random

import numpy as np
import pytest

from random_grids import SIDES, lines_of, random_space, random_topology
from stencil_dsl import (
    FORWARD,
    IJ,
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
    Parameter,
    Periodic,
    Robin,
    StencilWarning,
    computation,
    interval,
    record,
    stencil,
    update_periodic_layers,
)

FACES = np.array([0, 1, 3, 7.0])
GRID = Indices.regular(Periodic(2, halo=1), Flat(), Bounded(3, ghosts=2, faces=FACES))
KINDS = Dirichlet, Neumann, functools.partial(Robin, 0.3, 1.7), functools.partial(Robin, 2, 0)


def keep(q: Field[float]):
    with computation(PARALLEL), interval(...):
        q = q


@pytest.mark.parametrize("backend", ["native:cpu", "numpy"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_live_value_gives_the_bits_of_a_fixed_one(dtype, backend):
    rng, values = random.Random(0), np.random.default_rng(0)
    rewrite = stencil(keep, backend, dtypes={float: dtype})
    for _ in range(60):
        grid, space = Indices.regular(*random_topology(rng)), random_space(rng, 3)
        live, fixed, later = {}, {}, []
        for n, line in enumerate(lines_of(grid.topology, space)):
            for side in SIDES[line.name] if line.kind is Bounded else ():
                plane = Field(grid, space[:n] + space[n + 1 :], dtype=rng.choice([dtype, float]))
                given, kind = rng.choice([Parameter(0.0), plane]), rng.choice(KINDS)
                value = values.random(plane.shape).astype(plane.dtype) if given is plane else 0.1
                live[side], fixed[side] = kind(given, live=given is plane), kind(value)
                later.append((given, value))
        ours, theirs = (Field(grid, space, dtype=dtype, boundary=own) for own in (live, fixed))
        for given, value in later:
            given.set(value)
        for refresh in (update_periodic_layers, lambda g, q: rewrite(g, q.index_space, q)):
            ours.data[...] = theirs.data[...] = values.random(ours.data.shape)
            refresh(grid, ours), refresh(grid, theirs)
            assert ours.data.tobytes() == theirs.data.tobytes()


@pytest.mark.parametrize("space", [IJK, (I, J, K - 1 / 2)])
def test_robin_holds_for_each_ghost_and_its_mirror_point(space):
    q = Field(GRID, space, boundary={"bottom": Robin(2, -3, 5), "top": Robin(-0.5, 4, 1)})
    q.set(lambda x, y, z: z**2)
    column, on_faces = q.data[1, 0], K not in space
    z = FACES if on_faces else FACES[:-1] + np.diff(FACES) / 2
    for (a, b, value), wall, order in [((2, -3, 5), 0, 1), ((-0.5, 4, 1), 7, -1)]:
        for depth in range(2):
            ghost, inside = column[::order][[1 - depth, 2 + depth + on_faces]]
            slope = (ghost - inside) / (2 * (wall - z[::order][depth + on_faces]))
            level = column[::order][2] if on_faces else (ghost + inside) / 2
            assert a * level + b * slope == pytest.approx(value)


def test_robin_without_a_derivative_sets_the_walls_faces():
    q = Field(GRID, (I, J, K - 1 / 2), boundary={"top": Robin(2, 0, 6)})
    assert q.data[1, 0, -3:].tolist() == [3, 6, 6]


def test_a_stencil_computes_a_flux_and_a_deferred_refresh_keeps_its_value():
    @stencil
    def surface(flux: Field[IJ, float], value: float):
        with computation(FORWARD), interval(0, 1):
            flux = value

    flux, top = Field(GRID, (I, J)), Parameter(0.0)
    q = Field(GRID, IJK, boundary={"bottom": Neumann(flux, live=True), "top": Dirichlet(top)})
    with record() as program:
        top.set(top + 1)
        surface(GRID, IJK, flux, top)
        stencil(keep)(GRID, IJK, q)
        top.set(top + 10)
        surface(GRID, IJK, flux, 99.0)
    program.run(3)
    assert q.data[0, 0].tolist() == [-23 * 4, -23, 0, 0, 0, 46, 46]


def test_after_an_error_a_wall_has_the_value_of_its_last_refresh():
    top, left = Parameter(0.0), Parameter(3)
    q = Field(GRID, (I, J, K - 1 / 2), boundary={"top": Dirichlet(top)})
    with record() as program:
        stencil(keep)(GRID, q.index_space, q)
        left -= 1
        _ = 1 / left
        top += 10
        stencil(keep)(GRID, q.index_space, q)
        top += 100
    with pytest.raises(ZeroDivisionError):
        program.run(9)
    assert q.data[0, 0, -3:].tolist() == [220, 440, 440]


def test_what_is_not_live_is_copied():
    flux, top = Field(GRID, (I, J)), Parameter(2.0)
    flux.set(1.0)
    with pytest.warns(StencilWarning, match="will not follow"):
        q = Field(GRID, IJK, boundary={"bottom": Neumann(flux), "top": Dirichlet(top / 2)})
    flux.set(9.0), top.set(9.0)
    update_periodic_layers(GRID, q)
    assert q.data[0, 0].tolist() == [-4, -1, 0, 0, 0, 2, 2]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_live_values_are_copied_with_their_fields(clone):
    flux, top = Field(GRID, (I, J)), Parameter(0.0)
    q = Field(GRID, IJK, boundary={"bottom": Neumann(flux, live=True), "top": Robin(1, 0, top)})
    twin, twin_flux, twin_top = clone((q, flux, top))
    twin_flux.set(1.0), twin_top.set(2.0)
    assert not twin.data.any()
    for field in (twin, q):
        update_periodic_layers(GRID, field)
    assert twin.data[0, 0].tolist() == [-4, -1, 0, 0, 0, 4, 4] and not q.data.any()


@pytest.mark.parametrize(
    ("make", "error", "text"),
    [
        (lambda: Neumann(Field(GRID, IJK), live=True), ValueError, r"Field\(indices, \(I, J\)\)"),
        (lambda: Neumann(Field(GRID, (I - 1 / 2, J)), live=True), ValueError, "wall's own axes"),
        (lambda: Neumann(Field(GRID, (I, J), dtype=int), live=True), ValueError, "float64"),
        (lambda: Neumann(np.ones((2, 1)), live=True), TypeError, "a Field or a Parameter"),
        (lambda: Dirichlet(Parameter("hot")), TypeError, "'bottom'"),
        (lambda: Robin(0, 0, 1), ValueError, "singular"),
        (lambda: Robin(2, 1, 0), ValueError, "singular.*sign"),
        (lambda: Robin(Parameter(1.0), 1, 0), TypeError, "Only its value"),
    ],
)
def test_mistakes(make, error, text):
    with pytest.raises(error, match=text):
        Field(GRID, IJK, boundary={"bottom": make()})
