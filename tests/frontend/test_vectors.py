"""Assignments of whole vectors and matrices over data dimensions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from kernel_runs import CENTRES, GRID
from stencil_dsl import IJK, PARALLEL, Field, computation, interval, stencil

Vector, Matrix = Field[IJK, (float, (3,))], Field[IJK, (float, (3, 3))]


def norm(u):
    return (u @ u) ** 0.5


def turn(m: Matrix, v: Vector, w: Vector):
    spare: Field[IJK, (float, (3,))] = 1.0
    with computation(PARALLEL), interval(...):
        v = m @ v
        if v.A[0] > 0:
            spare = -(m.T @ v) * v[0, 0, 0][1]
        w = spare / norm(2 * v)


@pytest.mark.parametrize("backend", ["native:cpu", "numpy"])
def test_all_elements_are_read_before_any_is_written(backend):
    rng = np.random.default_rng(1)
    m0, v0 = rng.normal(size=(*GRID.shape, 3, 3)), rng.normal(size=(*GRID.shape, 3))
    m, v, w = (Field(GRID, CENTRES, data_dims=shape) for shape in [(3, 3), (3,), (3,)])
    m.set(m0)
    v.set(v0)
    stencil(turn, backend)(GRID, CENTRES, m, v, w)
    v1 = np.einsum("...ij,...j", m0, v0)
    spare = np.where(v1[..., :1] > 0, -np.einsum("...ji,...j", m0, v1) * v1[..., 1:2], 1.0)
    assert_allclose(np.asarray(v), v1, atol=1e-13)
    assert_allclose(np.asarray(w), spare / np.linalg.norm(2 * v1, axis=-1)[..., None], atol=1e-12)
