"""Training through the model beats any constant viscosity, on states that it has not seen."""

import runpy
from pathlib import Path

import pytest

pytest.importorskip("torch")


def test_the_closure_generalises(tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "learned_closure.py"))
    model, unseen = example["make_model"](example["CELLS"], 4), example["fine_run"](1)
    closure, errors = example["train"](model, example["fine_run"](0), 40)
    runs = example["compare"](model, unseen, closure)
    without, constant, learned = (example["error_of"](each, unseen) for each in runs.values())
    assert learned < 0.7 * constant < 0.7 * without
    example["save_picture"](unseen, runs, errors, picture := tmp_path / "a picture.png")
    assert picture.read_bytes().startswith(b"\x89PNG")
