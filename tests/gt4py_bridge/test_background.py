"""gt4py models with background builds, plain and through NDSL."""

import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from gt4py.cartesian import gtscript
from gt4py.cartesian.frontend.exceptions import GTScriptSyntaxError
from gt4py.cartesian.gtscript import PARALLEL, computation, interval

from gtscript_calls import Real, noise, zeros
from stencil_backends import frontend
from stencil_backends.build import pool
from stencil_dsl import build_config, register_gt4py_backends, wait_for_compilation_completion


@pytest.fixture
def background(tmp_path):
    register_gt4py_backends(background=True)
    with build_config.override(cache_dir=tmp_path):
        yield
    register_gt4py_backends()


def rise(a: Real, out: Real):
    with computation(PARALLEL), interval(...):
        out = a[1, 0, 0] - a


def test_field_info_comes_before_any_compiler_and_the_first_call_waits(background):
    with mock.patch.object(pool._Pool, "_next_miss", lambda _: None):  # no worker takes a job
        early = gtscript.stencil("native:cpu", rise)
    assert early.field_info["a"].boundary[0] == (0, 1)
    a, out = noise(), zeros()
    early(a, out)
    np.testing.assert_array_equal(out[:-1], np.diff(a, axis=0))
    register_gt4py_backends(background=False)
    assert gtscript.stencil("native:cpu", rise).field_info == early.field_info


def test_a_cached_stencil_is_not_analysed_again(background):
    gtscript.stencil("native:cpu", rise)
    wait_for_compilation_completion()
    with (
        mock.patch.dict(pool._pool._builds, clear=True),
        mock.patch.object(frontend, "parse", side_effect=AssertionError),
    ):
        assert set(gtscript.stencil("native:cpu", rise).field_info) == {"a", "out"}


def test_a_mistake_is_raised_at_once_and_only_then(background):
    def wrong(a: Real):
        with computation(PARALLEL), interval(...):
            a = a[1, 0, 0]

    with pytest.raises(GTScriptSyntaxError, match=r"a = a\[1, 0, 0\]"):
        gtscript.stencil("native:cpu", wrong)
    wait_for_compilation_completion()


TABLES = """
import enum, sys
assert "gt4py" not in sys.modules
BackendFramework = enum.Enum("BackendFramework", {"DACE": "dace"})
_NDSL_TO_GT4PY_BACKEND_NAMING = {"st:dace:cpu:KIJ": "dace:cpu"}
"""
MODEL = """
import pickle, stencil_dsl.ndsl
stencil_dsl.ndsl.register(), stencil_dsl.ndsl.register()
from gt4py.cartesian.backend import from_name
from ndsl.config.backend import BackendFramework, _NDSL_TO_GT4PY_BACKEND_NAMING as names
ours = BackendFramework("native")
assert pickle.loads(pickle.dumps(ours)) is ours is BackendFramework.NATIVE != BackendFramework.DACE
print(len(names), from_name(names["st:native:cpu:KJI"]).background)
"""


@pytest.mark.parametrize(
    ("version", "words"),
    [
        ("2026.4.0", "3 True"),
        ("0.1.dev1+g3bd3824", "3 True"),
        ("2026.5.0", "but not with 2026.5.0"),
        (None, "but not with the one in"),
    ],
)
def test_a_stand_in_for_ndsl_gets_our_backends_if_its_version_is_known(tmp_path, version, words):
    (tmp_path / "ndsl" / "config").mkdir(parents=True)
    (tmp_path / "ndsl" / "config" / "backend.py").write_text(TABLES)
    if version:
        (info := tmp_path / f"ndsl-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: ndsl\nVersion: {version}\n")
    command = [sys.executable, "-c", MODEL]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert words in done.stdout + done.stderr
