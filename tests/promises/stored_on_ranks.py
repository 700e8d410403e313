"""Every rank opens what each of two ranks saved with the release, and saves it again."""

import io
import itertools
import pickle

import numpy as np
import pytest
from mpi4py import MPI

from promises import samples
from promises.public import PublicOnly
from random_grids import covering_shape, inner, lines_of, refreshed
from stencil_dsl import IJK, Indices

WORLD, LINES = MPI.COMM_WORLD, lines_of(samples.SPLIT, IJK)
VALUES, PICKLES = samples.ramp((6, 2, 2)), samples.released()


def part_of(rank, values):
    whole = np.zeros(covering_shape(LINES))
    whole[inner(LINES)] = values
    return refreshed(whole, LINES, samples.SPLIT_BOUNDARY)[3 * rank : 3 * rank + 5]


for shift, protocol in itertools.product((0, 1), samples.PROTOCOLS):
    saver = (WORLD.rank + shift) % 2
    old = pickle.loads(PICKLES[f"rank {saver}", protocol])
    new = PublicOnly(io.BytesIO(pickle.dumps(old, protocol))).load()
    for grid, field in (old, new):
        np.testing.assert_array_equal(field.data, part_of(saver, VALUES))
        if WORLD.size == 2:
            assert grid == Indices.regular(*samples.SPLIT, comm=WORLD)
        if WORLD.size == 2 and not shift:
            np.testing.assert_array_equal(field.gather(), VALUES)
            field.set(1 - VALUES)
            np.testing.assert_array_equal(field.data, part_of(saver, 1 - VALUES))
        else:
            with pytest.raises(ValueError, match="saved by another rank"):
                field.sum()
