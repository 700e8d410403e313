"""The examples on devices."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from sandbox import Sandbox
from stencil_dsl import build_config, stencil

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def test_shallow_water_has_the_same_bits_as_on_the_cpu(device):
    def run(backend):
        with build_config.override(backend=backend):
            model = example("shallow_water")
            grid = model["make_grid"](12)
            state = model["unstable_jets"](grid)
            model["record_step"](grid, state, model["stable_step"](grid)).run(steps=3)
            return [field.gather() for field in state]

    np.testing.assert_array_equal(run(device), run("native:cpu"))


def test_the_poisson_solver_takes_the_same_steps_as_on_the_cpu(device):
    solve = example("poisson")["run"]
    on_gpu = solve(8)
    with build_config.override(backend="native:cpu"):
        assert on_gpu == solve(8)


def test_convection_agrees_with_the_cpu(device):
    def run(backend):
        with build_config.override(backend=backend):
            own = example("convection")
            model = own["Model"](own["make_grid"](6))
            model.fields["b"].set(own["disturbed"])
            model.run_to(0.5)
            return model.fields["w"].gather()

    np.testing.assert_allclose(run(device), run("native:cpu"), rtol=0, atol=1e-15)


def test_the_gradient_of_4d_var_has_the_bits_of_the_cpu(opencl, monkeypatch):
    """Its adjoints take `abs` under a condition, which LLVM 15 fails on in PoCL's spelling."""
    monkeypatch.syspath_prepend(EXAMPLES)

    def run(backend):
        monkeypatch.delitem(sys.modules, "shallow_water", raising=False)
        with build_config.override(backend=backend):
            experiment = example("assimilation")["Experiment"](16)
            return experiment.cost_and_gradient(np.zeros(experiment.truth.size))

    np.testing.assert_equal(run("native:opencl"), run("native:cpu"))
    del sys.modules["shallow_water"]


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_the_density_current_compiles(nvrtc, target):
    model = example("density_current")
    with build_config.override(target=target):
        for name in ("advance_u", "advance_w", "advance_air"):
            assert "__global__" in stencil(model[name]).sources["kernel.cu"]


def test_a_login_node_fills_the_cache_without_cupy(nvrtc, tmp_path):
    sandbox = Sandbox(tmp_path)
    (sandbox.work / "cupy.py").write_text("raise ImportError")
    settings = {"STENCIL_DSL_BACKEND": "native:gpu", "STENCIL_DSL_TARGET": "sm_90"}
    settings["PYTHONPATH"] = f"{EXAMPLES}:{sandbox.work}"
    sandbox.command("build", "shallow_water", **settings)
    script = "import shallow_water; print(*shallow_water.advance_h.sources)"
    assert "kernel.cu" in sandbox.run(script, STENCIL_DSL_CACHE_ONLY="1", **settings).stdout
