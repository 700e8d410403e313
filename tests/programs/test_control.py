"""`until`, `iterate`, `host_call`, and watching a run."""

import copy
import functools
import os
import signal
import threading

import numpy as np
import pytest
import xarray as xr

from stencil_dsl import (
    IJK,
    PARALLEL,
    Bounded,
    Field,
    I,
    Indices,
    J,
    K,
    Parameter,
    Periodic,
    build_config,
    computation,
    exec_info_table,
    host_call,
    interval,
    iterate,
    record,
    stencil,
)
from stencil_dsl.io import Writer
from stencil_dsl.solvers import PoissonSolver

GRID = Indices.regular(Periodic(4, halo=1), Periodic(3, halo=1), Bounded(2))


def affine(a: Field[float], times: float, plus: float):
    with computation(PARALLEL), interval(...):
        a = times * a + plus


@pytest.fixture(params=["native:cpu", "numpy"])
def update(request):
    built = stencil(affine, request.param)
    return lambda a, times, plus: built(GRID, IJK, a, times, plus)


@pytest.fixture
def a():
    return Field(GRID, IJK, name="a")


def test_a_run_ends_after_the_first_step_in_which_its_condition_holds(update, a):
    with record() as program:
        done = a.max() >= 4
        update(a, 1, 1)
    assert [program.run(3, until=done), program.run(until=done), program.run(0)] == [3, 2, 0]
    assert (a.data == 5).all() and done.value is True
    assert program.run(9, until=done) == 1


@pytest.mark.parametrize("is_recorded", [False, True])
def test_nested_loops_finish_their_passes(update, a, is_recorded):
    limit, passes = Parameter(3), Parameter(0)

    def step():
        for outer in iterate(50):
            for inner in iterate(limit):
                top = a.max()
                inner.until(top % 5 == 0)
                outer.until(top == 7)
                update(a, 1, 1)
            passes.set(passes + 1)
        return top

    if is_recorded:
        with record() as program:
            top = step()
        program.run()
    # The inner loops see 0; 1, 2, 3; 4, 5; and 6, 7, 8.
    assert (top.value if is_recorded else step(), passes.value) == (8, 4)
    assert (a.data == 9).all()


def rebinding(update, a):
    rr = a.sum()
    for _ in iterate(3):
        update(a, 1, rr)
        rr = a.sum()


def swapping(update, a):
    b = Field(GRID, IJK)
    for _ in iterate(3):
        update(a, 1, 1)
        a, b = b, a


def lagging(update, a):
    new = a.sum()
    for _ in iterate(3):
        old, new = new, a.sum()
    update(a, old, new)


def breaking(update, a):
    for _ in iterate(3):
        break


@pytest.mark.parametrize(
    ("mistake", "error", "text"),
    [
        (rebinding, RuntimeError, "Parameter.set"),
        (swapping, RuntimeError, "both halves"),
        (lagging, RuntimeError, "earlier pass.*Parameter.set"),
        (lambda _, a: host_call(print, [a.sum()]), TypeError, "tuple"),
        (breaking, RuntimeError, "`break`.*loop.until"),
        (lambda *_: [loop.until(True) for loop in iterate(2)], TypeError, "fixed at recording"),
        (lambda *_: iterate(0), ValueError, "limit"),
        (lambda *_: host_call(None), TypeError, "a function"),
    ],
)
def test_a_mistake_in_a_loop_names_its_fix(update, a, mistake, error, text):
    with pytest.raises(error, match=text), record():
        mistake(update, a)


def test_an_error_in_a_host_call_leaves_all_as_the_plain_calls_would(update, a):
    def look(n):
        if n == 2:
            raise LookupError

    n = Parameter(0)
    with record() as program:
        update(a, 1, 1)
        n.set(n + 1)
        host_call(look, n)
        update(a, 1, 10)
    with pytest.raises(LookupError):
        program.run(5)
    assert n.value == 2 and (a.data == 12).all()


