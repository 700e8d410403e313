"""A grid with `devices` gives the bits of one device."""

import copy
import functools
import itertools
import os
import pickle
import random
import runpy
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal as same

from axis_reductions import check_random_reductions
from noisy_fields import assert_holds_noise, random_fields, write_noise
from random_grids import random_topology
from random_models import hash_of, make_step, random_model, random_step
from random_programs import PROGRAM_STENCILS
from stencil_backends.devices.choice import fleet_for
from stencil_backends.gpu.runtime.commands import QueuedLaunch
from stencil_backends.steps.binding import bind_call
from stencil_backends.steps.runs import Messages
from stencil_dsl import (
    FORWARD,
    PARALLEL,
    Bounded,
    Dirichlet,
    Field,
    GlobalTable,
    I,
    Indices,
    J,
    K,
    Parameter,
    Periodic,
    build_config,
    computation,
    interval,
    record,
    stencil,
    stencil_args,
    update_periodic_layers,
    widths,
)
from stencil_dsl._fields.refreshes import Refresh, lower_refreshes
from stencil_dsl.autodiff import Differentiable
from stencil_dsl.io import Writer
from stencil_dsl.solvers import PoissonSolver

SEEDS = range(*map(int, os.environ.get("DEVICE_SEEDS", "0 1").split()))
AXES, CELLS = (Periodic(9, halo=1), Periodic(13, halo=1), Bounded(3)), (I, J, K)
VALUES = np.random.default_rng(0).random((9, 13, 3))
Table = GlobalTable[(np.float64, (3,))]


@pytest.fixture
def grid(device):
    if fleet_for(device).count() < 2:
        pytest.skip("needs two devices")
    return Indices.regular(*AXES, devices=(0, 1))


