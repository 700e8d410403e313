"""Bytes from memory, as Valgrind's cache simulator counts them on one thread."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from stencil_backends.config.machine import caches
from stencil_dsl import record

from .programs import PROGRAMS

LINE = 64
LAST_CACHE = 1 << (caches().far.bit_length() - 1)
"""One thread's share of this machine's, rounded down to what Valgrind can simulate."""


def bytes_per_cell(name: str, steps: int) -> tuple[float, float]:
    """For each step: of the plain calls, and of the program."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "STENCIL_DSL_TARGET": "x86-64-v3"}
    command = [sys.executable, "-m", __name__, name, str(steps)]
    with tempfile.TemporaryDirectory() as folder:
        valgrind = ["valgrind", "--quiet", "--tool=callgrind", "--cache-sim=yes"]
        valgrind += [f"--LL={LAST_CACHE},16,{LINE}", f"--callgrind-out-file={folder}/out"]
        valgrind += ["--dump-before=getppid"]
        for prefix in ([], valgrind):  # the first run fills the build cache
            done = subprocess.run(
                prefix + command,
                env=environment,
                cwd=Path(__file__).parents[1],
                stdout=subprocess.PIPE,
                check=True,
            )
        dumps = sorted(Path(folder).glob("out.*"), key=lambda path: int(path.suffix[1:]))
        plain, program = (LINE * _misses(dump) / int(done.stdout) for dump in dumps[-2:])
    return plain, program / steps


def _misses(dump: Path) -> int:
    rows = (line.partition(": ") for line in dump.read_text().splitlines())
    header = {name: value.split() for name, _, value in rows}
    counts = dict(zip(header["events"], map(int, header["summary"]), strict=False))
    return counts.get("DLmr", 0) + counts.get("DLmw", 0)


def _under_valgrind(name: str, steps: int) -> None:
    model = PROGRAMS[name]()
    with record() as program:
        model.step()
    str(program)  # waits for its fused kernels
    for stretch in (lambda: None, model.step, lambda: program.run(steps)):
        stretch()
        os.getppid()  # ends a dump
    print(model.cells)


if __name__ == "__main__":
    _under_valgrind(sys.argv[1], int(sys.argv[2]))
