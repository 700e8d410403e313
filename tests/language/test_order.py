"""Each statement is finished before the next begins, whatever the optimiser fuses or inlines."""

import numpy as np
import pytest
from gt4py.cartesian.gtscript import (
    BACKWARD,
    FORWARD,
    IJ,
    PARALLEL,
    Field,
    I,
    J,
    computation,
    horizontal,
    interval,
    region,
)
from numpy.testing import assert_array_equal as same

from gtscript_calls import SHAPE, Plane, Real, integers, laid_out, native, noise, zeros
from stencil_backends.contract.errors import CompilationError, StencilWarning

NI, NJ, NK = SHAPE
WIDE = (NI + 2, NJ + 2, NK)
INSIDE = {"_all_": (0, 0, 0), "src": (1, 1, 0)}


def test_a_temporary_outlives_its_offset_reads_and_its_interval():
    @native
    def stencil(src: Real, step: Real, later: Real):
        with computation(PARALLEL), interval(...):
            cube = src * src * src
            step = cube[0, 1, 0] - cube[-1, 0, 0]
        with computation(BACKWARD):
            with interval(2, None):
                later = cube[0, 0, -2]
            with interval(0, 2):
                later = -cube[1, 0, 1]

    src, step, later = noise(shape=WIDE), zeros(), zeros()
    stencil(src, step, later, origin=INSIDE, domain=SHAPE)
    cube = src * src * src
    same(step, cube[1:-1, 2:] - cube[:-2, 1:-1])
    same(later[..., 2:], cube[1:-1, 1:-1, :-2])
    same(later[..., :2], -cube[2:, 1:-1, 1:3])


def test_a_new_value_does_not_overtake_a_neighbours_read():
    @native
    def stencil(src: Real, north: Real, here: Real):
        with computation(PARALLEL), interval(...):
            scratch = src + 1.0
            north = scratch[0, 1, 0]
            scratch = -src
            here = scratch

    src, north, here = noise(shape=WIDE), zeros(), zeros()
    stencil(src, north, here, origin=INSIDE, domain=SHAPE)
    same(north, src[1:-1, 2:] + 1)
    same(here, -src[1:-1, 1:-1])


def test_a_sweep_finishes_a_level_before_the_next():
    @native
    def stencil(src: Real, total: Real):
        with computation(BACKWARD), interval(0, -1):
            above = total[0, 0, 1]
            twice = src + src
            total = above + twice[0, -1, 0]

    src, total = noise(shape=WIDE), noise(1)
    want = total.copy()
    for k in reversed(range(NK - 1)):
        want[..., k] = want[..., k + 1] + 2 * src[1:-1, :-2, k]
    stencil(src, total, origin=INSIDE, domain=SHAPE)
    same(total, want)


def test_a_tridiagonal_solver():
    @native
    def thomas(low: Real, middle: Real, high: Real, rhs: Real, x: Real):
        with computation(FORWARD):
            with interval(0, 1):
                c = high / middle
                d = rhs / middle
            with interval(1, None):
                pivot = middle - low * c[0, 0, -1]
                c = high / pivot
                d = (rhs - low * d[0, 0, -1]) / pivot
        with computation(BACKWARD):
            with interval(-1, None):
                x = d
            with interval(0, -1):
                x = d - c * x[0, 0, 1]

    low, middle, high, rhs, x = noise(0), noise(1) + 20, noise(2), noise(3), zeros()
    thomas(low, middle, high, rhs, x)
    for at in np.ndindex(NI, NJ):
        matrix = np.diag(middle[at]) + np.diag(low[at][1:], -1) + np.diag(high[at][:-1], 1)
        np.testing.assert_allclose(x[at], np.linalg.solve(matrix, rhs[at]), rtol=1e-11)


def test_planes_carry_values_through_a_sweep():
    @native
    def stencil(src: Real, column: Plane, share: Real):
        with computation(FORWARD):
            with interval(0, 1):
                running: Field[IJ, np.float64] = src
            with interval(1, None):
                running += src
        with computation(BACKWARD), interval(...):
            column = running[1, 0]
            share = src / running

    src, column, share = noise(shape=WIDE), zeros(SHAPE[:2]), zeros()
    stencil(src, column, share, origin=INSIDE, domain=SHAPE)
    total = np.cumsum(src, axis=2)[..., -1]
    same(column, total[2:, 1:-1])
    same(share, (src / total[..., None])[1:-1, 1:-1])


def test_a_sweep_writes_at_an_offset():
    @native
    def stencil(flux: Real, mass: Real):
        with computation(FORWARD), interval(0, -1):
            moved = flux * mass
            mass -= moved
            mass[0, 0, 1] += moved

    flux, mass = noise() / 10, noise(1)
    want = mass.copy()
    for k in range(NK - 1):
        moved = flux[..., k] * want[..., k]
        want[..., k] -= moved
        want[..., k + 1] += moved
    stencil(flux, mass)
    same(mass, want)


def test_a_condition_is_evaluated_once_before_its_branches():
    @native
    def stencil(value: Real, taken: Real):
        with computation(PARALLEL), interval(...):
            if value > 5.0:
                value = 0.0
                taken = 1.0
            else:
                value = 10.0
                taken = 2.0

    value, taken = noise(), zeros()
    high = value > 5
    stencil(value, taken)
    same(value, np.where(high, 0, 10))
    same(taken, np.where(high, 1, 2))


