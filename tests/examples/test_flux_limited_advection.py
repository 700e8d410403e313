"""The advection example agrees with NumPy, conserves mass, and its limiters make no extremes."""

import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/flux_limited_advection.py"))
SIZE = 60


def go_around(name, courant):
    return EXAMPLE["go_around"](EXAMPLE["make_advection"](EXAMPLE["LIMITERS"][name]), SIZE, courant)


@pytest.mark.parametrize("name", EXAMPLE["LIMITERS"])
@pytest.mark.parametrize("courant", [0.5, -0.5])
def test_mass_and_extremes(name, courant):
    before, after = go_around(name, courant)
    assert after.sum() == pytest.approx(before.sum(), rel=1e-13)
    is_bounded = after.min() >= before.min() - 1e-14 and after.max() <= before.max() + 1e-14
    assert is_bounded == (name != "Lax-Wendroff")


def test_the_limiter_from_sympy_is_van_albadas():
    q, after = go_around("van Albada (SymPy)", 0.5)
    for _ in range(2 * SIZE):
        a, b = q - np.roll(q, 1), np.roll(q, -1) - q
        slope = np.where(a * b > 0, a * b * (a + b), 0) / (a * a + b * b + 1e-300)
        upper = q + 0.25 * slope
        q = q - 0.5 * (upper - np.roll(upper, 1))
    np.testing.assert_allclose(after, q, atol=1e-12)
