"""A GPU's kernel behind NumPy arrays, as the oracle wants it. Works with the real CuPy too."""

import numpy as np


class OnDevice:
    def __init__(self, kernel):
        self._kernel, self.interface = kernel, kernel.interface

    def static(self, *arguments):
        return self._kernel.static(*arguments).then(OnDevice)

    def bind(self, work):
        """Mirrors each array's whole allocation, so that aliases and guard values carry over."""
        import cupy

        mirrors, views = {}, {}
        for name, array in work.arrays.items():
            memory = _allocation(array)
            if (start := memory.ctypes.data) not in mirrors:
                mirrors[start] = memory, cupy.asarray(memory)
            first = mirrors[start][1].data + (array.ctypes.data - start)
            views[name] = cupy.ndarray(array.shape, array.dtype, first, array.strides)
        launch = self._kernel.bind(work._replace(arrays=views))

        def call(_, scalars):
            try:
                launch(tuple(views.values()), scalars)
            finally:
                for memory, mirror in mirrors.values():
                    memory[...] = mirror.get()

        return call


def _allocation(array):
    while array.base is not None:
        array = array.base
    return array.reshape(-1).view(np.uint8)
