import numpy as np
import pytest

from stencil_dsl import (
    IJK,
    PARALLEL,
    Bounded,
    Field,
    Indices,
    Neumann,
    Parameter,
    Periodic,
    computation,
    dot,
    interval,
    record,
    stencil,
    tanh,
)
from stencil_dsl.autodiff import Differentiable


def burn(q: Field[float], out: Field[float], rate: float):
    with computation(PARALLEL), interval(...):
        out = q + rate * tanh(q[1, 0, 0] * q[0, 0, 1] - q)


@pytest.fixture(scope="module")
def f():
    """From a field and a rate, to the field, a cost and a count."""
    grid = Indices.regular(Periodic(3), k=Bounded(2, ghosts=1))
    a, b = (Field(grid, IJK, boundary={"top": Neumann(0)}) for _ in range(2))
    rate, cost, count, call = Parameter(0.0), Parameter(0.0), Parameter(0), stencil(burn)
    with record() as program:
        call(grid, IJK, a, b, rate)
        call(grid, IJK, b, a, rate)
        cost.set(cost + dot(a, b))
        count.set(count + 1)
    return Differentiable(program, [a, rate], [a, cost, count], steps=3)


@pytest.fixture
def start():
    return np.random.default_rng(0).random((3, 1, 2))
