"""What every rank checks of the solver. `mpiexec -n 4 python poisson_on_ranks.py [grids]`"""

import copy
import pickle
import random
import sys
import tracemalloc

import numpy as np
import pytest
from mpi4py import MPI

import host_gpu
from solvers.poisson_cases import Axis, Case, random_axes
from stencil_dsl import Dirichlet, Neumann
from stencil_dsl.solvers import PoissonSolver

WORLD = MPI.COMM_WORLD
SPLITS = [(i, WORLD.size // i) for i in range(1, WORLD.size + 1) if WORLD.size % i == 0]
IS_ODD_ONE = WORLD.rank == WORLD.size - 1
FLAT = Axis("flat")


def random_cases(count, layers):
    rng = random.Random(WORLD.size)
    while count:
        axes, ranks = random_axes(rng), rng.choice(SPLITS)
        if all(
            n == 1 or (a.kind != "flat" and a.n >= n) for a, n in zip(axes, ranks, strict=False)
        ):
            dtype = rng.choice([np.float32, np.float64])
            yield Case(*axes, dtype=dtype, layers=layers, comm=WORLD, ranks=ranks)
            count -= 1


def check_random_grids(count):
    for n, case in enumerate(random_cases(count, layers=1)):
        backend = ("native:cpu", "numpy", "dace:cpu")[n % 3]
        # A rank's arrays need not be laid out like the solver's, nor like another rank's.
        field = case.field(case.noise(), backend="numpy" if IS_ODD_ONE else backend)
        case.solver(backend=backend).solve(field, field)
        found = field.gather()
        assert (field.data == case.field(found).data).all()
        if WORLD.rank == n % WORLD.size:
            case.check(case.noise(), found)


def check_the_work_of_a_fresh_copy():
    case = Case(Axis("DN", 12, ratio=4), Axis("periodic", 12), Axis("NN", 3), comm=WORLD)
    field = case.field(case.noise())
    pickle.loads(pickle.dumps(copy.deepcopy(case.solver())))._work(field.data, field.data)
    case.check(case.noise(), field.gather())


def check_the_stand_in_for_gpus():
    with host_gpu.installed():
        for case in random_cases(8, layers=0):
            case.check(case.noise(), case.solved(case.noise(), backend="native:gpu"))


def check_that_memory_shrinks_with_the_ranks():
    for axes in (
        (Axis("periodic", 96), Axis("NN", 96), Axis("NN", 96, ratio=3)),
        (Axis("periodic", 1024), Axis("periodic", 1024), FLAT),
        (Axis("DN", 1024, ratio=3), FLAT, Axis("NN", 1024)),
    ):
        case = Case(*axes, comm=WORLD)
        field = case.field(1)
        tracemalloc.start()
        case.solver().solve(field, field)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < 3.1 * case.volumes.nbytes / WORLD.size + (3 << 20), (case, peak)


def check_mistakes_on_one_rank():
    case = Case(Axis("periodic", 12), Axis("NN", 12), Axis("ND", 3), comm=WORLD)
    solver, rhs, out = case.solver(), case.field(case.noise()), case.field(7)
    single = case.field(dtype=np.float32)
    with pytest.raises(TypeError, match="has dtype float32"):
        solver.solve(single if IS_ODD_ONE else rhs, out)
    corner = np.zeros(case.shape[:2])
    corner[-1, -1] = 1
    with pytest.raises(ValueError, match="another condition at 'top'"):
        solver.solve(rhs, case.field(boundary={"top": Dirichlet(corner)}))
    with pytest.raises(ValueError, match="into 'rhs'"):
        PoissonSolver(case.grid, boundary={"top": Neumann(corner)})
    for other in (PoissonSolver(case.grid), case.solver(backend="numpy")):
        with pytest.raises(ValueError, match="ranks disagree"):
            (other if IS_ODD_ONE else solver).solve(rhs, case.field(boundary=None))
    assert (out.gather() == 7).all()
    if IS_ODD_ONE:
        solver = pickle.loads(pickle.dumps(copy.deepcopy(solver)))
    solver.solve(rhs, out)
    case.check(case.noise(), out.gather())


if __name__ == "__main__":
    check_random_grids(int(sys.argv[1]) if sys.argv[1:] else 40)
    check_that_memory_shrinks_with_the_ranks()
    check_mistakes_on_one_rank()
    check_the_work_of_a_fresh_copy()
    check_the_stand_in_for_gpus()
    if WORLD.rank == 0:
        print(f"passed on {WORLD.size}")
