"""A `Differentiable` as a pure function, and its derivatives through all that a step can hold."""

import copy
import math
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from crowding import eager_to_fuse, team_of
from jacobians import jacobian
from stencil_backends.contract.future import CacheMissError
from stencil_backends.cpu import tiling
from stencil_dsl import (
    IJ,
    IJK,
    PARALLEL,
    Bounded,
    Dirichlet,
    Field,
    I,
    Indices,
    J,
    K,
    Neumann,
    Parameter,
    Periodic,
    Robin,
    StencilWarning,
    computation,
    dot,
    host_call,
    interval,
    iterate,
    record,
    sin,
    stencil,
)
from stencil_dsl._autodiff.checkpoints import next_stop
from stencil_dsl._autodiff.stepping import Stepper
from stencil_dsl._programs.drafts import Draft
from stencil_dsl.autodiff import Differentiable
from stencil_dsl.solvers import PoissonSolver
from suite import programs

F = Field[float]


@stencil
def stir(q: F, out: F, c: float):
    with computation(PARALLEL), interval(...):
        out = q + c * sin(q[1, 0, 0] - q[0, 0, -1] * q[0, 0, 1])


@stencil
def add(a: F, out: F, c: float):
    with computation(PARALLEL), interval(...):
        out += c * a


def noise(*fields):
    rng = np.random.default_rng(0)
    return [rng.uniform(0.2, 1, field.shape) for field in fields]


def model(size=4, **walls):
    grid = Indices.regular(Periodic(size), Periodic(size // 2), Bounded(3, ghosts=1))
    q, other, c = Field(grid, IJK, boundary=walls), Field(grid, IJK), Parameter(0.3)
    with record() as program:
        stir(grid, IJK, q, other, c)
        stir(grid, IJK, other, q, 0.5)
    return SimpleNamespace(grid=grid, q=q, other=other, c=c, program=program)


def test_it_is_the_program_on_copies_taken_when_it_was_made():
    m = model()
    m.q.data[...], m.other.data[...] = 0.25, 0.5  # their ghosts have no condition
    [start], twin = noise(m.q), copy.deepcopy(m)
    f = Differentiable(m.program, [m.q], [m.q, m.other, m.c], steps=3)
    m.q.data[...], m.other.data[...], m.c.value = 7, 8, 9.0
    twin.q.set(start)
    twin.program.run(3)
    for _ in range(2):
        q, other, c = f(start)
        assert (q == twin.q.gather()).all() and (other == twin.other.gather()).all() and c == 0.3
        q[...] = 0
    assert (m.q.data == 7).all() and (m.other.data == 8).all() and m.c.value == 9
    assert copy.deepcopy(f) is f and "3 step(s), from 1 input(s) to 3" in repr(f)


def test_a_pullback_serves_any_time_and_any_thread():
    m = model()
    f, [start] = Differentiable(m.program, [m.q, m.c], [m.q], steps=9, checkpoints=2), noise(m.q)
    wanted = [f.vjp(start * n, n / 10)[1](start) for n in (1, 2)]
    given = start.copy()
    pullbacks = [f.vjp(given, 0.1)[1], f.vjp(2 * start, 0.2)[1]]
    given[...] = 0
    f(start, 5.0)
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda n: pullbacks[n](start), [1, 0, 1, 1, 0]))
    np.testing.assert_equal(found, [wanted[n] for n in (1, 0, 1, 1, 0)])


def test_the_same_bits_for_any_threads_and_checkpoints():
    def gradient(threads, checkpoints):
        with team_of(threads), mock.patch.object(tiling, "WORK_PER_THREAD", 1):
            m = model(24, top=Neumann(0.1))
            f = Differentiable(m.program, [m.q, m.c], [m.q], steps=13, checkpoints=checkpoints)
            by_q, by_c = f.vjp(*noise(m.q), 0.3)[1](*noise(m.q))
        return by_q.tobytes(), by_c

    assert len({gradient(*each) for each in [(1, None), (2, 0), (3, 1), (5, 3), (2, 99)]}) == 1


