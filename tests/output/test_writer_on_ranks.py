from pathlib import Path

import pytest

from mpi_jobs import mpiexec


@pytest.mark.parametrize("ranks", [3, 4])
def test_any_split_writes_the_same_file_and_fails_together(ranks, tmp_path):
    done = mpiexec(ranks, Path(__file__).with_name("writer_on_ranks.py"), tmp_path, timeout=120)
    assert (done.returncode, done.stdout.strip()) == (0, "passed"), done.stderr