def test_intervals_are_clipped_to_the_box():
    @native
    def stencil(marks: Real):
        with computation(FORWARD):
            with interval(0, 2):
                marks += 1.0
            with interval(2, -1):
                marks += 10.0
            with interval(-1, None):
                marks += 100.0

    for want in ([101], [1, 101], [1, 1, 100], [1, 1, 10, 100]):
        marks = zeros((2, 1, 6))
        stencil(marks, origin=(0, 0, 1), domain=(2, 1, len(want)))
        same(marks[0, 0], [0, *want, *[0] * (5 - len(want))])


def test_run_time_intervals_differ_by_column():
    @native
    def stencil(top: Field[IJ, np.int64], marks: Real, *, bottom: int):
        with computation(FORWARD), interval(bottom, top):
            marks = marks[0, 0, -1] + 1.0

    top, marks = integers(-2, NK + 3, shape=SHAPE[:2]), zeros()
    stencil(top, marks, bottom=2)
    levels = np.arange(NK)
    same(marks, np.where((levels >= 2) & (levels < top[..., None]), levels - 1, 0))


def test_what_was_never_written_is_zero_and_is_warned_of():
    def stencil(src: Real, dst: Real, edge: Real):
        with computation(PARALLEL), interval(...):
            if src < 4.0:
                shortfall = 4.0 - src
            dst = shortfall
            with horizontal(region[I[0], :]):
                wall = src
            with horizontal(region[I[0], :]):
                edge = wall[-1, 0, 0]

    with pytest.warns(StencilWarning) as caught:
        stencil = native(stencil)
    for name in ("'shortfall'", "'wall'"):
        assert any(name in str(warning.message) for warning in caught)
    src, dst, edge = noise(), noise(1), laid_out(np.ones(SHAPE))
    stencil(src, dst, edge)
    same(dst, np.maximum(4 - src, 0))
    same(edge[0], 0)
    same(edge[1:], 1)


def test_regions_reach_into_halos_and_may_miss_the_box():
    def stencil(src: Real, dst: Real):
        from __externals__ import ABSENT

        with computation(PARALLEL), interval(...):
            patched = src
            with horizontal(region[I[0] - 1, :], region[:, J[-1] + 1 :]):
                patched = -1.0
            with horizontal(region[ABSENT, :], region[:ABSENT, J[0]]):
                patched = src[9, 9, 0]
            dst = patched[-1, 0, 0] + patched[0, 1, 0]
            with horizontal(region[I[-1], :], region[:, J[0]]):
                dst += 100.0

    src, dst = noise(shape=WIDE), zeros()
    native(stencil, externals={"ABSENT": I[0] - 32767})(src, dst, origin=INSIDE, domain=SHAPE)
    patched = src.copy()
    patched[0], patched[:, -1] = -1, -1
    want = patched[:-2, 1:-1] + patched[1:-1, 2:]
    want[-1] += 100
    want[:, 0] += 100
    same(dst, want)


def test_a_region_needs_a_halo_only_where_it_reaches_one():
    @native
    def stencil(src: Real, dst: Real):
        with computation(PARALLEL), interval(...), horizontal(region[:, J[0]]):
            dst = src[1, 1, 0]

    src, dst = noise(shape=(NI + 1, NJ, NK)), zeros()
    stencil(src, dst, domain=SHAPE)
    same(dst[:, 0], src[1:, 1])
    same(dst[:, 1:], 0)
    with pytest.raises(ValueError, match=r"reads 'src' .* along I"):
        stencil(src[:-1], dst, domain=SHAPE)


def test_one_array_as_shifted_input_and_as_output():
    @native
    def stencil(src: Real, dst: Real):
        with computation(PARALLEL), interval(...):
            dst = src[0, -1, 0] + src[1, 0, 0]

    data = noise(shape=WIDE)
    want = data.copy()
    want[1:-1, 1:-1] = data[1:-1, :-2] + data[2:, 1:-1]
    stencil(data, data, origin=(1, 1, 0), domain=SHAPE)
    same(data, want)
    with pytest.raises(ValueError, match=r"'dst'.*'src'|'src'.*'dst'"):
        stencil(data[::-1], data, origin=(1, 1, 0), domain=SHAPE)


def test_a_temporary_may_be_set_in_part_before_a_later_computation_replaces_it():
    @native
    def stencil(src: Real, out: Real):
        with computation(PARALLEL), interval(...):
            if src > 0:
                t = 2 * src
        with computation(PARALLEL), interval(...):
            t = out + src
        with computation(PARALLEL), interval(...):
            out = t

    src, out = noise(), zeros()
    stencil(src, out)
    same(out, src)


def test_a_written_field_may_not_be_read_beyond_the_box():
    def stencil(field: Real):
        with computation(PARALLEL), interval(...):
            copy = field
        with computation(PARALLEL), interval(...):
            field = copy[1, 0, 0]

    with pytest.raises(CompilationError, match="'field'"):
        native(stencil)


def test_a_misspelt_output_is_warned_of():
    def stencil(src: Real, result: Real):
        with computation(PARALLEL), interval(...):
            reslut = src

    with pytest.warns(StencilWarning, match="'result'"):
        native(stencil)
