"""`for`, local constants, and the `if` that constants settle."""

import textwrap
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpy.testing import assert_array_equal as same

from kernel_runs import CENTRES, GRID, X, refusal, run, shifted, through
from stencil_dsl import (
    FORWARD,
    IJ,
    IJK,
    PARALLEL,
    Bounded,
    Field,
    GlobalTable,
    I,
    Indices,
    J,
    K,
    computation,
    float32,
    function,
    function_from_source,
    interval,
    stencil,
)

pytestmark = pytest.mark.filterwarnings("error::stencil_dsl.StencilWarning")
backends = pytest.mark.parametrize("backend", ["native:cpu", "numpy"])
WEIGHTS, AROUND = (0.5, -2.0, 3.0), range(-1, 2)


@backends
def test_a_loops_variable_is_an_offset_an_axis_or_a_field(backend):
    def helper(x):
        total = 0.0
        for n, weight in enumerate(WEIGHTS, start=-1):
            for axis in (I, J, K):
                total += weight * x[axis + n]
        for term, n in zip([x, x * x], reversed(range(len(WEIGHTS))), strict=False):
            total += term[n, 0, 0]
        return total + n

    terms = [w * np.roll(X, 1 - n, axis) for n, w in enumerate(WEIGHTS) for axis in range(3)]
    same(through(helper, backend), sum([*terms, shifted(X, 2), shifted(X * X, 1), 1]))


@backends
def test_a_generator_is_summed_in_order(backend):
    def helper(x):
        corners = sum(x[i, j, 0] for i in AROUND for j in AROUND if i and j)
        return corners + max(x[0, 0, k] for k in AROUND) + sum([x], start=1) + sum(())

    corners = sum(shifted(X, i, j) for i in (-1, 1) for j in (-1, 1))
    highest = np.max([shifted(X, k=k) for k in (-1, 0, 1)], axis=0)
    same(through(helper, backend), corners + highest + (1 + X))


def test_long_sums_and_maxima_build():
    same(through(lambda x: sum(x * n for n in range(600))), sum(X * n for n in range(600)))
    same(through(lambda x: max(x * n for n in range(600))), np.maximum(599 * X, 0))


def test_a_generators_variable_hides_a_global_only_there():
    n = 10

    def helper(x):
        return sum(n * x for n in range(3)) + n

    same(through(helper), X + 2 * X + 10)


def test_a_loop_indexes_data_writes_fields_and_repeats_computations():
    @stencil
    def spread(a: Field[float], v: Field[IJK, (float, (3,))], b: Field[float], c: Field[float]):
        for n in range(3):
            with computation(FORWARD), interval(n, None):
                v[0, 0, 0][n] = a + n
        with computation(PARALLEL):
            for level in range(2):
                with interval(level, level + 1):
                    for scale, out in enumerate((b, c), 1):
                        out[0, 0, 0] = scale * a + level
        with computation(PARALLEL), interval(2, None):
            n = a
            b = n

    a, v, b, c = (Field(GRID, CENTRES, data_dims=dims) for dims in ((), (3,), (), ()))
    a.set(X)
    spread(GRID, CENTRES, a, v, b, c)
    levels = np.arange(4)
    same(v.gather(), np.stack([(X + n) * (levels >= n) for n in range(3)], axis=3))
    same(b.gather(), X + levels * (levels < 2))
    same(c.gather(), (2 * X + levels) * (levels < 2))


@backends
def test_each_pass_around_a_computation_has_its_own_temporaries(backend):
    @stencil(backend)
    def apply(a: Field[float], table: GlobalTable[(float, (2,))], out: Field[float]):
        for n in range(2):
            with computation(PARALLEL), interval(...):
                scaled = a * table.A[n]
                out += scaled[1, 0, 0] + east(table.A[n])

    a, out = Field(GRID, CENTRES), Field(GRID, CENTRES)
    a.set(X)
    apply(GRID, CENTRES, a, np.array([2.0, 4.0]), out)
    same(out.gather(), shifted(2 * X + 4 * X, 1))


def assigns_its_items(x):
    a, b, total = x, 2 * x, 0.0
    for n, item in enumerate((a, b, a)):
        a += 1
        b = item * item
        for inner in (b, total):
            total = total + inner + item * n
    return total + a + b


