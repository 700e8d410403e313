"""Workers know the element types without NumPy, and agree with it."""

from fractions import Fraction

import numpy as np
import pytest

from stencil_backends.contract.dtypes import DTYPES, itemsize, rounded, shortest, values_of


@pytest.mark.parametrize("dtype", DTYPES)
def test_sizes_and_limits(dtype):
    assert itemsize(dtype) == np.dtype(dtype).itemsize
    if dtype.startswith("int"):
        assert (values_of(dtype)[0], values_of(dtype)[-1]) == (
            np.iinfo(dtype).min,
            np.iinfo(dtype).max,
        )


@pytest.mark.parametrize("sign", [1, -1])
def test_an_integer_is_rounded_once(sign):
    halfway = 2**60 + 2**36
    assert rounded(sign * (halfway + 1), "float32") == sign * (2**60 + 2**37)
    assert rounded(sign * halfway, "float32") == sign * 2**60
    assert rounded(sign * (halfway + 2**37 - 1), "float32") == sign * (2**60 + 2**37)


def test_a_double_is_rounded_as_by_numpy():
    values = [0.1, -0.0, 1e-46, 1e-40, 3.4028235e38, 3.5e38, -1e300, np.inf, np.nan, True]
    with np.errstate(over="ignore"):
        expected = np.array(values).astype(np.float32).tolist()
    assert repr([rounded(value, "float32") for value in values]) == repr(expected)


def test_digits_are_few_and_are_nearest_to_their_float():
    assert [shortest(rounded(x, "float32"), "float32") for x in (0.1, 2, -0.0)] == [
        "0.1",
        "2.0",
        "-0.0",
    ]
    # The last two are neighbours between which 7.038531e-26 lies almost halfway.
    bits = [*np.random.default_rng(0).integers(1, 0x7F7FFFFF, 2000), 0x15AE43FD, 0x15AE43FE]
    for word in bits:
        around = np.array([word, word - 1, word + 1], np.uint32).view(np.float32).tolist()
        own, *others = (abs(Fraction(x) - Fraction(shortest(around[0], "float32"))) for x in around)
        assert own < min(others)