@pytest.mark.parametrize("free", [0, 1, 2, 5])
def test_the_schedule_makes_the_fewest_steps_again(free):
    fewest = {(1, states): 0 for states in range(free + 1)}
    for steps in range(2, 60):
        fewest[steps, 0] = steps * (steps - 1) // 2
        for states in range(1, free + 1):
            own = {
                n: n + fewest[n, states] + fewest[steps - n, states - 1] for n in range(1, steps)
            }
            fewest[steps, states] = min(own.values())
            assert own[next_stop(steps, states)] == fewest[steps, states]
    assert next_stop(9, 0) == 8


def test_memory_grows_with_the_root_of_the_steps_or_not_at_all():
    def peak(steps, checkpoints):
        tracemalloc.start()
        f = Differentiable(m.program, [m.q], [m.q], steps=steps, checkpoints=checkpoints)
        f.vjp(*noise(m.q))[1](*noise(m.q))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    m = model(32)
    peak(100, None)  # builds
    assert peak(2500, None) <= 5 * peak(100, None)
    assert peak(2500, 8) <= 1.2 * peak(100, 8) < 0.5 * peak(100, None)


def test_a_checkpoint_holds_only_what_the_next_step_reads():
    for m in (programs.shallow_water((8, 8)), programs.tracers((8, 5, 4))):
        with record() as program:
            m.step()
        f = Differentiable(program, m.state, m.state, steps=2)
        assert f._calls.function._checkpoints._state.size == sum(n.data.nbytes for n in m.state)


def test_a_linear_program_is_not_run_again():
    m = model()
    with record() as program:
        add(m.grid, IJK, m.q, m.other, 0.5)
        add(m.grid, IJK, m.other, m.q, -0.5)
    f = Differentiable(program, [m.q], [m.q], steps=50)
    pullback = f.vjp(*noise(m.q))[1]
    with mock.patch.object(
        Stepper, "__call__", autospec=True, side_effect=Stepper.__call__
    ) as runs:
        [gradient] = pullback(np.ones(m.q.shape))
    assert runs.call_count == 2  # all steps, and the inputs' refresh
    step = np.array([[0.75, -0.5], [0.5, 1]])
    np.testing.assert_allclose(gradient, np.linalg.matrix_power(step, 50)[0, 0], rtol=1e-13)


def test_walls_and_their_values():
    grid = Indices.regular(Periodic(3), Periodic(2), Bounded(3, ghosts=1))
    flux, value, faces = Field(grid, IJ), Parameter(0.0), (I, J, K - 1 / 2)
    q = Field(
        grid, faces, boundary={"bottom": Dirichlet(value), "top": Robin(1, 2, flux, live=True)}
    )
    out = Field(grid, faces)
    with record() as program:
        stir(grid, faces, q, out, 0.4)
        add(grid, faces, out, q, 0.5)
    f = Differentiable(program, [q, flux, value], [q], steps=2)
    by_q, by_walls = np.split(jacobian(f, *noise(q, flux), 0.3), [math.prod(q.shape)], axis=1)
    assert not by_q.reshape(-1, *q.shape)[..., 0].any() and by_walls.any(axis=0).all()


@pytest.mark.parametrize("name", ["sum", "mean", "integral", "min", "max"])
def test_reductions(name):
    grid = Indices.regular(Periodic(2), Periodic(3), Bounded(3, faces=[0, 1, 3, 7]))
    q, profile, plane = (Field(grid, space, data_dims=(2,)) for space in (IJK, (K,), IJ))
    with record() as program:
        getattr(q, name)(axis=(I, J), out=profile)
        getattr(q, name)(axis=K, out=plane)
        cost = getattr(q, name)() * dot(plane, plane)
    jacobian(Differentiable(program, [q], [profile, plane, cost]), *noise(q))


