"""The queue, the workers, and how a program ends."""

import os
import pty
import signal

import pytest

from sandbox import LIBRARIES, eventually

LONG_QUEUE = "builds = [library(n) for n in range(200)]"


def test_a_wanted_build_goes_first_and_equal_ones_are_built_once(box):
    box.hold()
    program = box.start(
        LIBRARIES,
        """
        builds = [library(n) for n in (0, 1, 2, 3, 1, 2)]
        input()
        try:
            builds[3].result(timeout=0.1)
        except TimeoutError:
            print("waited")
        wait_for_compilation_completion()
        print([build.result().value() for build in builds])
        """,
    )
    box.held()
    print(file=program.stdin, flush=True)
    assert program.stdout.readline() == "waited\n"
    box.release()
    assert box.finish(program).stdout == "[0, 1, 2, 3, 1, 2]\n"
    assert box.compiled() == ["library-0", "library-3", "library-1", "library-2"]


def test_as_many_builds_run_at_once_as_there_are_workers(box):
    box.hold()
    program = box.start(
        LIBRARIES,
        "builds = [library(n) for n in range(8)]; wait_for_compilation_completion()",
        STENCIL_DSL_WORKERS=5,
    )
    assert len({box.held(count)[1] for count in range(1, 6)}) == 5
    assert len(box.compiled()) == 5
    box.release()
    box.finish(program)
    assert len(box.compiled()) == 8


def test_a_hit_does_not_wait_behind_a_build(box):
    box.run(LIBRARIES, "library(1).result()")
    box.hold()
    assert box.run(LIBRARIES, "library(0); print(library(1).result().value())").stdout == "1\n"


def test_a_follow_up_counts_for_the_wait_with_one_worker(box):
    done = box.run(
        LIBRARIES,
        """
        chained = library(1).then(lambda one: library(one.value() + 1))
        aside = []
        library(3).then(lambda three: aside.append(library(4)))
        wait_for_compilation_completion()
        print(chained.ready, aside[0].ready, chained.result().value())
        """,
    )
    assert done.stdout == "True True 2\n"


def test_a_timeout_leaves_the_builds_running(box):
    box.hold()
    program = box.start(
        LIBRARIES,
        """
        build = library(7)
        try:
            wait_for_compilation_completion(timeout=0.2)
        except TimeoutError as error:
            print(error)
        while not build.ready:
            time.sleep(0.02)
        print(build.result().value())
        """,
    )
    assert "library-7" in program.stdout.readline()
    box.release()
    assert box.finish(program).stdout == "7\n"
    assert box.compiled() == ["library-7"]


def test_idle_workers_go_away_and_come_back(box):
    program = box.start(
        LIBRARIES,
        """
        from stencil_backends.build import pool
        pool.IDLE = 0.2
        print(library(1).result().value())
        input()
        print(library(2).result().value())
        """,
    )
    assert program.stdout.readline() == "1\n"
    eventually(lambda: box.processes() == [program.pid])
    print(file=program.stdin, flush=True)
    assert box.finish(program).stdout == "2\n"


