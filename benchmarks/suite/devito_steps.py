"""The steps that Devito can express, with the fastest of several block shapes.

They fill no layers, which only helps Devito. So they agree with ours only far from the edges.
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import devito
import numpy as np

from .programs import SOUND_WEIGHTS, Model
from .timing import time_of

_BLOCKS = list(itertools.product((8, 32, 128), (4, 8, 16, 32)))


class Steps(NamedTuple):
    run: Callable[[], object]
    first_result: np.ndarray
    reach: int
    """How far from the edges that differs from ours."""


def _around(u: devito.TimeFunction, by: int) -> object:
    shifts = itertools.product(u.grid.dimensions, (-by, by))
    return sum(u.subs(axis, axis + n * axis.spacing) for axis, n in shifts)


def heat(grid: devito.Grid, model: Model) -> tuple[devito.TimeFunction, object]:
    u = devito.TimeFunction(name="u", grid=grid, space_order=1)
    u.data[0] = model.state[0].gather().T
    return u, 0.4 * u + 0.1 * _around(u, 1)


def sound(grid: devito.Grid, model: Model) -> tuple[devito.TimeFunction, object]:
    """With two time levels, so that it writes in place as ours does."""
    u = devito.TimeFunction(name="u", grid=grid, space_order=2, time_order=2, save=devito.Buffer(2))
    speed = devito.Function(name="speed", grid=grid, space_order=0)
    u.data[0], u.data[1], speed.data[:] = (field.gather().T for field in model.state)
    centre, near, far = SOUND_WEIGHTS.tolist()
    return u, 2 * u - u.backward + speed * (centre * u + near * _around(u, 1) + far * _around(u, 2))


UPDATES = {"heat": heat, "sound": sound}


def steps_like(name: str, model: Model, steps: int) -> Steps:
    """From the model's present state. Each of its steps is two of Devito's."""
    devito.configuration["language"] = "openmp"
    devito.configuration["log-level"] = "ERROR"
    first = model.state[0]
    grid = devito.Grid(first.indices.shape[::-1], dtype=first.data.dtype.type)
    u, update = UPDATES[name](grid, model)
    operator = devito.Operator(devito.Eq(u.forward, update))

    def bound(count: int, block: tuple[int, int]) -> Callable[[], object]:
        sizes = dict(zip(("x0_blk0_size", "y0_blk0_size"), block, strict=True))
        values = operator.arguments(time_m=0, time_M=2 * count - 1, **sizes)
        return functools.partial(operator.cfunction, *(values[p.name] for p in operator.parameters))

    bound(steps, _BLOCKS[0])()
    result = np.array(u.data[0]).T
    best = min(_BLOCKS, key=lambda block: min(map(time_of, [bound(2, block)] * 3)))
    run = bound(steps, best)
    run.keeps_alive = operator  # and with it the arrays
    return Steps(run, result, 2 * steps * u.space_order)
