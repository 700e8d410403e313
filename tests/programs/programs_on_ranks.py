"""What every rank checks of programs. test_program.py starts it under mpiexec."""

import copy
import os
import random
import signal
import threading

import numpy as np
import pytest
from mpi4py import MPI

from crowding import crowded
from random_grids import random_topology
from random_programs import PROGRAM_STENCILS, make_calls, random_calls, random_fields
from stencil_dsl import IJK, Field, Indices, Parameter, Periodic, record, stencil

WORLD = MPI.COMM_WORLD
STENCILS = [stencil(each) for each in PROGRAM_STENCILS]


def check_random_programs():
    rng = random.Random(0)
    for _ in range(25):
        ranks = rng.choice([(WORLD.size, 1), (2, WORLD.size // 2)])
        own = rng.choice([4, 16])
        topology = random_topology(rng, fewest=(own * ranks[0], own * ranks[1], own - 3))
        plain = random_fields(rng, Indices.regular(*topology, comm=WORLD, ranks=ranks))
        calls, recorded = random_calls(rng, STENCILS, plain), copy.deepcopy(plain)
        tiles = random.Random(rng.random() + WORLD.rank)
        with crowded(tiles, threads=2), record() as program:
            make_calls(calls, recorded)
        for steps in (1, 3):
            with crowded(tiles, threads=2):
                program.run(steps)
            for _ in range(steps):
                make_calls(calls, plain)
            for ours, theirs in zip(recorded, plain, strict=True):
                np.testing.assert_array_equal(ours.data, theirs.data, str(program))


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
    check_that_all_ranks_stop_together()
    if WORLD.rank == 0:
        print("passed")
