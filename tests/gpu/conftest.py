"""Most tests here run twice: on the host's stand-in for CuPy, and under `-m gpu` on a real GPU."""

import dataclasses
import importlib.util

import pytest

import host_gpu
from host_gpu.machine import machine
from stencil_dsl import build_config


@pytest.fixture(autouse=True)
def gpu_backend():
    pytest.importorskip("cuda.bindings.nvrtc")
    with build_config.override(backend="native:gpu"):
        yield


@pytest.fixture
def host():
    """The stand-in's two devices. A test may change their limits."""
    before = dataclasses.replace(machine)
    with host_gpu.installed():
        machine.log.clear()
        yield machine
    machine.limits, machine.capabilities = before.limits, before.capabilities


@pytest.fixture(params=["host", pytest.param("device", marks=pytest.mark.gpu)])
def cupy(request):
    if request.param == "host":
        request.getfixturevalue("host")
    elif not importlib.util.find_spec("cupy") or not importlib.import_module("cupy").is_available():
        pytest.skip("needs CuPy and an NVIDIA GPU")
    return importlib.import_module("cupy")
