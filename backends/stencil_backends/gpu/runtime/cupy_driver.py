"""The `Driver` of an NVIDIA or AMD GPU, on CuPy's current stream."""

import functools
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stencil_backends.devices.gpu import Gpu, cupy
from stencil_backends.gpu.runtime.driver import (
    Argument,
    Command,
    Frame,
    Given,
    InWorkspace,
    Memory,
    Pointer,
    Shape,
    call_all,
)


class CupyDriver(threading.local):
    def __init__(self, device: Gpu) -> None:
        self.device, self._cuda = device, cupy().cuda
        self._noted: list[tuple[Any, ...]] | None = None
        """What this thread is capturing, where CuPy cannot."""

    def load(self, binary: bytes) -> Any:
        module = self._cuda.Module()
        module.load(binary)
        return module

    def command(
        self, module: Any, name: str, shape: Shape, arguments: Sequence[Argument]
    ) -> Command:
        kernel = module.get_function(name)
        fixed = [np.int64(n if isinstance(n, int) else n[0]) for n in arguments]
        later = [(at, n) for at, n in enumerate(arguments) if isinstance(n, Given | InWorkspace)]

        def enqueue(scalars: Sequence[Any], workspace: int, frame: Frame) -> None:
            own = fixed.copy()
            for at, n in later:
                own[at] = scalars[n.number] if isinstance(n, Given) else own[at] + workspace
            values = (np.int64(frame[0]), np.int64(frame[1]), *own)
            self._call(kernel, shape.grid, shape.block, values, shape.shared_bytes)

        return enqueue

    def reach(self, addresses: Iterable[int]) -> list[Pointer]:
        return []

    def to_constant(self, module: Any, symbol: str, source: int, size: int) -> Command:
        target = module.get_global_var(symbol)
        return lambda *_: self._copy(target, source, size)

    def allocate(self, size: int) -> Memory:
        memory: Memory = self._cuda.alloc(size)
        return memory

    def clear(self, address: int, size: int) -> None:
        self._cuda.runtime.memsetAsync(address, 0, size, self.device.lane)

    def write(self, address: int, values: NDArray[Any]) -> None:
        self._copy(address, values.ctypes.data, values.nbytes)
        self.device.wait()

    def read(self, address: int, values: NDArray[Any]) -> None:
        self._copy(values.ctypes.data, address, values.nbytes)
        self.device.wait()

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        if self._cuda.runtime.is_hip:
            calls = self._noted = []
            try:
                enqueue()
            finally:
                self._noted = None
            return functools.partial(call_all, calls)
        # The default stream cannot be captured. Leaving `with stream` would undo a `use()`.
        before, recorder = self.device.stream, self._cuda.Stream(non_blocking=True).use()
        try:
            recorder.begin_capture()
            try:
                enqueue()
            finally:
                graph = recorder.end_capture()
        finally:
            before.use()
        return lambda: graph.launch()

    def _copy(self, target: int, source: int, size: int) -> None:
        runtime = self._cuda.runtime
        self._call(
            runtime.memcpyAsync, target, source, size, runtime.memcpyDefault, self.device.lane
        )

    def _call(self, function: Callable[..., None], *arguments: Any) -> None:
        if self._noted is None:
            function(*arguments)
        else:
            self._noted.append((function, *arguments))
