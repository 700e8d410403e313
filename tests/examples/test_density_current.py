import numpy as np
import pytest
import xarray as xr

from mpi_jobs import TESTS, mpiexec

SCRIPT = TESTS.parent / "examples" / "density_current.py"

pytestmark = pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")  # netCDF4's, on import


def test_a_coarse_run_is_near_the_published_one(tmp_path):
    output = tmp_path / "a run.nc"
    done = mpiexec(1, SCRIPT, "--resolution", 100, "--output", output)
    assert done.returncode == 0, done.stderr
    assert output.with_suffix(".png").stat().st_size > 10_000
    theta = xr.load_dataset(output).theta_prime
    assert (theta.x[-1], theta.z[0]) == (25_550, 50)
    front = theta.x[np.flatnonzero(theta.isel(z=0) <= -1)[-1]]
    assert float(front) == pytest.approx(15_537, rel=0.02)
    assert float(theta.min()) == pytest.approx(-9.77, rel=0.02)
