"""What `import cupy` gives. Its arrays are not NumPy's, and never mix with them silently."""

import weakref
from types import SimpleNamespace

import numpy as np

from host_gpu import machine as _m
from host_gpu.modules import Module

_COMPUTING = ("astype", "sum", "min", "max")
_holders = weakref.WeakValueDictionary()
"""By address, the arrays that have shown their CUDA array interface."""


class _Runtime(SimpleNamespace):
    is_hip = property(lambda _: _m.machine.is_hip)


cuda = SimpleNamespace(
    Device=_m.Device,
    Module=Module,
    Stream=_m.Stream,
    alloc=_m.alloc,
    get_current_stream=lambda device=None: _m.machine.stream_of(_m.Device(device).id),
    runtime=_Runtime(
        CUDARuntimeError=_m.CUDARuntimeError,
        getDeviceCount=lambda: _m.Device() and len(_m.machine.capabilities),
        getDeviceProperties=lambda n: {"gcnArchName": _m.machine.capabilities[n].encode()},
        memcpyAsync=_m.memcpy_async,
        memcpyDefault=4,
        memsetAsync=_m.memset_async,
        pointerGetAttributes=lambda address: SimpleNamespace(device=_holders[address]._device),
    ),
)


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, shape, dtype, memptr, strides=None, order="C"):
        self._values = np.ndarray(shape, dtype, memptr.block, memptr.offset, strides, order)
        self._device = memptr.device_id

    flags = SimpleNamespace()  # CuPy's have no `writeable`

    @property
    def device(self):
        return _m.Device(self._device)

    @property
    def data(self):
        root = self._values
        while isinstance(root.base, np.ndarray):
            root = root.base
        block = root.reshape(-1, order="A").view(np.uint8)
        return _m.MemoryPointer(block, self._values.ctypes.data - root.ctypes.data, self._device)

    @property
    def __cuda_array_interface__(self):
        _holders[self._values.ctypes.data] = self
        return self._values.__array_interface__

    def get(self, out=None):
        _m.synchronize(_m.machine.stream.ptr)
        if out is None:
            return self._values.copy()
        np.copyto(out, self._values, "no")
        return out

    def set(self, values):
        np.copyto(self._values, values, "no")

    def __getattr__(self, name):
        if name.startswith("_") or name == "ctypes":
            raise AttributeError(name)
        found = getattr(self._values, name)
        if callable(found):
            if name in _COMPUTING:
                return lambda *args, **kwargs: self._computed(
                    lambda own: getattr(own, name)(*args, **kwargs), [self], {}
                )
            return lambda *args, **kwargs: self._apply(found, args, kwargs)
        return _held(found, self._device) if isinstance(found, np.ndarray) else found

    def __getitem__(self, index):
        return self._apply(self._values.__getitem__, [index], {})

    def __setitem__(self, index, values):
        self._apply(self._values.__setitem__, [index, values], {})

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return self._computed(getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function, types, args, kwargs):
        return self._apply(function, args, kwargs)

    def __len__(self):
        return len(self._values)

    def __bool__(self):
        return bool(self._values)

    def __int__(self):
        return int(self._values)

    def __float__(self):
        return float(self._values)

    def _computed(self, function, args, kwargs):
        """CuPy compiles its kernels with -ftz=true."""
        return _flushed(self._apply(function, [*map(_flushed, args)], kwargs))

    def _apply(self, function, args, kwargs):
        def own(value):
            if isinstance(value, tuple | list):
                return type(value)(map(own, value))
            if isinstance(value, np.ndarray) and value.ndim:
                raise TypeError("Unsupported type <class 'numpy.ndarray'>")
            return value._values if isinstance(value, ndarray) else value

        result = function(*own(args), **{name: own(value) for name, value in kwargs.items()})
        if type(result) is tuple and all(isinstance(each, np.ndarray) for each in result):
            return tuple(_held(each, self._device) for each in result)
        if isinstance(result, np.ndarray | np.generic):
            return _held(np.asarray(result), self._device)
        return result


def _flushed(array):
    if not (isinstance(array, ndarray) and array.dtype == np.float32):
        return array
    tiny = (abs(array._values) < np.finfo(np.float32).tiny) & (array._values != 0)
    return (
        _held(np.where(tiny, array._values * 0, array._values), array._device)
        if tiny.any()
        else array
    )


def _held(values, device):
    array = object.__new__(ndarray)
    array._values, array._device = values, device
    return array


def zeros(shape, dtype=float):
    return asarray(np.zeros(shape, dtype))


def asarray(values):
    device = _m.machine.current.device
    if hasattr(values, "__cuda_array_interface__"):
        if not isinstance(values, ndarray):
            values = _holders[values.__cuda_array_interface__["data"][0]]
        return values if values._device == device else _held(values._values.copy(), device)
    _m.machine.note("alloc", np.asarray(values).nbytes)
    return _held(np.array(values), device)
