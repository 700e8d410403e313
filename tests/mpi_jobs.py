"""Runs Python under mpiexec."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).parent


def mpiexec(ranks, *arguments, timeout=300):
    """The finished job, with its output. It can import the modules in tests/ and examples/."""
    beside_python = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    launcher = shutil.which("mpiexec", path=beside_python)
    if launcher is None:
        raise FileNotFoundError("There is no mpiexec. Install the test extra, which has MPICH.")
    path = (TESTS, TESTS.parent / "examples", os.environ.get("PYTHONPATH"))
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(str, filter(None, path))),
        "MPIEXEC_TIMEOUT": str(timeout),  # the launcher ends its ranks, which a kill would leave
        "OPENBLAS_NUM_THREADS": "1",
    }
    command = [launcher, "-n", str(ranks), sys.executable, *map(str, arguments)]
    return subprocess.run(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout + 30,
    )
