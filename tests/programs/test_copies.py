"""Copies of models, and what a dropped field leaves behind."""

import copy
import pickle
import subprocess
import sys
import tracemalloc
from collections.abc import Callable
from types import SimpleNamespace

import numpy as np
import pytest

from stencil_dsl import (
    IJK,
    PARALLEL,
    Bounded,
    Dirichlet,
    Field,
    Indices,
    K,
    Parameter,
    Periodic,
    computation,
    interval,
    record,
    stencil,
    update_periodic_layers,
)

GRID = Indices.regular(Periodic(4, halo=1), Periodic(3, halo=1), Bounded(2))


def advect(a: Field[float], profile: Field[K, float], out: Field[float], by: float):
    with computation(PARALLEL), interval(...):
        out = by * profile * a[-1, 0, 0]


def model_on(backend):
    model = SimpleNamespace(a=Field(GRID, IJK), b=Field(GRID, IJK), by=Parameter(2.0))
    model.a.set(lambda x, y, z: x)
    model.profile, model.plain = np.ones(2), stencil(advect, backend)
    model.static = model.plain.static(GRID, IJK, constant_arrays={"profile": [1, 1]})
    with record() as program:
        model.static(model.a, model.b, model.by)
        model.plain(GRID, IJK, model.b, model.profile, model.a, 1.0)
        update_periodic_layers(GRID, model.a)
    return SimpleNamespace(program=program, **vars(model))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("backend", ["native:cpu", "numpy"])
def test_a_copy_of_a_model_is_independent(backend, clone):
    model = model_on(backend)
    start, twin = model.a.gather(), clone(model)
    twin.by.value, twin.profile[:] = 3.0, 5.0
    twin.static.set_constant_array("profile", [7, 7])
    twin.program.run(steps=2)
    model.program.run()
    layers = [(1, 1), (1, 1), (0, 0)]
    np.testing.assert_array_equal(twin.a.data, np.pad(105**2 * start, layers, "wrap"))
    np.testing.assert_array_equal(model.a.gather(), 2 * np.roll(start, 2, 0))
    assert str(twin.program) == str(model.program).replace("2.0", "3.0")


def test_a_program_that_was_given_a_fields_data_follows_that_fields_copy():
    a, out = Field(GRID, IJK), Field(GRID, IJK)
    arrays = a.data, np.ones(2), out.data
    with record() as program:
        stencil(advect)(GRID, IJK, *arrays, 2.0)
    program, twin_a, twin_out = copy.deepcopy((program, a, out))
    twin_a.set(1.0)
    program.run()
    assert twin_out.min() == 2 and out.max() == 0


@pytest.mark.parametrize("program_first", [False, True])
def test_views_follow_the_copies_of_their_bases(program_first):
    grid = Indices.regular(Bounded(4, ghosts=1), Bounded(3), Bounded(2))
    state, out = np.ones((2, 6, 3, 2)), Field(grid, IJK)
    profile, part = np.arange(4.0)[::-2], out["covering"]
    with record() as program:
        stencil(advect)(grid, IJK, state[0], profile, state[1], 2.0)
        stencil(advect)(grid, IJK, state[1], np.ones(2), part, 1.0)
    order = slice(None, None, 1 if program_first else -1)
    twin, *rest = copy.deepcopy([program, state, profile, out][order])[order]
    rest[0][0], rest[1][:] = 5.0, [1, 7]
    twin.run()
    assert rest[0][1, 2, 0].tolist() == rest[2].gather()[2, 0].tolist() == [10, 70]
    assert (state == 1).all() and out.max() == 0


def test_a_program_whose_arrays_overlap_is_not_copied():
    a, b = Field(GRID, IJK, name="a"), Field(GRID, IJK)
    alias = Field(GRID, IJK, a.data, name="alias")
    with record() as program:
        stencil(advect)(GRID, IJK, b, np.ones(2), a, 1.0)
        stencil(advect)(GRID, IJK, alias, np.ones(2), b, 1.0)
    with pytest.raises(ValueError, match="share memory"):
        copy.deepcopy(program)


