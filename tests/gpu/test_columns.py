"""The temporaries of sweeps in registers and in shared memory."""

import inspect
import os
import random

import numpy as np
import pytest

from oracle.devices import like_a_gpu
from random_sweeps import random_sweeps
from stencil_backends.gpu.limits import limits_of
from stencil_dsl import (
    BACKWARD,
    FORWARD,
    Bounded,
    Field,
    I,
    Indices,
    J,
    K,
    build_config,
    computation,
    interval,
    stencil,
)
from suite.definitions import tridiagonal

SEEDS = range(*map(int, os.environ.get("SWEEP_SEEDS", "0 1").split()))
CELLS, F = (I, J, K), Field[float]


def running(a: F, out: F):
    with computation(FORWARD):
        with interval(0, 1):
            total = a
            out = total
        with interval(1, -1):
            total = total[0, 0, -1] + a
            out = total
        with interval(-1, None):
            out = 2.0 * total[0, 0, -1]


def ends_meet(a: F, out: F):
    """With three levels, the last interval goes back to the second."""
    with computation(FORWARD):
        with interval(0, 2):
            t = a
        with interval(2, -2):
            t = t[0, 0, -1] + a
        with interval(-2, None):
            t = 0.5 * t[0, 0, -1] + a
            out = t


def there_and_back(a: F, out: F):
    with computation(FORWARD), interval(...):
        is_high = a > 0.5
        narrow = np.float32(a)
        wide = 3.0 * a
    with computation(BACKWARD), interval(0, -1):
        out = out[0, 0, 1] + (wide if is_high[0, 0, 1] else narrow)


def lineup_of(call):
    return call._kernel().built.manifest.details


def results(definition, levels, backend, **options):
    grid, rng = Indices.regular(Bounded(37), Bounded(3), Bounded(levels)), np.random.default_rng(0)
    fields = [Field(grid, CELLS, backend=backend) for _ in inspect.signature(definition).parameters]
    for n, field in enumerate(fields):
        field.set(rng.random(grid.shape) + 4 * (n == 1))
    stencil(definition, backend, dtypes={"real": float}, **options)(grid, CELLS, *fields)
    return fields[-1].gather()


@pytest.mark.parametrize(
    ("definition", "heights"),
    [
        (running, (1, 2, 3, 11)),
        (ends_meet, (1, 2, 3, 4, 7)),
        (there_and_back, (1, 8, 20)),
        (tridiagonal, (1, 2, 9, 18, 80, 200)),
    ],
)
def test_the_bits_are_those_of_the_cpu(request, device, definition, heights):
    if "host" in request.node.name:
        request.getfixturevalue("host").limits = limits_of("sm_90")
    with like_a_gpu(shared_bytes=40 << 10):
        for levels in heights:
            ours, wanted = (results(definition, levels, own) for own in (device, "native:cpu"))
            np.testing.assert_array_equal(ours, wanted, f"{levels} levels")


@pytest.mark.filterwarnings("ignore::stencil_dsl.StencilWarning")
@pytest.mark.parametrize("seed", SEEDS)
def test_random_sweeps_have_the_bits_of_the_cpu(host, seed):
    rng, host.limits = random.Random(seed), limits_of("sm_90")
    for _ in range(10):
        definition, text = random_sweeps(rng)
        for levels in (1, 2, 3, 4, 11):
            ours, wanted = (
                results(definition, levels, own) for own in ("native:gpu", "native:cpu")
            )
            np.testing.assert_array_equal(ours, wanted, f"{levels} levels of\n{text}")


def test_a_temporary_that_is_read_a_level_later_stays_in_registers(nvrtc):
    with build_config.override(target="sm_80"):
        lineup = lineup_of(stencil(running))
    assert (lineup.scratch.slots, [own.level_bytes for own in lineup.functions]) == ((), [0])


@pytest.mark.parametrize(("target", "levels"), [("sm_80", 80), ("sm_90", 96)])
def test_tridiagonal_moves_only_its_five_fields(nvrtc, target, levels):
    with build_config.override(target=target):
        lineup = lineup_of(stencil(tridiagonal, dtypes={"real": float}))
    assert (lineup.scratch.slots, [own.level_bytes for own in lineup.functions]) == ((), [16])
    assert lineup.holds(levels) and not lineup.holds(levels + 1)


def test_columns_that_are_too_tall_go_through_global_memory(host):
    host.limits = limits_of("sm_90")

    def launches(levels):
        host.log.clear()
        results(tridiagonal, levels, "native:gpu")
        return [entry[4:] for entry in host.log if entry[0] == "kernel"]

    # Shared memory leaves room for few threads, so their blocks are single warps.
    assert launches(96) == [((2, 3, 1), (32, 1, 1))]
    assert launches(97) == [((1, 2, 1), (64, 2, 1))]
