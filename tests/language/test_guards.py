"""A read under a condition on K needs only the levels on which the condition lets it matter."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal as same

from gtscript_calls import native
from kernel_runs import X, captured
from stencil_backends.gt4py_bridge.backends.gtscript import write_gtscript
from stencil_dsl import (
    BACKWARD,
    FORWARD,
    IJK,
    PARALLEL,
    Bounded,
    Field,
    I,
    Indices,
    J,
    K,
    StencilWarning,
    computation,
    function_from_source,
    interval,
    record,
    stencil,
)

pytestmark = pytest.mark.filterwarnings("error::stencil_dsl.StencilWarning")
GRID = Indices.regular(*map(Bounded, X.shape))
LEVELS = np.arange(4)
BELOW, ABOVE = np.roll(X, 1, 2), np.roll(X, -1, 2)


def rise(x):
    step = x - x[0, 0, -1]
    return step * step


def built(body, backend=None):
    lines = "".join(f"        {line}\n" for line in body.split("\n"))
    head = "def f(a: Field[float], out: Field[float]):\n"
    head += "    with computation(PARALLEL), interval(...):\n"
    return stencil(function_from_source(head + lines, rise=rise, NZ=4), backend)


CASES = {
    "if K > 0:\n    out = a[0, 0, -1]": BELOW * (LEVELS > 0),
    "if K == 0:\n    out = a\nelif K == NZ - 1:\n    out = 1\nelif K < NZ:\n"
    "    out = a[0, 0, 1] - a[0, 0, -1]": np.select(
        [LEVELS == 0, LEVELS == 3], [X, 1], ABOVE - BELOW
    ),
    "if K == 1 or K == 0:\n    out = 0\nelse:\n    out = a[0, 0, -2]": np.roll(X, 2, 2)
    * (LEVELS > 1),
    "out = 1 if K >= 1 and a[0, 0, -1] > 0 else 0": (BELOW > 0) & (LEVELS > 0),
    "out = 1 if (a[0, 0, 1] > 0) & (K + 1 < NZ) else 0": (ABOVE > 0) & (LEVELS < 3),
    "out = rise(a) if K != 0 else 0": (X - BELOW) ** 2 * (LEVELS > 0),
    "inside = K > 0.5\nif inside:\n    out = a[0, 0, -1]": BELOW * (LEVELS > 0),
    "out = a[0, 0, -1] if K % 2 == 1 else 0": BELOW * (LEVELS % 2),
    "out = (0 if K != 0 else rise(a)) if K > 0 else a": X * (LEVELS == 0),
    "for n in range(3):\n    if K >= n:\n        out += a[0, 0, -n]": sum(
        np.roll(X, n, 2) * (n <= LEVELS) for n in range(3)
    ),
}


@pytest.mark.parametrize("backend", ["native:cpu", "numpy", "debug"])
@pytest.mark.parametrize("body", CASES)
def test_it_needs_no_ghosts(body, backend):
    out = np.zeros(X.shape, order="F")
    built(body, backend)(GRID, IJK, np.asfortranarray(X), out)
    same(out, CASES[body])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("levels", [1, 2, 37])
def test_the_kernel_does_not_reach_past_the_array(order, levels):
    """Not even for a value that it does not use."""
    body = "out = (a[0, 0, -60000] if K >= 60000 else 0) + (a[0, 0, -1] if K > 0 else a)"
    a = np.array(np.random.default_rng(0).random((40, 30, levels)), order=order)
    out = np.zeros_like(a)
    built(body)(Indices.regular(*map(Bounded, a.shape)), IJK, a, out)
    same(out, a[:, :, np.maximum(np.arange(levels) - 1, 0)])


@pytest.mark.parametrize(
    "body",
    [
        "if K > 0:\n    out = a[0, 0, -2]",
        "if K > 0 or a > 0:\n    out = a[0, 0, -1]",
        "if K > 0:\n    out = 1\nelse:\n    out = a[0, 0, -1]",
        "if K < 1 or K > 2:\n    out = a[0, 0, 1]",
        "t = a[0, 0, -1]\nout = t\nif K > 0:\n    out = 2 * t",
        "m = K > 0\nm = m or a > 0\nif m:\n    out = a[0, 0, -1]",
        "if K > 9:\n    out = a[1, 0, 0]",
    ],
)
def test_a_condition_that_does_not_keep_it_inside_is_no_excuse(body):
    with pytest.raises(ValueError, match="reads 'a' 1 point"):
        built(body)(GRID, IJK, X, np.zeros(X.shape))


def test_sweeps_start_under_a_condition_without_a_warning():
    @stencil
    def totals(a: Field[float], out: Field[float]):
        with computation(FORWARD), interval(...):
            up = a + up[0, 0, -1] if K > 0 else a  # noqa: F821
        with computation(BACKWARD), interval(...):
            out = up
            if K < 3:
                out += out[0, 0, 1]

    a, out = Field(GRID, IJK), Field(GRID, IJK)
    a.set(X)
    with record() as program:
        totals(GRID, IJK, a, out)
    program.run(2)
    same(out.gather(), np.cumsum(np.cumsum(X, 2)[..., ::-1], 2)[..., ::-1])


def test_faces_read_the_cells_between_the_walls():
    body = "if 0 < K < NZ:\n    out = a[0, 0, 1] - a"
    a, out = Field(GRID, IJK), Field(GRID, (I, J, K - 1 / 2))
    a.set(X)
    built(body)(GRID, (I, J, K - 1 / 2), a, out)
    same(out.gather(), np.diff(X, axis=2, prepend=X[..., :1], append=X[..., -1:]))


def test_gt4py_infers_a_domain_as_if_no_condition_counted():
    @native(externals={"OFF": False})
    def copy(a: Field[float], b: Field[float], out: Field[float]):
        from __externals__ import OFF

        with computation(PARALLEL), interval(...):
            out = a[0, 0, 1] if K < 2 else a
            if OFF:
                out = a[1, 0, 0] + b[0, 1, 0]

    a, out = np.asfortranarray(X), np.zeros(X.shape, order="F")
    copy(a, a, out)
    same(np.argwhere(out).max(axis=0) + 1, [5, 2, 3])
    assert copy.field_info["a"].boundary.upper_indices == (1, 0, 1)


@pytest.mark.parametrize("backend", ["native:cpu", "numpy"])
def test_it_counts_for_a_temporary_that_a_later_computation_reads_on_another_level(backend):
    @stencil(backend=backend)
    def lagged(a: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            step = a[0, 0, 1] - a
        with computation(PARALLEL), interval(...):
            out = step[0, 0, -1] if 0 < K < 4 else 0.0

    out = np.zeros(X.shape, order="F")
    lagged(GRID, IJK, np.asfortranarray(X), out)
    same(out, (X - BELOW) * (LEVELS > 0))


@pytest.mark.parametrize("backend", ["native:cpu", "numpy"])
def test_it_counts_in_a_branch_that_vertical_extents_take_apart(backend):
    @stencil(backend=backend, vertical_extents=True)
    def curve(a: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(1, None):
            if a > 1e9:
                out = 1.0
            elif K >= 3:
                out = 2.0
            else:
                step = 2.0 * a
                out = a[0, 0, 1] - step[0, 0, -1]

    out = np.zeros(X.shape, order="F")
    with pytest.warns(StencilWarning, match="'step' may be read"):
        curve(GRID, IJK, np.asfortranarray(X), out)
    same(out, np.select([LEVELS == 0, LEVELS == 3], [0, 2], ABOVE - 2 * BELOW))


def test_gt4py_gets_no_computed_offset_for_a_read_that_has_no_condition():
    def top(a: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(-1, None):
            out = a[0, 0, -1]

    assert "out = a[0, 0, -1]" in write_gtscript(captured(top)).source
