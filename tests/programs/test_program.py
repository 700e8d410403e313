"""Recorded programs, against the plain calls that they stand for."""

import copy
import gc
import os
import random
import signal
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

from crowding import TEAMS, crowded, team_of
from mpi_jobs import mpiexec
from random_grids import random_topology
from random_programs import PROGRAM_STENCILS, make_calls, random_calls, random_fields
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
    build_config,
    computation,
    interval,
    record,
    stencil,
    update_periodic_layers,
)

GRID = Indices.regular(Periodic(4), Periodic(4), Periodic(4))


@pytest.fixture(scope="module")
def built():
    return {
        backend: {each.__name__: stencil(each, backend) for each in PROGRAM_STENCILS}
        for backend in ("native:cpu", "numpy")
    }


@pytest.fixture(params=["native:cpu", "numpy"])
def stencils(built, request):
    return built[request.param]


def fields(names):
    return [Field(GRID, IJK, name=name) for name in names]


@pytest.mark.parametrize("backends", [["native:cpu"], ["native:cpu", "numpy"]], ids="+".join)
def test_random_programs_give_the_bits_of_the_plain_calls(built, backends):
    rng, narrowed = random.Random(len(backends)), 0
    stencils = [each for backend in backends for each in built[backend].values()]
    for _ in range(120):
        indices = Indices.regular(*random_topology(rng))
        plain = random_fields(rng, indices)
        calls = random_calls(rng, stencils, plain)
        recorded = copy.deepcopy(plain)
        threads = rng.choice(TEAMS)
        with crowded(random.Random(rng.random()), threads), record() as program:
            make_calls(calls, recorded)
        for steps in (rng.randint(1, 3), rng.randint(0, 2)):
            with team_of(threads):
                program.run(steps)
            for _ in range(steps):
                make_calls(calls, plain)
            for ours, theirs in zip(recorded, plain, strict=True):
                assert ours.data.tobytes() == theirs.data.tobytes(), str(program)
        narrowed += "After the last step" in str(program)
    assert narrowed > 60


def test_printing_shows_the_refreshes_that_remain(stencils):
    a, b, c = fields("abc")
    with record() as program:
        stencils["blend"](GRID, IJK, a, b, 0.5)
        stencils["east"](GRID, IJK, b, c, Parameter(2.0))
        stencils["blend"](GRID, IJK, c, a, 0.5)
        update_periodic_layers(GRID, a)
        stencils["blend"](GRID, IJK, a, c, 0.5, update_pbcs=False)
    assert str(program).splitlines() == [
        "Program of 5 call(s) a step",
        "   1. blend(a=a, out=b, c=0.5) on (I, J, K)",
        "        refresh b: east 1",
        "   2. east(a=b, out=c, c=Parameter(2.0)) on (I, J, K)",
        "        refresh c: all layers",
        "   3. blend(a=c, out=a, c=0.5) on (I, J, K)",
        "   4. update_periodic_layers(a)",
        "   5. blend(a=a, out=c, c=0.5) on (I, J, K)",
        "After the last step, all layers of b, a",
    ]


def test_layers_that_are_read_through_another_view_stay_fresh(stencils):
    def calls(a, b):
        stencils["blend"](GRID, IJK, b, a, 0.5)
        stencils["east"](GRID, IJK, alias[a.name], b, 1.0)

    ours, theirs = fields("ab"), fields("cd")
    alias = {each.name: each.data for each in (ours[0], theirs[0])}
    for field in (ours[1], theirs[1]):
        field.set(lambda x, y, z: x)
    with record() as program:
        calls(*ours)
    program.run(3)
    for _ in range(3):
        calls(*theirs)
    np.testing.assert_array_equal(ours[1].data, theirs[1].data)


def test_computed_levels_planes_and_components_are_refreshed_as_far_as_they_are_read():
    @stencil
    def gather(
        a: Field[float], n: int, out: Field[float], s: Field[IJ, float], v: Field[IJK, (float, 2)]
    ):
        with computation(FORWARD), interval(...):
            out = a[0, 0, n] + v[0, 0, 1][0] + s
            s = out
            v[0, 0, 0][0] = out

    def calls(a, b, s, v):
        gather(GRID, IJK, a, -2, b, s, v)
        gather(GRID, IJK, b, 3, a, s, v)

    ours = [*fields("ab"), Field(GRID, (I, J)), Field(GRID, IJK, data_dims=(2,))]
    ours[0].set(lambda x, y, z: x + y * z)
    theirs = copy.deepcopy(ours)
    with record() as program:
        calls(*ours)
    program.run(3)
    for _ in range(3):
        calls(*theirs)
    for pair in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(pair[0].data, pair[1].data)
    assert "refresh b: bottom 3, top 3" in str(program)


