"""gt4py's frontend as a second opinion on ours. `python -m oracle.differential` runs more seeds."""

import contextlib

import pytest

from oracle.differential import Incomparable, difference, own_source, written_source

SEEDS = range(40)


@pytest.mark.parametrize(
    ("check", "least_share"),
    [
        pytest.param(own_source, 0.7, id="a stencil's own source"),
        pytest.param(written_source, 0.5, id="the source that we write"),
    ],
)
def test_both_frontends_agree(check, least_share):
    compared = 0
    for seed in SEEDS:
        with contextlib.suppress(Incomparable):
            try:
                lines = difference(*check(seed))
            except Exception as error:
                error.add_note(f"Seed {seed}")
                raise
            assert not lines, f"Seed {seed}\n{lines}"
            compared += 1
    assert compared >= least_share * len(SEEDS)
