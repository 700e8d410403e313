"""`sum`, `min`, `max`, `mean` and `integral` along axes."""

import itertools
import random

import numpy as np
import pytest

from axis_reductions import check_random_reductions, near_ties, rounded_sum
from crowding import team_of
from random_grids import random_topology
from stencil_backends.reductions import native
from stencil_dsl import IJK, Bounded, Field, Flat, I, Indices, J, K, Periodic, record

GRID = Indices.regular(Periodic(2, extent=(0, 4)), Flat(), Bounded(2, faces=[0, 1, 4]))


@pytest.mark.parametrize("threads", [1, 3, None])
def test_results_are_exact_and_rounded_once(threads, monkeypatch):
    """Without threads, NumPy stands in for the library."""
    monkeypatch.setattr(native, "_POINTS_PER_THREAD", 8)
    if threads is None:
        monkeypatch.setattr(native, "library", lambda: None)
    rng = random.Random(threads or 0)
    with team_of(threads or 1):
        for _ in range(60):
            fewest = rng.sample([1, 3, rng.choice([9, 40])], 3)
            check_random_reductions(rng, Indices.regular(*random_topology(rng, fewest)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_all_short_sums_of_terms_that_cancel_or_tie(dtype):
    terms = np.array([*itertools.product(near_ties(dtype), repeat=5)], dtype)
    field = Field(Indices.regular(Bounded(len(terms)), Flat(), Bounded(5)), IJK, dtype=dtype)
    field.set(terms)
    assert field.sum(axis=K).gather()[:, 0].tolist() == [rounded_sum(n, dtype) for n in terms]


def test_an_integral_weights_by_widths_which_are_halved_on_walls():
    centres, faces = Field(GRID, IJK), Field(GRID, (I, J, K - 1 / 2))
    for field in (centres, faces):
        field.set(lambda x, y, z: z)
        assert field.integral(axis=K).gather().tolist() == [[8], [8]]
        assert field.integral() == 32
    assert faces.integral(axis=(I, J)).gather().tolist() == [0, 4, 16]


def test_numpys_keywords_keep_their_meaning():
    field = Field(GRID, IJK)
    field.set(lambda x, y, z: z)
    assert field.sum(axis=2).tolist() == np.sum(field, axis=-1).tolist() == [[3], [3]]
    assert np.mean(field) == field.mean() == 1.5


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"axis": (K, K)}, ValueError, "twice"),
        ({"axis": (K, 0)}, TypeError, "among I, J and K"),
        ({"axis": K - 1 / 2}, ValueError, "lies on"),
        ({"axis": K, "keepdims": True}, TypeError, "keepdims"),
        ({"axis": K, "out": np.zeros((2, 1))}, TypeError, "not a Field"),
        ({"axis": K, "out": Field(GRID, (K,))}, ValueError, r"Field\(indices, \(I, J\)"),
        ({"axis": IJK, "out": Field(GRID, (K,))}, ValueError, "one number"),
    ],
)
def test_mistakes(options, error, text):
    with pytest.raises(error, match=text):
        Field(GRID, IJK).sum(**options)


def test_a_program_needs_an_out():
    with pytest.raises(TypeError, match="needs an 'out'"), record():
        Field(GRID, IJK).sum(axis=K)