def test_nor_are_two_programs_that_overlap_each_other():
    buffer, other = Field(GRID, IJK).data.copy(), Field(GRID, IJK)
    with record() as writer:
        stencil(advect)(GRID, IJK, other, np.ones(2), Field(GRID, IJK, buffer), 1.0)
    with record() as reader:
        stencil(advect)(GRID, IJK, buffer, np.ones(2), other, 1.0)
    with pytest.raises(ValueError, match="share memory"):
        copy.deepcopy((writer, reader))


def test_nor_is_one_whose_view_was_cut_off_from_its_base():
    state = np.ones((2, *Field(GRID, IJK).data.shape))
    first = state[0]
    with record() as program:
        stencil(advect)(GRID, IJK, first, np.ones(2), Field(GRID, IJK), 1.0)
    with pytest.raises(ValueError, match="after a view"):
        copy.deepcopy((state, first, program))
    _, twin_state, twin_first = copy.deepcopy((program, state, first))
    assert np.shares_memory(twin_state, twin_first)


def test_a_static_stencil_is_copied_while_it_builds():
    twin = copy.deepcopy(stencil(advect, rebuild=True).static(GRID, IJK))
    out = Field(GRID, IJK)
    twin(np.ones(out.data.shape), np.ones(2), out, 2.0)
    assert (out.data == 2).all()


def test_a_pickled_model_runs_in_another_process(tmp_path):
    model = model_on("native:cpu")
    (tmp_path / "model").write_bytes(pickle.dumps(model))
    script = (
        "import pickle, sys; m = pickle.load(open(sys.argv[1], 'rb')); m.program.run(); "
        "m.static(m.a, m.b, 1.0); print(m.b.gather()[:, 0, 0].tolist())"
    )
    found = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model"], text=True)
    assert found.strip() == str((2 * np.roll(model.a.gather(), 3, 0))[:, 0, 0].tolist())


def test_a_pickled_stencil_keeps_its_externals_and_helpers():
    def scale(x):
        return 3 * x

    def apply(out: Field[float], helper: Callable):
        from __externals__ import START

        with computation(PARALLEL), interval(...):
            out = helper(START)

    general, out = stencil(apply, externals={"START": 2.0}), Field(GRID, IJK)
    with pytest.raises(TypeError, match="specialize"):
        pickle.dumps(general)
    loaded = pickle.loads(pickle.dumps(general.specialize(helper=scale)))
    loaded.static(GRID, IJK, fast_math=False)(out)
    assert out.min() == out.max() == 6
    with pytest.raises(TypeError, match="fixed its externals"):
        loaded.specialize(START=1.0)


def test_a_program_with_views_or_overlaps_is_not_pickled():
    a, b, state = Field(GRID, IJK), Field(GRID, IJK), np.ones((2, 6, 5, 2))
    for source, message in [(state[0], "view of a larger"), (Field(GRID, IJK, b.data), "share")]:
        with record() as program:
            stencil(advect)(GRID, IJK, a, np.ones(2), b, 1.0)
            stencil(advect)(GRID, IJK, source, np.ones(2), a, 1.0)
        with pytest.raises(ValueError, match=message):
            pickle.dumps(program)


def test_wall_values_go_with_their_fields():
    grid = Indices.regular(Periodic(128), Periodic(128), Bounded(2, ghosts=1))
    built, other, profile = stencil(advect), Field(grid, IJK), np.ones(4)
    static = built.static(grid, IJK)

    def use(value):
        walled = Field(grid, IJK, boundary={"top": Dirichlet(np.full((128, 128), value))})
        built(grid, IJK, other, profile, walled, 1.0)
        static(walled, profile, other, 0.0)
        assert walled.data[5, 5, -1] == 2 * value

    use(0.0)
    tracemalloc.start()
    try:
        for value in range(1, 30):
            use(float(value))
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 2 * 128 * 128 * 8
