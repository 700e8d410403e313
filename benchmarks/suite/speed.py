"""Run every contestant on every kernel of some cases, check the results, and time them."""

import functools
import math
import multiprocessing
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np

from .cases import HALO, KERNELS, Case, Kernel
from .contestants import Array, contestant
from .timing import race, time_of

# Some contestants contract or reorder arithmetic, and an iteration may then take one step more.
_TOLERANCES = {"float64": 1e-11, "float32": 3e-4}
_MOST_POINTS_CHECKED = 6_000_000
_SLOW_SECONDS = 0.25


@dataclass(frozen=True)
class Plan:
    kernels: tuple[str, ...]
    contestants: tuple[str, ...]
    cache: Path
    seconds: float


@dataclass(frozen=True)
class Row:
    case: Case
    kernel: str
    times: dict[str, float]


@functools.cache
def build(name: str, kernel: str, dtype: str, cache: Path):
    return contestant(name, cache).build(KERNELS[kernel], np.dtype(dtype))


def measure(plan: Plan, cases: Sequence[Case]) -> Iterator[list[Row]]:
    """The rows of each case. Thread counts are read at start-up, so each gets its own process."""
    for threads in dict.fromkeys(case.threads for case in cases):
        limits = {"OMP_NUM_THREADS": str(threads), "NUMBA_NUM_THREADS": str(threads)}
        with (
            mock.patch.dict(os.environ, limits if threads else {}),
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        ):
            for case in cases:
                if case.threads == threads:
                    yield process.submit(_measure_case, plan, case).result()


def _measure_case(plan: Plan, case: Case) -> list[Row]:
    arrays: dict[tuple[str, str], Array] = {}
    kernels = [KERNELS[name] for name in dict.fromkeys(("copy", *plan.kernels))]
    return [_measure_kernel(plan, case, each, arrays) for each in kernels if case.runs(each)]


def _measure_kernel(plan: Plan, case: Case, kernel: Kernel, arrays: dict) -> Row:
    calls, first_times, expected = {}, {}, None
    for name in plan.contestants:
        runner = contestant(name, plan.cache)
        layout = runner.layout(case)
        if layout is None or (built := build(name, kernel.name, case.dtype, plan.cache)) is None:
            continue
        own = {each: _array(runner, case, role, arrays) for each, role in kernel.roles.items()}
        calls[name] = runner.bind(built, case, {each: array.handle for each, array in own.items()})
        outputs = [_checked_points(case, array) for array in list(own.values())[-kernel.outputs :]]
        for output in outputs:
            output[...] = np.nan
        first_times[name] = time_of(calls[name])
        expected = expected or [output.copy("K") for output in outputs]
        for found, wanted in zip(outputs, expected, strict=True):
            if not agree(found, wanted, kernel):
                first = next(iter(calls))
                raise RuntimeError(f"'{name}' and '{first}' differ on {kernel.name} in {case}.")
    # A first call may build or allocate. A peer that is as slow the second time gets no more turns.
    limit = max(_SLOW_SECONDS, 20 * min(first_times.values()))
    again = {name: time_of(calls[name]) for name, time in first_times.items() if time > limit}
    slow = {name: time for name, time in again.items() if time > limit}
    times = race({name: call for name, call in calls.items() if name not in slow}, plan.seconds)
    return Row(case, kernel.name, times | slow)


def _array(runner, case: Case, role: str, arrays: dict) -> Array:
    key = runner.layout(case), role
    if key not in arrays:
        filled = next((array.data for (_, other), array in arrays.items() if other == role), None)
        arrays[key] = runner.allocate(case)
        if not role.startswith("output"):
            _copy(arrays[key].data, case.values(role) if filled is None else filled)
    return arrays[key]


def _copy(target: np.ndarray, source: np.ndarray) -> None:
    """In slabs that fit the cache, because it may be a transposition."""
    for j in range(0, target.shape[1], 8):
        target[:, j : j + 8] = source[:, j : j + 8]


def _checked_points(case: Case, array: Array) -> np.ndarray:
    """The domain, or evenly spread slices of a huge one."""
    step = math.ceil(case.points / _MOST_POINTS_CHECKED)
    return array.data[HALO:-HALO, HALO:-HALO:step, HALO:-HALO]


def agree(found: np.ndarray, wanted: np.ndarray, kernel: Kernel) -> bool:
    tolerance = _TOLERANCES[found.dtype.name]
    wrong = 0
    for j in range(0, found.shape[1], 8):
        ours, theirs = found[:, j : j + 8], wanted[:, j : j + 8]
        right = abs(ours - theirs) <= tolerance * (1 + abs(theirs))
        wrong += right.size - np.count_nonzero(right)
    return wrong <= kernel.undecided * found.size