@backends
def test_items_keep_the_values_that_they_had_when_the_loop_began(backend):
    same(through(assigns_its_items, backend), np.vectorize(assigns_its_items)(X))


def test_so_do_fields_vectors_and_elements_at_a_computed_index():
    @stencil
    def apply(a: Field[float], out: Field[float]):
        v: Field[IJK, (np.float64, (2,))] = 3
        with computation(PARALLEL), interval(...):
            out = 1
            for x in (a, out):
                out = 10 * out + x
            n = 0
            for w in (v, v):
                v[0, 0, 0][n] = 7
                out += w[0, 0, 0][n]
                n = 1
            for level in (a[0, 0, n],):
                n = 0
                out += level

    same(run(apply), 10 * (10 + X) + 1 + 3 + 3 + shifted(X, k=1))


@backends
def test_so_do_the_items_of_a_loop_around_computations_or_intervals(backend):
    @stencil(backend)
    def apply(a: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            out = 2
        for x in (a * a, out, east(a)):
            with computation(PARALLEL), interval(...):
                out += x
        with computation(FORWARD):
            with interval(0, 1):
                out = 0
            for level, x in enumerate((out[0, 0, 0], a + a), 1):
                with interval(level, level + 1):
                    out += x

    wanted = 2 + X * X + 2 + (shifted(X, 1) - X)
    same(run(apply), wanted * [0, 2, 1, 1] + 2 * X * [0, 0, 1, 0])


@function
def bump(x):
    x += 1
    return x


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("for x in (a, b):\n x[0, 0, 0] = 1\n b = 2", "'x' is the value that 'b' had"),
        ("for x in (a, b):\n b = bump(x)", "'x' is the value that 'b' had"),
        ("for x in (a * b,):\n x[0, 0, 0] = 1", "would change no field"),
        ("both = (a, b)\nfor x in both:\n x[0, 0, 0] = 1", "would change no field"),
        ("for x in (a, b):\n pass\nb = 1\na = x", "'x' stood for 'b'"),
        ("for x in (a, b):\n pass\nwhile b < 3:\n a = x\n b += 1", "'x' stood for 'b'"),
    ],
)
def test_a_variable_that_would_be_both_a_field_and_its_old_value_is_refused(body, message):
    text = "def f(a: Field[float], b: Field[float]):\n with computation(PARALLEL), interval(...):\n"
    assert message in refusal(function_from_source(text + textwrap.indent(body, "  "), bump=bump))


def test_the_variable_of_a_generator_or_a_lambda_is_read_at_a_level():
    def helper(x):
        return sum(each.at(K=1) for each in (x, 2 * x)) * (lambda y: y.at(K=2))(x)

    same(through(helper), np.broadcast_to(3 * X[..., 1:2] * X[..., 2:3], X.shape))


def test_a_condition_on_the_variable_is_settled():
    def helper(x):
        for n in range(4):
            if n == 0:
                total = x
            elif n <= len(WEIGHTS):
                total += WEIGHTS[n - 1] * x
        return total

    same(through(helper), X + 0.5 * X + -2.0 * X + 3.0 * X)


@backends
def test_a_local_constant_is_an_offset(backend):
    @stencil(backend)
    def wide(a: Field[float], out: Field[float]):
        near = 1
        with computation(PARALLEL), interval(...):
            far = 2 * near
            out = a[far, 0, 0] + a[J - near]
            if a > 0:
                far += 1
                out += a[-far, 0, 0] * WEIGHTS[near]

    same(run(wide), shifted(X, 2) + shifted(X, j=-1) + (X > 0) * shifted(X, -3) * -2.0)


