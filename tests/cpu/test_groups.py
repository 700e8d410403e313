"""Lags, shapes, groups and jobs, on plain data."""

import math

import pytest

from stencil_backends.config.machine import Caches
from stencil_backends.cpu.groups import grouping
from stencil_backends.cpu.groups.grouping import Alone, Group, grouped
from stencil_backends.cpu.groups.jobs import jobs_of
from stencil_backends.cpu.groups.lags import BEYOND, Lags
from stencil_backends.cpu.groups.parts import Access, Call, Memory, Part
from stencil_backends.cpu.groups.tally import Tally

N = 256
A, B, C = (Memory(number, (N + 2,) * 3, 8) for number in range(3))
CACHES = Caches(1 << 20, 3 << 20)


def star(source, target, reach=(-1, 1), **options):
    read = Access(source, False, ((1 + reach[0], 1 + reach[1]),) * 3)
    return Part((N,) * 3, (1, 1, 1), (read, Access(target, True, ((1, 1),) * 3)), 20, **options)


def wrap(memory, axis):
    def along(value, other):
        return tuple(value if n == axis else other for n in range(3))

    def move(source, target):
        accesses = (
            Access(memory, writes, along((at, at), (0, 0)))
            for writes, at in ((False, source), (True, target))
        )
        return Part(along(1, N + 2), along(target, 0), tuple(accesses), 4, shifted="IJK"[axis])

    return move(N, 0), move(1, N + 1)


def heat(source, target):
    return Call(
        (star(source, target), *(m for axis in range(3) for m in wrap(target, axis))), "KJI"
    )


def test_a_part_lags_by_what_it_reads_ahead_and_by_what_others_still_read_behind():
    lags = Lags(0)
    parts = star(A, B, (-2, 0)), star(B, C, (0, 3)), star(C, A, (0, 0))
    assert [lags.add(part) for part in parts] == [(-1, -1), (-4, -1), (-4, -1)]
    lags = Lags(0)
    assert [lags.add(part) for part in (star(A, B, (-2, 1)), star(C, A))] == [(-1, -1), (-3, 0)]
    assert lags.extent() == (1, N + 1, False, False, 2, 3, True)


def test_moves_into_layers_fall_into_the_ends_with_all_that_they_read():
    lags = Lags(1)
    skews = [lags.add(part) for part in (star(A, B), *wrap(B, 1), *wrap(B, 0))]
    assert skews == [(-1, -1), (BEYOND, BEYOND), (BEYOND, BEYOND), (0, 0), (0, 0)]
    assert lags.extent()[:3] == (2, N, True)


@pytest.mark.parametrize("threads", [1, 2, 7, 48, 64])
def test_every_thread_has_a_run(threads):
    [group] = grouped([heat(A, B), heat(B, A)], 20, threads, CACHES._replace(far=1 << 20))
    busy = math.prod(group.shape.runs)
    assert group.steps > 1 and 0.95 * threads < busy <= threads
    assert all(len(phase) % busy == 0 for phase in jobs_of(group).phases)


def test_tiles_follow_the_cache():
    def volume(near):
        [group] = grouped([heat(A, B), heat(B, A)], 20, 2, Caches(near, 2 * near))
        return math.prod(band or N for band in group.shape.bands)

    assert volume(1 << 18) < volume(1 << 20) < volume(1 << 22) <= (1 << 22) / 16


def test_seams_that_outgrow_the_last_cache_limit_the_steps():
    def steps(most):
        columns = [Call((star(*pair, coupled="K"),), "KJI") for pair in ((A, B), (B, A))]
        [group] = grouped(columns, 32, 2, Caches(1 << 20, 8 << 20, most, far_price=0.1))
        return group.steps

    assert 1 < steps(8 << 20) < steps(1 << 30)


def test_a_barrier_parts_the_groups():
    calls = [heat(A, B), heat(B, A)] * 2
    first, alone, last = grouped([*calls, Call((), barrier="why"), *calls], 20, 2, CACHES)
    assert (first.calls, first.steps, last.calls) == (range(4), 1, range(5, 9))
    assert alone == Alone(range(4, 5), "why")


def test_arithmetic_that_hides_the_traffic_is_left_alone():
    calls = [Call((star(*pair)._replace(cost=5000),), "KJI") for pair in ((A, B), (B, A))]
    assert grouped(calls, 20, 2, CACHES) == [Alone(range(2), grouping.NO_GAIN)]


def test_tiles_whose_gain_hangs_on_the_far_cache_get_the_plain_calls_as_a_rival():
    def kinds(cost, near=1 << 16, size=1 << 30):
        calls = [Call((star(*pair)._replace(cost=cost),), "KJI") for pair in ((A, B), (B, A))]
        plans = grouping.rivals(calls, size, 20, 2, Caches(near, 8 << 20))
        return [[type(own) for own in plan] for plan in plans]

    assert kinds(20, near=1 << 20) == [[Group]]
    assert kinds(20) == [[Group], [Alone]]
    assert kinds(20, near=1 << 20, size=1 << 22) == [[Group], []]
    assert kinds(5000) == [[Alone]]


@pytest.mark.parametrize("cost", [20, 5000])
def test_each_call_of_a_long_step_is_looked_at_a_few_times(monkeypatch, cost):
    seen, add = [], Tally.add
    monkeypatch.setattr(Tally, "add", lambda *both: (seen.append(1), add(*both)))
    calls = [Call((star(*pair)._replace(cost=cost),), "KJI") for pair in ((A, B), (B, A))] * 1000
    found = grouped(calls, 20, 2, CACHES)
    assert [n for own in found for n in own.calls] == list(range(2000)) and len(seen) < 6 * 2000
    assert isinstance(found[0], Group) == (cost == 20)
