"""The solution, against a matrix and against the stencil."""

import copy
import itertools
import pickle
import random
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import mpmath
import numpy as np
import pytest

from solvers.poisson_cases import KINDS, WALLS, Axis, Case, random_axes
from stencil_backends.config.machine import Caches
from stencil_dsl import (
    IJK,
    PARALLEL,
    Field,
    I,
    J,
    K,
    build_config,
    computation,
    interval,
    stencil,
    widths,
)
from stencil_dsl._solvers import blocks, method, tridiagonal
from stencil_dsl.operators import difference
from stencil_dsl.solvers import PoissonSolver

FLAT = Axis("flat")
CHANNEL = (Axis("periodic", 6), Axis("ND", 5, 2), Axis("NN", 7, 0.5, ratio=9))
BOX = (Axis("NN", 6), Axis("periodic", 5, 2), Axis("NN", 7, 0.5))
COPIES = [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))]


@pytest.fixture
def small_blocks(monkeypatch):
    """Small grids are cut and shared out as large ones are."""
    monkeypatch.setattr(blocks, "caches", lambda: Caches(near=256))
    monkeypatch.setattr(blocks, "_SHORTEST_RUN", 16)
    monkeypatch.setattr(tridiagonal, "_NUMPY_COLUMNS", 7)
    monkeypatch.setattr(method, "_FEWEST_POINTS_FOR_THREADS", 0)
    monkeypatch.setattr(method, "thread_count", lambda: 3)


@pytest.mark.parametrize("first", KINDS)
def test_every_mix_of_even_axes(first):
    for kinds in itertools.product([first], KINDS, KINDS):
        case = Case(*map(Axis, kinds, (4, 3, 5), (1, 2, 0.7)))
        case.check(case.noise(), case.solved(case.noise()))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("along", range(3))
def test_a_stretched_axis_in_each_place(along, dtype):
    others = [("periodic", "periodic"), ("NN", "periodic"), ("flat", "NN"), ("DN", "flat")]
    for walls, kinds in itertools.product(WALLS, [*others, ("flat", "flat")]):
        axes = list(map(Axis, kinds, (4, 5)))
        axes.insert(along, Axis(walls, 7, ratio=20))
        case = Case(*axes, dtype=dtype)
        case.check(case.noise(), case.solved(case.noise()))


@pytest.mark.parametrize("n", [1, 2, 3, 97])
def test_lines(n):
    even = [Axis(kind, n) for kind in KINDS]
    for axis in even + [Axis(walls, n, ratio=3) for walls in WALLS]:
        case = Case(FLAT, axis, FLAT)
        exact = np.linalg.pinv(case.matrix().toarray(), 1e-12) @ case.centred(case.noise()).ravel()
        found = case.solved(case.noise()).ravel()
        np.testing.assert_allclose(
            found, case.centred(exact.reshape(case.shape)).ravel(), atol=1e-11
        )


@pytest.mark.parametrize("backend", ["native:cpu", "numpy", "dace:cpu"])
def test_random_grids_in_blocks_on_threads(backend, small_blocks):
    rng = random.Random(backend)
    for _ in range(50):
        dtype, layers = rng.choice([np.float32, np.float64]), rng.randrange(2)
        case = Case(*random_axes(rng), dtype=dtype, layers=layers)
        case.check(case.noise(), case.solved(case.noise(), backend=backend))


@pytest.mark.parametrize("axes", [CHANNEL, BOX])
def test_the_count_of_threads_changes_no_bit(axes, small_blocks, monkeypatch):
    case = Case(*axes)
    several = case.solved(case.noise())
    monkeypatch.setattr(method, "thread_count", lambda: 1)
    assert (case.solved(case.noise()) == several).all()


def test_an_error_on_a_thread_reaches_the_caller():
    helper_has_failed = threading.Event()

    def work(block, worker):
        if threading.current_thread() is threading.main_thread():
            assert helper_has_failed.wait(10)
        else:
            helper_has_failed.set()
            raise MemoryError

    with pytest.raises(MemoryError):
        blocks.for_each([()] * 20, work, 2)


