import itertools
import operator
import pickle
import random

import pytest

from stencil_dsl import ProductSet, UnionCartesian, UnitRange


def box(*spans):
    return ProductSet(*itertools.starmap(UnitRange, spans))


def random_set(rng, ndim, depth):
    """One of our sets, and the same points as a Python set."""
    if depth == 0:
        spans = [(start := rng.randint(-3, 2), start + rng.randint(-1, 6)) for _ in range(ndim)]
        return box(*spans), set(itertools.product(*itertools.starmap(range, spans)))
    combine = rng.choice([operator.or_, operator.or_, operator.sub, operator.and_])
    (a, a_points), (b, b_points) = (random_set(rng, ndim, rng.randrange(depth)) for _ in "ab")
    return combine(a, b), combine(a_points, b_points)


@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_algebra_agrees_with_python_sets(ndim):
    rng = random.Random(ndim)
    for _ in range(200):
        ours, points = random_set(rng, ndim, 4)
        assert sorted(ours) == sorted(points)  # so the boxes are disjoint, too
        assert (ours.size, ours.empty) == (len(points), not points)
        for point in (tuple(rng.randint(-4, 8) for _ in range(ndim)) for _ in range(10)):
            assert (point in ours) == (point in points)
        offsets = [rng.randint(-5, 5) for _ in range(ndim)]
        moved = {tuple(map(operator.add, point, offsets)) for point in points}
        assert set(ours.translate(*offsets)) == moved
        if points:
            columns = zip(*points, strict=True)
            assert ours.bounds == box(*((min(each), max(each) + 1) for each in columns))


@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_sets_are_equal_by_their_points(ndim):
    rng = random.Random(ndim)
    for _ in range(60):
        (ours, points), (other, other_points) = (random_set(rng, ndim, 3) for _ in "ab")
        one_by_one = UnionCartesian(*(box(*((at, at + 1) for at in point)) for point in points))
        assert ours == one_by_one == pickle.loads(pickle.dumps(ours))
        assert hash(ours) == hash(one_by_one)
        assert (ours == other) == (points == other_points)


def test_ranges_hold_integers():
    gap = UnitRange(0, 9) - UnitRange(3, 5)
    assert [at for at in range(-1, 10) if at in gap] == [0, 1, 2, 5, 6, 7, 8]
    assert 0.5 not in gap
    overlap = UnitRange(0, 5) & UnitRange(3, 9)
    assert (overlap.start, overlap.stop, list(overlap)) == (3, 5, [3, 4])
    assert UnitRange(4, 2) == UnitRange(7, 7) == UnionCartesian()


def test_a_union_keeps_columns_whole():
    ring = box((0, 9), (0, 9), (0, 4)) - box((2, 7), (2, 7), (0, 4))
    layered = UnionCartesian(*(ring & box((0, 9), (0, 9), (k, k + 1)) for k in range(4)))
    assert [each.args[2] for each in layered.args] == [UnitRange(0, 4)] * 4


def test_size_costs_nothing():
    huge = box(*[(0, 10**9)] * 3)
    assert (huge - huge.translate(1, 1, 1)).size == 10**27 - (10**9 - 1) ** 3


@pytest.mark.parametrize(
    ("attempt", "error", "words"),
    [
        (lambda: UnitRange(0, 2.5), TypeError, "integer"),
        (lambda: ProductSet((0, 2)), TypeError, "UnitRange"),
        (lambda: UnionCartesian([box((0, 1))]), TypeError, "boxes"),
        (lambda: box((0, 1)) | box((0, 1), (0, 1)), ValueError, "numbers of axes"),
        (lambda: box((0, 1), (0, 1)).translate(1), ValueError, "one per axis"),
        (lambda: setattr(UnitRange(0, 1), "ndim", 2), AttributeError, "changed"),
    ],
)
def test_bad_input_is_refused(attempt, error, words):
    with pytest.raises(error, match=words):
        attempt()
