"""Reductions, whole and along axes, beside a copy of the same field, and beside NumPy.

    python benchmarks/reductions.py

Bandwidth counts the bytes that must move: a copy reads and writes each point, `dot` reads two.
NumPy gets contiguous arrays without layers, and its sums are not exact.
"""

import argparse
import math

import numpy as np

from stencil_dsl import (
    PARALLEL,
    Bounded,
    Field,
    I,
    Indices,
    J,
    K,
    Periodic,
    build_config,
    computation,
    dot,
    interval,
    stencil,
)
from suite.report import table
from suite.timing import race

CENTRES = (I, J, K)
SHAPES = {"in cache": (64, 64, 16), "large": (256, 256, 80), "ten times that": (1024, 640, 80)}


def copy(source: Field[float], target: Field[float]):
    with computation(PARALLEL), interval(...):
        target = source


def noise(shape):
    return np.random.default_rng(0).standard_normal(shape)


def gaussian(shape):
    """The worst kind for exact sums: each row spans hundreds of orders of magnitude."""
    return np.exp(-(np.linspace(-25, 25, shape[0]) ** 2))[:, None, None] * noise(shape)


def measure(shape, dtype, values, seconds):
    """GB/s of each operation."""
    grid = Indices.regular(Periodic(shape[0]), Periodic(shape[1]), Bounded(shape[2]))
    with build_config.override(float_type=dtype):
        copy_field, a, b = stencil(copy), Field(grid, CENTRES), Field(grid, CENTRES)
    a.set(values(shape))
    copy_field(grid, CENTRES, a, b)
    x = a.gather().ravel()
    assert (a.sum(), a.min(), a.max()) == (math.fsum(x), x.min(), x.max())
    assert math.isclose(dot(a, b), np.square(x, dtype=float).sum(), rel_tol=1e-12)
    levels = np.ascontiguousarray(a.gather().T)
    profile, plane = a.mean(axis=(I, J)), a.sum(axis=K)
    np.testing.assert_allclose(profile.gather(), levels.mean((1, 2), float), atol=1e-7)
    np.testing.assert_allclose(plane.gather(), levels.sum(0, float).T, rtol=1e-6, atol=1e-12)
    calls = {
        "copy": lambda: copy_field(grid, CENTRES, a, b, update_pbcs=False),
        "sum": a.sum,
        "min": a.min,
        "max": a.max,
        "dot": lambda: dot(a, b),
        "np.sum": x.sum,
        "np.max": x.max,
        "mean I, J": lambda: a.mean(axis=(I, J), out=profile),
        "np.mean I, J": lambda: levels.mean((1, 2)),
        "sum K": lambda: a.sum(axis=K, out=plane),
        "np.sum K": lambda: levels.sum(0),
    }
    times = race(calls, seconds)
    return {name: x.nbytes * (1 + (name in ("copy", "dot"))) / times[name] / 1e9 for name in times}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--seconds", type=float, default=1.0, help="of timing for each row")
    options = parser.parse_args()
    rows = []
    for size in options.sizes:
        for dtype, values in (("float64", noise), ("float32", noise), ("float64", gaussian)):
            speeds = measure(SHAPES[size], dtype, values, options.seconds)
            cells = [f"{each:.1f} ({each / speeds['copy']:.0%})" for each in speeds.values()]
            rows.append([f"{size}, {dtype}, {values.__name__}", *cells])
    print(table(["GB/s (share of the copy)", *speeds], rows))


if __name__ == "__main__":
    main()
