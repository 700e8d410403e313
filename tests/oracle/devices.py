"""A device's kernels behind NumPy arrays, as the harness wants them."""

import dataclasses
from unittest import mock

import numpy as np

from oracle.harness import Backend
from stencil_backends import registry
from stencil_backends.config import configuration
from stencil_backends.contract.arrays import put
from stencil_backends.devices.choice import fleet_for
from stencil_backends.gpu import limits


def on_device(backend, **options):
    settings = configuration.settings_for(backend, options)

    def start_build(definition):
        return registry.start_build(definition, settings).then(lambda own: _Mirrored(own, backend))

    return Backend(start_build)


def native_gpu(**options):
    return on_device("native:gpu", **options)


def native_opencl(**options):
    return on_device("native:opencl", **options)


def opencl_in_groups(**options):
    """For the command line: with the work-groups that a GPU would get."""
    like_a_gpu().start()
    return native_opencl(**options)


def like_a_gpu(**changes):
    """A context in which an OpenCL device has a work-item for each point, even if it is a CPU."""
    real = limits.opencl_limits
    changes = {"run": 1, "all_shared_bytes": 1 << 20, **changes}
    return mock.patch.object(
        limits, "opencl_limits", lambda device: dataclasses.replace(real(device), **changes)
    )


class _Mirrored:
    def __init__(self, kernel, backend):
        self._kernel, self._backend, self.interface = kernel, backend, kernel.interface

    def static(self, *arguments):
        return self._kernel.static(*arguments).then(lambda own: _Mirrored(own, self._backend))

    def bind(self, work):
        """Mirrors each array's whole allocation, so that aliases and guard values carry over."""
        device, mirrors, views = fleet_for(self._backend).current(), {}, {}
        for name, array in work.arrays.items():
            whole = _allocation(array)
            if (start := whole.ctypes.data) not in mirrors:
                memory = device.memory(whole.size)
                mirrors[start] = whole, memory, device.array_in(memory, 0, *_form(whole))
                put(mirrors[start][2], whole)
            views[name] = device.array_in(
                mirrors[start][1], array.ctypes.data - start, *_form(array)
            )
        launch = self._kernel.bind(work._replace(arrays=views))

        def call(_, scalars):
            try:
                launch(tuple(views.values()), scalars)
            finally:
                for whole, _, mirror in mirrors.values():
                    whole[...] = mirror.get()

        return call


def _form(array):
    return array.shape, array.dtype, array.strides


def _allocation(array):
    while array.base is not None:
        array = array.base
    return array.reshape(-1).view(np.uint8)
