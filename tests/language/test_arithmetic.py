"""Arithmetic reads as in Python, in the types that the operands have."""

import math
from decimal import ROUND_HALF_UP, Decimal

import numpy as np
import pytest
from gt4py.cartesian import gtscript
from gt4py.cartesian.gtscript import (
    IJK,
    PARALLEL,
    Field,
    computation,
    float32,
    int32,
    interval,
    isfinite,
    isinf,
    isnan,
    sqrt,
)
from numpy.testing import assert_array_equal as same

from gtscript_calls import Real, Single, Whole, integers, native, noise, row, zeros
from stencil_backends.capture import function_from_source

NAN, INF = math.nan, math.inf


def test_integers_divide_truly_and_their_functions_are_floats():
    @native
    def stencil(a: Whole, b: Whole, ratio: Real, root: Real, inverse: Real):
        with computation(PARALLEL), interval(...):
            third = 1 / 3
            ratio = a / b + third
            root = sqrt(a)
            inverse = b**-2

    a, b, ratio, root, inverse = integers(1, 99), integers(3, 9, 1), zeros(), zeros(), zeros()
    stencil(a, b, ratio, root, inverse)
    same(ratio, a / b + 1 / 3)
    same(root, np.sqrt(a))
    np.testing.assert_allclose(inverse, 1 / b**2, rtol=1e-15)


def test_a_remainder_has_the_sign_of_the_divisor():
    @native
    def stencil(a: Whole, b: Whole, whole: Whole, real: Real):
        with computation(PARALLEL), interval(...):
            whole = a % b
            real = (a * 0.5) % b

    pairs = [(7, 3), (-7, 3), (7, -3), (-7, -3), (6, -3), (-(2**63), -1)]
    a, b = (row(side, np.int64) for side in zip(*pairs, (5, 0), strict=True))
    whole, real = np.ones_like(a), np.ones(a.shape)
    stencil(a, b, whole, real)
    same(whole.flat, [x % y for x, y in pairs] + [0])
    same(real.flat, [x * 0.5 % y for x, y in pairs] + [NAN])


def test_integers_wrap_in_their_own_type():
    @native
    def stencil(small: Field[np.int8], medium: Field[np.int16], big: Whole, dst: Real):
        with computation(PARALLEL), interval(...):
            dst = small * small + medium * medium * 1000
            big = big + 1

    small, medium = row([100, -128], np.int8), row([300, 2], np.int16)
    big, dst = row([2**63 - 1, 0], np.int64), row([0, 0])
    stencil(small, medium, big, dst)
    same(dst.flat, [10_000 % 256 + (90_000 - 65_536) * 1000, 4000])
    same(big.flat, [-(2**63), 1])


def test_a_float_is_stored_in_an_integer_by_truncating_and_saturating():
    @native
    def stencil(src: Real, byte: Field[np.int8], word: Whole, flag: Field[np.bool_]):
        with computation(PARALLEL), interval(...):
            byte = src
            word = int32(src)
            flag = src

    src = row([2.9, -2.9, 0.0, 1e30, -INF, NAN])
    byte, word, flag = (np.ones(src.shape, dtype) for dtype in (np.int8, np.int64, np.bool_))
    stencil(src, byte, word, flag)
    same(byte.flat, [2, -2, 0, 127, -128, 0])
    same(word.flat, [2, -2, 0, 2**31 - 1, -(2**31), 0])
    same(flag.flat, [True, True, False, True, True, True])


def test_a_temporary_is_wide_enough_unless_it_is_annotated():
    @native
    def stencil(src: Real, total: Real, rounded: Real):
        with computation(PARALLEL), interval(...):
            running = 1
            running += src
            total = running
            narrow: float32 = src
            rounded = narrow

    src, total, rounded = noise(), zeros(), zeros()
    stencil(src, total, rounded)
    same(total, 1 + src)
    same(rounded, src.astype(np.float32))


def test_single_precision_stays_single():
    @native(literal_float_precision=32)
    def stencil(src: Single, count: Whole, dst: Real):
        with computation(PARALLEL), interval(...):
            dst = (src**2 + count) * 0.3 + count / 7

    src, count, dst = noise(dtype=np.float32), integers(1, 99), zeros()
    stencil(src, count, dst)
    single = count.astype(np.float32)
    same(dst, (src * src + single) * np.float32(0.3) + single / np.float32(7))


