"""On the stand-in for CuPy and, with `-m gpu`, on a device."""

import copy
import random

import numpy as np
import pytest

import host_gpu
from solvers.poisson_cases import Axis, Case, random_axes
from stencil_backends.gpu.runtime import driver

GPU = {"backend": "native:gpu"}


@pytest.fixture(params=["host", pytest.param("device", marks=pytest.mark.gpu)])
def gpu(request):
    if request.param == "host":
        with host_gpu.installed():
            yield
    elif lacking := driver.lack():
        pytest.skip(f"needs {lacking}")
    else:
        yield


def test_random_grids(gpu):
    rng = random.Random(0)
    for _ in range(80):
        case = Case(*random_axes(rng), dtype=rng.choice([np.float32, np.float64]), layers=0)
        case.check(case.noise(), case.solved(case.noise(), **GPU))


def test_fields_must_be_on_the_device_of_the_solver(gpu):
    case = Case(Axis("periodic", 4), Axis("ND", 3), Axis("DN", 2), layers=0)
    with pytest.raises(ValueError, match=r"'rhs' .* on the host, but the solver is on GPU 0"):
        copy.deepcopy(case.solver(**GPU)).solve(case.field(), case.field(**GPU))
    with pytest.raises(ValueError, match=r"'out' .* on GPU 0, but the solver is on the host"):
        case.solver().solve(case.field(), case.field(**GPU))
