"""Lean steps: the pass on its own, and programs against the plain calls that they stand for."""

import copy
import itertools
import os
import random
import signal
import threading
from unittest import mock

import numpy as np
import pytest

from crowding import crowded, eager_to_fuse, run_lean
from random_grids import random_topology
from random_programs import (
    PROGRAM_STENCILS,
    PURE_STENCILS,
    capped,
    make_calls,
    random_chains,
    random_fields,
)
from stencil_backends.contract.future import Build
from stencil_backends.cpu.runtime import plans
from stencil_backends.native.kernel import NativeKernel
from stencil_backends.steps.ops import Compute
from stencil_dsl import (
    IJK,
    PARALLEL,
    Bounded,
    CompilationError,
    Field,
    Indices,
    Parameter,
    Periodic,
    computation,
    interval,
    record,
    stencil,
    wait_for_compilation_completion,
)
from stencil_dsl._fields.refreshes import lower_refreshes
from stencil_dsl._programs import lean
from stencil_dsl._programs.fusing import lean_step
from step_ops import compute, refresh

GRID = Indices.regular(Periodic(160, halo=1), Periodic(16, halo=1), Bounded(12, ghosts=1))
SEEDS = range(*map(int, os.environ.get("FUSING_SEEDS", "0 2").split()))
F = Field[float]


@pytest.fixture(scope="module")
def stencils():
    return {each.__name__: stencil(each) for each in (*PROGRAM_STENCILS, *PURE_STENCILS, capped)}


@pytest.fixture(autouse=True)
def any_size():
    with mock.patch.object(lean, "is_large", lambda array: True):
        yield


def noisy(count, grid=GRID):
    fields = [Field(grid, IJK) for _ in range(count)]
    for seed, field in enumerate(fields):
        field.data[...] = np.random.default_rng(seed).random(field.data.shape)
    return fields


def fusions(step, *fields, steps=6):
    """What the program says that it fuses, once it has given the bits of the plain calls."""
    plain = copy.deepcopy(fields)
    with record() as program:
        step(*fields)
    lines = str(program).splitlines()
    program.run(steps)
    for _ in range(steps):
        step(*plain)
    for ours, theirs in zip(fields, plain, strict=True):
        assert ours.data.tobytes() == theirs.data.tobytes()
    return [line.removeprefix("Before the last step, ") for line in lines if "fused" in line]


def differing(recorded, plain, calls):
    make_calls(calls, plain)
    return {n for n, own in enumerate(plain) if own.data.tobytes() != recorded[n].data.tobytes()}


def boxes(*ops):
    """For each kernel of the lean step: its slots, and each box's first point and size."""
    with eager_to_fuse():
        step, _ = lean_step(lower_refreshes(ops), range(3))
    return [
        (op.slots, [(dict(box.origins)["out"], box.domain) for box in op.boxes])
        for op in step
        if isinstance(op, Compute)
    ]


def test_a_producer_that_is_read_at_the_point_goes_altogether():
    after = boxes(compute(0, "2.0 * a", 0, 1), compute(1, "out + a", 1, 2))
    assert after == [((2, 0), [((2, 2, 0), (6, 4, 3))])]


def test_a_producer_is_left_with_what_the_rim_and_the_layers_read():
    after = boxes(compute(0, "2.0 * a", 0, 1), refresh(0, 1), compute(1, "a[0, 1, 0]", 1, 2))
    [(_, made), rim, inside] = after
    assert rim == ((1, 2), [((2, 5, 0), (6, 1, 3))])
    assert inside == ((2, 0), [((2, 2, 0), (6, 3, 3))])
    assert sum(np.prod(size) for _, size in made) == 6 * 4 * 3  # the layers are two wide


def test_a_producer_stays_whole_for_another_reader_even_in_the_next_step():
    ops = compute(0, "out + a", 1, 2), compute(1, "2.0 * a", 0, 1), compute(2, "out + a", 1, 2)
    assert boxes(*ops)[1] == ((0, 1), [((2, 2, 0), (6, 4, 3))])


