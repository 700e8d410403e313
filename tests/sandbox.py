"""Real programs with a cache of their own, and a compiler that can be watched and held up."""

import contextlib
import ctypes
import os
import shlex
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

LIBRARIES = """
import os, sys, time
from stencil_backends.build.libraries import build_library
from stencil_backends.build.waiting import wait_for_compilation_completion
from stencil_backends.config.configuration import build_config, settings_for
from stencil_backends.contract.errors import CompilationError

def library(n):
    source = f"int value(void) {{ return {n}; }} /* library-{n} */"
    return build_library(f"library-{n}", {"a.c": source}, [], settings_for("native:cpu"))
"""
"""Starts a script that builds one-line libraries: the pool's cheapest jobs."""

STENCILS = """
import os, sys, time
import numpy as np
from stencil_dsl import *

grid, space = Indices.regular(Periodic(4), Periodic(3), Bounded(2)), (I, J, K)

def times(factor, **options):
    @stencil(**options)
    def scale(a: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            out = factor * a
    return scale

def result(scale):
    a, out = Field(grid, space), Field(grid, space)
    a.set(1.0)
    scale(grid, space, a, out)
    return float(np.asarray(out).mean())
"""
"""Starts a script in which `result(times(n))` is `n`."""

# Logs each library's marker, or its folder. While the file "hold" exists, it says so and waits.
_SPY = """#!/bin/sh
case "$*" in *-shared*)
    {{ cat *.c | grep -o 'library-[0-9]*' || basename "$(dirname "$PWD")"; }} >> {root}/compiled
    if [ -e {root}/hold ]; then echo $$ $PPID >> {root}/held; fi
    while [ -e {root}/hold ]; do sleep 0.02; done
    {extra}
esac
exec {compiler} "$@"
"""


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def _obey_permissions(prctl=ctypes.CDLL(None).prctl):  # noqa: B008
    """Root writes even to a read-only folder, unless it gives up that capability."""
    capbset_drop, dac_override = 24, 1
    prctl(capbset_drop, dac_override, 0, 0, 0)


class Sandbox:
    def __init__(self, root: Path):
        self.root = root
        self.cache = root / "the cache"
        self.work = root / "work"
        self.work.mkdir()
        self.compiler = self.spy("spy")
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("STENCIL_DSL_")}
        self.environment = inherited | {
            "STENCIL_DSL_CACHE_DIR": str(self.cache),
            "STENCIL_DSL_WORKERS": "1",
            "CC": str(self.compiler),
            "OMP_WAIT_POLICY": "passive",
            "OPENBLAS_NUM_THREADS": "1",
            "SANDBOX": str(root),
        }

    def spy(self, name, extra=":"):
        """A compiler that runs the shell command `extra` before each library."""
        path = self.root / name
        compiler = shutil.which("cc") or shutil.which("gcc") or shutil.which("clang")
        root = shlex.quote(str(self.root))
        path.write_text(_SPY.format(root=root, compiler=compiler, extra=extra))
        path.chmod(0o755)
        return path

    def start(self, *parts, arguments=None, stderr=subprocess.PIPE, **environment):
        """Start a script made of `parts`, or Python with `arguments`. `None` unsets a variable."""
        if arguments is None:
            script = self.root / f"script_{len(list(self.root.glob('script_*')))}.py"
            script.write_text("\n".join(map(textwrap.dedent, parts)), encoding="utf-8")
            arguments = [script]
        merged = self.environment | environment
        return subprocess.Popen(
            [sys.executable, "-u", *arguments],
            cwd=self.work,
            env={name: str(value) for name, value in merged.items() if value is not None},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            encoding="utf-8",
            preexec_fn=_obey_permissions if os.geteuid() == 0 else None,
        )

    def finish(self, process, status=0):
        out, err = process.communicate(timeout=240)
        assert process.returncode == status, f"{out}\n{err}"
        return subprocess.CompletedProcess(process.args, status, out, err)

    def run(self, *parts, status=0, **options):
        return self.finish(self.start(*parts, **options), status)

    def command(self, *arguments, status=0, **environment):
        return self.run(arguments=["-m", "stencil_dsl", *arguments], status=status, **environment)

    def compiled(self):
        return self._lines("compiled")

    def hold(self):
        (self.root / "hold").touch()

    def release(self):
        (self.root / "hold").unlink()

    def held(self, count=1):
        """Wait for the `count`th compiler to be held. Returns its id and its worker's."""
        eventually(lambda: len(self._lines("held")) >= count)
        return tuple(map(int, self._lines("held")[count - 1].split()))

    def entries(self):
        return sorted(path.parent for path in self.cache.rglob("entry.json"))

    def processes(self):
        """The live processes that descend from this sandbox's programs."""
        mark, found = os.fsencode(f"SANDBOX={self.root}\0"), []
        for path in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if mark in path.read_bytes():
                    found.append(int(path.parent.name))
        return found

    def close(self):
        for process in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)

    def _lines(self, name):
        path = self.root / name
        return path.read_text().splitlines() if path.exists() else []
