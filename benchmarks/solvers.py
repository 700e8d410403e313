"""`PoissonSolver` beside the same method in `scipy.fft`, and conjugate gradients beside SciPy's.

    python benchmarks/solvers.py

I and J are periodic, and K has walls. The peer gets a contiguous array without layers, and returns
a new one; our solve also checks its fields and refreshes the layers. Memory is the peak of what is
allocated to make a solver and to solve twice, in fields without layers, the peer's result left out.
"""

import argparse
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import fft

from stencil_dsl import IJK, Bounded, Field, Indices, Periodic
from stencil_dsl._solvers.blocks import thread_count
from stencil_dsl.solvers import PoissonSolver
from suite import conjugate_gradients
from suite.report import table
from suite.timing import race


class Peer:
    """Its arrays have the axes K, J, I, so that the levels of a sweep are contiguous."""

    def __init__(self, shape, faces, dtype, threads):
        ni, nj, nk = shape
        self.plane, self.threads = (nj, ni), threads
        along_i = (2 * np.sin(np.pi * np.arange(ni // 2 + 1) / ni)) ** 2
        along_j = (2 * np.sin(np.pi * np.arange(nj) / nj)) ** 2
        # Twice each, for the real and the imaginary part: NumPy is slow to mix the two types.
        across = np.add.outer(along_j, along_i).repeat(2, axis=1)
        if faces is None:
            along_k = (2 * np.sin(np.pi / 2 * np.arange(nk) / nk)) ** 2
            eigenvalues = np.add.outer(along_k, across)
            eigenvalues[0, 0, :2] = np.inf
            self.factors, self.along_k = (-1 / eigenvalues).astype(dtype), self.transform
        else:
            self.factorise(faces, across, dtype)
            self.along_k = self.sweep

    def factorise(self, faces, across, dtype):
        self.widths = widths = np.diff(faces)
        coupling = 2 / (widths[1:] + widths[:-1])
        below, above = np.append(0, coupling) / widths, np.append(coupling, 0) / widths
        self.below = below.tolist()
        self.inverse, self.upper = np.empty((2, len(widths), *across.shape), dtype)
        upper = 0
        for k in range(len(widths)):
            pivot = -across - below[k] - above[k] - below[k] * upper
            if k == len(widths) - 1:
                pivot[0, :2] = np.inf
            self.inverse[k], self.upper[k] = 1 / pivot, (upper := above[k] / pivot)

    def solve(self, rhs):
        spectrum = fft.rfft2(rhs, workers=self.threads)
        self.along_k(spectrum.view(rhs.dtype))
        spectrum = fft.ifft(spectrum, axis=1, overwrite_x=True, workers=self.threads)
        return fft.irfft(spectrum, self.plane[1], overwrite_x=True, workers=self.threads)

    def transform(self, values):
        fft.dct(values, axis=0, overwrite_x=True, workers=self.threads)
        self.in_parts(lambda j: np.multiply(values[:, j], self.factors[:, j], out=values[:, j]))
        fft.idct(values, axis=0, overwrite_x=True, workers=self.threads)

    def sweep(self, values):
        def thomas(j):
            rows, inverse, upper = values[:, j], self.inverse[:, j], self.upper[:, j]
            term = np.empty_like(rows[0])
            rows[0] *= inverse[0]
            for k in range(1, len(rows)):
                rows[k] -= np.multiply(rows[k - 1], self.below[k], out=term)
                rows[k] *= inverse[k]
            for k in reversed(range(len(rows) - 1)):
                rows[k] -= np.multiply(rows[k + 1], upper[k], out=term)

        values[:, 0, 0] -= np.average(values[:, 0, 0], weights=self.widths)
        self.in_parts(thomas)
        values[:, 0, 0] -= np.average(values[:, 0, 0], weights=self.widths)

    def in_parts(self, work):
        ends = np.linspace(0, self.plane[0], self.threads + 1).astype(int)
        with ThreadPoolExecutor(self.threads) as pool:
            list(pool.map(work, map(slice, ends, ends[1:])))


def with_peak(make, solve):
    """A solver, and the most bytes that were allocated at once."""
    tracemalloc.start()
    solver = make()
    for _ in range(2):
        solve(solver)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return solver, peak


def measure(shape, stretched, dtype, seconds):
    ni, nj, nk = shape
    faces = nk * np.linspace(0, 1, nk + 1) ** 1.5 if stretched else None
    grid = Indices.regular(Periodic(ni), Periodic(nj), Bounded(nk, faces=faces))
    rhs, out = Field(grid, IJK, dtype=dtype), Field(grid, IJK, dtype=dtype)
    values = np.random.default_rng(0).standard_normal(shape[::-1], dtype)
    rhs.set(values.T)
    threads = thread_count()
    ours, our_peak = with_peak(
        lambda: PoissonSolver(grid, dtype=dtype), lambda s: s.solve(rhs, out)
    )
    peer, its_peak = with_peak(
        lambda: Peer(shape, faces, dtype, threads), lambda s: s.solve(values)
    )
    expected = peer.solve(values).T
    assert abs(out.gather() - expected).max() < 1e4 * np.finfo(dtype).eps * abs(expected).max()
    times = race(
        {"ours": lambda: ours.solve(rhs, out), "peer": lambda: peer.solve(values)}, seconds
    )
    return [
        f"{times['ours'] * 1e3:.1f}",
        f"{times['peer'] * 1e3:.1f} ({times['peer'] / times['ours']:.2f}×)",
        f"{our_peak / values.nbytes:.2f}",
        f"{its_peak / values.nbytes - 1:.2f}",
    ]


def show_direct(options):
    rows = [
        [f"{kind} K, {dtype}", *measure(options.shape, kind == "stretched", dtype, options.seconds)]
        for dtype in ("float64", "float32")
        for kind in ("even", "stretched")
    ]
    title = f"{'×'.join(map(str, options.shape))}, {thread_count()} thread(s)"
    print(table([title, "ms", "scipy.fft, ms", "fields of memory", "scipy.fft, fields"], rows))


def show_iterative(options):
    rows = []
    for size, iterations in ((32, 100), (256, 30)):
        times = conjugate_gradients.measure(size, iterations, options.seconds)
        cells = [f"{each * 1e3:.3g} ({each / times['program']:.2f}×)" for each in times.values()]
        rows.append([f"{size}³", *cells])
    print(table(["ms an iteration", *times], rows))


def main():
    parts = {"direct": show_direct, "iterative": show_iterative}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--shape", nargs=3, type=int, default=[256, 256, 128], help="for direct")
    parser.add_argument("--seconds", type=float, default=4.0, help="of timing for each row")
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
