import numpy as np
import pytest
import xarray as xr

from mpi_jobs import TESTS, mpiexec

SCRIPT = TESTS.parent / "examples" / "density_current.py"


@pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")  # netCDF4's, on import
def test_a_coarse_run_is_near_the_published_one_on_any_ranks(tmp_path):
    results = []
    for ranks in (1, 4):
        output = tmp_path / f"on {ranks}.nc"
        done = mpiexec(ranks, SCRIPT, "--resolution", 400, "--output", output)
        assert done.returncode == 0, done.stderr
        assert output.with_suffix(".png").stat().st_size > 10_000
        results.append(xr.load_dataset(output).theta_prime)
    theta = results[0]
    assert theta.values.tobytes() == results[1].values.tobytes()
    assert (theta.x[-1], theta.z[0]) == (25_400, 200)
    front = theta.x[np.flatnonzero(theta.isel(z=0) <= -1)[-1]]
    assert float(front) == pytest.approx(15_537, rel=0.1)
    assert float(theta.min()) == pytest.approx(-9.77, rel=0.25)