def test_ties_share_equally():
    grid = Indices.regular(Bounded(2), k=Bounded(3))
    q, tops = Field(grid, IJK), Field(grid, IJ)
    with record() as program:
        q.max(axis=K, out=tops)
        least = q.min()
    values = np.array([[[1.0, 5, 5]], [[1, 1, 1]]])
    found = jacobian(Differentiable(program, [q], [tops, least]), values, smooth=False)
    assert (found * 12).tolist() == [[0, 6, 6, 0, 0, 0], [0, 0, 0, 4, 4, 4], [3, 0, 0, 3, 3, 3]]


def test_a_nan_is_the_greatest_value():
    q = Field(Indices.regular(Bounded(3)), IJK)
    with record() as program:
        most = q.max()
    f, values = Differentiable(program, [q], [most]), np.reshape([1, np.nan, 2], q.shape)
    assert f.vjp(values)[1](1)[0].ravel().tolist() == [0, 1, 0]
    assert f.jvp([values], [None])[1] == (0,)


def test_values_that_know_where_they_lie():
    m = model()
    f = Differentiable(m.program, [m.q], [m.q])
    m.q.set(*noise(m.q))
    labelled = m.q.to_xarray().transpose("z", "y", "x").isel(y=slice(None, None, -1))
    np.testing.assert_equal(f(labelled), f(m.q.gather()))
    np.testing.assert_equal(f.vjp(m.q)[1](labelled), f.vjp(m.q)[1](m.q.gather()))
    with pytest.raises(ValueError, match=r"must lie on \(I, J, K\)"):
        f(Field(m.grid, (I - 1 / 2, J, K)))


def test_the_fields_of_another_copy_draw_a_warning():
    m = model()
    with pytest.warns(StencilWarning, match="appears nowhere in its program") as caught:
        Differentiable(copy.deepcopy(m.program), [m.q, m.c], [m.other])
    assert [str(each.message)[:8] for each in caught] == ["Input 1 ", "Input 2 ", "Output 1"]


def test_a_quotient_by_zero_that_a_later_stencil_discards():
    @stencil
    def invert(h: F, out: F):
        with computation(PARALLEL), interval(...):
            out = 1.0 / h

    @stencil
    def mask(h: F, out: F):
        with computation(PARALLEL), interval(...):
            out = out if h > 0.0 else 0.0

    grid = Indices.regular(Periodic(3))
    h, out = Field(grid, IJK), Field(grid, IJK)
    with record() as program:
        invert(grid, IJK, h, out)
        mask(grid, IJK, h, out)
    f, depths = Differentiable(program, [h], [out]), np.reshape([2.0, 0.0, 4.0], h.shape)
    ones, slopes = np.ones(h.shape), [-1 / 4, 0, -1 / 16]
    assert f.vjp(depths)[1](ones)[0].ravel().tolist() == slopes
    assert f.jvp([depths], [ones])[1][0].ravel().tolist() == slopes


def by_a_scalar(q: F, gate: F, out: F, c: float, rate: float):
    with computation(PARALLEL), interval(...):
        if c > 0.0:
            out = q * q * q * q
        out = rate * q * q


def by_a_field(q: F, gate: F, out: F, c: float, rate: float):
    with computation(PARALLEL), interval(...):
        if gate > 0.0:
            out = q * q * q * q * q * q * q * q * q * q * q * q
        out = rate * q * q


@pytest.mark.filterwarnings("ignore::stencil_dsl.StencilWarning")
@pytest.mark.parametrize("definition", [by_a_scalar, by_a_field])
def test_a_branch_that_is_overwritten_and_costs_more_with_its_tangent(definition):
    grid = Indices.regular(Periodic(3))
    q, gate, out = (Field(grid, IJK) for _ in range(3))
    with record() as program:
        stencil(definition, vertical_extents=True)(grid, IJK, q, gate, out, 1.0, 3.0)
    f, values = Differentiable(program, [q], [out]), np.reshape([1.0, -2.0, 4.0], q.shape)
    assert f.jvp([values], [np.ones(q.shape)])[1][0].ravel().tolist() == [6, -12, 24]
    assert f.vjp(values)[1](np.ones(q.shape))[0].ravel().tolist() == [6, -12, 24]


