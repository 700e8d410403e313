from pathlib import Path

import pytest

from mpi_jobs import mpiexec


@pytest.mark.parametrize("ranks", [1, 2, 3, 4, 6])
def test_any_split_gives_the_same_results(ranks):
    done = mpiexec(ranks, Path(__file__).with_name("run_checks.py"))
    assert (done.returncode, done.stdout.strip()) == (0, f"passed on {ranks}"), done.stderr


def test_an_uncaught_error_on_one_rank_ends_the_job():
    script = """
from mpi4py import MPI
from stencil_dsl import *
field = Field(Indices.regular(Periodic(8), comm=MPI.COMM_WORLD), (I,))
if MPI.COMM_WORLD.rank == 1:
    raise LookupError("only here")
field.set(1)
"""
    done = mpiexec(2, "-c", script, timeout=60)
    assert done.returncode != 0 and "LookupError: only here" in done.stderr
    assert "TIMED OUT" not in (done.stdout + done.stderr).upper()