def test_as_a_whole_offset_in_k_it_stays_clamped():
    @stencil
    def lift(a: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            up = 2
            out = a[0, 0, up] + 10 * a[K - up]

    grid, out = Indices.regular(Bounded(1), Bounded(1), Bounded(4)), np.zeros((1, 1, 4))
    lift(grid, IJK, np.arange(1.0, 5).reshape(1, 1, 4), out)
    assert out.ravel().tolist() == [13, 14, 14, 24]


@backends
@pytest.mark.parametrize("on", [False, True])
def test_dropped_code_needs_no_fields_and_no_ghosts(backend, on):
    @stencil(backend, externals={"ON": on})
    def apply(a: Field[float], out: Field[float], b: Field[float] = None):
        from __externals__ import ON

        with computation(PARALLEL), interval(...):
            if ON:
                extra = b[1, 0, 0]
            out = a + (b[0, 0, 1] if ON else 1)
            if ON and a > -9:
                out += extra

    grid, out = Indices.regular(*map(Bounded, X.shape)), np.zeros(X.shape)
    if on:
        with pytest.raises(ValueError, match="reads 'b' 1 point"):
            apply(grid, IJK, X, out, X)
    else:
        apply(grid, IJK, X, out)
        same(out, X + 1)


def test_dropped_code_may_be_invalid_and_may_set_a_constant():
    def helper(x):
        from __externals__ import ORDER

        if ORDER > 2:
            reach = WEIGHTS[7] + print(x)
        else:
            reach = 2
        return x[reach, 0, 0] if ORDER == 2 else x[0.3, 0, 0]

    @stencil(externals={"ORDER": 2})
    def apply(a: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            out = helper(a)

    same(run(apply), shifted(X, 2))


@backends
def test_valid_dropped_code_still_widens_and_declares(backend):
    @stencil(backend, externals={"OFF": False})
    def apply(a: Field[float], out: Field[float]):
        from __externals__ import OFF

        with computation(PARALLEL), interval(...):
            narrow = float32(a)
            if OFF:
                narrow = a
                unset = a
            out = narrow * narrow + (a if OFF else float32(a)) ** 2 + unset

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*'unset' may be read")
        same(run(apply), 2 * X.astype(np.float32).astype(float) ** 2)


def east(x):
    return x[1, 0, 0] - x


def up(x):
    return x[0, 0, 1] - x


def test_a_counter_is_not_shifted_with_an_argument():
    def series(x):
        n, total = 1, 0.0
        while n < 4 and x > -1:
            total += east(n * x) + up(x * x / n)
            n += 1
        return total

    @stencil
    def apply(a: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            out = series(a)
            if a > 0:
                m = 0
                while m < 2:
                    m += 1
                    out += up(east(m * a))

    eastward, upward = shifted(X, 1) - X, shifted(X, k=1) ** 2 - X**2
    wanted = (X > -1) * (6 * eastward + 11 / 6 * upward)
    wanted += (X > 0) * 3 * (shifted(eastward, k=1) - eastward)
    assert_allclose(run(apply), wanted, rtol=0, atol=1e-13)


def test_a_counter_may_differ_once_its_loop_has_ended():
    @stencil
    def apply(a: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            outer = 0
            while outer < 2:
                inner = 0
                while inner < a:
                    out += east(inner * a)
                    inner += 1
                out += inner
                outer += 1

    passes = np.ceil(X).clip(0)
    assert_allclose(run(apply), 2 * ((passes == 2) * (shifted(X, 1) - X) + passes), atol=1e-14)


def test_a_helper_is_computed_in_a_column_whose_own_interval_leaves_the_level_out():
    def squared(x):
        value = x * x
        return value

    @stencil
    def apply(a: Field[float], start: Field[IJ, int], out: Field[float]):
        with computation(PARALLEL), interval(start, None):
            out = east(squared(a))

    starts = np.arange(18).reshape(6, 3) % 4
    a, start, out = Field(GRID, CENTRES), Field(GRID, IJ, dtype=int), Field(GRID, CENTRES)
    a.set(X), start.set(starts)
    apply(GRID, CENTRES, a, start, out)
    same(out.gather(), (shifted(X * X, 1) - X * X) * (np.arange(4) >= starts[..., None]))


@pytest.mark.parametrize("order", [PARALLEL, FORWARD])
def test_nor_is_a_temporary_that_has_one_value(order):
    @stencil
    def apply(a: Field[float], out: Field[float], dt: float):
        with computation(order), interval(...):
            rate = 1 / dt
            out = up(rate * a)

    same(run(apply, dt=0.5), shifted(2 * X, k=1) - 2 * X)


def test_a_count_that_a_helper_carries_up_is_shifted():
    def below(x):
        return x[0, 0, -1]

    @stencil
    def count(a: Field[float], out: Field[float]):
        with computation(FORWARD), interval(...):
            n = below(n) + 1  # noqa: F821
            out = n * a

    with pytest.warns(match="'n' may be read"):
        same(run(count), X * np.arange(1, 5))
