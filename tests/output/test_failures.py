"""Finished records outlive a kill, Ctrl-C and a full disk."""

import contextlib
import errno
import fcntl
import itertools
import os
import random
import resource
import subprocess
import sys

import pytest
import xarray as xr

from noisy_fields import assert_holds_noise, write_noise
from stencil_dsl import IJ, IJK, Bounded, Field, Indices, Periodic
from stencil_dsl.io import Writer

MODEL = """
import os, sys, time
import netCDF4, numpy as np, xarray as xr
from stencil_dsl import *
from stencil_dsl.io import Writer

def run(path, last):
    grid = Indices.regular(Periodic(24), Periodic(24), Bounded(16))
    fields = {"q": Field(grid, IJK), "hot": Field(grid, IJ, dtype=bool)}
    q, hot = fields.values()
    q.set(lambda x, y, z: (1 + x + y + z) / 70)
    first = 0
    if os.path.exists(path):
        with xr.open_dataset(path, engine="netcdf4") as saved:
            if first := saved.sizes["time"]:
                for name, field in fields.items():
                    field.set(saved[name].isel(time=-1))
    os.write(1, b"started\\n")
    with Writer(path, fields, append=True) as writer:
        for step in range(first, last):
            q.set(np.where(hot[...][..., None], 3.9, 3.8) * (q * (1 - q)))  # chaos shows any bit
            hot.set(q[...][..., 0] > 0.5)
            writer.write(step)
            os.write(1, b"%d\\n" % (step + 1))

xr.DataArray([0], {"x": [0]}).isel(x=0)  # xarray imports much on first use
for line in sys.stdin:  # a fork starts sooner than a new interpreter
    name, last, delay = line.split()
    started, told = os.pipe()
    if not (child := os.fork()):
        os.dup2(told, 1)
        run(name, int(last))
        os._exit(0)
    os.close(told)
    with open(started) as lines:
        assert lines.readline() == "started\\n"
        if delay != "never":
            time.sleep(float(delay))
            os.kill(child, 9)
        finished = [0, *lines.read().split()][-1]
    print(finished, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.nc"


@pytest.fixture
def fields():
    grid = Indices.regular(Periodic(9), Bounded(31), Bounded(17))
    return {"q": Field(grid, IJK), "wet": Field(grid, IJ, dtype=bool)}


def test_a_run_that_is_killed_at_random_and_restarted_gives_the_same_file(tmp_path, path):
    rng, pipes = random.Random(0), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", MODEL], cwd=tmp_path, text=True, **pipes) as model:

        def run(name, last, delay="never"):
            print(name, last, delay, file=model.stdin, flush=True)
            return tuple(map(int, model.stdout.readline().split()))

        count = kills = 0
        while kills < 25 or count < 10:
            finished, status = run(path.name, 10**6, rng.random() * 0.001 * (kills := kills + 1))
            assert status == -9
            known = max(count, finished)
            count = xr.load_dataset(path).sizes["time"] if path.exists() else 0
            assert count in (known, known + 1)
        assert run(path.name, count + 2) == run("whole.nc", count + 2) == (count + 2, 0)
    assert path.read_bytes() == (tmp_path / "whole.nc").read_bytes()


@contextlib.contextmanager
def before_each_change(monkeypatch, act):
    """Calls `act` before the calls that change the disk, and amid each long write."""

    def watched(function):
        return lambda *args: (act(), function(*args))[1]

    def pwrite(fd, content, offset, real=os.pwrite):
        return real(fd, content[: max(len(content) // 2, min(len(content), 8192))], offset)

    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", pwrite)
        for name in ("pwrite", "fsync", "link", "unlink"):
            patch.setattr(os, name, watched(getattr(os, name)))
        yield


def test_every_state_that_a_kill_can_leave_is_read_and_continued(path, fields, monkeypatch):
    states = set()
    with (
        before_each_change(monkeypatch, lambda: states.add(path.exists() and path.read_bytes())),
        Writer(path, fields) as writer,
    ):
        write_noise(writer, fields, range(2))
    whole, counts = path.read_bytes(), set()
    for content in states - {False}:
        path.write_bytes(content)
        counts.add(count := xr.load_dataset(path).sizes["time"])
        assert_holds_noise(path, fields, range(count))
        with Writer(path, fields, append=True) as writer:
            write_noise(writer, fields, range(count, 2))
        assert path.read_bytes() == whole
    assert counts == {0, 1, 2} and len(states) > 15


def test_ctrl_c_at_any_point_leaves_a_writer_that_works(path, fields, monkeypatch):
    def interrupt():
        if next(left) == 0:
            raise KeyboardInterrupt

    for at in itertools.count():
        left = itertools.count(at, -1)
        with Writer(path, fields) as writer:
            try:
                with before_each_change(monkeypatch, interrupt):
                    write_noise(writer, fields, [0])
                break
            except KeyboardInterrupt:
                write_noise(writer, fields, [1])
        assert_holds_noise(path, fields, [0, 1][-xr.load_dataset(path).sizes["time"] :])
        path.unlink()
    assert at > 8


@contextlib.contextmanager
def room_for(size):
    """The system refuses to let any file grow beyond this."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def failing(number):
    def fail(*args):
        raise OSError(number, os.strerror(number))

    return fail


def test_a_full_disk_keeps_the_records_and_the_writer(path, fields, monkeypatch):
    with Writer(path, fields) as writer:
        empty = path.stat().st_size
        write_noise(writer, fields, [0])
        before = path.read_bytes()
        for room in (0, 3, 20_000, len(before) - empty - 1):
            refusal = pytest.raises(OSError, match=r"out\.nc.*too large.*1 record\(s\) before")
            with refusal, room_for(len(before) + room):
                writer.write(1)
            assert path.read_bytes() == before
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space") as caught:
            patch.setattr(os, "fsync", failing(errno.ENOSPC))  # as on NFS
            writer.write(1)
        assert caught.value.errno == errno.ENOSPC and path.read_bytes() == before
        write_noise(writer, fields, [2])
    assert_holds_noise(path, fields, [0, 2])


def test_a_full_disk_leaves_no_half_made_file(path, fields):
    with pytest.raises(OSError, match=r"Cannot create .*out\.nc.*too large"), room_for(100):
        Writer(path, fields)
    assert os.listdir(path.parent) == []


def test_a_file_system_without_links_and_locks(path, fields, monkeypatch):
    monkeypatch.setattr(os, "link", failing(errno.EPERM))
    monkeypatch.setattr(fcntl, "flock", failing(errno.ENOSYS))
    for step in range(2):
        with Writer(path, fields, append=True) as writer:
            write_noise(writer, fields, [step])
    assert_holds_noise(path, fields, range(2))
    assert os.listdir(path.parent) == [path.name]


def test_a_file_that_appears_meanwhile_is_not_replaced(path, fields, monkeypatch):
    with before_each_change(monkeypatch, path.touch), pytest.raises(FileExistsError):
        Writer(path, fields)
    assert path.read_bytes() == b""