@pytest.mark.filterwarnings("ignore:Stencil 'capped'")
@pytest.mark.parametrize("seed", SEEDS)
def test_random_chains_give_the_bits_of_the_plain_calls(stencils, seed):
    rng, fused = random.Random(seed), 0
    pure = [stencils[each.__name__] for each in PURE_STENCILS]
    for _ in range(50):
        fewest = [rng.choice([1, 6, 6, 14]) for _ in "IJK"]
        plain = random_fields(rng, Indices.regular(*random_topology(rng, fewest)))
        calls, recorded = (
            random_chains(rng, pure, [*stencils.values()], plain),
            copy.deepcopy(plain),
        )
        with crowded(rng, rng.randint(1, 7)):
            with eager_to_fuse(), record() as program:
                make_calls(calls, recorded)
            stale = {calls[n][2] for n in run_lean(program, 2)}
            fused += bool(stale)
            assert differing(recorded, plain, calls * 2) <= stale, str(program)
            program.run(steps := rng.choice([1, 5]))
            assert not differing(recorded, plain, calls * steps), str(program)
    assert fused > 10


def test_fluxes_are_fused_into_their_divergence_but_not_into_the_update_of_their_source(stencils):
    @stencil
    def diverge(fx: F, fz: F, rate: F):
        with computation(PARALLEL), interval(...):
            rate = fx - fx[-1, 0, 0] + fz - fz[0, 0, -1]

    def step(q, fx, fz, rate):
        stencils["east"](GRID, IJK, q, fx, 0.3)
        stencils["scaled"].static(GRID, IJK)(q, fz, 0.2)
        diverge(GRID, IJK, fx, fz, rate)
        stencils["blend"](GRID, IJK, rate, q, 0.1)

    assert fusions(step, *noisy(4), steps=70) == ["1, 2 fused into 3"]


def test_a_field_may_be_updated_from_its_own_point(stencils):
    def step(q, rate):
        stencils["scaled"](GRID, IJK, q, rate, 0.3)
        stencils["blend"](GRID, IJK, rate, q, 0.1)

    assert fusions(step, *noisy(2)) == ["1 fused into 2"]


def test_nothing_is_fused_that_would_not_pay(stencils):
    @stencil
    def costly(a: F, out: F):
        with computation(PARALLEL), interval(...):
            out = a**a

    def twice_read(a, b, c):
        stencils["scaled"](GRID, IJK, a, b, 0.3)
        stencils["blend"](GRID, IJK, b, c, 0.1)
        stencils["blend"](GRID, IJK, b, a, 0.1)

    def on_two_levels(a, b, c):
        costly(GRID, IJK, a, b)
        stencils["column"](GRID, IJK, b, c, 0.1)

    def in_short_rows(a, b, c):
        stencils["scaled"](a.indices, IJK, a, b, 0.3)
        stencils["east"](a.indices, IJK, b, c, 0.1)

    short = Indices.regular(Periodic(32), Periodic(32), Periodic(8))
    assert not fusions(twice_read, *noisy(3)) and not fusions(on_two_levels, *noisy(3))
    assert fusions(in_short_rows, *noisy(3)) and not fusions(in_short_rows, *noisy(3, short))


@pytest.mark.parametrize("options", [{"fast_math": True}, {"compiler_options": ["-O1"]}])
def test_stencils_whose_arithmetic_may_depend_on_their_neighbours_are_not_fused(options):
    scaled, blend = (stencil(each, **options) for each in (PURE_STENCILS[2], PROGRAM_STENCILS[0]))

    def step(a, b, c):
        scaled(GRID, IJK, a, b, 0.3)
        blend(GRID, IJK, b, c, 0.1)

    assert not fusions(step, *noisy(3))


