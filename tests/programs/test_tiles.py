"""Programs that run tile by tile, against the plain calls that they stand for."""

import copy
import os
import random
import signal
import threading
from unittest import mock

import numpy as np
import pytest

from crowding import crowded, team_of
from random_grids import random_topology
from random_programs import PROGRAM_STENCILS, make_calls, random_calls, random_fields
from stencil_backends.config.machine import Caches
from stencil_backends.cpu.groups import grouping, shapes
from stencil_backends.cpu.runtime import plans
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
    Parameter,
    Periodic,
    computation,
    interval,
    record,
    stencil,
)

GRID = Indices.regular(Periodic(64, halo=1), Periodic(64, halo=1), Periodic(64, halo=1))
SEEDS = range(*map(int, os.environ.get("TILE_SEEDS", "0 4").split()))


@pytest.fixture(scope="module")
def stencils():
    return {each.__name__: stencil(each) for each in PROGRAM_STENCILS}


@pytest.fixture
def small_caches():
    with mock.patch.object(plans, "caches", lambda: Caches(1 << 17, 1 << 19)), team_of(2):
        yield


def noisy(count):
    fields = [Field(GRID, IJK) for _ in range(count)]
    for seed, field in enumerate(fields):
        field.set(np.random.default_rng(seed).random((64, 64, 64)))
    return fields


def tiled(step, *arguments, steps=5):
    """What the program says of its tiles, once it has given the bits of the plain calls."""
    plain = copy.deepcopy(arguments)
    with record() as program:
        step(*arguments)
    program.run(steps)
    for _ in range(steps):
        step(*plain)
    for ours, theirs in zip(arguments, plain, strict=True):
        assert ours.data.tobytes() == theirs.data.tobytes()
    return [line for line in str(program).splitlines() if line.startswith("Call")]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs_in_tiny_tiles_give_the_bits_of_the_plain_calls(stencils, seed):
    rng, listings = random.Random(seed), ""
    for _ in range(60):
        fewest = [rng.choice([1, 6, 14, 30]) for _ in "IJK"]
        plain = random_fields(rng, Indices.regular(*random_topology(rng, fewest)))
        chosen = rng.sample(list(stencils.values()), rng.randint(1, len(stencils)))
        calls = random_calls(rng, chosen, plain, most=rng.choice([3, 6, 20]))
        recorded, threads = copy.deepcopy(plain), rng.randint(1, 7)
        with crowded(rng, threads), record() as program:
            make_calls(calls, recorded)
        for steps in (rng.randint(2, 9), 1):
            with crowded(rng, rng.choice([threads] * 3 + [2])):
                program.run(steps)
                listings += str(program)
            for _ in range(steps):
                make_calls(calls, plain)
            for ours, theirs in zip(recorded, plain, strict=True):
                assert ours.data.tobytes() == theirs.data.tobytes()
    assert listings.count("steps at a time") > 20 and listings.count("on threads") > 20


def test_a_whole_step_goes_on_into_later_ones(stencils, small_caches):
    def step(a, b):
        stencils["column"](GRID, IJK, a, b, 0.3)
        stencils["east"](GRID, IJK, b, a, 0.2)

    [line] = tiled(step, *noisy(2), steps=23)
    assert line.startswith("Calls 1 to 2: tiles of") and "steps at a time, on threads 2" in line


def test_tiles_lag_by_what_a_recomputed_temporary_reads(stencils, small_caches, monkeypatch):
    monkeypatch.setattr(
        shapes, "best_shape", lambda *_: shapes.Shape((1, 1, 2), (None, None, 4), 1, True)
    )

    def step(a, b):
        stencils["recomputed"](GRID, IJK, a, b, 0.5)
        stencils["recomputed"](GRID, IJK, b, a, 0.5)

    assert "along K" in tiled(step, *noisy(2))[0]


def test_a_parameter_reaches_every_step_of_a_tile(stencils, small_caches):
    (one, a, b), c = (Field(GRID, IJK) for _ in range(3)), Parameter(1.0)
    one.set(1.0)
    with record() as program:
        stencils["blend"](GRID, IJK, one, a, 3.0)
        stencils["blend"](GRID, IJK, one, b, c)
    program.run(7)
    c.value = 10.0
    program.run(40)
    assert "steps at a time" in str(program)
    assert (a.data == 141).all() and (b.data == 407).all()


