"""The `stencil-dsl` command."""

import os
import platform
import time

import pytest

from sandbox import LIBRARIES, STENCILS
from stencil_backends.config import machine

MODEL = f"""{STENCILS}
double = times(2.0)
wait_for_compilation_completion()

if __name__ == "__main__":
    a, out = np.ones(grid.index_spaces[space].shape), Field(grid, space)
    double(grid, space, a, out)  # in a layout that no build has seen
    print(result(double), out.sum())
"""
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 targets")


@on_x86
def test_build_fills_the_cache_for_a_node_without_a_compiler(box):
    (box.work / "model.py").write_text(MODEL)
    assert "All is built" in box.command("build", "model", "--target", "x86-64").stdout
    compiled = box.compiled()
    node = {"STENCIL_DSL_CACHE_ONLY": 1, "STENCIL_DSL_TARGET": "x86-64", "CC": None, "PATH": ""}
    done = box.run(arguments=["model.py"], **node)
    assert (done.stdout, done.stderr) == ("2.0 48.0\n", "")
    assert box.compiled() == compiled
    shown = box.command("show", "model.py:double", **node).stdout
    assert "out = factor * a" in shown
    assert "#pragma omp" in shown


def test_show_prints_what_gt4py_generates_too(box):
    (box.work / "model.py").write_text(MODEL)
    assert "def run(" in box.command("show", "model:double", "--backend", "numpy").stdout


@on_x86
def test_build_serves_a_target_that_cannot_run_here(box):
    (box.work / "my model.py").write_text(MODEL)
    target = "x86-64-v4" if "xop" in machine.features() else "bdver2"
    box.command("build", "my model.py", "--target", target)
    assert f"scale {target}" in " ".join(box.command("cache").stdout.split())
    refused = box.run(arguments=["my model.py"], status=1, STENCIL_DSL_TARGET=target).stderr
    assert "Stencil 'scale' cannot run" in refused


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["build", "missing"], "There is no module 'missing'"),
        (["build", "missing.py"], "There is no file 'missing.py'"),
        (["build", "json"], "started no build"),
        (["build", "crashing"], "ZeroDivisionError"),
        (["build", "wrong"], "out = factor * a"),
        (["show", "json"], "MODULE:STENCIL"),
        (["show", "wrong:other"], "has no stencil 'other'. It has broken."),
    ],
)
def test_a_mistake_is_one_clear_message(box, arguments, message):
    (box.work / "crashing.py").write_text("1 / 0")
    (box.work / "wrong.py").write_text(f"{STENCILS}\nbroken = times([])")
    done = box.command(*arguments, status=1)
    assert done.stderr.startswith("stencil-dsl: ")
    assert done.stderr.count(message) == 1
    assert "builds failed" not in done.stderr


def test_prune_and_clear_remove_only_idle_entries_of_ours(box):
    box.run(LIBRARIES, "[library(n).result() for n in range(4)]")
    old, damaged, older, newest = box.entries()
    for entry, days in ((old, 40), (older, 3)):
        os.utime(entry, (time.time() - days * 86400,) * 2)
    (damaged / "entry.json").write_text("[")
    outside = box.root / "outside" / newest.name
    outside.mkdir(parents=True)
    (box.cache / "entries" / ("a" * 32)).symlink_to(outside.parent)
    theirs = [box.cache / "notes", box.cache / "entries" / "notes", newest.parent / "notes"]
    for path in theirs:
        path.write_text("mine")
    assert "4 entries" in box.command("cache").stdout
    assert "Removed 2 entries" in box.command("cache", "prune").stdout
    assert box.entries() == [older, newest]
    size = sum(path.stat().st_size for path in newest.iterdir())
    box.command("cache", "prune", "--max-size", f"{size * 1.5e-3}k")
    assert box.entries() == [newest]

    box.hold()
    building = box.start(LIBRARIES, "print(library(9).result().value())")
    box.held()
    assert "Left 1" in box.command("cache", "clear").stdout
    assert not box.entries()
    box.release()
    assert box.finish(building).stdout == "9\n"
    assert all(path.exists() for path in (*theirs, outside))


def test_doctor_says_what_works_and_what_to_install(box):
    def verdicts(**environment):
        lines = box.command("doctor", **environment).stdout.splitlines()
        return {line.split()[0]: " ".join(line.split()[1:]) for line in lines if line}

    assert verdicts()["native:cpu"] == "yes"
    bare = verdicts(CC=None, CXX=None, PATH="")
    assert bare["numpy"] == "yes"
    assert bare["native:cpu"].startswith("no The C compiler")
    assert "apt install g++" in bare["gt:cpu_ifirst"]
