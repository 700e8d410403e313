"""`//`, the operators on bits, and the newer math functions, against NumPy and Python."""

import itertools
import math
import operator

import numpy as np
import pytest
from gt4py.cartesian import gtscript
from numpy.testing import assert_allclose
from numpy.testing import assert_array_equal as same

from gtscript_calls import native
from kernel_runs import X, applying, refusal, run, through
from stencil_dsl import (
    IJK,
    PARALLEL,
    Bounded,
    CompilationError,
    Field,
    Indices,
    atan2,
    computation,
    function_from_source,
    interval,
    log2,
    stencil,
)

ON_INTEGERS = ["a // b", "a & b", "a | b", "a ^ b", "~a", "a << b", "a >> b"]
EDGES = [0.0, -0.0, 0.1, 1.0, -1.0, 7.5, -2.5, 3e-320, 1e30, -1e30, math.inf, -math.inf, math.nan]


def computed(expressions, values, dtype, backend=None):
    """The expressions for every pair of values, and those pairs."""
    lines = "".join(f"        out[0, 0, 0][{n}] = {text}\n" for n, text in enumerate(expressions))
    text = (
        f"def f(a: Field[T], b: Field[T], out: Field[IJK, (T, ({len(expressions)},))]):\n"
        f"    with computation(PARALLEL), interval(...):\n{lines}"
    )
    built = stencil(function_from_source(text, T=np.dtype(dtype).type), backend)
    a, b = np.array(list(itertools.product(values, values)), dtype).T.copy()
    grid = Indices.regular(Bounded(a.size))
    out = Field(grid, IJK, dtype=dtype, data_dims=(len(expressions),), backend=backend)
    built(grid, IJK, a.reshape(-1, 1, 1), b.reshape(-1, 1, 1), out)
    return out.gather()[:, 0, 0].T, a, b


def integers(dtype):
    limits = np.iinfo(dtype)
    near = [limits.bits - 1, limits.bits, limits.min, limits.min + 1, limits.max]
    return [0, 1, -1, 2, -3, 7, -7, 100, *near]


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
def test_integers_divide_and_shift_as_in_numpy(dtype):
    found, a, b = computed(ON_INTEGERS, integers(dtype), dtype)
    with np.errstate(all="ignore"):
        same(found, [eval(text, {"a": a, "b": b}) for text in ON_INTEGERS])


@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_gt4pys_backends_get_formulas_for_what_they_can_express(dtype):
    texts, values = (
        ["a // b", "~a", "a << 3", "a >> 2"],
        [*integers(dtype), np.iinfo(dtype).max // 3],
    )
    found, a, b = computed(texts, values, dtype, "numpy")
    with np.errstate(all="ignore"):
        same(found, [eval(text, {"a": a, "b": b}) for text in texts])
    with pytest.raises(CompilationError, match="gt4py's backends cannot express & of integers"):
        computed(["a & b"], values, dtype, "numpy")


@pytest.mark.parametrize("backend", ["numpy", pytest.param("gt:cpu_ifirst", marks=pytest.mark.cxx)])
def test_those_for_floats_have_the_special_values_of_numpy(backend):
    texts = ["a // b", "atan2(a, b)", "hypot(a, b)", "log1p(a)", "expm1(a)", "log2(a)"]
    found, a, b = computed(texts, [*EDGES, 1e-12, 8.0, 700.0], "float64", backend)
    with np.errstate(all="ignore"):
        wanted = np.array([eval(text, vars(np) | {"a": a, "b": b}) for text in texts])
    assert_allclose(found, wanted, rtol=1e-15)
    same(np.signbit(found)[wanted == 0], np.signbit(wanted)[wanted == 0])


@pytest.mark.parametrize("backend", ["native:cpu", "numpy"])
def test_on_truths_they_are_logical(backend):
    texts = ["a & b", "a | b", "a ^ b", "~a", "~(a & ~b)"]
    found, a, b = computed(texts, [False, True], bool, backend)
    same(found, [eval(text, {"a": a, "b": b}) for text in texts])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floats_divide_as_in_numpy_to_the_sign_of_zero(dtype):
    (found,), a, b = computed(["a // b"], EDGES, dtype)
    with np.errstate(all="ignore"):
        wanted = np.floor_divide(a, b)
    same(found, wanted)
    same(np.signbit(found)[wanted == 0], np.signbit(wanted)[wanted == 0])


@pytest.mark.parametrize(
    ("text", "wanted"),
    [("7 // 0", 0), ("-5 // 2", -3), ("9.5 // 2", 4), ("1 << 70", 0), ("-8 >> -1", -1), ("~5", -6),
     ("~(True & False)", 1), ("True ^ 3", 2)],
)  # fmt: skip
def test_constants_follow_the_same_rules(text, wanted):
    helper = function_from_source(f"lambda x: x[{text}, 0, 0] if {abs(wanted)} < 4 else {text}")
    same(through(helper), np.roll(X, -wanted, 0) if abs(wanted) < 4 else wanted)


def test_their_names_in_numpy_and_operator_work_too():
    def helper(x):
        n = int(10 * x)
        halves = np.floor_divide(n, 2) + operator.floordiv(n, 3) + np.left_shift(n, 1)
        return halves + np.bitwise_and(n, 6) + operator.xor(n, 5) + np.logical_xor(n, x > 0)

    n = (10 * X).astype(int)
    same(through(helper), n // 2 + n // 3 + 2 * n + (n & 6) + (n ^ 5) + np.logical_xor(n, X > 0))


@pytest.mark.parametrize(
    ("text", "advice"),
    [("x > 0 & x < 1", "parentheses"), ("x ^ 2", "a ** b"), ("1.5 << 1", "Convert it")],
)
def test_a_float_has_no_bits(text, advice):
    assert advice in refusal(applying(function_from_source(f"lambda x: {text}")))


@pytest.mark.parametrize("backend", ["native:cpu", "numpy"])
def test_the_newer_math_functions_under_all_their_names(backend):
    def angles(x):
        y = x[1, 0, 0]
        return (
            atan2(y, x) + 2 * np.arctan2(x, y) + math.atan2(1, 2) + np.hypot(x, 1e200 * y) / 1e200
        )

    def logarithms(x):
        return math.log1p(1e-14 * x) / np.expm1(1e-13 * x) + log2(abs(x)) + np.log2(8)

    y = np.roll(X, -1, 0)
    wanted = np.arctan2(y, X) + 2 * np.arctan2(X, y) + math.atan2(1, 2) + abs(y)
    assert_allclose(through(angles, backend), wanted, rtol=0, atol=1e-14)
    assert_allclose(through(logarithms, backend), 3.1 + np.log2(abs(X)), rtol=0, atol=1e-13)


def test_a_gt4py_model_keeps_its_own_function_of_such_a_name():
    @gtscript.function
    def hypot(x, y):
        return x + y

    def definition(a: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            out = hypot(a, a)

    out = np.zeros(X.shape, order="F")
    native(definition)(np.asfortranarray(X), out)
    same(out, 2 * X)
    same(run(stencil(definition)), 2 * X)
