"""Two ranks of one thread against one rank of two threads, and what a halo exchange costs.

    python benchmarks/ranks.py

The script starts itself under mpiexec, both ways in turn, and checks that they give the same bits.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from stencil_dsl import (
    PARALLEL,
    Bounded,
    Field,
    I,
    Indices,
    J,
    K,
    Neumann,
    Periodic,
    computation,
    dot,
    interval,
    stencil,
    update_periodic_layers,
)

CENTRES = (I, J, K)


def diffuse(old: Field[float], new: Field[float], rate: float):
    with computation(PARALLEL), interval(...):
        sides = old[-1, 0, 0] + old[1, 0, 0] + old[0, -1, 0] + old[0, 1, 0]
        new = old + rate * (sides + old[0, 0, -1] + old[0, 0, 1] - 6.0 * old)


def median_time(call, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def diffusion_job(comm):
    """Per halo width: the seconds per step, and a checksum of the result."""
    step = stencil(diffuse)

    def run(halo):
        around = Periodic(256, halo=halo)
        grid = Indices.regular(around, around, Bounded(80, ghosts=1), comm=comm)
        walls = {"bottom": Neumann(0), "top": Neumann(0)}
        a, b = (Field(grid, CENTRES, boundary=walls) for _ in "ab")
        a.set(lambda x, y, z: x * y % 7 + z)

        def two_steps():
            step(grid, CENTRES, a, b, 0.1)
            step(grid, CENTRES, b, a, 0.1)

        return median_time(two_steps, 25) / 2, dot(a, a)

    return {halo: run(halo) for halo in (1, 3)}


def exchange_job(comm):
    """(messages, bytes, seconds) of a refresh that only exchanges, as one rank sends them."""

    def run(n):
        grid = Indices.regular(
            Bounded(n), Periodic(8 * comm.size), Bounded(80), comm=comm, ranks=(1, comm.size)
        )
        field = Field(grid, CENTRES)
        field.set(lambda x, y, z: y)
        assert field.data[0, 0, 0] == (8 * comm.rank - 2.5) % (8 * comm.size)
        seconds = median_time(lambda: update_periodic_layers(grid, field), 100)
        return min(comm.size - 1, 2), field.data.nbytes - field["definition"].nbytes, seconds

    return [run(n) for n in (1, 16, 64, 256, 1024)]


JOBS = {"diffusion": diffusion_job, "exchange": exchange_job}


def launch(job, ranks, threads):
    beside_python = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    mpiexec = shutil.which("mpiexec", path=beside_python) or "mpiexec"
    command = [mpiexec, "-n", str(ranks), sys.executable, __file__, "--job", job]
    environment = {**os.environ, "OMP_NUM_THREADS": str(threads)}
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def show_table(header, rows):
    from suite.report import table  # it imports the peers, which would slow every rank's start

    print(table(header, rows))


def show_diffusion(rounds):
    runs = [(launch("diffusion", 1, 2), launch("diffusion", 2, 1)) for _ in range(rounds)]
    rows = []
    for halo in runs[0][0]:
        assert len({each[halo][1] for pair in runs for each in pair}) == 1, "The results differ."
        threads, ranks = (statistics.median(pair[n][halo][0] for pair in runs) for n in range(2))
        rows.append([halo, f"{threads * 1e3:.2f}", f"{ranks * 1e3:.2f}", f"{threads / ranks:.0%}"])
    print("A diffusion step on 256 × 256 × 80, in ms\n")
    show_table(["halo", "1 rank × 2 threads", "2 ranks × 1 thread", "speed of the ranks"], rows)


def show_exchange(counts):
    """Fit time = messages × latency + bytes / bandwidth on the first count, and try it on all."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    measured = {ranks: np.array(launch("exchange", ranks, 1)) for ranks in counts}
    first = measured[counts[0]]
    fit = np.linalg.lstsq(first[:, :2] / first[:, 2:], np.ones(len(first)))[0]
    rows = []
    for ranks, runs in measured.items():
        for messages, size, seconds in runs:
            model = fit @ (messages, size) * max(ranks / cores, 1)
            cells = messages, size / 1e3, seconds * 1e6, model * 1e6
            rows.append([str(ranks), *(f"{cell:.0f}" for cell in cells), f"{seconds / model:.2f}"])
    print(f"An exchange: {fit[0] * 1e6:.0f} µs per message and {1e-9 / fit[1]:.1f} GB/s.")
    print(f"Ranks beyond the {cores} cores take turns, and the model counts that.\n")
    show_table(["ranks", "messages", "kB", "µs", "model, µs", "ratio"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=9, help="of the diffusion step, both ways")
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 3, 4, 6], help="to exchange")
    parser.add_argument("--job", choices=JOBS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job is None:
        show_diffusion(options.rounds)
        show_exchange(options.ranks)
        return
    from mpi4py import MPI

    result = JOBS[options.job](MPI.COMM_WORLD)
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(result))


if __name__ == "__main__":
    main()