def diffuse(a: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = a[1, 1, 0] + a[0, -1, 0] - 2.0 * a


def diffused(a):
    return np.roll(a, (-1, -1), (0, 1)) + np.roll(a, 1, 1) - 2.0 * a


def weigh(a: Field[float], weight: Field[float], table: Table, out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = a * weight[0, 1, 0] + table.A[K]


def scatter(level: Field[int], out: Field[float]):
    with computation(FORWARD), interval(0, 1):
        out[0, 0, level] = 1.0


def filled(grid, **options):
    field = Field(grid, CELLS, **options)
    field.set(VALUES)
    return field


def assert_copies_agree(field):
    whole = field._array.get()
    for _, piece, index in field._array.pieces(copies_too=True):
        same(piece.get(), whole[index])


def random_split(rng, backend):
    """A grid on several devices, and the same on one."""
    count = min(rng.choice([2, 2, 3, 4, 4]), fleet_for(backend).count())
    ranks = rng.choice([(n, count // n) for n in range(1, count + 1) if count % n == 0])
    while True:
        topology = random_topology(rng, (2 * ranks[0] - 1, 2 * ranks[1] - 1, 1), widest=2)
        try:
            devices = rng.sample(range(fleet_for(backend).count()), count)
            return Indices.regular(*topology, ranks=ranks, devices=devices), Indices.regular(
                *topology
            )
        except ValueError:  # too few cells
            continue


@pytest.mark.parametrize("seed", SEEDS)
def test_random_models_give_the_bits_of_one_device(device, grid, seed):
    rng, stencils = random.Random(seed), [stencil(each) for each in PROGRAM_STENCILS]
    for _ in range(20):
        grids, state = random_split(rng, device), rng.random()
        ours, one = (random_model(random.Random(state), each) for each in grids)
        assert hash_of(ours) == hash_of(one)
        step = random_step(rng, stencils, ours)
        with record() as program:
            make_step(step, ours, Parameter(0))
        for advance, steps in ((program.run, 3), (lambda _: make_step(step, ours, 0), 1)):  # noqa: B023
            advance(steps)
            for _ in range(steps):
                make_step(step, one, 0)
            assert (hash_of(ours), ours.seen) == (hash_of(one), one.seen), (grids[0], program)
            for field in itertools.chain(ours.fields, *ours.planes):
                assert_copies_agree(field)


def test_reductions_along_axes(device, grid):
    rng = random.Random(0)
    for _ in range(10):
        check_random_reductions(rng, random_split(rng, device)[0])


def shallow_water(example):
    state = example["unstable_jets"](grid := example["make_grid"](17))
    example["record_step"](grid, state, example["stable_step"](grid)).run(steps=5)
    return [field.gather() for field in state], state.h.sum()


def density_current(example):
    return example["simulate"](800, seconds=20).theta.gather()


def poisson(example):
    return example["run"](7)


def flux_limited_advection(example):
    return example["go_around"](example["make_advection"](example["van_leer"]), 15)


@pytest.mark.parametrize(
    "device", ["opencl", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True
)
@pytest.mark.parametrize("run", [shallow_water, density_current, poisson, flux_limited_advection])
def test_the_examples_have_the_bits_of_one_device(grid, run):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{run.__name__}.py"))
    on_one, split = run(example), functools.partial(Indices.regular, devices=(0, 1))
    with mock.patch.object(Indices, "regular", side_effect=split) as regular:
        np.testing.assert_equal(run(example), on_one)
    assert regular.called


def test_each_device_has_its_part_with_halos(grid):
    field = filled(grid)
    assert (grid.devices, grid.ranks, field.shape) == ((0, 1), (1, 2, 1), VALUES.shape)
    padded = np.pad(VALUES, ((1, 1), (1, 1), (0, 0)), "wrap")
    same(field.parts[0].get(), padded[:, :9])
    same(field.parts[1].get(), padded[:, 7:])
    field.parts[1][...] = 2.0
    update_periodic_layers(grid, field)
    same(field.parts[0].get()[:, [0, -1]], np.full((11, 2, 3), 2.0))
    assert Field(Indices.regular(*AXES), CELLS).parts[0].shape == padded.shape


def test_fields_are_written_and_read_as_on_one_device(grid):
    field, other, wanted = filled(grid), Field(grid, CELLS), VALUES.copy()
    field["boundary"], wanted[:, :, [0, -1]] = -1, -1
    other.set(field)
    other *= field
    same(np.asarray(other), wanted**2)
    for twin in (other.copy(), pickle.loads(pickle.dumps(other))):
        assert twin.indices == grid
        same(twin.to_xarray(), wanted**2)
    assert_copies_agree(other)
    same(widths(grid, J).gather(), np.ones(13))
    plane = Field(grid, (I, J))
    plane.set(VALUES[..., 0])
    walled = Field(grid, (I, J, K - 1 / 2), boundary={"top": Dirichlet(plane)})
    update_periodic_layers(grid, walled)
    same(walled.gather()[..., -1], VALUES[..., 0])


def test_files_hold_the_whole_fields(grid, tmp_path):
    fields = random_fields(random.Random(0), grid)
    with Writer(tmp_path / "out.nc", fields) as writer:
        write_noise(writer, fields, [0, 1])
    assert_holds_noise(tmp_path / "out.nc", fields, [0, 1])


def test_a_static_stencil_with_constant_arrays_and_its_copies(grid):
    constants = {"weight": np.pad(VALUES, ((1, 1), (1, 1), (0, 0)), "wrap"), "table": [1, 2, 3]}
    fixed = stencil(weigh).static(grid, CELLS, constant_arrays=constants)
    a, out = filled(grid), Field(grid, CELLS)
    with record() as program:
        fixed(a, out)
    twins = [copy.deepcopy((program, out)), pickle.loads(pickle.dumps((program, out)))]
    fixed.set_constant_array("table", [4, 5, 6])
    for (own, result), first in zip([(program, out), *twins], (4, 1, 1), strict=True):
        own.run()
        same(result.gather(), VALUES * np.roll(VALUES, -1, 1) + np.arange(first, first + 3))


def test_a_dropped_write_is_raised_after_all_devices_have_written(grid):
    level, out = Field(grid, CELLS, dtype=int), Field(grid, CELLS)
    level.set(lambda x, y, z: 2 + 5 * (x + y < 1.5) + 0 * z.astype(int))
    with pytest.raises(IndexError, match="outside 'out'"):
        stencil(scatter)(grid, CELLS, level, out)
    assert out.sum() == 9 * 13 - 1
    assert_copies_agree(out)


def test_a_watched_call_is_counted(grid):
    a, out = filled(grid), Field(grid, CELLS)
    with build_config.override(exec_info=(info := {}), debug_stencil_calls=True):
        stencil(diffuse)(grid, CELLS, a, out)
        update_periodic_layers(grid, out)
    assert (info["diffuse"]["ncalls"], info["total_exchange_time"].ncalls) == (1, 1)
    same(out.gather(), diffused(VALUES))


def test_the_copies_run_beside_the_inside_on_gpus_that_differ(host):
    grid = Indices.regular(*AXES, devices=(0, 1))
    a, out, call = filled(grid), Field(grid, CELLS), stencil(diffuse)
    host.log.clear()
    call(grid, CELLS, a, out)
    loaded = [{n[3] for n in host.log if n[:2] == ("load", device)} for device in (0, 1)]
    assert loaded[0] and loaded[1] and loaded[0].isdisjoint(loaded[1])
    host.log.clear()
    call(grid, CELLS, a, out)
    own = [entry for entry in host.log if entry[0] != "record" and entry[2] == 0]
    assert [(entry[3] if entry[0] == "kernel" else entry[0], entry[1]) for entry in own] == [
        *[("stage0", 0)] * 2 + [("stage0", 1)] * 2,
        *[("stage0", 0), ("stage0", 1)],
        *[("wait", 1), ("wait", 0), ("wait", 0), ("wait", 1)],
        *[("refresh", 0), ("refresh", 1)],
    ]
    kinds = [entry[0] for entry in host.log if entry[0] in ("kernel", "peer copy")]
    assert kinds[4:8] == ["peer copy"] * 2 + ["kernel"] * 2
    same(out.gather(), diffused(VALUES))


@pytest.mark.parametrize("devices", [None, (0, 1)])
def test_ctrl_c_acts_when_a_call_has_ended(grid, devices, monkeypatch):
    grid = Indices.regular(*AXES, devices=devices)
    a, out, call = filled(grid), Field(grid, CELLS), stencil(diffuse)
    call(grid, CELLS, Field(grid, CELLS), out)
    enqueue = QueuedLaunch.enqueue

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        monkeypatch.setattr(QueuedLaunch, "enqueue", enqueue)
        enqueue(*arguments)

    monkeypatch.setattr(QueuedLaunch, "enqueue", interrupted)
    with pytest.raises(KeyboardInterrupt):
        call(grid, CELLS, a, out)
    same(out._array.get(), np.pad(diffused(VALUES), ((1, 1), (1, 1), (0, 0)), "wrap"))


def test_threads_refresh_fields_of_one_layout_together(grid, monkeypatch):
    fields, both, finish = [Field(grid, CELLS) for _ in "ab"], threading.Barrier(2), Messages.wait

    def wait(*arguments):
        both.wait(60)
        finish(*arguments)

    for field in fields:
        field.parts[1][...] = 1.0
    monkeypatch.setattr(Messages, "wait", wait)
    refresh = bind_call(lower_refreshes([Refresh(0, 0, fields[0]._layout)]), ())
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda field: refresh((field._array,), ()), fields))
    for field in fields:
        assert_copies_agree(field)


def test_what_needs_one_array_is_refused(grid):
    a, out = filled(grid), Field(grid, CELLS)
    with record() as program:
        stencil(diffuse)(grid, CELLS, a, out)
    for attempt, fix in [
        (lambda: a.data, "field.parts"),
        (lambda: a["definition"], "gather"),
        (lambda: Field(grid, CELLS, a.parts[0]), "field.set"),
        (lambda: stencil_args(grid, CELLS, {"a": a}), "one device"),
        (lambda: PoissonSolver(grid), "iteratively"),
        (lambda: Differentiable(program, [a], [out]), "one device"),
    ]:
        with pytest.raises(ValueError, match=rf"on a grid with devices=\(0, 1\).*{fix}"):
            attempt()
    with pytest.raises(TypeError, match=r"'a' .* must be a Field"):
        stencil(diffuse)(grid, CELLS, a.parts[0], out)


def test_a_halo_that_is_too_thin_is_named(grid):
    thin = Indices.regular(Bounded(4, ghosts=1), Bounded(9, ghosts=1, halo=0), devices=(0, 1))
    out = Field(thin, CELLS)
    with pytest.raises(ValueError, match=r"'a' 1 point.* part along J.* Give that axis halo=1"):
        stencil(diffuse)(thin, CELLS, Field(thin, CELLS), out)


def test_devices_that_the_backend_lacks_are_refused(grid):
    with pytest.raises(ValueError, match=r"devices=\(0, 99\), but .* finds only \d+ device"):
        Field(Indices.regular(*AXES, devices=(0, 99)), CELLS)
    with pytest.raises(ValueError, match="needs the backend 'native:gpu' or 'native:opencl'"):
        Field(grid, CELLS, backend="native:cpu")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"devices": 2}, TypeError, r"such as \(0, 1\)"),
        ({"devices": "01"}, TypeError, "sequence of numbers"),
        ({"devices": (0, 0)}, ValueError, "each once"),
        ({"devices": ()}, ValueError, "one device or more"),
        ({"devices": (0, -1)}, ValueError, "entry of 'devices'"),
        ({"devices": range(200)}, ValueError, "cannot be split over 200 devices"),
        ({"devices": (0, 1), "ranks": (2, 2)}, ValueError, "has 2 device"),
        ({"devices": (0, 1), "comm": mock.Mock()}, ValueError, "not both"),
    ],
)
def test_a_bad_choice_of_devices_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        Indices.regular(*AXES, **options)