def test_products_are_rounded_before_they_are_added():
    @native
    def stencil(a: Real, b: Real, dst: Real):
        with computation(PARALLEL), interval(...):
            dst = a * a - b

    a, dst = noise(), noise(1)
    stencil(a, a * a, dst)
    same(dst, 0)


def test_swaps_chains_and_truth_values():
    @native
    def stencil(a: Real, b: Real, c: Real, between: Field[np.bool_], first: Real):
        with computation(PARALLEL), interval(...):
            a, b, c = b, c, a
            between = 1.0 <= a < b != c
            first = a or b

    a, b, c = row([9, 4, 9, 9]), row([1, 2, 0, 5]), row([3, 4, 7, 2])
    between, first = np.zeros(a.shape, bool), np.zeros(a.shape)
    stencil(a, b, c, between, first)
    same([a.flat, b.flat, c.flat], [[1, 2, 0, 5], [3, 4, 7, 2], [9, 4, 9, 9]])
    same(between.flat, [True, False, False, False])
    same(first.flat, [1, 2, 7, 5])


def test_nan_and_infinity():
    @native
    def stencil(a: Real, b: Real, low: Real, high: Real, kind: Whole):
        with computation(PARALLEL), interval(...):
            low = min(a, b)
            high = max(a, b)
            kind = 1 if isnan(a) else 2 if isinf(a) else 3 if isfinite(a) else 4

    a, b = row([NAN, 1, -INF]), row([1, NAN, 2])
    low, high, kind = np.zeros(a.shape), np.zeros(a.shape), np.zeros(a.shape, np.int64)
    stencil(a, b, low, high, kind)
    same(low.flat, [NAN, NAN, -INF])
    same(high.flat, [NAN, NAN, 2])
    same(kind.flat, [1, 3, 2])


FRACTIONS = [0.1, 0.35, 0.5, 0.75, 0.9]
HALVES = [-2.5, -0.5, 0.49999999999999994, 1.5, 2.5]
FUNCTIONS = {
    **{
        name: (getattr(math, name), FRACTIONS)
        for name in (
            *(
                "sin",
                "cos",
                "tan",
                "asin",
                "acos",
                "atan",
                "sinh",
                "cosh",
                "tanh",
                "asinh",
                "atanh",
            ),
            *("sqrt", "cbrt", "exp", "log", "log10", "gamma", "erf", "erfc"),
        )
    },
    **{name: (getattr(math, name), HALVES) for name in ("floor", "ceil", "trunc")},
    "acosh": (math.acosh, [1, 1.5, 2, 10, 1e6]),
    "abs": (abs, HALVES),
    "round": (round, HALVES),
    "round_away_from_zero": (lambda x: int(Decimal(x).to_integral_value(ROUND_HALF_UP)), HALVES),
}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_every_math_function(dtype):
    vector = Field[IJK, (dtype, (len(FUNCTIONS),))]
    lines = [f"        y[0, 0, 0][{n}] = {f}(x[0, 0, 0][{n}])\n" for n, f in enumerate(FUNCTIONS)]
    text = "def every(x: Vector, y: Vector):\n    with computation(PARALLEL), interval(...):\n"
    stencil = native(function_from_source(text + "".join(lines), Vector=vector))
    points = np.array([at for _, at in FUNCTIONS.values()], dtype)
    x = np.asfortranarray(points.T[:, None, None, :])
    y = np.zeros_like(x)
    stencil(x, y)
    for (name, (function, _)), at, got in zip(FUNCTIONS.items(), points, y.T, strict=True):
        want = [function(value) for value in at.tolist()]
        np.testing.assert_allclose(got.flat, want, rtol=8 * np.finfo(dtype).eps, err_msg=name)
    assert set(FUNCTIONS) == gtscript.MATH_BUILTINS - {
        "min",
        "max",
        "mod",
        "isnan",
        "isinf",
        "isfinite",
    }


def test_zero_minus_zero_is_positive():
    def differences(x: Real, n: Whole, from_abs: Real, from_integer: Real):
        with computation(PARALLEL), interval(...):
            from_abs = 0.0 - abs(x)
            from_integer = 0.0 + -float32(int32(n))

    results = row([7.0]), row([7.0])
    native(differences)(row([0.0]), row([0], np.int64), *results)
    assert [repr(result.item()) for result in results] == ["0.0", "0.0"]
