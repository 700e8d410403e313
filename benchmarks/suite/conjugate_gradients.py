"""The loop of examples/poisson.py: recorded, as plain calls, and in SciPy with a CSR matrix."""

import runpy
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg

from stencil_dsl import IJK, Bounded, Field, Indices, Periodic, record
from suite.timing import race

EXAMPLE = Path(__file__).parents[2] / "examples" / "poisson.py"


def matrix_of(size: int) -> sparse.csr_matrix:
    def line(corners: dict[tuple[int, int], float]) -> sparse.lil_matrix:
        own = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (size, size), "lil")
        for place, value in corners.items():
            own[place] += value
        return own

    around, walled = line({(0, -1): -1, (-1, 0): -1}), line({(0, 0): 1, (-1, -1): 1})
    return sparse.kronsum(sparse.kronsum(walled, around), around, "csr")


def measure(size: int, iterations: int, seconds: float) -> dict[str, float]:
    """Seconds for each iteration, with everyone's start from zero shared out among them."""
    f = Field(Indices.regular(*[Periodic(size, halo=1)] * 2, Bounded(size, ghosts=1)), IJK)
    f.set(values := np.random.default_rng(0).standard_normal(f.shape))
    solver, matrix = runpy.run_path(str(EXAMPLE))["ConjugateGradients"](f), matrix_of(size)
    with record() as program:
        solver.converge(0.0, iterations)
    calls = {
        "program": lambda: (solver.reset(), program.run()),
        "plain calls": lambda: (solver.reset(), solver.converge(0.0, iterations)),
        "scipy": lambda: cg(matrix, values.ravel(), rtol=0.0, maxiter=iterations)[0],
    }
    calls["plain calls"]()
    wanted = solver.u.gather()
    calls["program"]()
    assert solver.u.gather().tobytes() == wanted.tobytes()
    np.testing.assert_allclose(calls["scipy"](), wanted.ravel(), atol=1e-6 * abs(wanted).max())
    times = race(calls, seconds)
    return {who: time / iterations for who, time in times.items()}
