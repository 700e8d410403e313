"""What a solver refuses."""

import numpy as np
import pytest

from stencil_dsl import (
    IJ,
    IJK,
    Bounded,
    Dirichlet,
    Field,
    I,
    Indices,
    J,
    K,
    Neumann,
    Parameter,
    Periodic,
    Robin,
)
from stencil_dsl.solvers import PoissonSolver

GRID = Indices.regular(Periodic(4), Bounded(3, ghosts=1), Bounded(2, ghosts=1))
STRETCHED = Bounded(2, faces=[0, 1, 3])
SHAPE = GRID.index_spaces[IJK].shape


@pytest.mark.parametrize(
    ("grid", "options", "error", "text"),
    [
        (Indices({}, {}), {}, TypeError, "Indices.regular"),
        (Indices.regular(STRETCHED, Periodic(2), STRETCHED), {}, ValueError, "has I and K. Give"),
        (GRID, {"dtype": int}, TypeError, "Use float32 or float64"),
        (GRID, {"dtype": np.complex128}, TypeError, "Use float32 or float64"),
        (GRID, {"backend": "fast"}, ValueError, "'backend'"),
        (GRID, {"boundary": Dirichlet(0)}, TypeError, "must map sides"),
        (GRID, {"boundary": {"up": Dirichlet(0)}}, ValueError, "the sides are"),
        (GRID, {"boundary": {"west": Dirichlet(0)}}, ValueError, "no wall"),
        (GRID, {"boundary": {"top": 0}}, TypeError, "'top' condition of PoissonSolver"),
        (GRID, {"boundary": {"top": Dirichlet(1)}}, ValueError, "into 'rhs'"),
        (GRID, {"boundary": {"top": Neumann(np.nan)}}, ValueError, "into 'rhs'"),
        (GRID, {"boundary": {"top": Neumann(np.eye(4, 3))}}, ValueError, "into 'rhs'"),
    ],
)
def test_of_its_arguments(grid, options, error, text):
    with pytest.raises(error, match=text):
        PoissonSolver(grid, **options)


def refused(rhs, out, error, text):
    solver = PoissonSolver(GRID, boundary={"top": Dirichlet(0)})
    fields = [each for each in (rhs, out) if isinstance(each, Field)]
    before = [field.data.copy() for field in fields]
    with pytest.raises(error, match=text):
        solver.solve(rhs, out)
    assert all((field.data == old).all() for field, old in zip(fields, before, strict=True))


def good():
    return Field(GRID, IJK, np.random.default_rng(0).random(SHAPE))


@pytest.mark.parametrize(
    ("make", "error", "text"),
    [
        (lambda: np.zeros(SHAPE), TypeError, "must be a Field"),
        (lambda: Field(GRID, (I, J, K - 1 / 2), name="w"), ValueError, "Field 'w', is on .*1/2"),
        (lambda: Field(GRID, IJ), ValueError, "works on centres"),
        (lambda: Field(Indices.regular(Periodic(4)), IJK), ValueError, "on one grid"),
        (lambda: Field(GRID, IJK, dtype=np.float32), TypeError, "same 'dtype'"),
        (lambda: Field(GRID, IJK, data_dims=(2,)), ValueError, "each component"),
    ],
)
def test_of_either_field(make, error, text):
    refused(make(), good(), error, f"'rhs' .*{text}")
    refused(good(), make(), error, f"'out' .*{text}")


@pytest.mark.parametrize(
    ("side", "condition", "wanted"),
    [
        ("top", Neumann(0), "Dirichlet"),
        ("top", Dirichlet(1), "Dirichlet"),
        ("top", Dirichlet(np.eye(4, 3)), "Dirichlet"),
        ("south", Dirichlet(0), "Neumann"),
        ("bottom", Neumann(-1), "Neumann"),
        ("bottom", Neumann(Parameter(0.0)), "Neumann"),
        ("top", Robin(1, 1, 0), "Dirichlet"),
    ],
)
def test_other_walls_matter_in_out_only(side, condition, wanted):
    walled = Field(GRID, IJK, boundary={side: condition})
    refused(good(), walled, ValueError, rf"at '{side}' .* has {wanted}\(0\)")
    PoissonSolver(GRID).solve(walled, good())


def test_an_out_that_cannot_be_written():
    frozen = np.zeros(SHAPE)
    frozen.flags.writeable = False
    refused(good(), Field(GRID, IJK, frozen), ValueError, "'out' .* read-only")
