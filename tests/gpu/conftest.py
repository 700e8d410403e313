"""Tests with `device` run on the stand-in for CuPy, on OpenCL and, under `-m gpu`, on a GPU."""

import dataclasses
import importlib

import pytest

import host_gpu
from host_gpu.machine import machine
from stencil_backends.devices import gpu
from stencil_backends.devices import opencl as opencl_devices
from stencil_dsl import build_config

REAL_GPU = pytest.param("gpu", marks=pytest.mark.gpu)


@pytest.fixture
def nvrtc():
    pytest.importorskip("cuda.bindings.nvrtc")
    with build_config.override(backend="native:gpu"):
        yield


@pytest.fixture
def host(nvrtc):
    """The stand-in's two devices. A test may change their limits."""
    before = dataclasses.replace(machine)
    with host_gpu.installed():
        machine.log.clear()
        yield machine
    machine.limits, machine.capabilities = before.limits, before.capabilities


@pytest.fixture(name="gpu")
def real_gpu():
    if lacking := gpu.lack():
        pytest.skip(f"needs {lacking}")
    with build_config.override(backend="native:gpu"):
        yield


@pytest.fixture
def opencl():
    """The device that `PYOPENCL_CTX` chooses."""
    if lacking := opencl_devices.lack():
        pytest.skip(f"needs {lacking}")
    with build_config.override(backend="native:opencl"):
        yield opencl_devices.current()


@pytest.fixture(params=["host", REAL_GPU])
def cupy(request):
    request.getfixturevalue(request.param)
    return importlib.import_module("cupy")


@pytest.fixture(params=["host", "opencl", REAL_GPU])
def device(request):
    """The name of its backend."""
    request.getfixturevalue(request.param)
    return build_config.backend
