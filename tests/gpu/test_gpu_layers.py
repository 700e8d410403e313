"""The one launch that refreshes layers, against the same moves made by slicing on the host."""

import random

import numpy as np

from stencil_backends.config.configuration import settings_for
from stencil_backends.contract import layers
from stencil_backends.contract.arrays import on_device, put
from stencil_backends.contract.layers import Move
from stencil_backends.devices.choice import fleet_for
from stencil_backends.gpu import limits
from stencil_backends.gpu.backend import runtime_on
from stencil_backends.gpu.runtime import refresh
from stencil_dsl import Bounded, Dirichlet, Field, I, Indices, J, K, Neumann, Periodic
from stencil_dsl._layouts.layers import layers_of

SIDES = ("west", "east"), ("south", "north"), ("bottom", "top")


def runtime(backend):
    return runtime_on(fleet_for(backend).current(), settings_for(backend))


def random_field(seed, backend):
    """Any mix of periodic and walled axes, staggerings, conditions, types and data dimensions."""
    choose = random.Random(seed)
    axes = [
        Periodic(choose.randint(1, 5), halo=choose.randint(1, 3))
        if choose.random() < 0.5
        else Bounded(choose.randint(2, 5), ghosts=choose.randint(0, 2))
        for _ in range(3)
    ]
    present = choose.choice([(0, 1, 2)] * 4 + [(0, 1), (2,)])
    space = tuple((I, J, K)[n] - choose.choice([0, 1 / 2]) for n in present)
    grid = Indices.regular(*axes)
    shape = grid.index_spaces[space].subset["definition"].bounds.shape
    dtype = choose.choice(["float64", "float64", "float32", "int8", "int16", "int32", "int64"])
    values = np.random.default_rng(seed)
    boundary = {}
    for at, n in enumerate(present):
        for side in SIDES[n] if isinstance(axes[n], Bounded) else ():
            wall = values.uniform(0, 9, choose.choice([(), shape[:at] + shape[at + 1 :]]))
            if choose.random() < 0.8:
                kind = choose.choice([Dirichlet, Neumann])
                boundary[side] = kind(np.asarray(wall).astype(dtype))
    data_dims = choose.choice([(), (), (2,), (2, 3)])
    return Field(grid, space, dtype=dtype, data_dims=data_dims, boundary=boundary, backend=backend)


def check_refresh(backend, seed):
    """By the kernel, and by slicing."""
    on_host, there = random_field(seed, "native:cpu"), random_field(seed, backend)
    on_host.data[...] = np.random.default_rng(seed).uniform(-50, 50, on_host.data.shape)
    before = on_host.data.copy()
    layers.refresh(on_host.data, on_host._layout.axes, layers_of(on_host._layout))
    arguments = there._array, there._layout.axes, layers_of(there._layout)
    launch = runtime(backend).refresh(*arguments, layers.NO_WALL_VALUES)
    for run in (lambda: launch((there._array,), ()), lambda: layers.refresh(*arguments)):
        put(there._array, before)
        run()
        np.testing.assert_array_equal(there.data.get(), on_host.data, f"seed {seed}")
    assert len(list(refresh.rounds([arguments]))) <= 1


def test_one_round_fills_edges_corners_and_walls(device):
    for seed in range(80):
        check_refresh(device, seed)


def test_the_refresh_is_folded_onto_a_tiny_grid(host):
    host.limits = limits.Limits(threads=2, block=(2, 2, 2), grid=(2, 3, 1))
    for seed in range(80, 90):
        check_refresh("native:gpu", seed)


def test_a_thread_may_take_runs_of_points(host):
    host.limits = limits.Limits(grid=(2, 3, 1), run=5)
    for seed in range(90, 100):
        check_refresh("native:gpu", seed)


def test_a_phase_that_overwrites_an_earlier_source_waits_for_it(device):
    shift = (Move((0, 0, 0), (1, 0, 0), (1, 1, 1)),), (Move((1, 0, 0), (2, 0, 0), (1, 1, 1)),)
    array = on_device(np.array([1.0, 2.0, 3.0]), fleet_for(device).current())
    assert len(list(refresh.rounds([(array, "I", shift)]))) == 2
    runtime(device).refresh(array, "I", shift, layers.NO_WALL_VALUES)((array,), ())
    assert array.get().tolist() == [2, 3, 3]
