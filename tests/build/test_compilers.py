"""Compilers as clusters and laptops have them: with bugs, with fast math, without OpenMP."""

import os
import shlex
import shutil
import threading

import numpy as np
import pytest

from crowding import team_of
from sandbox import STENCILS
from stencil_dsl import (
    IJK,
    PARALLEL,
    Bounded,
    CompilationError,
    Field,
    Indices,
    Periodic,
    computation,
    cos,
    interval,
    sin,
    stencil,
)

GRID = Indices.regular(Periodic(9, halo=1), Periodic(7, halo=1), Bounded(5))
LARGE = """
grid = Indices.regular(Periodic(256), Periodic(256), Bounded(8))
def threads(): return len(os.listdir("/proc/self/task"))
"""
EXACT_SUM = """
import math
values = np.random.default_rng(0).normal(size=grid.shape) * 1e8
field = Field(grid, space); field.set(values)
print(field.sum() == math.fsum(values.flat))
"""


def needs(compiler):
    missing = not shutil.which(compiler)
    return pytest.param(compiler, marks=pytest.mark.skipif(missing, reason=f"needs {compiler}"))


def chain(a: Field[np.float32], b: Field[np.float32], out: Field[np.float32]):
    with computation(PARALLEL), interval(...):
        t = a * b
        s = sin(0.5 * t)
        u = s * b
        v = cos(u)
        w = v * a
        x = sin(w)
        out = x + b


@pytest.mark.parametrize("options", ["", "-fdelete-null-pointer-checks"], ids=["", "unguarded"])
@pytest.mark.parametrize("compiler", [needs("gcc"), needs("clang")])
def test_rows_of_mixed_widths_lose_no_stage(compiler, options, monkeypatch):
    monkeypatch.setenv("CC", compiler)
    a, b = np.random.default_rng(0).random((2, *GRID.shape))
    fields = [Field(GRID, IJK, dtype=np.float32) for _ in range(3)]
    fields[0].set(a), fields[1].set(b)
    stencil(chain, compiler_options=options)(GRID, IJK, *fields)
    wanted = np.sin(np.cos(np.sin(0.5 * a * b) * b) * a) + b
    np.testing.assert_allclose(fields[2].gather(), wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ("-ffast-math", "reorders sums"),
        ("-ffinite-math-only", "no NaN"),
        ("-freciprocal-math", "approximates quotients.*fast_math=True"),
        ("-fno-signed-zeros", "sign of zero"),
    ],
)
def test_options_that_fail_the_self_test_are_refused(options, fault):
    with pytest.raises(CompilationError, match=f"{options}` fails the self-test.*{fault}"):
        stencil(chain, compiler_options=options).wait()


def test_fast_math_allows_reciprocals_but_no_reordering():
    stencil(chain, fast_math=True, compiler_options="-freciprocal-math").wait()
    with pytest.raises(CompilationError, match="reorders sums"):
        stencil(chain, fast_math=True, compiler_options="-ffast-math").wait()


def wrapper(box, script):
    """A compiler in which `$CC` is the real one."""
    path = box.root / "wrapper"
    path.write_text(f"#!/bin/bash\nCC={shlex.quote(shutil.which('cc'))}\n{script}\n")
    path.chmod(0o755)
    return path


def test_a_compiler_that_insists_on_fast_math_builds_nothing(box):
    compiler = wrapper(box, 'exec $CC "$@" -ffast-math')
    done = box.run(STENCILS, EXACT_SUM, "result(times(2.0))", CC=compiler, status=1)
    assert done.stdout == "True\n" and "fails the self-test" in done.stderr
    assert not box.entries()
    report = box.command("doctor", CC=compiler).stdout
    assert "Self-test of its arithmetic: failed" in report and "reorders sums" in report
    assert "Self-test of its arithmetic: passed" in box.command("doctor").stdout


def test_intels_compiler_is_told_to_be_strict(box):
    like_icx = """
    fast=-ffast-math; words=()
    for word; do if [ "$word" = -fp-model=precise ]; then fast=; else words+=("$word"); fi; done
    exec $CC -D__INTEL_LLVM_COMPILER=20250302 "${words[@]}" $fast
    """
    done = box.run(STENCILS, EXACT_SUM, "print(result(times(2.0)))", CC=wrapper(box, like_icx))
    assert (done.stdout, done.stderr) == ("True\n2.0\n", "")


