"""The cache under damage, crowding, and other machines' entries."""

import os
import platform
import shutil
import signal
import stat

import pytest

from sandbox import LIBRARIES, STENCILS
from stencil_backends.config import machine

VALUE = "print(library(7).result().value())"
ERROR = """
try:
    library(7).result()
except CompilationError as error:
    print(error)
"""
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 targets")


def test_sixteen_processes_on_an_empty_cache_compile_each_stencil_once(box):
    script = "stencils = [times(n) for n in (2.0, 3.0, 4.0)]; print(*map(result, stencils))"
    programs = [box.start(STENCILS, script) for _ in range(16)]
    assert {box.finish(program).stdout for program in programs} == {"2.0 3.0 4.0\n"}
    assert len(box.compiled()) == len(set(box.compiled())) == len(box.entries()) >= 3


def test_processes_share_out_the_work(box):
    box.hold()
    script = "[library(n) for n in range(4)]; wait_for_compilation_completion()"
    programs = [box.start(LIBRARIES, script) for _ in range(3)]
    box.held(3)
    box.release()
    for program in programs:
        box.finish(program)
    assert sorted(box.compiled()) == [f"library-{n}" for n in range(4)]


def test_a_suspended_process_does_not_hold_up_the_others(box):
    box.hold()
    first = box.start(LIBRARIES, VALUE)
    box.held()
    first.send_signal(signal.SIGSTOP)
    box.release()
    impatient = "from stencil_backends.build import task; task.PATIENCE = 0.3"
    assert box.run(LIBRARIES, impatient, VALUE).stdout == "7\n"
    first.send_signal(signal.SIGCONT)
    assert box.finish(first).stdout == "7\n"


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


DAMAGES = {
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: os.truncate(path, 0),
    "deleted": os.unlink,
    "flipped": flip_a_bit,
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_any_damaged_file_is_rebuilt(box, damage):
    script = "print([library(n).result().value() for n in range(4)])"
    box.run(LIBRARIES, script)
    for number, entry in enumerate(box.entries()):
        DAMAGES[damage](sorted(entry.iterdir())[number])  # a different file in each entry
    assert box.run(LIBRARIES, script).stdout == "[0, 1, 2, 3]\n"
    box.run(LIBRARIES, script)
    assert len(box.compiled()) == 8


def test_swapped_entries_are_noticed(box):
    script = "print(library(1).result().value(), library(2).result().value())"
    box.run(LIBRARIES, script)
    one, two = box.entries()
    one.rename(box.root / "aside"), two.rename(one), (box.root / "aside").rename(two)
    assert box.run(LIBRARIES, script).stdout == "1 2\n"


def test_a_running_program_survives_the_truncation_of_its_cache(box):
    program = box.start(LIBRARIES, "seven = library(7).result(); print(); input()", VALUE)
    program.stdout.readline()
    os.truncate(box.entries()[0] / "library.so", 0)
    print(file=program.stdin, flush=True)
    assert box.finish(program).stdout == "7\n"


def test_the_cache_may_be_deleted_in_mid_build(box):
    box.hold()
    program = box.start(LIBRARIES, VALUE)
    box.held()
    shutil.rmtree(box.cache)
    box.release()
    assert box.finish(program).stdout == "7\n"
    assert len(box.entries()) == 1


def test_a_full_cache_disk_is_worked_around_with_a_warning(box):
    full = box.spy("full", 'case "$PWD" in *"the cache"*) cat a.c > /dev/full; exit 1; esac')
    done = box.run(LIBRARIES, VALUE, CC=full, LC_ALL="C")
    assert done.stdout == "7\n"
    assert "No space left on device" in done.stderr
    assert not box.entries()


@pytest.mark.parametrize("room", [0, 2000])
def test_no_room_anywhere_is_an_error_that_names_the_cause(box, room):
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))"
    done = box.run(LIBRARIES, limit, ERROR, CC="cc", LC_ALL="C")
    assert "File too large" in done.stdout or "File size limit exceeded" in done.stdout
    assert not box.entries()
    assert box.run(LIBRARIES, VALUE, CC="cc").stdout == "7\n"


