"""Threads, large grids and compilers must never show in the results."""

import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from crowding import team_of
from kernel_runs import CENTRES
from stencil_backends.cpu import tiling
from stencil_dsl import (
    PARALLEL,
    Bounded,
    Field,
    Indices,
    Periodic,
    computation,
    exp,
    interval,
    stencil,
)


def smooth(a: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        ratio = a / (a[0, 1, 0] + 2.0) / (a[1, 0, 0] + 3.0)
        out = ratio[1, 0, 0] - ratio[0, -1, 0]


def check_smooth(built, shape, seed=0):
    grid = Indices.regular(Periodic(shape[0]), Periodic(shape[1]), Bounded(shape[2]))
    values = np.random.default_rng(seed).random(shape)
    a, out = Field(grid, CENTRES), Field(grid, CENTRES)
    a.set(values)
    built(grid, CENTRES, a, out)
    ratio = values / (np.roll(values, -1, 1) + 2.0) / (np.roll(values, -1, 0) + 3.0)
    want = np.roll(ratio, -1, 0) - np.roll(ratio, 1, 1)
    np.testing.assert_array_equal(out.data, np.pad(want, ((3, 3), (3, 3), (0, 0)), "wrap"))


@pytest.mark.parametrize("shape", [(301, 203, 45), (2500, 1100, 1), (9001, 1, 5), (2, 700, 90)])
def test_large_grids_with_tiles_streamed_stores_and_layers(shape, monkeypatch):
    monkeypatch.setattr(tiling, "stream_bytes", lambda: 1 << 16)
    with team_of(3):
        check_smooth(stencil(smooth), shape)


def test_a_large_thin_box_gets_code_that_keeps_no_rows():
    def hyper(a: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            lap = a[1, 0, 0] + a[-1, 0, 0] + a[0, 1, 0] + a[0, -1, 0] - 4.0 * a
            out = lap[1, 0, 0] + lap[-1, 0, 0] + lap[0, 1, 0] + lap[0, -1, 0] - 4.0 * lap

    def laplacian(a):
        east, west, north, south = (np.roll(a, by, axis) for axis in (0, 1) for by in (-1, 1))
        return east + west + north + south - 4.0 * a

    built = stencil(hyper)
    variants = built._kernel()._variants
    for shape, count in (((64, 2, 8), 1), ((512, 32, 40), 1), ((4096, 2, 80), 2)):
        grid = Indices.regular(Periodic(shape[0]), Periodic(shape[1]), Bounded(shape[2]))
        values = np.random.default_rng(0).random(shape)
        a, out = Field(grid, CENTRES), Field(grid, CENTRES)
        a.set(values)
        built(grid, CENTRES, a, out)
        np.testing.assert_array_equal(out, laplacian(laplacian(values)))
        assert len(variants) == count
    assert [bool(each.manifest.details.slabs) for each in variants.values()] == [True, False]


def test_threads_of_python_call_one_stencil_at_once():
    built = stencil(smooth)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: check_smooth(built, (60 + seed, 50, 20), seed), range(8)))


def test_a_call_lets_other_python_threads_run():
    @stencil
    def spin(flag: Field[float], turns: Field[float]):
        with computation(PARALLEL), interval(...):
            while flag == 0.0 and turns < 2e9:
                turns = turns + 1.0

    def interrupt():
        while not turns.data.any():
            pass
        flag.data[...] = 1.0

    grid = Indices.regular(Bounded(1))
    flag, turns = Field(grid, CENTRES), Field(grid, CENTRES)
    other = threading.Thread(target=interrupt)
    other.start()
    spin(grid, CENTRES, flag, turns)
    other.join()
    assert 0 < turns.data.item() < 2e9


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_uses_threads_after_its_parent_did(tmp_path):
    script = tmp_path / "forks.py"
    script.write_text(
        "import os, signal\n"
        "from cpu.test_runtime import check_smooth, smooth, stencil\n"
        "built = stencil(smooth)\n"
        "check_smooth(built, (64, 64, 32))\n"
        "if (child := os.fork()) == 0:\n"
        "    signal.alarm(60)\n"
        "check_smooth(built, (64, 64, 32))\n"
        "os._exit(child and os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))\n"
    )
    tests = os.path.dirname(os.path.dirname(__file__))
    environment = os.environ | {"OMP_NUM_THREADS": "2", "PYTHONPATH": tests}
    subprocess.run([sys.executable, script], env=environment, check=True, timeout=120)


@pytest.mark.skipif(not shutil.which("clang"), reason="needs clang, with OpenMP")
def test_clang_gives_the_same_bits(monkeypatch):
    def curve(a: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            out = exp(a) * a + 0.1 if a > 0.5 else a**1.7

    grid = Indices.regular(Periodic(67), Periodic(40), Bounded(20))
    a, *outs = (Field(grid, CENTRES) for _ in range(3))
    a.set(np.random.default_rng(0).random(grid.shape))
    stencil(curve)(grid, CENTRES, a, outs[0])
    monkeypatch.setenv("CC", "clang")
    stencil(curve)(grid, CENTRES, a, outs[1])
    np.testing.assert_array_equal(outs[0].data, outs[1].data)
    check_smooth(stencil(smooth), (70, 50, 20))
