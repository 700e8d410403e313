"""The shallow-water example: its order of convergence, and its fields on each backend."""

import functools
import math
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from stencil_dsl import build_config

EXAMPLE = Path(__file__).parents[2] / "examples" / "shallow_water.py"


def load():
    return SimpleNamespace(**runpy.run_path(str(EXAMPLE)))


def wave_error(model, size):
    """Of a small, oblique inertia-gravity wave after a third of its period."""
    f, g, depth, amplitude = model.CORIOLIS, model.GRAVITY, model.DEPTH, 1e-7
    k, m = 2 * math.pi / model.LENGTH, 4 * math.pi / model.LENGTH
    frequency = math.sqrt(f**2 + g * depth * (k**2 + m**2))
    speed = amplitude / (depth * (k**2 + m**2))

    def wave(time, mean, in_phase, in_quadrature):
        def value(x, y, z):
            phase = k * x + m * y - frequency * time
            return mean + in_phase * np.cos(phase) + in_quadrature * np.sin(phase)

        return value

    def exact(time):
        state = model.State.zeros(indices)
        state.h.set(wave(time, depth, amplitude, 0))
        state.u.set(wave(time, 0, speed * frequency * k, -speed * f * m))
        state.v.set(wave(time, 0, speed * frequency * m, speed * f * k))
        return state

    indices, duration = model.make_grid(size), 2 * math.pi / frequency / 3
    state = exact(0)
    model.record_step(indices, state, duration / size).run(steps=size)
    pairs = zip(state, exact(duration), strict=True)
    return max(abs(ours.gather() - theirs.gather()).max() for ours, theirs in pairs) / amplitude


def test_second_order_convergence_to_an_analytic_wave():
    model = load()
    errors = np.array([wave_error(model, size) for size in (24, 48, 96)])
    np.testing.assert_allclose(np.log2(errors[:-1] / errors[1:]), 2, atol=0.1)
    assert errors[-1] < 0.01


@functools.cache
def fields_on(backend):
    with build_config.override(backend=backend):
        model = load()
        indices = model.make_grid(24)
        state = model.unstable_jets(indices)
        model.record_step(indices, state, model.stable_step(indices)).run(steps=20)
    return [field.data for field in state]


@pytest.mark.parametrize(
    "backend",
    [
        "numpy",
        *(pytest.param(name, marks=pytest.mark.cxx) for name in ("gt:cpu_ifirst", "dace:cpu")),
    ],
)
def test_every_backend_gives_the_same_fields(backend):
    np.testing.assert_allclose(fields_on(backend), fields_on("native:cpu"), rtol=0, atol=1e-12)


def test_the_script_conserves_mass_and_saves_a_picture(tmp_path, monkeypatch, capsys):
    picture = tmp_path / "two jets.png"
    monkeypatch.setattr(sys, "argv", ["", "--size", "24", "--time", "9", "--output", str(picture)])
    load().main()
    drift = capsys.readouterr().out.split("mass drift:")[1].split()[0]
    assert abs(float(drift)) < 1e-14
    assert picture.read_bytes().startswith(b"\x89PNG")