def test_a_read_only_cache_serves_its_hits_and_builds_its_misses_aside(box):
    box.run(LIBRARIES, VALUE)
    paths = [box.cache, *box.cache.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    try:
        hit = box.run(LIBRARIES, VALUE)
        misses = box.run(
            LIBRARIES, "print(library(8).result().value(), library(9).result().value())"
        )
    finally:
        for path in paths:
            path.chmod(0o755)
    assert (hit.stdout, hit.stderr) == ("7\n", "")
    assert misses.stdout == "8 9\n"
    assert misses.stderr.count("Could not write to the cache") == 1
    assert box.compiled() == ["library-7", "library-8", "library-9"]


def test_the_default_cache_is_writable_by_its_owner_alone(box):
    home = {"STENCIL_DSL_CACHE_DIR": None, "XDG_CACHE_HOME": box.root / "xdg"}
    box.run(LIBRARIES, "os.umask(0)", VALUE, **home)
    root = box.root / "xdg" / "stencil-dsl"
    assert not any(path.stat().st_mode & 0o022 for path in (root, *root.rglob("*")))
    root.chmod(0o777)
    assert "Other users could write" in box.run(LIBRARIES, VALUE, **home).stderr
    assert stat.S_IMODE(root.stat().st_mode) == 0o700
    assert not list(box.work.iterdir())


def test_each_compiler_and_processor_has_its_own_entry(box):
    another_processor = """
        from stencil_backends.config import machine
        machine._processor()["model"] = machine._processor()["CPU part"] = "another"
        """
    box.run(LIBRARIES, VALUE)
    box.run(LIBRARIES, another_processor, VALUE)
    box.spy("spy", ": an upgrade in place")
    box.run(LIBRARIES, VALUE)
    box.run(LIBRARIES, VALUE, CC=f"{box.compiler} -O1")
    box.run(LIBRARIES, VALUE)
    assert len(box.compiled()) == len(box.entries()) == 4


@on_x86
def test_cache_only_needs_no_compiler_and_keeps_to_its_target(box):
    box.run(LIBRARIES, VALUE, STENCIL_DSL_TARGET="x86-64")
    node = {"STENCIL_DSL_CACHE_ONLY": "1", "CC": None, "PATH": ""}
    done = box.run(
        LIBRARIES, VALUE, "print(build_config.backend)", STENCIL_DSL_TARGET="x86-64", **node
    )
    assert (done.stdout, done.stderr) == ("7\nnative:cpu\n", "")
    miss = box.run(LIBRARIES, ERROR, **node).stdout
    assert "cache_only" in miss
    assert "It has entries for x86-64" in miss


@on_x86
def test_code_for_another_processor_is_cached_but_never_loaded(box):
    target = "x86-64-v4" if "xop" in machine.features() else "bdver2"  # no processor runs both
    script = "library(7); wait_for_compilation_completion()"
    for cache_only in (0, 1):
        done = box.run(
            LIBRARIES, script, ERROR, STENCIL_DSL_TARGET=target, STENCIL_DSL_CACHE_ONLY=cache_only
        )
        assert "which this processor lacks" in done.stdout
    assert box.compiled() == ["library-7"]


def test_a_failing_compiler_gives_its_command_and_output(box):
    failing = box.spy("a failing compiler", "printf 'out of cheese \\377' >&2; exit 3")
    message = box.run(LIBRARIES, ERROR, CC=failing).stdout
    assert f"'{failing}' -shared" in message
    assert "out of cheese" in message
    assert "status 3" in message
    assert "wrote no library" in box.run(LIBRARIES, ERROR, CC="true").stdout
    assert "`/no/cc -O2` was not found" in box.run(LIBRARIES, ERROR, CC="/no/cc -O2").stdout


def test_a_launcher_and_a_quoted_path_name_a_compiler(box):
    compiler = box.spy("my cc")
    assert box.run(LIBRARIES, VALUE, CC=f"env '{compiler}'").stdout == "7\n"
    box.spy("my cc", ": an upgrade behind the launcher")
    box.run(LIBRARIES, VALUE, CC=f"env '{compiler}'")
    assert box.run(LIBRARIES, VALUE, CC="../my cc").stdout == "7\n"
    assert len(box.compiled()) == 3


NO_LOCKS = """
import errno, fcntl
def refuse(*args): raise OSError(errno.ENOLCK, "No locks available")
fcntl.lockf = refuse
"""
LOCKS_OF_ONE_NODE = """
import fcntl
from stencil_backends.build import cache
fcntl.lockf, cache._host = lambda *args: None, lambda: f"{os.getpid():06x}"
"""


@pytest.mark.parametrize("locks", [NO_LOCKS, LOCKS_OF_ONE_NODE], ids=["none", "local"])
def test_without_shared_locks_no_process_disturbs_anothers_build(box, locks):
    box.hold()
    programs = []
    for count in (1, 2, 3):
        programs.append(box.start(LIBRARIES, locks, VALUE))
        box.held(count)
    clear = "from stencil_dsl.__main__ import main; main(['cache', 'clear'])"
    assert "another process is building" in box.run(LIBRARIES, locks, clear).stdout
    box.release()
    assert {(done.stdout, done.stderr) for done in map(box.finish, programs)} == {("7\n", "")}
    assert len(box.compiled()) == 3 and len(box.entries()) == 1


ENDS_WHILE_TIDYING = """
import shutil, threading
from stencil_backends.build import cache
tidying, remove = threading.Event(), shutil.rmtree
def rmtree(*args, **kwargs):
    if threading.current_thread() is not threading.main_thread():
        tidying.set()
        threading.Event().wait()
    remove(*args, **kwargs)
shutil.rmtree, cache.Slot.publish = rmtree, lambda *args: False
"""


def test_a_program_that_ends_while_its_unpublished_build_is_removed_leaves_nothing(box):
    assert box.run(LIBRARIES, ENDS_WHILE_TIDYING, VALUE, "tidying.wait()").stdout == "7\n"
    assert not box.entries()


def test_without_locks_what_a_dead_build_left_is_removed_in_time(box):
    box.hold()
    program = box.start(LIBRARIES, NO_LOCKS, VALUE)
    box.held()
    box.close()
    box.finish(program, -signal.SIGKILL)
    box.release()
    (leftover,) = (path.parent for path in box.cache.rglob("a.c"))
    os.utime(leftover, (0, 0))
    box.run(LIBRARIES, NO_LOCKS, VALUE)
    assert not leftover.exists()


def test_the_working_directory_may_be_deleted(box):
    assert box.run(STENCILS, "os.rmdir(os.getcwd()); print(result(times(2.0)))").stdout == "2.0\n"
