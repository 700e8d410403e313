"""4D-Var has the gradient of its cost, and comes closer to the truth."""

import runpy
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(__file__).parents[2] / "examples"


def test_it_recovers_the_wind(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(FOLDER)
    example = runpy.run_path(str(FOLDER / "assimilation.py"))
    experiment = example["Experiment"](48)
    step = 1e-7 * np.random.default_rng(0).normal(size=experiment.truth.size)
    (above, _), (below, _), (_, gradient) = map(
        experiment.cost_and_gradient, (step, -step, 0 * step)
    )
    assert gradient @ step == pytest.approx((above - below) / 2, rel=1e-4)
    found, costs = experiment.assimilate(25)
    assert costs[-1] < 0.02 * above
    assert experiment.wind_error(found) < 0.6 * experiment.wind_error(experiment.guess)
    example["save_picture"](experiment, found, costs, picture := tmp_path / "a picture.png")
    assert picture.read_bytes().startswith(b"\x89PNG")
