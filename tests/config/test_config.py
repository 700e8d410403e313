import os
import threading
from pathlib import Path

import numpy as np
import pytest

from stencil_backends.config import machine
from stencil_backends.config.configuration import build_config, settings_for

IMPORT = "from stencil_backends.config.configuration import build_config as c"


def test_every_setting_can_come_from_the_environment(box):
    given = {
        "BACKEND": ("GT:cpu_ifirst", "gt:cpu_ifirst"),
        "BACKEND_OPTS": ('{"fast_math": true}', {"fast_math": True}),
        "FLOAT_TYPE": ("Float32", np.float32),
        "INT_TYPE": ("int32", np.int32),
        "PARALLEL_COMPILATION": ("False", False),
        "WORKERS": (" 3\r", 3),
        "CACHE_DIR": ("my cache", box.work / "my cache"),
        "CACHE_ONLY": ("yes", True),
        "TARGET": ("x86-64-V3", "x86-64-v3"),
        "VALIDATE_STENCIL_ARGS": ("1", True),
        "EXEC_INFO": ("on", {}),
        "DEBUG_STENCIL_CALLS": ("TRUE", True),
    }
    variables = {f"STENCIL_DSL_{name}": text for name, (text, _) in given.items()}
    lines = box.run(IMPORT, "print(c)", **variables).stdout.splitlines()[1:-1]
    assert lines == [f"    {name.lower()}={value!r}," for name, (_, value) in given.items()]


@pytest.mark.parametrize(
    ("variable", "text", "message"),
    [
        ("STENCIL_DSL_WORKER", "2", "Did you mean 'STENCIL_DSL_WORKERS'?"),
        ("STENCIL_DSL_CACHE_ONLY", "maybe", "STENCIL_DSL_CACHE_ONLY is 'maybe', but must be True"),
    ],
)
def test_a_bad_environment_variable_is_named(box, variable, text, message):
    assert message in box.run(IMPORT, status=1, **{variable: text}).stderr


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("backend", "native"),
        ("backend_opts", {"fastmath": True}),
        ("backend_opts", "fast_math"),
        ("float_type", np.int32),
        ("float_type", None),
        ("int_type", "float64"),
        ("parallel_compilation", "no"),
        ("workers", 0),
        ("workers", 2.5),
        ("workers", True),
        ("cache_dir", __file__),
        ("cache_dir", ""),
        ("target", "x86-64 -O0"),
        ("exec_info", []),
    ],
)
def test_a_bad_value_is_refused_and_changes_nothing(name, value):
    before = repr(build_config)
    with pytest.raises(ValueError, match=f"build_config.{name} is"):
        setattr(build_config, name, value)
    with (
        pytest.raises(ValueError, match=name),
        build_config.override(cache_only=True, **{name: value}),
    ):
        pass
    assert repr(build_config) == before


def test_a_misspelt_setting_or_option_is_an_error():
    with pytest.raises(AttributeError, match="Did you mean 'backend'"):
        build_config.backnd = "numpy"
    with pytest.raises(AttributeError, match="'workers'"), build_config.override(worker=1):
        pass
    with pytest.raises(TypeError, match="Did you mean 'fast_math'"):
        settings_for(None, {"fastmath": True})
    with pytest.raises(ValueError, match="'block_size' is"):
        settings_for(None, {"block_size": (32, 0)})


def test_overrides_nest_end_with_their_block_and_stay_in_their_thread():
    before, seen = build_config.float_type, []
    with pytest.raises(KeyError), build_config.override(float_type="float32", workers=7):
        with build_config.override(workers=9):
            build_config.workers = 11
            assert (build_config.float_type, build_config.workers) == (np.float32, 11)
        assert build_config.workers == 7
        thread = threading.Thread(target=lambda: seen.append(build_config.float_type))
        thread.start(), thread.join()
        raise KeyError
    assert seen == [before] == [build_config.float_type]


def test_a_stencils_options_win_over_those_for_every_stencil():
    shared = {"fast_math": True, "keep": True, "externals": {"a": 1, "b": 2}}
    own = {"keep": False, "externals": {"b": 3}, "backend_opts": {"compiler_options": "-I'a b' -g"}}
    with build_config.override(backend_opts=shared, cache_dir="~/cache"):
        settings = settings_for("numpy", own)
    assert (settings.fast_math, settings.keep) == (True, False)
    assert settings.externals == {"a": 1, "b": 3}
    assert settings.compiler_options == ("-Ia b", "-g")
    assert settings.cache_dir == Path.home() / "cache"


@pytest.mark.parametrize(
    ("allowed", "variable", "text", "share"),
    [
        (64, "UNRELATED", "4", 64),
        (64, "MPI_LOCALNRANKS", "4", 16),
        (16, "OMPI_COMM_WORLD_LOCAL_SIZE", "4", 16),  # each rank is bound to its own cores
        (32, "OMPI_COMM_WORLD_LOCAL_SIZE", "8", 8),  # four ranks are bound to each socket
        (64, "SLURM_STEP_TASKS_PER_NODE", "8(x2),7", 8),
        (64, "MPI_LOCALNRANKS", "100", 1),
    ],
)
def test_a_nodes_ranks_share_its_cores(monkeypatch, allowed, variable, text, share):
    monkeypatch.setattr(os, "environ", {variable: text})
    monkeypatch.setattr(machine, "_cores_on_node", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(allowed))
    monkeypatch.setattr(machine, "_quota", lambda: 0)
    assert machine.usable_cores() == share
