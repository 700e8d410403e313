"""The pretended devices, and a record of what they were asked to do."""

import ctypes
import threading
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from stencil_backends.gpu.limits import Limits

_GUARD = 512
_POISON = 0xFF  # a NaN, or -1


class _Current(threading.local):
    def __init__(self):
        self.device = 0
        self.streams = {}
        self.entered = defaultdict(lambda: [NULL_STREAM])


@dataclass
class Machine:
    capabilities: tuple[str, ...] = ("80", "90")
    """Or the names of AMD's architectures."""
    limits: Limits = field(default_factory=Limits)
    compiler_options: tuple[str, ...] = ()
    current: _Current = field(default_factory=_Current)
    log: list[tuple] = field(default_factory=list)
    """Each entry is a kind of request, the device, the stream's address, then any details."""

    @property
    def stream(self):
        return self.stream_of(self.current.device)

    @property
    def is_hip(self):
        return self.capabilities[0].startswith("gfx")

    def stream_of(self, device):
        return self.current.streams.get(device, NULL_STREAM)

    def note(self, kind, *details):
        self.log.append((kind, self.current.device, self.stream.ptr, *details))

    def enqueue(self, work, kind, *details):
        if self.stream.captured is None:
            self.note(kind, *details)
            work()
        else:
            self.stream.captured.append(work)

    def refuse_if_capturing(self):
        if self.stream.captured is not None:
            raise RuntimeError("operation not permitted when stream is capturing")


class Device:
    def __init__(self, number=None):
        if not machine.capabilities:
            raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
        self.id = machine.current.device if number is None else int(number)
        self._before = []

    @property
    def compute_capability(self):
        return machine.capabilities[self.id]

    def use(self):
        machine.current.device = self.id

    def synchronize(self):
        synchronize(None)

    def __enter__(self):
        self._before.append(machine.current.device)
        machine.current.device = self.id
        return self

    def __exit__(self, *error):
        machine.current.device = self._before.pop()


class Stream:
    """Work is done at once, unless it is captured. As in CuPy, a block's end undoes a `use`."""

    def __init__(self, null=False, non_blocking=False):
        self.ptr, self.captured = 0 if null else id(self), None

    def use(self):
        machine.current.streams[machine.current.device] = self
        return self

    def __enter__(self):
        machine.current.entered[machine.current.device].append(self)
        return self.use()

    def __exit__(self, *error):
        entered = machine.current.entered[machine.current.device]
        entered.pop()
        entered[-1].use()

    def synchronize(self):
        synchronize(self.ptr)

    def record(self):
        """An event is its place in the log."""
        machine.log.append(("record", machine.current.device, self.ptr))
        return len(machine.log) - 1

    def wait_event(self, event):
        machine.log.append(("wait", machine.current.device, self.ptr, event))

    def begin_capture(self):
        if machine.is_hip:
            raise RuntimeError("This function is not supported on HIP")
        if not self.ptr:
            raise RuntimeError("cannot capture on the default (legacy) stream")
        machine.note("capture")
        self.captured = []

    def end_capture(self):
        graph, self.captured = Graph(self.captured), None
        return graph


@dataclass
class Graph:
    nodes: list

    def launch(self):
        machine.enqueue(lambda: [work() for work in self.nodes], "graph")


class CUDARuntimeError(RuntimeError):
    pass


class MemoryPointer:
    def __init__(self, block, offset, device):
        self.block, self.offset, self.device_id = block, offset, device
        self.ptr = block.ctypes.data + offset

    def copy_from_device_async(self, source, size, stream=None):
        stream = stream or machine.stream
        machine.log.append(("peer copy", self.device_id, stream.ptr, source.device_id))
        ctypes.memmove(self.ptr, source.ptr, size)

    def __add__(self, offset):
        return MemoryPointer(self.block, self.offset + offset, self.device_id)


def alloc(size):
    """Full of NaN, and with more of them on both sides."""
    machine.refuse_if_capturing()
    machine.note("alloc", size)
    guard = 0 if machine.compiler_options else _GUARD  # a sanitizer has guards of its own
    return MemoryPointer(
        np.full(size + 2 * guard, _POISON, np.uint8), guard, machine.current.device
    )


def memcpy_async(target, source, size, kind, stream):
    assert stream == machine.stream.ptr
    machine.enqueue(lambda: ctypes.memmove(target, source, size), "copy", size)


def memset_async(target, value, size, stream):
    assert stream == machine.stream.ptr
    machine.enqueue(lambda: ctypes.memset(target, value, size), "set", size)


def synchronize(stream):
    machine.refuse_if_capturing()
    machine.note("synchronize")


NULL_STREAM = Stream(null=True)
machine = Machine()