def test_solves_and_output_are_part_of_a_step(update, a, tmp_path):
    solver, p, time = PoissonSolver(GRID), Field(GRID, IJK), Parameter(0.0)
    a.set(lambda x, y, z: np.cos(np.pi / 2 * x))
    start = a.gather()
    with Writer(tmp_path / "out.nc", {"p": p}) as writer:
        with record() as program:
            update(a, 2, 0)
            solver.solve(a, p)
            time.set(time + 0.5)
            host_call(writer.write, time)
        program.run(2)
    saved = xr.load_dataset(tmp_path / "out.nc")
    assert saved.time.values.tolist() == [0.5, 1]
    # Second differences multiply this wave by -2.
    np.testing.assert_allclose(saved.p, [-start, -2 * start], atol=1e-14)
    np.testing.assert_array_equal(p.data[0], p.data[-2])


@pytest.mark.skipif(signal.getsignal(signal.SIGINT) == signal.SIG_IGN, reason="Ctrl-C is ignored")
def test_ctrl_c_leaves_fields_and_parameters_at_one_step(update, a):
    n = Parameter(0)
    with record() as program:
        for _ in iterate(2):
            update(a, 1, 0.5)
        n.set(n + 1)
        done = a.min() < 0
    program.run()
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        program.run(until=done)
    assert n.value > 1 and (a.data == n.value).all()


def test_so_does_an_exception_from_another_signals_handler(a):
    def time_is_up(*_):
        raise TimeoutError

    n = Parameter(0)
    with record() as program:
        stencil(affine)(GRID, IJK, a, 1, 1)
        n += 1
    program.run(2)
    before = signal.signal(signal.SIGUSR1, time_is_up)
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGUSR1)).start()
    with pytest.raises(TimeoutError):
        program.run(10**12)
    signal.signal(signal.SIGUSR1, before)
    assert n.value > 2 and (a.data == n.value).all()


def test_a_copy_has_its_own_closures_and_lists(update, a):
    seen, sums, n = originals = [], [], Parameter(0)
    with record() as program:
        update(a, 1, 1)
        host_call(lambda: n.set(n + 1))
        host_call(seen.append, (n, a.max()))
        host_call(functools.partial(sums.insert, 0), a.sum())
    twin, twins = copy.deepcopy((program, originals))
    twin.run(2)
    assert twins == ([(1, 1), (2, 2)], [48, 24], 2) and originals == ([], [], 0)


def test_a_blow_up_is_named_with_its_call_field_point_and_step(update, a, caplog):
    a["definition"][2, 1, 0] = 1.0
    with record() as program:
        update(a, 1, 0)
        update(a, 1e150, 0)
    with build_config.override(debug_stencil_calls=True), np.errstate(over="ignore"):
        program.run(4)
    first = next(each.message for each in caplog.records if each.levelname == "WARNING")
    assert "'affine'" in first and "(Field 'a') at the point (2, 1, 0)" in first
    assert first.endswith("call 2 in step 3 of the run.")


def test_progress_is_shown(update, a, capfd):
    with record() as program:
        update(a, 1, 1)
    assert program.run(37, progress=True) == 37 == a.min()
    assert "37/37" in capfd.readouterr().err


def test_the_profile_counts_all_kinds_of_work(update, a):
    solver, profile, info = PoissonSolver(GRID), Field(GRID, (K,)), {}
    with record() as program:
        update(a, 1, a.max())
        a.mean(axis=(I, J), out=profile)
        solver.solve(a, a)
    with build_config.override(exec_info=info):
        program.run(3)
    counts = [info[f"total_{kind}_time"].ncalls for kind in ("refresh", "reduction", "solve")]
    assert (info["affine"]["ncalls"], counts) == (3, [6, 6, 3])
    assert all(word in exec_info_table(info) for word in ("refresh", "reduction", "solve"))