@pytest.mark.parametrize("ending", ["exit", signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_ending_with_a_long_queue_leaves_no_process(box, ending):
    box.hold()  # the compilers never finish, so ending at all shows that nothing waits for them
    program = box.start(
        LIBRARIES,
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)",
        LONG_QUEUE,
        "input()" if ending == "exit" else "wait_for_compilation_completion()",
        STENCIL_DSL_WORKERS=2,
    )
    box.held(2)
    if ending == "exit":
        print(file=program.stdin, flush=True)
    else:
        program.send_signal(ending)
    done = box.finish(program, 0 if ending == "exit" else -ending)
    eventually(lambda: not box.processes())
    assert done.stderr.count("Traceback") == (ending == signal.SIGINT)
    box.release()
    assert box.run(LIBRARIES, "print(library(0).result().value())").stdout == "0\n"
    [entry] = box.entries()
    assert [path for path in entry.parent.iterdir() if path.is_dir()] == [entry]


@pytest.mark.parametrize("victim", ["compiler", "worker"])
def test_a_killed_build_is_started_again(box, victim):
    box.hold()
    program = box.start(LIBRARIES, "print(library(5).result().value())")
    os.kill(box.held()[victim == "worker"], signal.SIGKILL)
    box.held(2)
    box.release()
    assert box.finish(program).stdout == "5\n"
    eventually(lambda: not box.processes())


@pytest.mark.parametrize(("victim", "cause"), [("$$", "compiler was killed"), ("$PPID", "SIGKILL")])
def test_a_build_that_is_always_killed_is_an_error_and_the_pool_lives(box, victim, cause):
    killer = box.spy("killer", f"grep -q library-1 a.c && kill -9 {victim}")
    done = box.run(
        LIBRARIES,
        """
        doomed, sound = library(1), library(2)
        try:
            wait_for_compilation_completion()
        except CompilationError as error:
            print(error)
        wait_for_compilation_completion()
        print(sound.result().value(), library(3).result().value())
        """,
        CC=killer,
    )
    assert cause in done.stdout
    assert done.stdout.endswith("2 3\n")


def test_a_worker_killed_while_idle_is_replaced(box):
    program = box.start(LIBRARIES, "library(1).result(); print(); input(); library(2).result()")
    program.stdout.readline()
    [worker] = set(box.processes()) - {program.pid}
    os.kill(worker, signal.SIGKILL)
    print(file=program.stdin, flush=True)
    box.finish(program)


def test_a_forked_child_takes_up_the_queue_and_outlives_its_parent(box):
    box.hold()
    parent = box.start(
        LIBRARIES,
        """
        builds = [library(n) for n in range(3)]
        input()
        if os.fork() == 0:
            print("forked")
            print([build.result().value() for build in (*builds, library(3))])
        else:
            time.sleep(600)
        """,
    )
    _, worker = box.held()
    print(file=parent.stdin, flush=True)
    assert parent.stdout.readline() == "forked\n"
    parent.kill()
    eventually(lambda: worker not in box.processes())
    box.release()
    assert box.finish(parent, -signal.SIGKILL).stdout == "[0, 1, 2, 3]\n"


def test_forks_at_any_moment_disturb_neither_side(box):
    done = box.run(
        LIBRARIES,
        """
        children = []
        for n in range(6):
            build = library(n)
            time.sleep(0.01 * n)
            if (child := os.fork()) == 0:
                wait_for_compilation_completion()
                sys.exit(build.result().value())
            children.append(child)
        wait_for_compilation_completion()
        print([os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children])
        """,
    )
    assert done.stdout == "[0, 1, 2, 3, 4, 5]\n"
    assert len(box.compiled()) == 6


def test_workers_ignore_the_users_modules_and_mpis_environment(box):
    for name in ("queue", "backends", "indices"):
        (box.work / f"{name}.py").write_text("raise SystemExit('shadowed')")
    (box.work / "model.py").write_text(LIBRARIES + "print(library(4).result().value())")
    checker = box.spy("checker", '[ -z "$PMI_RANK" ] || exit 1')
    assert box.run(arguments=["model.py"], PMI_RANK=0, CC=checker).stdout == "4\n"


def test_the_bar_is_drawn_on_a_terminal_and_nothing_in_a_pipe(box):
    script = "library(int(os.environ['N'])); wait_for_compilation_completion()"
    slow = box.spy("slow", "echo noise; echo noise >&2; sleep 0.3")
    piped = box.run(LIBRARIES, script, N=1, CC=slow)
    assert piped.stdout == piped.stderr == ""
    ours, theirs = pty.openpty()
    box.run(
        LIBRARIES,
        script,
        N=2,
        CC=slow,
        stderr=theirs,
    )
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours), os.close(theirs)
    assert "Building stencils: 100%" in shown
    assert "1/1" in shown


def test_builds_and_hits_are_logged(box):
    script = "import logging; logging.basicConfig(level='DEBUG'); library(1).result()"
    assert "INFO:stencil_dsl:Built 'library-1'" in box.run(LIBRARIES, script).stderr
    assert "DEBUG:stencil_dsl:Loaded 'library-1'" in box.run(LIBRARIES, script).stderr


def test_an_exit_handler_that_runs_after_ours_gets_an_error_and_no_hang(box):
    handler = """
        import atexit

        @atexit.register
        def late():
            for build in (unfinished, library(2)):
                try:
                    build.result()
                except CompilationError as error:
                    print(error)
        """
    box.hold()
    done = box.run(handler, LIBRARIES, "unfinished = library(1)")
    assert done.stdout == "The program is ending.\n" * 2


def test_a_thread_that_is_refused_because_python_is_ending_says_so(box):
    script = """
        import threading

        def refuse(thread):
            raise RuntimeError("can't create new thread at interpreter shutdown")

        threading.Thread.start = refuse
        try:
            library(1).result()
        except CompilationError as error:
            print(error)
        """
    assert box.run(LIBRARIES, script).stdout == "The program is ending.\n"


def test_a_system_that_refuses_threads_gives_an_error_and_no_hang(box):
    script = """
        import threading
        threading.stack_size(1 << 60)
        try:
            library(1).result()
        except CompilationError as error:
            print(error)
        threading.stack_size(0)
        print(library(1).result().value())
        """
    refusal, value = box.run(LIBRARIES, script).stdout.splitlines()
    assert refusal.startswith("Could not start a thread")
    assert value == "1"
