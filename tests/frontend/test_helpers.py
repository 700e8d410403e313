"""Anything that is written in GTScript's subset can be a helper."""

import dataclasses
import functools
import math

import numpy as np
import pytest
import sympy
from gt4py.cartesian import gtscript
from numpy.testing import assert_allclose, assert_array_equal

import stencil_dsl
from kernel_runs import X, run, shifted, through
from stencil_dsl import (
    FORWARD,
    PARALLEL,
    Field,
    I,
    K,
    computation,
    exp,
    function_from_source,
    horizontal,
    interval,
    region,
    stencil,
)

F = Field[float]
on_both = pytest.mark.parametrize("backend", ["native:cpu", "numpy"])


def affine(x, scale=2.0, *, shift=0.0):
    return scale * x + shift


@gtscript.function
def decorated(x):
    return affine(x, shift=1.0)


def twice(f, x):
    return f(f(x))


@dataclasses.dataclass
class Then:
    first: object
    second: object

    def __call__(self, x):
        return self.second(self.first(x))


class Gas:
    R = 2.0

    def __init__(self, cp):
        self.cp = cp
        self.__offset = 0.5

    @property
    def cv(self):
        return self.cp - self.R

    def energy(self, t):
        return self.cv * t + self.__offset + self.zero(t)

    @staticmethod
    def zero(t):
        return 0.0 * t


def doubling(helper):
    @functools.wraps(helper)
    def wrapper(*args, **kwargs):
        return 2.0 * helper(*args, **kwargs)

    return wrapper


@on_both
def test_every_kind_of_helper_gives_what_python_gives(backend):
    up, down = (lambda x: x + 1.0), (lambda x: x - 3.0)
    bound = functools.partial(affine, scale=-1.5, shift=0.25)
    nested = Then(Then(up, bound), Then(Gas(7.0).energy, down))
    wrapped, gas = doubling(affine), Gas(3.0)

    def everything(x):
        y = decorated(x) + twice(down, x) + twice(lambda v: v * x, x) + nested(x)
        return y + wrapped(x, 3.0, shift=1.0) + gas.energy(x) + doubled_exp(x)

    doubled_exp = doubling(exp)
    assert_allclose(through(everything, backend), everything(X), rtol=1e-13)


@on_both
def test_math_and_numpy_mean_gtscripts_own(backend):
    log = np.log10

    def formula(x):
        y = math.exp(x) + np.sqrt(np.abs(x)) * np.pi + np.arctan(x) + log(x * x) + math.e
        y += np.clip(x, None, 1.0) + np.clip(x, 0, None)
        return y + np.where(x > 0, np.clip(x, 0.5, 1), np.sign(x)) + max(x, 0, -x * x + 1)

    assert_allclose(through(formula, backend), np.vectorize(formula)(X), rtol=1e-13)


@on_both
def test_a_helper_may_return_from_branches(backend):
    def limiter(r):
        if r <= 0:
            return 0, 1
        if r < 1:
            half = r / 2
            if half < 0.25:
                return half, r
        return r * r, -r

    def both(x):
        first, second = limiter(x)
        return first + 10 * second

    assert_array_equal(through(both, backend), np.vectorize(both, [float])(X))


@on_both
def test_constants_keep_their_bits(backend):
    zero, base, tenth = -0.0, -2.0, np.float32(0.1)

    def special(x):
        if x > 1:
            return math.inf
        if x > 0:
            return 1 / (zero * x)
        return base**2 * tenth + 1 / 3 if x > -1 else float("nan")

    expected = np.select(
        [X > 1, X > 0, X > -1], [np.inf, -np.inf, 4 * float(tenth) + 1 / 3], np.nan
    )
    assert_array_equal(through(special, backend), expected)


@on_both
@pytest.mark.parametrize("modules", ["numpy", "math"])
def test_functions_from_sympy(backend, modules):
    r = sympy.Symbol("r")
    formula = sympy.Piecewise(
        (sympy.Max(r, sympy.Min(2 * r, 1), sympy.Rational(1, 3)), (r > 0) & (r < 1)),
        (sympy.sqrt(2) * sympy.exp(-(r**2)) * sympy.sign(r), r < -1),
        (sympy.Abs(r) ** sympy.Rational(3, 2) * sympy.pi + sympy.Heaviside(r), True),
    )
    helper = sympy.lambdify(r, formula, modules, cse=modules == "math")
    expected = np.vectorize(lambda x: float(formula.subs(r, x)))(X[:, :1, :2])
    assert_allclose(through(helper, backend)[:, :1, :2], expected, rtol=1e-13)


def test_functions_from_text():
    square = function_from_source("lambda x: c * x * x", c=3.0)
    definition = function_from_source(
        """
        def relax(a: Field[float], out: Field[float]):
            with computation(PARALLEL), interval(...):
                out = square(a) + sqrt(math.pi)
        """.replace("\n", "\r\n"),
        square=square,
    )
    assert_allclose(run(stencil(definition)), 3 * X * X + math.sqrt(math.pi), rtol=1e-15)