def test_the_stencil_gives_back_the_right_hand_side():
    @stencil
    def laplacian(
        p: Field[float],
        dx: Field[I, float],
        dy: Field[J, float],
        dz: Field[K, float],
        gap_x: Field[I, float],
        gap_y: Field[J, float],
        gap_z: Field[K, float],
        out: Field[float],
    ):
        with computation(PARALLEL), interval(...):
            out = (
                difference(difference(p, I) / gap_x, I) / dx
                + difference(difference(p, J) / gap_y, J) / dy
                + difference(difference(p, K) / gap_z, K) / dz
            )

    walled = (Axis("DN", 5, ratio=0.2), Axis("DD", 4), Axis("periodic", 3))
    for case in (Case(*CHANNEL), Case(*BOX), Case(*walled)):
        p, back = case.field(case.noise()), case.field()
        case.solver().solve(p, p)
        metrics = [widths(case.grid, axis - shift) for shift in (0, 1 / 2) for axis in IJK]
        laplacian(case.grid, IJK, p, *metrics, back)
        np.testing.assert_allclose(back.gather(), case.centred(case.noise()), atol=1e-11)


@pytest.mark.parametrize("walls", WALLS)
@pytest.mark.parametrize(
    ("across", "height", "ratio"),
    [(1e6, 100, 1e4), (1e6, 100, 1e-4), (1e-3, 1e3, 1e5), (1e6, 1, None), (1e23, 1e21, None)],
)
def test_single_precision_on_extreme_grids(walls, across, height, ratio):
    axes = Axis("periodic", 12, across), Axis("NN", 9, 3 * across), Axis(walls, 96, height, ratio)
    single, double = Case(*axes, dtype=np.float32), Case(*axes)
    rhs = single.noise() / np.float32(across)
    found, exact = single.solved(rhs), double.solved(rhs)
    single.check(rhs, found)
    double.check(rhs.astype(float), exact)
    assert abs(found - exact).max() < 3e-6 * abs(exact).max()


def test_a_nearly_singular_mode_keeps_its_digits():
    """The eigenvalue is 10⁻²⁴ of the largest coefficient, so the usual pivots would lose it."""
    case = Case(Axis("periodic", 2, 1e7), FLAT, Axis("NN", 10, ratio=1e5))
    profile = case.noise()[0, 0]
    found = case.solved(np.array([[profile], [-profile]]))
    with mpmath.workdps(60):
        matrix = mpmath.matrix(case.axes[2].matrix().toarray())
        for k in range(10):
            matrix[k, k] -= mpmath.fsum(matrix[k, :]) + mpmath.mpf(4) / 5e6**2
        exact = [float(x) for x in mpmath.lu_solve(matrix, profile.tolist())]
    np.testing.assert_allclose(found[0, 0], exact, rtol=1e-13)


@pytest.mark.parametrize("axes", [CHANNEL, BOX, (Axis("periodic", 8), FLAT, FLAT)])
def test_only_out_changes_and_it_is_refreshed(axes):
    case = Case(*axes)
    solver, rhs, out = case.solver(), case.field(case.noise()), case.field(np.nan)
    before = rhs.data.copy()
    solver.solve(rhs, out)
    assert (rhs.data == before).all() and (out.data == case.field(out.gather()).data).all()
    solver.solve(rhs, rhs)
    assert (rhs.data == out.data).all()


def test_layers_are_neither_read_nor_written_by_the_work():
    case = Case(*CHANNEL)
    rhs, out = case.field(), case.field()
    rhs.data[...], out.data[...] = np.nan, 7
    rhs[...][...] = case.noise()
    case.solver()._work(rhs.data, out.data)
    case.check(case.noise(), out.gather())
    assert (out.data == 7).sum() == out.data.size - case.noise().size


def test_ghosts_without_a_condition_are_left_alone():
    case = Case(*CHANNEL)
    out = case.field(boundary=None)
    out.data[...] = 7
    case.solver().solve(case.field(case.noise()), out)
    case.check(case.noise(), out.gather())
    assert (out.data[:, :, [0, -1]] == 7).all()


@pytest.mark.parametrize("axes", [CHANNEL, BOX])
def test_buffers_of_any_layout(axes):
    case = Case(*axes)
    shape, solver = case.grid.index_spaces[IJK].shape, case.solver()
    makers = [
        lambda: np.zeros(shape),
        lambda: np.zeros(shape, order="F")[::-1, :, ::-1],
        lambda: np.zeros((*shape, 3))[..., 1],
    ]
    for rhs, out in itertools.product(makers, repeat=2):
        out = case.field(buffer=out())
        solver.solve(case.field(case.noise(), buffer=rhs()), out)
        assert (out.gather() == case.solved(case.noise())).all()
    uniform = Field(case.grid, IJK, np.broadcast_to(np.arange(shape[2], dtype=float), shape))
    solver.solve(uniform, out)
    case.check(uniform.gather(), out.gather())


