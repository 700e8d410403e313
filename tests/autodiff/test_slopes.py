"""The slope of each function against mpmath's, and the rules at kinks."""

import math
import operator

import mpmath
import numpy as np
import pytest

from stencil_backends.compiler.operations import OPERATIONS
from stencil_backends.contract.vocabulary import BINARY_MATH, UNARY_MATH
from stencil_dsl import (
    IJK,
    Bounded,
    Field,
    Indices,
    Parameter,
    function_from_source,
    record,
    stencil,
)
from stencil_dsl.autodiff import Differentiable

INF = math.inf
STEPS = {"floor", "ceil", "trunc", "round", "round_away_from_zero", "isfinite", "isinf", "isnan"}
SMOOTH = {
    **{f"{name}(a)": (0.1, 0.6, 0.97) for name in UNARY_MATH - STEPS - {"abs", "acosh", "gamma"}},
    **{f"{name}(a, b)": (-2.0, 0.3, 40.0) for name in BINARY_MATH},
    **{f"a ** {power}": (0.2, 1.0, 7.0) for power in (2, 3, 4, 5, 0.5, 0.3, -1, -2.5, "b")},
    **{
        "acosh(a)": (1.01, 2.0, 1e6),
        "gamma(a)": (-2.3, 0.01, 30.5),
        "-a / b * (a - b)": (-1, 2, 9),
    },
}
NAMES = {**vars(mpmath), "log2": lambda a: mpmath.log(a, 2)}


def slopes_of(formulas, a, b):
    """For each formula and point, by `a` and by `b`. Both modes must agree."""
    kind = f"Field[IJK, (float, ({len(formulas)},))]"
    source = (
        f"def f(a: {kind}, b: {kind}, out: {kind}):\n    with computation(PARALLEL), interval(...):"
    )
    lines = (
        f"\n        out[0, 0, 0][{n}] = (lambda a, b: {text})(a[0, 0, 0][{n}], b[0, 0, 0][{n}])"
        for n, text in enumerate(formulas)
    )
    values = [np.array(each, float).T[:, None, None, :] for each in np.broadcast_arrays(a, b)]
    grid = Indices.regular(Bounded(len(values[0])))
    fields = [Field(grid, IJK, data_dims=(len(formulas),)) for _ in range(3)]
    with record() as program:
        stencil(function_from_source(source + "".join(lines)))(grid, IJK, *fields)
    f, ones = Differentiable(program, fields[:2], fields[2:]), np.ones_like(values[0])
    backwards = f.vjp(*values)[1](ones)
    forwards = [f.jvp(values, tangents)[1][0] for tangents in ([ones, None], [None, ones])]
    np.testing.assert_allclose(forwards, backwards, rtol=1e-14)
    return [each[:, 0, 0].T for each in backwards]


def test_every_function_is_in_the_table():
    assert set(OPERATIONS) >= UNARY_MATH | BINARY_MATH


def test_smooth_functions():
    others = (0.7, 1.5, -3.0)
    found = slopes_of(list(SMOOTH), list(SMOOTH.values()), others)
    for (text, points), *own in zip(SMOOTH.items(), *found, strict=True):
        exact = eval(f"lambda a, b: {text}", NAMES)
        with mpmath.workdps(40):
            wanted = [
                [
                    float(mpmath.diff(exact, point, order))
                    for point in zip(points, others, strict=True)
                ]
                for order in ((1, 0), (0, 1))
            ]
        np.testing.assert_allclose(own, wanted, rtol=2e-14, atol=1e-30, err_msg=text)


KINKS = [
    ("min(a, b)", 1, 1, 1, 0),
    ("max(a, b)", 1, 1, 1, 0),
    ("max(a, b)", 1, 2, 0, 1),
    ("abs(a) + abs(b)", 0, -2, 0, -1),
    ("a if a > b else 3 * b", 1, 1, 0, 3),
    ("a % b", 7.5, 2, 1, -3),
    ("a // b + floor(a) + round(b) + int(a)", 7.5, 2, 0, 0),
    ("(a and b) + 2 * (a or b)", 0, 3, 1, 2),
    ("sqrt(a)", 0, 1, INF, 0),
    ("sqrt(a * a + b * b)", 0, 0, 0, 0),
    ("hypot(a, b)", 0, 0, 0, 0),
    ("hypot(a, b)", 3e200, -4e200, 0.6, -0.8),
    ("atan2(a, b)", 0, 0, 0, 0),
    ("atan2(a, b)", 3e200, -4e200, -1.6e-201, -1.2e-201),
    ("atan2(a, b)", 3e-200, -4e-200, -1.6e199, -1.2e199),
    ("a / b", 2e200, 4e200, 2.5e-201, -1.25e-201),
    ("log(a) if a > 0 else b", -1, 1, 0, 1),
    ("a ** b", 0, 2, 0, 0),
    ("a ** b", 0, 0, 0, -INF),
    ("a ** b", -2, 3, 12, math.nan),
    ("a * b", 2, INF, INF, 2),
]


def test_kinks_and_infinite_slopes():
    formulas, a, b, *wanted = zip(*KINKS, strict=True)
    found = slopes_of(formulas, np.c_[a,], np.c_[b,])
    np.testing.assert_allclose(np.array(found)[..., 0], wanted, rtol=1e-15)


def test_the_slope_of_a_subnormal_gamma():
    """The value is mpmath's."""
    found = slopes_of(["b * gamma(a)"], np.array([[-170.86894903251107]]), np.ones((1, 1)))
    np.testing.assert_allclose(found[0], 2.54568774446144e-308, rtol=1e-12)


@pytest.mark.parametrize(
    ("function", "point", "wanted"),
    [
        (lambda a, b: a * b - a / b + (+a) - (-b), (3, 2), (2.5, 4.75)),
        (operator.pow, (2, 3), (12, 8 * math.log(2))),
        (lambda a, b: a**2 + 2**b, (-3, 1), (-6, 2 * math.log(2))),
        (lambda a, b: np.exp(a) + np.log(b), (1, 4), (math.e, 0.25)),
        (lambda a, b: np.sin(a) * np.cos(b), (0, 1), (math.cos(1), 0)),
        (lambda a, b: np.minimum(a, b) + 2 * np.maximum(b, a), (1, 1), (1, 2)),
        (lambda a, b: abs(a) + abs(b), (0, -1), (0, -1)),
        (lambda a, b: a % b + a // b + (a > b) * b, (7.5, 2), (1, -2)),
        (lambda a, b: np.sqrt(a * a) + np.sqrt(b), (0, 4), (0, 0.25)),
    ],
)
def test_the_scalars_of_a_program(function, point, wanted):
    a, b = Parameter(1.0), Parameter(1.0)
    with record() as program:
        result = function(a, b)
    f = Differentiable(program, [a, b], [result])
    assert f.vjp(*point)[1](1) == pytest.approx(wanted, rel=1e-15)
    assert [f.jvp(point, each)[1][0] for each in ((1, 0), (0, 1))] == pytest.approx(
        wanted, rel=1e-15
    )