def test_only_parameters_change_between_runs(stencils):
    a, b, one = fields(["a", "b", "one"])
    one.set(1.0)
    fixed, changing = np.array(1.0), Parameter(1.0)
    with record() as program:
        stencils["blend"](GRID, IJK, one, a, fixed)
        stencils["blend"](GRID, IJK, one, b, changing)
    assert not a.data.any()
    fixed[...] = changing.value = 5
    program.run(2)
    assert (a.max(), b.max()) == (2, 10)
    changing.value = "fast"
    with pytest.raises(TypeError, match="'c' of stencil 'blend'"):
        program.run()
    assert a.max() == 2


def test_a_program_keeps_its_fields_alive(stencils):
    a, b = fields("ab")
    with record() as program:
        stencils["blend"](GRID, IJK, a, b, 1.0)
    alive = weakref.ref(a)
    a.set(3.0)
    del a
    gc.collect()
    program.run()
    assert b.min() == 3
    del program
    assert alive() is None


def test_misuse_is_explained(stencils):
    a, b = fields("ab")
    with record() as program:
        for use in (lambda: a.data, lambda: a.set(1.0), a.gather, lambda: np.asarray(a)):
            with pytest.raises(RuntimeError, match="recorded, not run"):
                use()
        with pytest.raises(TypeError, match="missing"):
            stencils["blend"](GRID, IJK, a)
        with pytest.raises(RuntimeError, match="has not ended"):
            program.run()
        with pytest.raises(RuntimeError, match="inside another"), record():
            pass
        stencils["blend"](GRID, IJK, a, b, 1.0)
    for steps, kind in [(-1, ValueError), (1.0, TypeError), (2**63, ValueError)]:
        with pytest.raises(kind, match="steps"):
            program.run(steps)
    b.data.flags.writeable = False
    with pytest.raises(ValueError, match=r"'b'.*read-only"):
        program.run()
    with pytest.raises(ZeroDivisionError), record() as broken:
        raise ZeroDivisionError
    with pytest.raises(RuntimeError, match="ended with an error"):
        broken.run()


def test_other_threads_are_not_recorded(stencils):
    a, b = fields("ab")
    a.set(1.0)
    with record():
        thread = threading.Thread(target=stencils["blend"], args=(GRID, IJK, a, b, 1.0))
        thread.start()
        thread.join()
    assert b.min() == 1


def test_exec_info_counts_the_calls_of_a_program(stencils):
    a, b = fields("ab")
    with record() as program:
        stencils["blend"](GRID, IJK, a, b, 1.0)
        update_periodic_layers(GRID, a)
    with build_config.override(exec_info=(info := {})):
        program.run(3)
    assert info["blend"]["ncalls"] == 3


@pytest.mark.skipif(signal.getsignal(signal.SIGINT) == signal.SIG_IGN, reason="Ctrl-C is ignored")
def test_ctrl_c_stops_after_a_whole_step_with_fresh_layers(stencils):
    a, b, one = fields(["a", "b", "one"])
    one.set(1.0)
    with record() as program:
        for out in (a, b):
            stencils["blend"](GRID, IJK, one, out, 1.0)
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        program.run(10**12)
    assert 0 < a.data.min() == a.data.max() == b.data.min() == b.data.max()


def test_programs_on_four_ranks():
    done = mpiexec(4, Path(__file__).with_name("programs_on_ranks.py"))
    assert (done.returncode, done.stdout.strip()) == (0, "passed"), done.stderr


def test_layers_that_are_read_through_a_table_or_on_another_grid_stay_fresh(built):
    @stencil
    def corner_of(table: GlobalTable[(float, (10, 10, 10))], out: Field[float]):
        with computation(PARALLEL), interval(...):
            out = table.A[0, 0, 0]

    unlayered = Indices.regular(*[Bounded(10)] * 3)
    blend, (ones, out) = built["native:cpu"]["blend"], fields("ab")
    whole, data, other = Field(unlayered, IJK), Field(GRID, IJK).data, Field(GRID, IJK).data
    ones.set(1.0)
    with record() as program:
        blend(GRID, IJK, ones, data, 1.0)
        corner_of(GRID, IJK, data, out)
        blend(GRID, IJK, ones, other, 1.0)
        blend(unlayered, IJK, other, whole, 1.0)
    program.run(steps=2)
    assert (out.gather() == 2).all() and (whole.gather() == 1 + 2).all()
