import runpy

import numpy as np
import pytest

from mpi_jobs import TESTS


def test_the_solution_converges_at_second_order():
    run = runpy.run_path(str(TESTS.parent / "examples" / "poisson.py"))["run"]
    (_, coarse), (_, fine) = run(16), run(32)
    assert np.log2(coarse / fine) == pytest.approx(2, abs=0.15)
