"""The trials that choose a call's hints, on made-up times."""

import ctypes
import random

import pytest

from stencil_backends.config.configuration import settings_for
from stencil_backends.config.machine import caches
from stencil_backends.cpu import backend, tiling
from stencil_backends.cpu.footprint import Hints
from stencil_backends.cpu.runtime.calls import trials_words
from stencil_dsl import PARALLEL, Field, computation, interval, stencil

BOTH = Hints.FETCH | Hints.STREAM


def hints_taken(first, allowed, time_of, calls):
    library = backend.start_runtime(settings_for("native:cpu")).result().library
    words = trials_words(first, allowed)
    trials, taken = (ctypes.c_int64 * len(words))(*words), []
    for call in range(calls):
        taken.append(library.sd_next_choice(trials))
        library.sd_note_time(trials, ctypes.c_int64(int(time_of(taken[-1], call))))
    return taken


@pytest.mark.parametrize("fastest", range(4))
def test_the_fastest_hints_are_found_soon_and_others_are_then_rare(fastest):
    taken = hints_taken(BOTH, BOTH, lambda hints, _: 800 if hints == fastest else 1000, 3000)
    assert taken[20:40].count(fastest) >= 16
    assert 0 < sum(hints != fastest for hints in taken[1000:]) <= 11


def test_only_allowed_hints_are_tried():
    assert set(hints_taken(0, Hints.FETCH, lambda *_: 1000, 500)) == {0, Hints.FETCH}


def test_noise_and_slow_spells_do_not_hide_the_fastest():
    noise = random.Random(0)

    def time_of(hints, call):
        return (1000, 1300, 1200, 1250)[hints] * noise.uniform(1, 1.3) * (1 + call // 37 % 2)

    assert hints_taken(BOTH, BOTH, time_of, 3000).count(0) > 2800


def test_a_lasting_change_of_the_machine_is_followed():
    taken = hints_taken(0, BOTH, lambda hints, call: 1000 - 100 * hints * (call > 500), 3000)
    assert taken[-500:].count(BOTH) > 490


def test_only_a_call_beyond_all_caches_may_stream():
    @stencil
    def copy(a: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            out = a

    footprint = copy._kernel().built.manifest.details
    assert tiling.hints_for(footprint, caches().near, 4096, 1) == (0, 0)
    assert tiling.hints_for(footprint, tiling.stream_bytes(), 4096, 1) == (0, Hints.FETCH)
    assert tiling.hints_for(footprint, tiling.stream_bytes() + 1, 4096, 1) == (BOTH, BOTH)
    assert tiling.hints_for(footprint, tiling.stream_bytes() + 1, 640, 1) == (0, BOTH)