def test_fields_that_overlap():
    case = Case(*BOX)
    i, j, k = case.grid.index_spaces[IJK].shape
    memory = np.zeros((i, j, k + 2))
    rhs, out = (Field(case.grid, IJK, part) for part in (memory[..., :k], memory[..., 2:]))
    rhs.set(case.noise())
    case.solver().solve(rhs, out)
    case.check(case.noise(), out.gather())


def test_tensors():
    torch = pytest.importorskip("torch")
    case = Case(*CHANNEL, dtype=np.float32)
    tensor = torch.zeros(case.grid.index_spaces[IJK].shape)
    field = case.field(case.noise(), buffer=tensor)
    version = tensor._version
    case.solver().solve(field, field)
    case.check(case.noise(), field.gather())
    assert tensor._version > version
    tensor.requires_grad_()
    for pair in ((field, case.field()), (case.field(), field)):
        with pytest.raises(ValueError, match="requires grad"):
            case.solver().solve(*pair)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("backend", ["native:cpu", "numpy"])
@pytest.mark.parametrize("axes", [BOX, (*BOX[:2], CHANNEL[2])])
def test_an_infinity_spreads_silently_and_leaves_no_trace(axes, backend):
    case = Case(*axes)
    solver, field = case.solver(backend=backend), case.field(backend=backend)
    field[...][1, 2, 3] = np.inf
    solver.solve(field, field)
    assert not np.isfinite(field.gather()).any()
    field.set(case.noise())
    solver.solve(field, field)
    case.check(case.noise(), field.gather())


def test_threads_can_share_a_solver():
    case = Case(Axis("periodic", 32), Axis("NN", 32), Axis("DN", 16, ratio=2))
    solver, fields = case.solver(), [case.field(case.noise(seed)) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(solver.solve, fields, fields))
    for seed, field in enumerate(fields):
        assert (field.gather() == case.solved(case.noise(seed))).all()


@pytest.mark.parametrize("again", COPIES)
@pytest.mark.parametrize("backend", ["native:cpu", "numpy"])
@pytest.mark.parametrize("axes", [CHANNEL, BOX])
def test_a_copy_does_the_work_without_a_solve_before(axes, backend, again):
    case = Case(*axes)
    rhs, out = case.field(case.noise(), backend=backend), case.field(backend=backend)
    again(case.solver(backend=backend))._work(rhs.data, out.data)
    assert (out.gather() == case.solved(case.noise(), backend=backend)).all()


@pytest.mark.parametrize("again", COPIES)
def test_a_copy_keeps_the_settings_of_the_original(again):
    case = Case(*CHANNEL, dtype=np.float32)
    with build_config.override(float_type=np.float32, backend="numpy"):
        solver = PoissonSolver(case.grid, boundary=case.boundary)
    twin, field = again(solver), case.field(case.noise())
    twin.solve(field, field)
    case.check(case.noise(), field.gather())
    assert repr(twin) == repr(solver) and "dtype='float32', backend='numpy'" in repr(twin)
    assert len(pickle.dumps(solver)) < 1000 and b"._" not in pickle.dumps(solver, 0)


@pytest.mark.parametrize(
    ("ratio", "backend"), [(None, "native:cpu"), (5, "native:cpu"), (5, "numpy")]
)
def test_memory(ratio, backend, monkeypatch):
    """A block is far larger than the buffers that NumPy takes on each thread."""
    monkeypatch.setattr(blocks, "caches", lambda: Caches(near=1 << 20))
    monkeypatch.setattr(method, "thread_count", lambda: 64)
    case = Case(Axis("periodic", 256), Axis("periodic", 256), Axis("NN", 64, ratio=ratio))
    field = case.field(case.noise(), backend=backend)
    case.solver(backend=backend).solve(field, field)
    tracemalloc.start()
    case.solver(backend=backend).solve(field, field)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.6 * case.volumes.nbytes


def test_the_package_does_not_import_scipy():
    script = "import sys, stencil_dsl; assert 'scipy' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