def test_a_nan_leaves_it_usable_where_nothing_may_be_built():
    m = model()
    with record() as program:
        cost = dot(m.q, m.q)
    f, [start] = Differentiable(program, [m.q], [cost]), noise(m.q)
    f.vjp(start)[1](1)
    with mock.patch.object(Draft, "bind", side_effect=CacheMissError("No such entry.")):
        with pytest.warns(StencilWarning, match="zero times infinity.*No such entry"):
            assert np.isnan(f.vjp(start * np.nan)[1](1)).all()
        assert (f.vjp(start)[1](1)[0] == 2 * start).all()


def test_an_adaptive_step_with_nested_loops():
    m, time = model(), Parameter(0.0)
    with record() as program:
        dt = m.c / (1 + m.q.max())
        for outer in iterate(5):
            for inner in iterate(4):
                stir(m.grid, IJK, m.q, m.other, dt)
                add(m.grid, IJK, m.other, m.q, -0.2)
                inner.until(m.q.mean() < 0.3)
            time.set(time + dt * dot(m.q, m.other))
            outer.until(m.q.sum() < 3)
    f = Differentiable(program, [m.q, m.c, time], [m.q, time, dt], steps=2)
    jacobian(f, *noise(m.q), 0.3, 0.1)


@pytest.mark.parametrize("walls", [{}, {"top": Dirichlet(0)}])
@pytest.mark.parametrize("in_place", [False, True])
def test_a_poisson_solve_on_a_stretched_grid(walls, in_place):
    grid = Indices.regular(Periodic(3), Bounded(2), Bounded(3, ghosts=1, faces=[0, 1, 3, 7]))
    rhs, p = Field(grid, IJK), Field(grid, IJK, boundary=walls)
    with record() as program:
        stir(grid, IJK, rhs, p, 0.5)
        PoissonSolver(grid, boundary=walls).solve(p if in_place else rhs, p)
        add(grid, IJK, p, rhs, 0.02)
    jacobian(Differentiable(program, [rhs], [rhs, p], steps=2), *noise(rhs))


def test_fused_calls_leave_no_output_stale():
    m = programs.tracers((12, 5, 4))
    with record() as program:
        m.step()
    every = [
        use.operand.field for entry in program._runner.recording.entries for use in entry.uses()
    ]
    for outputs in (m.state, list(dict.fromkeys(every))):
        results = []
        for fuses in (False, True):
            with eager_to_fuse() if fuses else mock.patch.dict({}):
                f = Differentiable(program, m.state, outputs, steps=3)
                found, pullback = f.vjp(*noise(*m.state))
                changes = f.jvp(noise(*m.state), noise(*m.state))[1]
            results.append([*found, *changes, *pullback(*noise(*outputs))])
        for plain, fused in zip(*results, strict=True):
            np.testing.assert_allclose(fused, plain, rtol=1e-11, atol=1e-13)


@pytest.mark.filterwarnings("ignore:.*appears nowhere")
def test_outputs_without_derivatives_and_inputs_without_effect():
    m, count, idle = model(), Parameter(0), Parameter(1.0)
    flags = Field(m.grid, IJK, dtype=np.int32)
    with record() as program:
        count.set(count + 1)
        is_large = m.q.max() > 0.5
    f = Differentiable(program, [m.q, m.other, idle], [count, is_large, flags, m.q], steps=4)
    outputs, pullback = f.vjp(*noise(m.q, m.other), 2)
    assert outputs[:2] == (4, True) and outputs[2].dtype == np.int32
    by_q, by_other, by_idle = pullback(1, None, None, np.full(m.q.shape, 3))
    assert (by_q == 3).all() and not by_other.any() and by_idle == 0


