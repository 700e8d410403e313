"""The Poisson solver with fields on a device."""

import copy
import random

import numpy as np
import pytest

from solvers.poisson_cases import Axis, Case, random_axes

HOST = {"backend": "native:cpu"}


def test_random_grids(device):
    rng = random.Random(0)
    for _ in range(80):
        case = Case(*random_axes(rng), dtype=rng.choice([np.float32, np.float64]), layers=0)
        case.check(case.noise(), case.solved(case.noise()))


def test_fields_must_be_on_the_device_of_the_solver(device):
    case = Case(Axis("periodic", 4), Axis("ND", 3), Axis("DN", 2), layers=0)
    with pytest.raises(ValueError, match=r"'rhs' .* on the host, but the solver is on .* \d"):
        copy.deepcopy(case.solver()).solve(case.field(**HOST), case.field())
    with pytest.raises(ValueError, match=r"'out' .* on .* \d, but the solver is on the host"):
        case.solver(**HOST).solve(case.field(**HOST), case.field())