def test_a_helper_changes_only_its_own_copies():
    def bump(x):
        x += 1.0
        t = x * 2.0
        return t

    def swapped(p, q):
        return q, p

    @stencil
    def keep(a: F, out: F):
        with computation(PARALLEL), interval(...):
            t = a
            u = bump(t) + bump(1)
            t, u = swapped(t, u)
            out = t * 100.0 + u

    assert_array_equal(run(keep), ((X + 1) * 2 + 4) * 100 + X)


@pytest.mark.parametrize("mark", [gtscript.function, stencil_dsl.function])
def test_a_marked_helper_updates_its_callers_variable_as_in_gt4py(mark):
    @mark
    def scale(x, old):
        x *= 2.0
        return old

    @stencil
    def update(a: F, out: F):
        with computation(PARALLEL), interval(...):
            t = a
            before = affine(t) + scale(t, t[0, 0, 0]) + scale(t[0, 0, 0], 0.0)
            out = 100.0 * t + before

    assert_array_equal(run(update), 100 * (2 * X) + 3 * X)


def ddx(x):
    return x[1, 0, 0] - x


def second_difference(x):
    slope = ddx(x)
    return slope - slope[-1, 0, 0]


def along(x, axis):
    return x[axis + 1] - x


@on_both
def test_an_argument_read_at_an_offset_is_its_expression_there(backend):
    @stencil(backend)
    def anywhere(a: F, out: F):
        with computation(PARALLEL), interval(...):
            out = along(a * a, K) + ddx(a[0, 1, 0])
            if a > 0:
                out += second_difference(a * 2)
            elif ddx(a * 3) > 0:
                out += 100.0
            with horizontal(region[I[0], :]):
                out += ddx(a * 5)
        with computation(FORWARD), interval(...):
            out += along(a + 1.0, K)

    dx = shifted(X, i=1) - X
    expected = shifted(X * X, k=1) - X * X + shifted(dx, j=1) + shifted(X, k=1) - X
    expected += np.where(X > 0, 2 * (dx - shifted(dx, i=-1)), 100.0 * (dx > 0))
    expected[0] += 5 * dx[0]
    assert_allclose(run(anywhere), expected, rtol=0, atol=1e-12)


def test_a_result_may_replace_the_temporary_that_it_reads_at_an_offset():
    @stencil
    def again(a: F, out: F):
        with computation(PARALLEL), interval(...):
            t = a
            t = ddx(t) + 1.0
            out = t

    assert_array_equal(run(again), shifted(X, i=1) - X + 1)


def test_a_loop_in_a_branch_that_is_not_taken_does_not_run():
    def doublings(x):
        n = 0
        while x < 100:
            x, n = 2 * x, n + 1
        return n

    def guarded(x):
        return (doublings(x) if x > 0 else -1) + (x > 0 and doublings(x) > 6)

    assert_array_equal(through(guarded), np.vectorize(guarded)(X))


def test_none_and_text_select_code():
    def scheme(x, kind="upwind", weight=None):
        if weight is None:
            weight = 0.5
        if kind == "upwind":
            return weight * x
        return weight * x[1, 0, 0]

    def both(x):
        return scheme(x) + scheme(x, "downwind", x)

    assert_array_equal(through(both), 0.5 * X + X * shifted(X, i=1))


def test_and_and_or_give_one_of_their_operands():
    def scaled(x, scale=None):
        return x * (scale or 2.0)

    def formula(x):
        y = scaled(x) + scaled(x, 3.0) + scaled(x, 0) + (x > 0 and 2.5) + (max(x, 0.0) or 7)
        return y + np.logical_and(x, 2.0) + np.logical_or(x, 2.0)

    assert_array_equal(through(formula), np.vectorize(formula)(X))


@on_both
def test_a_number_may_be_part_of_a_condition(backend):
    scheme, flag = 2, 1

    def formula(x):
        inside = x > 0 and flag
        if (x > 1 and scheme) or (scheme > 1 and x < -1 and scheme):
            return 5.0
        return 1.0 if inside else 0.0

    assert_array_equal(through(formula, backend), np.vectorize(formula)(X))


@on_both
def test_a_constant_power_does_not_wrap(backend):
    assert_array_equal(through(lambda x: x * 6.022 * 10**23, backend), X * 6.022 * 10**23)


def test_names_may_be_those_in_the_code_that_gt4py_generates():
    @stencil("numpy")
    def sweep(a: Field[float], out: Field[float], k: float, lk: float, exec_info: float):
        with computation(FORWARD), interval(...):
            out = a * k + lk + exec_info

    assert_array_equal(run(sweep, k=0.5, lk=2.0, exec_info=3.0), X * 0.5 + 2.0 + 3.0)


def test_a_long_sum():
    terms = " + ".join(f"x * {n}.0" for n in range(700))
    assert_array_equal(
        through(function_from_source(f"lambda x: {terms}")), sum(X * n for n in range(700))
    )


def test_words_work_in_python_and_hide_no_builtin():
    assert stencil_dsl.erf(0.5) == math.erf(0.5)
    assert stencil_dsl.round_away_from_zero(np.array([-2.5, 0.4, 2.5])).tolist() == [-3, 0, 3]
    assert not set(stencil_dsl.__all__) & set(__builtins__)
    with pytest.raises(RuntimeError, match="@stencil"):
        computation(PARALLEL)
