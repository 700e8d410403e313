"""Reductions along axes of random fields, against Python's fractions."""

import math
from fractions import Fraction

import numpy as np

from random_grids import AXES, lines_of, random_space, refreshed
from stencil_backends.contract.arrays import on_device
from stencil_dsl import Field


def check_random_reductions(rng, indices):
    space = random_space(rng, rng.choice([2, 3, 3]))
    dtype = np.dtype(rng.choice(["float64"] * 3 + ["float32"] * 2 + ["int8", "int64", "bool"]))
    field = Field(indices, space, dtype=dtype, data_dims=rng.choice([(), (), (2,)]))
    field.set(values := _awkward(rng, field.shape, dtype))
    lines = lines_of(indices.topology, space)
    along = tuple(rng.sample(range(len(space)), rng.randrange(1, len(space))))
    axis = tuple(AXES["IJK".index(lines[n].name)] for n in along)
    count = math.prod(lines[n].count for n in along)
    terms = np.moveaxis(values, along, range(len(along))).reshape(count, -1)
    if dtype.kind == "f":
        sums = np.array([rounded_sum(column, dtype.type) for column in terms.T])
        means = sums / dtype.type(count)
    else:
        sums = terms.sum(0, np.int64)
        means = sums / count
    wanted = {"sum": sums, "mean": means, "min": terms.min(0), "max": terms.max(0)}
    for name, own in wanted.items():
        result = getattr(field, name)(axis=axis)
        assert result.index_space == tuple(each for n, each in enumerate(space) if n not in along)
        np.testing.assert_array_equal(result.gather().ravel(), own, name, strict=True)
    if indices.comm is None:
        covering = on_device(result._array, None)
        kept = lines_of(indices.topology, result.index_space)
        np.testing.assert_array_equal(covering, refreshed(covering, kept, {}))


def near_ties(dtype):
    last = 2.0 ** -(np.finfo(dtype).nmant + 1)
    return [1, -1, last, last**2, -(last**4), 1e30, -1e30]


def _awkward(rng, shape, dtype):
    """Sums that cancel, lie near ties, or are not finite."""
    source = np.random.default_rng(rng.randrange(2**32))
    if dtype.kind != "f":
        return source.integers(*(0, 2) if dtype.kind == "b" else (-128, 128), shape, dtype)
    values = rng.choice(
        [
            source.normal(size=shape),
            source.normal(size=shape) * 2.0 ** source.integers(-140, 100, shape),
            source.choice(near_ties(dtype), shape),
        ]
    ).astype(dtype)
    for _ in range(rng.choice([0, 0, 3])):
        values.flat[rng.randrange(values.size)] = rng.choice([np.nan, np.inf, -np.inf])
    return values


def rounded_sum(terms, kind):
    if not np.isfinite(terms).all():
        return kind(sum(terms[~np.isfinite(terms)].tolist()))
    exact = sum(map(Fraction, terms.tolist()))
    near = kind(float(exact))
    candidates = [near, *(np.nextafter(near, kind(end)) for end in (-np.inf, np.inf))]
    return min(candidates, key=lambda x: (abs(Fraction(float(x)) - exact), x.tobytes()[0] % 2))