@pytest.mark.filterwarnings("ignore:.*appears nowhere")
def test_mistakes_in_making_one():
    m, count = model(), Parameter(1)
    memory = np.zeros((2, *m.q.data.shape))
    views = [Field(m.grid, IJK, each) for each in (memory[0], memory[0, ::-1], memory[0])]
    with record() as counting:
        count.set(count + 1)
    with record() as calling:
        host_call(print, total := m.q.sum())
    cases = [
        (
            m.program,
            [Field(m.grid, IJK, dtype=int, name="n")],
            [],
            r"Input 1 \(Field 'n'\) holds int64",
        ),
        (counting, [count], [], "Input 1 is a Parameter that the program uses as an integer"),
        (calling, [m.q], [], "Call 2 of the program.* host_call of 'print'"),
        (m.program, [m.q, m.c, m.q], [], "Input 1 and input 3 overlap"),
        (m.program, views[:2], [], "input 1 and input 2 overlap in memory"),
        (m.program, views[::2], [], "Input 1 and input 2 overlap"),
        (m.program, m.q, [], r"'inputs' must be a sequence, as in \[u, v\]"),
        (m.program, [m.q.gather()], [], "Input 1 is of type 'ndarray', not a Field or Parameter"),
        (m.program, [total], [], "Input 1 is of type 'Scalar'"),
        (m.program, [], [total], "Output 1 is a Scalar of another program"),
        (stir, [], [], "takes a Program, not 'Stencil'"),
    ]
    for *arguments, message in cases:
        with pytest.raises((TypeError, ValueError), match=message):
            Differentiable(*arguments)
    for options in ({"steps": 0}, {"steps": 1.5}, {"steps": 2**63}, {"checkpoints": -1}):
        with pytest.raises((TypeError, ValueError), match=f"'{next(iter(options))}' of a Diff"):
            Differentiable(m.program, [], [], **options)


def test_mistakes_in_calling_one():
    m = model()
    f, [start] = Differentiable(m.program, [m.q, m.c], [m.q]), noise(m.q)
    pullback = f.vjp(start, 1)[1]
    cases = [
        (lambda: f(start), r"takes 2 value\(s\), one for each input, but was given 1"),
        (
            lambda: f(m.q.data, 1),
            r"value for input 1 has shape \(10, 8, 5\), but needs \(4, 2, 3\)",
        ),
        (lambda: f(1.0, 1), r"has shape \(\), but needs"),
        (lambda: f(start, start), "input 2 has shape .* must be a number"),
        (lambda: f(start, "1"), "input 2 is of type 'str'"),
        (lambda: f(start + 1j, 1), "real numbers"),
        (lambda: f(None, 1), "input 1 is of type 'NoneType'"),
        (lambda: pullback(start[..., 0]), "cotangent for output 1 has shape"),
        (lambda: pullback(), "one for each output"),
        (lambda: f.jvp(start, start), "two tuples or lists"),
        (lambda: f.jvp([start, 1], [start]), r"takes 2 tangent\(s\)"),
        (lambda: pickle.dumps(f), "Pickle its program"),
    ]
    for call, message in cases:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    with pytest.raises(RuntimeError, match="Calling a Differentiable is not possible"), record():
        f(start, 1)
    m.q.set(start)
    np.testing.assert_equal(f(m.q, m.c), f(start.tolist(), np.float64(0.3)))


def test_neither_pytorch_nor_jax_is_imported():
    script = """if True:
        import sys
        from stencil_dsl import Parameter, record
        from stencil_dsl.autodiff import Differentiable
        x = Parameter(0.0)
        with record() as program:
            x.set(x * x)
        pullback = Differentiable(program, [x], [x], steps=3).vjp(2)[1]
        print(pullback(1), {"torch", "jax"} & {*sys.modules})
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "(1024.0,) set()\n", done.stderr
