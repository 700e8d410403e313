"""What every rank checks of programs. test_program.py starts it under mpiexec."""

import contextlib
import copy
import functools
import os
import random
import signal
import sys
import threading
from unittest import mock

import pytest
from mpi4py import MPI

from axis_reductions import check_random_reductions
from crowding import crowded, eager_to_fuse
from random_grids import random_topology
from random_models import check_random_model
from random_programs import (
    PROGRAM_STENCILS,
    PURE_STENCILS,
    make_calls,
    random_calls,
    random_chains,
    random_fields,
)
from stencil_backends.cpu.groups import shapes
from stencil_dsl import (
    FORWARD,
    IJK,
    PARALLEL,
    Bounded,
    Field,
    Indices,
    Parameter,
    Periodic,
    computation,
    dot,
    host_call,
    interval,
    record,
    stencil,
)
from stencil_dsl._mpi import exchange
from stencil_dsl._mpi.partners import Along

WORLD = MPI.COMM_WORLD
SEED, COUNT = map(int, sys.argv[1:] or (0, 25))
STENCILS = [stencil(each) for each in PROGRAM_STENCILS]


def check_random_programs():
    rng, listings = random.Random(SEED), ""
    for _ in range(COUNT):
        ranks = rng.choice([(WORLD.size, 1), (1, WORLD.size), (2, WORLD.size // 2)])
        own = rng.choice([4, 16, 30])
        topology = random_topology(rng, fewest=(own * ranks[0], own * ranks[1], rng.choice([1, 9])))
        plain = random_fields(rng, Indices.regular(*topology, comm=WORLD, ranks=ranks))
        calls = random_calls(rng, STENCILS, plain, most=rng.choice([3, 6, 14]))
        recorded = copy.deepcopy(plain)
        tiles = random.Random(rng.random() + WORLD.rank)
        threads = tiles.randint(1, 3)
        with crowded(tiles, threads), record() as program:
            make_calls(calls, recorded)
        for steps in (1, 5):
            with crowded(tiles, threads):
                program.run(steps)
                listings += str(program)
            for _ in range(steps):
                make_calls(calls, plain)
            for ours, theirs in zip(recorded, plain, strict=True):
                assert ours.data.tobytes() == theirs.data.tobytes()
    assert "halos travel" in listings and "exchange the halos" in listings


def check_random_models():
    rng = random.Random(SEED)
    for _ in range(COUNT):
        ranks = rng.choice([(WORLD.size, 1), (1, WORLD.size), (2, WORLD.size // 2)])
        own = rng.choice([4, 16])
        topology = random_topology(rng, fewest=(own * ranks[0], own * ranks[1], rng.choice([1, 9])))
        tiles = random.Random(rng.random() + WORLD.rank)
        surroundings = functools.partial(crowded, tiles, tiles.randint(1, 3))
        indices = Indices.regular(*topology, comm=WORLD, ranks=ranks)
        check_random_model(rng, indices, STENCILS, surroundings)
        check_random_reductions(rng, indices)


def check_that_neighbouring_reductions_share_a_message():
    a = Field(Indices.regular(Periodic(12), Periodic(12), comm=WORLD), IJK)
    a.set(lambda x, y, z: x + y)
    with record() as program:
        STENCILS[0](a.indices, IJK, a, a, 1.0)
        spread, mean, square = a.max() - a.min(), a.mean(), dot(a, a)
    with mock.patch.object(Along, "join", autospec=True, side_effect=Along.join) as join:
        program.run(2)
    assert join.call_count == 2
    assert (spread.value, mean.value, square.value) == (88, 48, (a.gather() ** 2).sum())


def check_that_an_error_of_a_host_call_or_a_scalar_ends_the_run_on_all():
    def look(n):
        if n == 3 and WORLD.rank == 1:
            raise LookupError("no forcing")

    a, n = Field(Indices.regular(Periodic(12), Periodic(12), comm=WORLD), IJK), Parameter(0)
    a.set(1.0)
    with record() as program:
        STENCILS[0](a.indices, IJK, a, a, 1.0)
        n.set(n + 1)
        host_call(look, n)
        done = 1 / (a.max() - 32) > n
    for error, steps in [(LookupError, 3), (ZeroDivisionError, 5)]:
        with pytest.raises(error):
            program.run(until=done)
        assert n.value == steps and (a.data == 2**steps).all()
    n.value = WORLD.rank
    with pytest.raises(ValueError, match="steer"):
        program.run(until=done)


def check_that_ranks_which_would_end_at_different_steps_say_so():
    a = Field(Indices.regular(Periodic(12), Periodic(12), comm=WORLD), IJK)
    own, stop = Field(Indices.regular(Periodic(2)), IJK), Parameter(False)
    own.set(WORLD.rank)
    for condition in (lambda: stop | False, lambda: own.max() > 0):
        stop.value = False
        with record() as program:
            STENCILS[0](a.indices, IJK, a, a, 1.0)
            host_call(stop.set, WORLD.rank == 0)
            done = condition()
        with pytest.raises(ValueError, match="ranks disagree"):
            program.run(until=done)


def check_random_lean_steps():
    rng, fused = random.Random(SEED), 0
    pure = [stencil(each) for each in PURE_STENCILS]
    for _ in range(COUNT // 2):
        ranks = rng.choice([(WORLD.size, 1), (1, WORLD.size)])
        topology = random_topology(rng, fewest=(9 * ranks[0], 9 * ranks[1], 5))
        plain = random_fields(rng, Indices.regular(*topology, comm=WORLD, ranks=ranks))
        calls, recorded = random_chains(rng, pure, STENCILS[:2], plain), copy.deepcopy(plain)
        tiles, steps = random.Random(rng.random() + WORLD.rank), rng.choice([5, 17])
        with crowded(tiles, 2):
            with (
                contextlib.nullcontext() if WORLD.rank == 1 else eager_to_fuse(),
                record() as program,
            ):
                make_calls(calls, recorded)
            fused += "fused" in str(program)
            program.run(steps)
        for _ in range(steps):
            make_calls(calls, plain)
        for ours, theirs in zip(recorded, plain, strict=True):
            assert ours.data.tobytes() == theirs.data.tobytes()
    assert WORLD.allreduce(fused) > 0


def check_messages_and_what_runs_while_they_travel():
    indices = Indices.regular(
        Periodic(40), Periodic(40 * WORLD.size), Bounded(4), comm=WORLD, ranks=(1, WORLD.size)
    )
    one, a, b, out = (Field(indices, IJK, name=name) for name in ("one", "a", "b", "out"))
    one.set(1.0)
    blend, _, corner = STENCILS[:3]
    with record() as program:
        for each in (a, b):
            blend(indices, IJK, one, each, 1.0)
        for each in (a, b):
            corner(indices, IJK, each, out, 1.0, update_pbcs=False)
    assert "exchange the halos of a, b" in str(program)

    done, finish, inside = [], exchange._Requests.finish, a["definition"]

    def note(transfer):
        done.append((inside == 1).mean())
        finish(transfer)

    with crowded(random.Random(0), 1), mock.patch.object(shapes, "best_shape", in_bands):
        with mock.patch.object(exchange._Requests, "finish", note):
            program.run()
        assert len(done) == 1 and done[0] > 0.8 and out.min() == 1
        with (
            mock.patch.object(exchange, "_take_buffer", side_effect=MemoryError("no room")),
            pytest.raises(MemoryError, match="no room"),
        ):
            program.run()
        program.run()


def check_that_an_exchange_leaves_before_its_field_is_written_again():
    indices = Indices.regular(Periodic(12), Periodic(12), comm=WORLD)
    one, a = Field(indices, IJK), Field(indices, IJK)
    one.set(1.0)
    with record() as program:
        STENCILS[0](indices, IJK, one, a, 1.0)
        STENCILS[0](indices, IJK, one, a, 10.0, update_pbcs=False)
    program.run()
    assert set(a.data.flat) == {1, 11} and (a.data == 11).sum() == a["definition"].size


def check_that_a_signal_during_native_code_raises_its_handlers_error():
    @stencil
    def spin(flag: Field[float], turns: Field[float]):
        with computation(PARALLEL), interval(...):
            while flag == 0.0:
                turns = turns + 1.0

    def time_is_up(*_):
        raise TimeoutError

    def interrupt(flag, turns):
        while not turns.any():
            pass
        signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)
        flag[...] = 1.0

    indices = Indices.regular(Periodic(4), Periodic(4 * WORLD.size), comm=WORLD)
    flag, turns = Field(indices, IJK), Field(indices, IJK)
    with record() as program:
        spin(indices, IJK, flag, turns)
    signal.signal(signal.SIGUSR1, time_is_up)
    threading.Thread(target=interrupt, args=(flag.data, turns.data)).start()
    with pytest.raises(TimeoutError):
        program.run()


def check_that_a_rank_that_fails_alone_sends_nothing_more():
    """A failure on a grid of its own tells it nothing of whether the others have stopped."""

    @stencil
    def scatter(out: Field[float], n: int):
        with computation(FORWARD), interval(0, 1):
            out[0, 0, n] = 1.0

    split = Indices.regular(Periodic(12), Periodic(12), comm=WORLD)
    for grid in (split, Indices.regular(Bounded(2), Bounded(2))):
        one, a = Field(split, IJK), Field(split, IJK)
        one.set(1.0)
        with record() as program:
            STENCILS[0](split, IJK, one, a, 1.0)
            scatter(grid, IJK, Field(grid, IJK), 99)
        with pytest.raises(IndexError):
            program.run(2)
        assert a.min() == 1 and a.data.min() == (grid is split)


def in_bands(tally, *_):
    return shapes.Shape((1, 1, 1), (None, 4, None), 1 / tally.parts, pays=True)


def check_that_all_ranks_stop_together():
    indices = Indices.regular(Periodic(12), Periodic(12), comm=WORLD)
    one, count, c = Field(indices, IJK), Field(indices, IJK), Parameter(1.0)
    one.set(1.0)
    with record() as program:
        STENCILS[0](indices, IJK, one, count, c)
    c.value = None if WORLD.rank == 1 else 1.0
    with pytest.raises(TypeError, match="'c'"):
        program.run()

    c.value = 1.0
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if WORLD.rank == 1:
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        program.run(10**12)
    assert 0 < count.min() == count.max() == count.data.min()


if __name__ == "__main__":
    check_random_programs()
    check_random_models()
    check_that_neighbouring_reductions_share_a_message()
    check_that_an_error_of_a_host_call_or_a_scalar_ends_the_run_on_all()
    check_that_ranks_which_would_end_at_different_steps_say_so()
    check_random_lean_steps()
    check_messages_and_what_runs_while_they_travel()
    check_that_an_exchange_leaves_before_its_field_is_written_again()
    check_that_all_ranks_stop_together()
    check_that_a_rank_that_fails_alone_sends_nothing_more()
    check_that_a_signal_during_native_code_raises_its_handlers_error()
    if WORLD.rank == 0:
        print("passed")
