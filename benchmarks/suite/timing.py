"""Interleaved timing, so that whatever disturbs the machine disturbs everyone."""

import math
import random
import statistics
import time
from collections.abc import Callable, Mapping

_SAMPLE = 2e-3  # seconds; shorter calls are timed in batches
_FEWEST_ROUNDS = 3
# A contestant that takes so many times the best, after the first rounds and after all later ones,
# leaves the remaining time to the others.
_HOPELESS_AT_ONCE, _HOPELESS = 20.0, 4.0


def race(calls: Mapping[str, Callable[[], object]], seconds: float) -> dict[str, float]:
    """The median time of each call, which has run before, over about `seconds` in all."""
    batches = dict.fromkeys(calls, 1)
    samples = {name: [] for name in calls}
    running, order = list(calls), random.Random(0)
    end, rounds = time.perf_counter() + seconds, 0
    while rounds < _FEWEST_ROUNDS or time.perf_counter() < end:
        order.shuffle(running)
        for name in running:
            samples[name].append(time_of(calls[name], batches[name]))
            batches[name] = math.ceil(_SAMPLE / min(samples[name]))
        rounds += 1
        limit = min(statistics.median(samples[name]) for name in running)
        limit *= _HOPELESS_AT_ONCE if rounds < _FEWEST_ROUNDS else _HOPELESS
        running = [name for name in running if min(samples[name]) < max(limit, _SAMPLE)]
    return {name: statistics.median(times) for name, times in samples.items()}


def time_of(call: Callable[[], object], batch: int = 1) -> float:
    if batch > 1:
        call()  # brings its arrays back into the cache
    start = time.perf_counter()
    for _ in range(batch):
        call()
    return (time.perf_counter() - start) / batch
