import math
import os
import random
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest

from stencil_backends.reductions import native
from stencil_dsl import Bounded, Field, I, Indices, J, K, Periodic, dot

CENTRES = (I, J, K)
LARGEST = np.finfo(float).max


@pytest.fixture(params=["numpy", 1, 3])
def method(request, monkeypatch):
    """Without the C library, or with it and in so many parts, however small the field."""
    if request.param == "numpy":
        monkeypatch.setattr(native, "library", lambda: None)
    else:
        monkeypatch.setattr(native.library(), "team", request.param)
        monkeypatch.setattr(native, "_POINTS_PER_THREAD", 1)


def line(values, dtype=float):
    field = Field(Indices.regular(Periodic(len(values))), (I,), dtype=dtype)
    field.set(values)
    return field


def random_field(rng, grid, data_dims):
    """Any layout, any spread of magnitudes, and NaN in the layers."""
    shape = grid.index_spaces[CENTRES].shape + data_dims
    dtype, spread = rng.choice([("f8", 0), ("f8", 20), ("f8", 150), ("f4", 0), ("f4", 30)])
    if rng.random() < 0.5:
        field = Field(grid, CENTRES, dtype=dtype, data_dims=data_dims)
    else:
        wide = np.empty((*shape[:-1], 2 * shape[-1]), dtype, order=rng.choice("CF"))
        field = Field(grid, CENTRES, wide[::-1, ..., ::2], data_dims=data_dims)
    field.data[...] = np.nan
    numbers, own = np.random.default_rng(rng.randrange(2**32)), field["definition"]
    own[...] = numbers.normal(size=own.shape) * 10 ** numbers.uniform(-spread, spread, own.shape)
    return field


def test_random_fields_give_the_correctly_rounded_result(method):
    rng = random.Random(3)
    for _ in range(40):
        ni, nj, nk = rng.choice([(1, 1, 1), (5, 1, 7), (33, 4, 3), (2100, 2, 1), (1, 190, 180)])
        grid = Indices.regular(Periodic(ni, halo=1), Bounded(nj), Bounded(nk, ghosts=1))
        data_dims = rng.choice([(), (), (2,)])
        a, b = (random_field(rng, grid, data_dims) for _ in "ab")
        x, y = (each.gather().astype(float).ravel() for each in (a, b))
        assert (a.sum(), a.min(), a.max()) == (math.fsum(x), x.min(), x.max())
        assert dot(a, b) == math.fsum(x * y)


@pytest.mark.parametrize(
    "values",
    [
        [1e300, 1.0, -1e300, 1e-300],
        [1.0, 2.0**-53, 5e-324],  # the last term decides a tie
        [5e-324] * 7 + [-(2.0**-1022)],
        [LARGEST, LARGEST, -LARGEST, 1.0],
        [2.0**n for n in range(-1074, 1020)],
        [1.0] * 1024 + [127.99] * 1024 + [-256.0] * 1024 + [2.0**-60] * 1024,
    ],
)
def test_sums_are_exact(method, values):
    assert line(values).sum() == float(sum(map(Fraction, values)))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_tails_count_where_all_else_cancels(method, dtype):
    x = np.linspace(-9, 9, 61)[:, None, None]
    values = (np.exp(-(x**2)) * np.random.default_rng(0).normal(size=(61, 40, 3))).astype(dtype)
    field = Field(Indices.regular(Periodic(61), Periodic(80), Bounded(3)), CENTRES, dtype=dtype)
    field.set(np.concatenate([values, -values * (abs(x) < 8.5)], 1))
    assert 0 != field.sum() == math.fsum(values[abs(x[:, 0, 0]) >= 8.5].ravel())


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("nan", [math.nan, -math.nan])
def test_nan_propagates_from_anywhere(method, dtype, nan):
    for at in (0, 1030, 2099):
        values = np.ones(2100)
        values[[5, 6, at]] = math.inf, -math.inf, nan
        field = line(values, dtype)
        assert np.isnan([field.sum(), field.min(), field.max(), dot(field, field)]).all()


def test_infinities_and_zeros(method):
    assert line([1, math.inf]).sum() == line([LARGEST, LARGEST]).sum() == math.inf
    assert line([-math.inf, 1]).min() == line([-LARGEST] * 2).sum() == -math.inf
    assert math.isnan(line([math.inf, -math.inf]).sum())
    assert math.isnan(dot(line([math.inf]), line([0])))
    for zeros in ([0.0, -0.0], [-0.0, 0.0]):
        field = line(zeros)
        assert [each.hex() for each in (field.sum(), field.min(), field.max())] == ["0x0.0p+0"] * 3


def test_integers_and_booleans():
    small, large = line([100, 100, -7], np.int8), line([2**62 + 1, 2**61, 1], int)
    assert (small.sum(), small.min(), small.max(), dot(small, small)) == (193, -7, 100, 20049)
    assert large.sum() == 2**62 + 2**61 + 2
    assert dot(small, line([0.5, 0.25, 1])) == 68
    mask = line([True, False, True], bool)
    assert (mask.sum(), mask.min(), mask.max()) == (2, False, True)


def test_dot_needs_fields_on_one_space():
    a = line([1, 2])
    with pytest.raises(ValueError, match="same grid, index space"):
        dot(a, Field(a.indices, (I - 1 / 2,)))
    with pytest.raises(TypeError, match="two Fields"):
        dot(a, a.data)


@pytest.mark.parametrize("compiler", ["cc", "false", "no-such-compiler"])
def test_a_forked_child_reduces_with_or_without_a_compiler(compiler):
    script = """
import os, signal
from stencil_dsl import *
field = Field(Indices.regular(Periodic(10**5)), (I,), backend="native:cpu")
field.set(0.1)
print(field.sum(), flush=True)
if os.fork() == 0:
    signal.alarm(30)
    print(field.sum(), flush=True)
    os._exit(0)
os.wait()
wait_for_compilation_completion()
"""
    environment = {**os.environ, "CC": compiler, "OMP_NUM_THREADS": "2"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert (done.returncode, done.stdout.split()) == (0, [b"10000.0"] * 2), done.stderr
    assert (b"Reductions run in NumPy" in done.stderr) == (compiler == "false")
