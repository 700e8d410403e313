"""Two ranks of one thread against one of two threads, and what exchanges cost, also when late.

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
from unittest import mock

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
    record,
    stencil,
    update_periodic_layers,
)
from stencil_dsl._mpi import exchange

CENTRES = (I, J, K)
STEPS = 20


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


def diffusion(comm, halo):
    """Two plain calls, the same as a program, and the field that they advance."""
    step, around = stencil(diffuse), Periodic(256, halo=halo)
    grid = Indices.regular(around, around, Bounded(80, ghosts=1), comm=comm)
    walls = {"bottom": Neumann(0), "top": Neumann(0)}
    a, b = (Field(grid, CENTRES, boundary=walls) for _ in "ab")
    a.set(lambda x, y, z: x * y % 7 + z)

    def two_calls():
        step(grid, CENTRES, a, b, 0.1)
        step(grid, CENTRES, b, a, 0.1)

    with record() as program:
        two_calls()
    return two_calls, program, a


def diffusion_job(comm):
    """Per halo width: the seconds for each call, plain and recorded, and a checksum."""

    def run(halo):
        two_calls, program, a = diffusion(comm, halo)
        recorded = median_time(lambda: program.run(STEPS), 7) / STEPS
        return median_time(two_calls, 25) / 2, recorded / 2, dot(a, a)

    return {halo: run(halo) for halo in (1, 3)}


def delay_job(comm):
    """Per count of steps: the seconds for each call, its delay, and the seconds with that."""
    _, program, _ = diffusion(comm, 3)

    def run(steps):
        def timed(delay):
            with delayed(delay):
                return median_time(lambda: program.run(steps), 1 + STEPS // steps) / steps / 2

        delay = comm.bcast(timed(0) / 2)
        without, late = np.median([(timed(0), timed(delay)) for _ in range(15)], axis=0)
        return without, delay, late

    return {steps: run(steps) for steps in (1, STEPS)}


def delayed(seconds):
    """A block in which no exchange ends sooner than so long after its messages were sent."""

    class Late(exchange._Requests):
        def __init__(self, *members):
            super().__init__(*members)
            self.due = time.perf_counter() + seconds

        def poll(self):
            return super().poll() and time.perf_counter() >= self.due

        def finish(self):
            while not self.poll():
                pass
            super().finish()

    return mock.patch.object(exchange, "_Requests", Late)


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


JOBS = {"diffusion": diffusion_job, "delay": delay_job, "exchange": exchange_job}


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
        assert len({each[halo][2] for pair in runs for each in pair}) == 1, "The results differ."
        for kind, name in enumerate(("plain", f"run({STEPS})")):
            threads, ranks = (statistics.median(p[n][halo][kind] for p in runs) for n in range(2))
            cells = f"{threads * 1e3:.2f}", f"{ranks * 1e3:.2f}", f"{threads / ranks:.0%}"
            rows.append([f"{name}, halo {halo}", *cells])
    print("A call of diffusion on 256 × 256 × 80, in ms\n")
    show_table(["", "1 rank × 2 threads", "2 ranks × 1 thread", "speed of the ranks"], rows)


def show_delay():
    rows = [
        [f"run({steps})", *(f"{t * 1e3:.2f}" for t in times), f"{1 - (late - without) / delay:.0%}"]
        for steps, times in launch("delay", 2, 1).items()
        for without, delay, late in [times]
    ]
    print("The same on two ranks, with each exchange held back for half as long as a call takes\n")
    show_table(["ms", "a call", "delay", "a call with it", "hidden"], rows)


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
        show_delay()
        show_exchange(options.ranks)
        return
    from mpi4py import MPI

    result = JOBS[options.job](MPI.COMM_WORLD)
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(result))


if __name__ == "__main__":
    main()
