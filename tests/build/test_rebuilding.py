"""What makes a stencil be built again, and what does not, seen from fresh processes."""

import shutil
from pathlib import Path

import pytest

import stencil_backends
from sandbox import STENCILS, eventually

MODEL = """
import types
import numpy as np
from stencil_dsl import *

constants = types.ModuleType("constants")

class Planet:
    radius = 2.0

def make(inner=lambda x: x + 1.0, closed=1, module=1.0, radius=2.0, dtype=np.float64, **options):
    constants.g, planet = module, Planet()
    planet.radius = radius

    def outer(x):
        return inner(x) * planet.radius

    @stencil(**options)
    def model(a: Field[dtype], out: Field[dtype]):
        with computation(PARALLEL), interval(...):
            out = outer(a) * constants.g + closed

    return model
"""

CHANGES = {
    "": 5.0,
    "inner=lambda x: x + 2.0": 7.0,
    "closed=2": 6.0,
    "closed=1.0": 5.0,
    "closed=0.0": 4.0,
    "closed=-0.0": 4.0,
    "module=3.0": 13.0,
    "radius=5.0": 11.0,
    "fast_math=True": 5.0,
    "compiler_options='-DUNUSED'": 5.0,
}


def results(*changes, module="model", **common):
    shared = "".join(f"{name}={value!r}, " for name, value in common.items())
    stencils = "".join(f"make({shared}{change}), " for change in changes)
    return f"sys.path.insert(0, '.'); from {module} import make; print(*map(result, [{stencils}]))"


def test_whatever_a_stencil_depends_on_rebuilds_it_but_moves_and_comments_do_not(box):
    (box.work / "model.py").write_text(MODEL)
    box.run(STENCILS, results(""))
    before = len(box.compiled())
    expected = f"{' '.join(map(str, CHANGES.values()))}\n"
    assert box.run(STENCILS, results(*CHANGES), "make(dtype=np.float32).wait()").stdout == expected
    assert len(box.compiled()) == before + len(CHANGES)

    edited = MODEL.replace("        with comp", "        # why\n\n        with comp")
    (box.work / "model.py").unlink()
    (box.work / "moved.py").write_text(f"# A new header\n\n{edited}")
    assert box.run(STENCILS, results(*CHANGES, module="moved")).stdout == expected
    assert len(box.compiled()) == before + len(CHANGES)


def test_gt4pys_backends_mix_up_no_helpers_or_values(box):
    (box.work / "model.py").write_text(MODEL)
    script = results(*CHANGES, backend="numpy")
    assert box.run(STENCILS, script).stdout.split() == list(map(str, CHANGES.values()))
    for number, entry in enumerate(box.entries()):
        files = sorted(entry.iterdir())
        damaged = files[number % len(files)]
        damaged.write_bytes(damaged.read_bytes()[:-40])
    assert box.run(STENCILS, script).stdout.split() == list(map(str, CHANGES.values()))
    assert [path.name for path in box.work.iterdir() if path.name != "__pycache__"] == ["model.py"]


def test_a_warm_start_starts_no_process_and_imports_no_gt4py(box):
    script = "scale = times(2.0); wait_for_compilation_completion(); print(result(scale))"
    box.run(STENCILS, script)
    watch = """
        import sys
        events = ("subprocess.Popen", "os.fork", "os.exec", "os.posix_spawn", "os.system")
        sys.addaudithook(lambda event, arguments: event in events and print(event))
        """
    imported = "print([name for name in ('gt4py', 'dace', 'tqdm') if name in sys.modules])"
    assert box.run(watch, STENCILS, script, imported).stdout == "2.0\n[]\n"


def test_a_change_to_our_generator_rebuilds_and_is_never_filed_under_the_old_key(box):
    copy = box.root / "packages" / "stencil_backends"
    shutil.copytree(Path(stencil_backends.__file__).parent, copy)
    box.environment["PYTHONPATH"] = str(copy.parent)
    script = "print(result(times(2.0)))"
    later = """
        from stencil_dsl import CompilationError
        input()
        try:
            times(3.0).wait()
        except CompilationError as error:
            print(error)
    """
    program = box.start(STENCILS, script, later)
    assert program.stdout.readline() == "2.0\n"
    before = len(box.entries())
    with open(copy / "contract" / "ir.py", "a") as file:
        file.write("\nUPGRADED = True\n")
    print(file=program.stdin, flush=True)
    assert "changed after this program started" in box.finish(program).stdout
    assert len(box.entries()) == before
    assert box.run(STENCILS, script).stdout == "2.0\n"
    assert len(box.entries()) == before + 1


def test_rebuild_compiles_again_and_keep_says_where_the_files_are(box):
    box.run(STENCILS, "times(2.0).wait()")
    before = len(box.compiled())
    done = box.run(STENCILS, "print(result(times(2.0, rebuild=True, keep=True)))")
    assert done.stdout == "2.0\n"
    assert len(box.compiled()) == before + 1
    assert list(Path(done.stderr.partition(" are kept in ")[2].strip()).glob("*.c"))


def test_a_forked_child_decorates_waits_and_calls(box):
    script = """
        import multiprocessing
        called, queued = times(2.0), times(3.0)
        result(called)

        def child():
            own = times(4.0)
            wait_for_compilation_completion()
            print(*map(result, (called, queued, own)))

        process = multiprocessing.get_context("fork").Process(target=child)
        process.start(), process.join()
        print(result(queued))
        """
    assert box.run(STENCILS, script).stdout == "2.0 3.0 4.0\n3.0\n"
    eventually(lambda: not box.processes())


def test_without_any_compiler_the_default_is_numpy_with_one_warning(box):
    script = "print(result(times(2.0)), result(times(3.0)), build_config.backend)"
    done = box.run(
        STENCILS, script, CC=None, CXX=None, PATH="", PYTHONWARNINGS="always::UserWarning"
    )
    assert done.stdout == "2.0 3.0 numpy\n"
    assert done.stderr.count("Install gcc or clang") == 1


@pytest.mark.parametrize(("backend", "variable"), [("native:cpu", "CC"), ("gt:cpu_ifirst", "CXX")])
def test_a_failing_compiler_speaks_through_the_error_and_not_the_users_streams(
    box, backend, variable
):
    failing = box.root / "failing"
    failing.write_text("#!/bin/sh\necho out of cheese >&2\nexit 1\n")
    failing.chmod(0o755)
    script = f"""
        from stencil_backends.contract.errors import CompilationError
        streams = sys.stdout, sys.stderr, os.fstat(1).st_ino, os.fstat(2).st_ino
        scale = times(2.0, backend={backend!r})
        while not scale.ready:
            assert streams == (sys.stdout, sys.stderr, os.fstat(1).st_ino, os.fstat(2).st_ino)
            time.sleep(0.01)
        try:
            result(scale)
        except CompilationError as error:
            print(error)
        wait_for_compilation_completion()  # has nothing more to say
        """
    done = box.run(STENCILS, script, **{variable: failing})
    assert done.stdout.startswith("Stencil 'scale' cannot be built.")
    assert f"{failing} -" in done.stdout
    assert "out of cheese" in done.stdout
    assert done.stderr == ""