def counting(stencils, c=1.0):
    """Each step adds `c` to `count`, and sets `before` to the count that it found."""
    one, count, before, next_ = (Field(GRID, IJK) for _ in range(4))
    one.set(1.0)
    with record() as program:
        stencils["scaled"](GRID, IJK, count, before, 1.0)
        stencils["scaled"](GRID, IJK, before, next_, 1.0)
        stencils["blend"](GRID, IJK, one, next_, c)
        stencils["scaled"](GRID, IJK, next_, count, 1.0)
    return program, count, before


def test_parameters_reach_a_lean_step_and_so_do_those_of_a_copy(stencils):
    c = Parameter(2.0)
    original = program, count, before = counting(stencils, c)
    assert "1 fused into 2" in str(program)
    program.run(10)
    (twin, its_count, _), its_c = copy.deepcopy((original, c))
    c.value, its_c.value = 5.0, 7.0
    program.run(10)
    twin.run(10)
    assert "fused" in str(twin) and (its_count.gather() == 90).all()
    assert (count.gather() == 70).all() and (before.gather() == 65).all()


@pytest.mark.skipif(signal.getsignal(signal.SIGINT) == signal.SIG_IGN, reason="Ctrl-C is ignored")
def test_after_ctrl_c_no_field_is_stale(stencils):
    program, count, before = counting(stencils)
    assert "fused" in str(program)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        program.run(10**12)
    assert 1 < count.min() == count.max() == before.min() + 1 == before.max() + 1


@pytest.mark.skipif(signal.getsignal(signal.SIGINT) == signal.SIG_IGN, reason="Ctrl-C is ignored")
@pytest.mark.parametrize("plans_before", [1, 2])
def test_ctrl_c_while_the_last_step_or_refresh_is_planned_leaves_them_made(stencils, plans_before):
    def interrupted(*arguments):
        if next(planned) == plans_before:
            signal.raise_signal(signal.SIGINT)
        return groups(*arguments)

    program, count, before = counting(stencils)
    assert "fused" in str(program)
    planned, groups = itertools.count(), plans.Plans.groups
    with mock.patch.object(plans.Plans, "groups", interrupted), pytest.raises(KeyboardInterrupt):
        program.run(8)
    assert set(count.data[:, :, 1:-1].flat) == {8} and set(before.data[:, :, 1:-1].flat) == {7}


def test_a_limiter_is_fused_also_beside_a_write_to_a_component():
    @stencil
    def limit(a: F, out: F):
        with computation(PARALLEL), interval(...):
            if a > 0.5:
                out = a
            else:
                out = 0.0

    @stencil
    def keep(a: F, out: Field[IJK, (float, (2,))]):
        with computation(PARALLEL), interval(...):
            out[0, 0, 0][1] += a[1, 0, 0]

    def step(a, b, pair):
        limit(GRID, IJK, a, b)
        keep(GRID, IJK, b, pair)

    assert fusions(step, *noisy(2), Field(GRID, IJK, data_dims=(2,))) == ["1 fused into 2"]


def test_a_literal_is_not_fused_into_an_exponent():
    @stencil
    def constant(out: F):
        with computation(PARALLEL), interval(...):
            out = 0.3

    @stencil
    def power(a: F, exponent: F, out: F):
        with computation(PARALLEL), interval(...):
            out = a**exponent

    def step(a, b, c):
        constant(GRID, IJK, b)
        power(GRID, IJK, a, b, c)

    assert not fusions(step, *noisy(3))


def test_a_run_does_not_wait_for_a_fused_kernel_nor_tell_of_its_failure(stencils):
    pending = Build()
    with mock.patch.object(NativeKernel, "derive", lambda *_: pending):
        program, count, before = counting(stencils)
    program.run(100)
    pending.fail(CompilationError("There is no compiler."))
    wait_for_compilation_completion()
    program.run(100)
    assert "fused" not in str(program) and count.min() == 200 and before.max() == 199
