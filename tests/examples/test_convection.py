import runpy
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

from mpi_jobs import TESTS, mpiexec
from stencil_dsl import Bounded, Dirichlet, Indices, Neumann, Periodic, dot

SCRIPT = TESTS.parent / "examples" / "convection.py"


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(SCRIPT))


def column(n, height):
    levels = np.linspace(0, 1, n + 1)
    return Bounded(n, ghosts=1, faces=height * (levels - 0.05 * np.sin(2 * np.pi * levels)))


def test_a_drifting_taylor_green_vortex_converges_at_second_order(example):
    """Its axis is slanted, so that it has all three components."""
    nu, k = 0.05, np.sqrt(2)

    def exact(t):
        def across(x, y, z):
            return np.exp(-3 * nu * t) * np.sin(x + y - t) * np.cos(z) / k

        return {
            "u": lambda x, y, z: 1 + across(x, y, z),
            "v": across,
            "w": lambda x, y, z: -np.exp(-3 * nu * t) * k * np.cos(x + y - t) * np.sin(z),
        }

    def error(n):
        around = Periodic(n, halo=1, extent=(0, 2 * np.pi))
        grid = Indices.regular(around, around, column(n, np.pi))
        model = example["Model"](grid, nu, 0.0, walls={"bottom": Neumann(0), "top": Neumann(0)})
        for name, values in exact(0).items():
            model.fields[name].set(values)
        model.run_to(1.0)
        errors = []
        for name, values in exact(1).items():
            (wanted := model.fields[name].copy()).set(values)
            errors.append(abs(model.fields[name] - wanted).max())
        return np.array(errors)

    assert np.log2(error(16) / error(32)) == pytest.approx([2, 2, 2], abs=0.15)


def test_the_flow_has_no_divergence(example):
    grid = example["make_grid"](16)
    model = example["Model"](grid)
    model.fields["b"].set(example["disturbed"])
    model.run_to(10.0)
    u, v, w = (model.fields[name].gather() for name in "uvw")
    outflow = (np.roll(u, -1, 0) - u + np.roll(v, -1, 1) - v) / grid.spacing[0]
    stretching = np.diff(w) / np.diff(grid.topology[2].faces)
    assert abs(outflow + stretching).max() < 1e-13 * abs(stretching).max() and w.max() > 0.01


def test_convection_between_rigid_walls_sets_in_at_the_critical_rayleigh_number(example):
    """Chandrasekhar (1961), chapter 2: Ra = 1707.76, at the wave number 3.117."""
    grid = Indices.regular(
        Periodic(32, halo=1, extent=(0, 2 * np.pi / 3.117)), Periodic(1, halo=1), column(32, 1)
    )

    def growth(rayleigh):
        walls = {"bottom": Dirichlet(1), "top": Dirichlet(0)}
        model = example["Model"](grid, rayleigh**-0.5, 0.0, Dirichlet(0), walls)
        model.fields["b"].set(lambda x, y, z: 1 - z + 1e-6 * np.sin(3.117 * x) * np.sin(np.pi * z))
        energies = []
        for end in (10.0, 12.0):
            model.run_to(end)
            energies.append(dot(model.fields["w"], model.fields["w"]))
        return energies[1] / energies[0]

    assert growth(0.99 * 1707.76) < 1 < growth(1.01 * 1707.76)


def test_a_restart_has_the_same_bits_and_ranks_agree_to_rounding(tmp_path):
    pytest.importorskip("matplotlib")

    def run(name, time, *options, ranks=None):
        words = [SCRIPT, "--size", "12", "--time", time, "--output", tmp_path / name, *options]
        done = mpiexec(ranks, *words) if ranks else subprocess.run([sys.executable, *words])
        assert done.returncode == 0, done.stderr
        return xr.load_dataset(tmp_path / name)

    whole = run("whole.nc", "10")
    run("two parts.nc", "5")
    xr.testing.assert_identical(run("two parts.nc", "10", "--restart"), whole)
    xr.testing.assert_allclose(run("ranks.nc", "10", ranks=2), whole, atol=1e-10)
    assert whole.time.values == pytest.approx([5, 10])
    assert (tmp_path / "whole.png").stat().st_size > 10_000