def test_rival_plans_take_turns_and_give_the_same_bits(stencils, small_caches):
    def rivals(calls, size, *others):
        return [grouping.grouped(calls, *others), []]

    def step(a, b):
        stencils["blend"](GRID, IJK, a, b, 0.3)
        stencils["east"](GRID, IJK, b, a, 0.2)

    ours, plain = noisy(2), noisy(2)
    with record() as program:
        step(*ours)
    with mock.patch.object(plans, "rivals", rivals):
        assert str(program).endswith(", as long as that proves faster")
        for _ in range(12):
            program.run(3)
    for _ in range(36):
        step(*plain)
    assert [each.data.tobytes() for each in ours] == [each.data.tobytes() for each in plain]


def test_a_call_that_may_fail_runs_alone_and_stops_the_step(stencils, small_caches):
    @stencil
    def scatter(a: Field[float], out: Field[float], n: int):
        with computation(FORWARD), interval(0, 1):
            out[0, 0, n] = a

    def step(a, b, level=1):
        for _ in range(2):
            stencils["blend"](GRID, IJK, a, b, 0.3)
            stencils["east"](GRID, IJK, b, a, 0.2)
            stencils["blend"](GRID, IJK, a, b, 0.1)
            scatter(GRID, IJK, a, b, level)

    lines = tiled(step, *noisy(2))
    assert lines[0].startswith("Calls 1 to 3: tiles") and lines[2].startswith("Calls 5 to 7: tiles")
    assert lines[1] == "Call 4: not tiled, since a write to a computed index may fail"
    fields = noisy(2)
    with record() as program:
        step(*fields, level=99)
    with pytest.raises(IndexError, match="scatter"):
        program.run(3)


def test_another_view_of_written_memory_is_a_barrier_and_the_same_view_is_not(
    stencils, small_caches
):
    @stencil
    def probe(table: GlobalTable[(float, (66, 66, 66))], out: Field[float]):
        with computation(PARALLEL), interval(...):
            out += table.A[60, 60, 60]

    def step(a, b):
        for _ in range(2):
            stencils["blend"](GRID, IJK, b, a, 0.3)
            stencils["column"](GRID, IJK, a._array.view(), b, 0.2)
        probe(GRID, IJK, a._array, b)

    first, second = tiled(step, *noisy(2))
    assert first.startswith("Calls 1 to 4: tiles")
    assert second == "Call 5: not tiled, since 'table' overlaps a different view of its memory"


def test_a_written_plane_and_a_computed_level_keep_columns_whole(stencils, small_caches):
    @stencil
    def top(a: Field[float], s: Field[IJ, float]):
        with computation(FORWARD), interval(-1, None):
            s = a

    @stencil
    def spread(s: Field[IJ, float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            out = 0.5 * (out + s[0, 1])

    @stencil
    def fetch(a: Field[float], out: Field[float], n: int):
        with computation(PARALLEL), interval(...):
            out = a[0, 0, n]

    def with_plane(a, s):
        spread(GRID, IJK, s, a)
        top(GRID, IJK, a, s)

    def with_level(a, b):
        fetch(GRID, IJK, a, b, 40)
        stencils["blend"](GRID, IJK, b, a, 0.5)

    for [line] in tiled(with_plane, *noisy(1), Field(GRID, (I, J))), tiled(with_level, *noisy(2)):
        assert "along J" in line and "along K" not in line


def test_a_step_that_couples_every_axis_says_so(small_caches):
    @stencil
    def smear(a: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            out = 0.5 * a[1, 1, 1]

    lines = tiled(lambda a: [smear(GRID, IJK, a, a) for _ in range(3)], *noisy(1))
    assert lines == ["Calls 1 to 3: not tiled, since no axis could be cut"]


def test_fields_that_fit_in_the_cache_are_not_tiled(stencils):
    grid = Indices.regular(Bounded(8), Bounded(8), Bounded(8))
    a, b = Field(grid, IJK), Field(grid, IJK)
    assert not tiled(lambda a, b: [stencils["blend"](grid, IJK, a, b, 1) for _ in "ab"], a, b)


@pytest.mark.skipif(signal.getsignal(signal.SIGINT) == signal.SIG_IGN, reason="Ctrl-C is ignored")
def test_ctrl_c_stops_after_a_whole_number_of_steps(stencils, small_caches):
    one, a, b = (Field(GRID, IJK) for _ in range(3))
    one.set(1.0)
    with record() as program:
        for out in (a, b):
            stencils["blend"](GRID, IJK, one, out, 1.0)
    assert "steps at a time" in str(program)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        program.run(10**12)
    assert 0 < a.data.min() == a.data.max() == b.data.min() == b.data.max()
