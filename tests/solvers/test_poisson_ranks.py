import itertools
import math
from pathlib import Path

import pytest

from mpi_jobs import mpiexec
from stencil_dsl._solvers.splits import Split, best_route

ANY_ORDER = list(itertools.permutations(range(3)))


@pytest.mark.parametrize("ranks", [3, 4])
def test_on_ranks(ranks):
    done = mpiexec(ranks, Path(__file__).with_name("poisson_on_ranks.py"))
    assert (done.returncode, done.stdout.strip()) == (0, f"passed on {ranks}"), done.stderr


@pytest.mark.parametrize(
    ("shape", "ranks", "moves"),
    [((64, 64, 64), (1, 4), 1), ((64, 64, 64), (2, 2), 1), ((64, 64, 16), (16, 16), 2)],
)
def test_a_route_moves_the_values_seldom_and_keeps_them_spread(shape, ranks, moves):
    start = Split.of(ranks, (0, 1))
    splits = [split for _, split in best_route(shape, start, ANY_ORDER)]
    assert sum(a != b for a, b in itertools.pairwise([start, *splits])) == moves
    for split in splits:
        size = math.prod(stop - first for first, stop in split.spans(shape, 0))
        assert size == math.prod(shape) // math.prod(ranks)


def test_no_rank_holds_the_whole_of_a_plane():
    for i, j, ranks in itertools.product(range(2, 6), range(2, 6), [(2, 1), (1, 2), (2, 2)]):
        for order in ((0, 1), (1, 0)):
            for _, split in best_route((i, j, 1), Split.of(ranks, (0, 1)), [order]):
                assert split.spans((i, j, 1), 0) != [(0, i), (0, j), (0, 1)]
