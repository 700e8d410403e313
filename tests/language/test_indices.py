"""Loops, and levels, data indices and table entries that are computed."""

import numpy as np
import pytest
from gt4py.cartesian import gtscript
from gt4py.cartesian.gtscript import (
    FORWARD,
    IJK,
    PARALLEL,
    Field,
    GlobalTable,
    I,
    J,
    K,
    computation,
    interval,
)
from numpy.testing import assert_array_equal as same

from gtscript_calls import SHAPE, Real, Whole, integers, laid_out, native, noise, zeros
from stencil_backends.capture import function_from_source

NI, NJ, NK = SHAPE
Vector = Field[IJK, (np.float64, (3,))]


@gtscript.function
def _odd(number):
    rest = number % 2
    return rest == 1


def test_a_loop_runs_whole_passes_and_asks_its_condition_each_time():
    @native
    def stencil(number: Whole, total: Whole):
        with computation(PARALLEL), interval(...):
            while _odd(number) and number > 1:
                number = int((number - 1) / 2)
                total += number

    number, total = integers(1, 64), zeros(dtype=np.int64)
    want_number, want_total = number.copy(), total.copy()
    for at in np.ndindex(SHAPE):
        while want_number[at] % 2 and want_number[at] > 1:
            want_number[at] //= 2
            want_total[at] += want_number[at]
    stencil(number, total)
    same(number, want_number)
    same(total, want_total)


def test_a_loop_counter_indexes_data_dimensions():
    @native
    def stencil(vector: Vector, reverse: Vector, norm: Real):
        with computation(PARALLEL), interval(...):
            n = 0
            while n < 3:
                reverse[0, 0, 0][2 - n] = vector[0, 0, 0][n]
                norm += vector[0, 0, 0][n] ** 2
                n += 1

    vector, reverse, norm = noise(shape=(*SHAPE, 3)), zeros((*SHAPE, 3)), zeros()
    stencil(vector, reverse, norm)
    same(reverse, vector[..., ::-1])
    same(norm, vector[..., 0] ** 2 + vector[..., 1] ** 2 + vector[..., 2] ** 2)


def test_whole_vectors_and_matrices():
    @native
    def stencil(matrix: Field[IJK, (np.float64, (3, 3))], vector: Vector, dst: Vector):
        with computation(PARALLEL), interval(...):
            dst = matrix.T @ vector
            dst = dst * 2.0 + vector

    matrix, vector, dst = noise(0, (*SHAPE, 3, 3)), noise(1, (*SHAPE, 3)), zeros((*SHAPE, 3))
    stencil(matrix, vector, dst)
    want = np.einsum("...mn,...m->...n", matrix, vector) * 2 + vector
    np.testing.assert_allclose(dst, want, rtol=1e-14)


def test_computed_reads_are_clamped_to_the_whole_array():
    @native
    def stencil(
        src: Real,
        table: GlobalTable[(np.float64, (4, 2))],
        n: Whole,
        relative: Real,
        absolute: Real,
        entry: Real,
    ):
        with computation(PARALLEL), interval(...):
            relative = src[0, 0, n]
            absolute = src.at(K=n) + K
            entry = table.A[n, 1]

    src, table, n = noise(shape=(NI, NJ, NK + 3)), noise(1, (4, 2)), integers(-9, 10)
    n[0, 0, :2] = np.iinfo(np.int64).min, np.iinfo(np.int64).max
    relative, absolute, entry = zeros(), zeros(), zeros()
    stencil(src, table, n, relative, absolute, entry, origin={"src": (0, 0, 2)}, domain=SHAPE)
    levels, n = np.arange(NK), n.clip(-99, 99)
    same(relative, np.take_along_axis(src, (2 + levels + n).clip(0, NK + 2), 2))
    same(absolute, np.take_along_axis(src, (2 + n).clip(0, NK + 2), 2) + levels)
    same(entry, table[n.clip(0, 3), 1])


def test_a_computed_write_outside_the_array_is_dropped_and_reported():
    @native
    def stencil(src: Real, hop: Whole, landing: Real):
        with computation(FORWARD), interval(1, 2):
            landing[0, 0, hop] = src

    src, hop, memory = noise(), integers(-4, NK + 2), zeros((NI, NJ, 3 * NK))
    want = memory.copy()
    for i, j in np.ndindex(NI, NJ):
        if 0 <= 1 + hop[i, j, 1] < NK:
            want[i, j, NK + 1 + hop[i, j, 1]] = src[i, j, 1]
    with pytest.raises(IndexError, match="'landing'"):
        stencil(src, hop, memory[..., NK : 2 * NK])
    same(memory, want)
    stencil(src, zeros(dtype=np.int64), memory[..., NK : 2 * NK])
    same(memory[..., NK + 1], src[..., 1])


def test_fields_with_fewer_axes():
    @native
    def stencil(x: Field[I, float], y: Field[J, float], z: Field[K, float], dst: Real):
        with computation(PARALLEL), interval(...):
            dst = x[I + 1] + y * z[-1]

    x, y, z, dst = noise(0, NI + 1), noise(1, NJ), noise(2, NK + 1), zeros()
    stencil(x, y, z, dst, origin={"z": (1,)})
    same(dst, laid_out(x[1:, None, None] + y[:, None] * z[:-1]))


@pytest.mark.filterwarnings("ignore:The layout of the field")
@pytest.mark.parametrize("axis", range(3))
def test_a_box_may_start_outside_an_axis_of_length_one(axis):
    step = np.eye(3, dtype=int)[axis]
    text = f"""def f(a: Real, out: Real):
    with computation(PARALLEL), interval(...):
        out = a[{", ".join(map(str, -step))}]"""
    built = native(function_from_source(text, Real=Real))
    whole = np.arange(20.0**3).reshape(20, 20, 20)
    for shape in ([1, 1, 4], [1, 4, 1], [4, 1, 1], [1, 1, 1]):
        a = whole[8::2, 8::2, 8::2][tuple(map(slice, shape))]
        if shape[axis] == 1:
            origin, out = {"a": tuple(step), "out": (0, 0, 0)}, np.zeros(shape)
            built(a, out, origin=origin, domain=shape)
            same(out, a)


def test_a_local_constant_as_a_data_index_stays_inside_its_array():
    @native
    def stencil(vector: Vector, out: Real):
        with computation(PARALLEL), interval(...):
            low, high = -1, 3
            out = vector[0, 0, 0][low] - vector[0, 0, 0][high]
            vector[0, 0, 0][high] = 7.0

    memory, out = np.random.default_rng(0).random((*SHAPE, 5)), zeros()
    before = memory.copy()
    with pytest.raises(IndexError, match="outside 'vector'"):
        stencil(memory[..., 1:4], out)
    same(out, before[..., 1] - before[..., 3])
    same(memory, before)