LIKE_APPLES = """
words=(); previous=
for word; do
    case "$previous $word" in
        "-Xpreprocessor -fopenmp") {with_libomp};;
        *" -fopenmp") echo "clang: error: unsupported option '-fopenmp'" >&2; exit 1;;
        *" -Xpreprocessor" | *" -lomp") ;;
        *) words+=("$word");;
    esac
    previous=$word
done
exec $CC -D__apple_build_version__=17000013 "${{words[@]}}"
"""


def test_apples_compiler_uses_libomp_if_it_is_there(box):
    compiler = wrapper(box, LIKE_APPLES.format(with_libomp="words+=(-fopenmp)"))
    script = "scale = times(2.0); scale.wait(); before = threads()"
    script += "; print(result(scale), threads() - before >= 2)"
    done = box.run(STENCILS, LARGE, script, CC=compiler, OMP_NUM_THREADS=5)
    assert (done.stdout, done.stderr) == ("2.0 True\n", "")


def test_without_openmp_stencils_run_on_one_thread_with_a_notice(box):
    missing = "echo \"fatal error: 'omp.h' file not found\" >&2; exit 1"
    compiler = wrapper(box, LIKE_APPLES.format(with_libomp=missing))
    done = box.run(STENCILS, LARGE, EXACT_SUM, "print(result(times(2.0)))", CC=compiler)
    assert done.stdout == "True\n2.0\n"
    assert done.stderr.count("stencils run on one thread") == 1
    assert "no OpenMP" in box.command("doctor", CC=compiler).stdout


def test_a_forked_child_works_alone_where_openmp_cannot_end_its_threads(box):
    header = box.root / "old.h"
    header.write_text("#define _GNU_SOURCE\n#include <dlfcn.h>\n#define dlsym(where, name) 0\n")
    script = """
    import signal
    scale = times(2.0)
    result(scale), Field(grid, space).sum()
    if (child := os.fork()) == 0:
        signal.alarm(60)
    found = result(scale), Field(grid, space).sum()
    # The parent prints when the child has ended, or their words could mix.
    status = child and os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    print(*found)
    os._exit(status)
    """
    compiler = f"cc -include {shlex.quote(str(header))}"
    done = box.run(STENCILS, LARGE, script, CC=compiler, OMP_NUM_THREADS=2)
    assert done.stdout == "2.0 0.0\n" * 2


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.parametrize("pinning", [{"OMP_PROC_BIND": "true"}, {"OMP_PLACES": "threads"}], ids=str)
def test_pinned_threads_and_the_workers_keep_all_cores(box, pinning):
    script = """
    from stencil_backends.config.machine import usable_cores
    from stencil_backends.build.pool import _pool
    from stencil_backends.cpu import backend
    from stencil_backends.config.configuration import settings_for

    cores, mask = usable_cores(), os.sched_getaffinity(0)
    result(times(2.0))
    assert len(os.sched_getaffinity(0)) == 1, "OpenMP has not pinned this thread"
    runtime = backend.start_runtime(settings_for("native:cpu")).result()
    for worker in _pool._workers.values():
        worker.kill()
    result(times(3.0))
    masks = [os.sched_getaffinity(w._process.pid) for w in _pool._workers.values() if w.alive]
    print(runtime.team == usable_cores() == cores, masks == [mask])
    """
    assert box.run(STENCILS, LARGE, script, OMP_NUM_THREADS=None, **pinning).stdout == "True True\n"


@pytest.mark.parametrize("size", [3, 5, 7])
def test_the_teams_of_the_random_tests_have_all_their_threads(size):
    grid = Indices.regular(Periodic(64), Periodic(64), Bounded(8))
    built, started = stencil(chain), []
    built.wait()

    def call():  # a new thread gets a new team
        with team_of(size):
            before = set(os.listdir("/proc/self/task"))
            built(grid, IJK, *(Field(grid, IJK, dtype=np.float32) for _ in range(3)))
            started.extend(set(os.listdir("/proc/self/task")) - before)

    thread = threading.Thread(target=call)
    thread.start(), thread.join()
    assert len(started) == size - 1
