"""Anyone's array, seen without a copy as NumPy's, CuPy's or a `RemoteArray`.

Each function takes `what`, the subject of its error messages, such as "The buffer of Field 'u'".
A library is looked for in `sys.modules`: nobody holds one of its arrays without importing it.
"""

import sys
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from stencil_backends.contract.arrays import address, device_of, overlaps_itself, refuse_masked
from stencil_backends.contract.autograd import ADVICE, is_tensor, note_write, refuse_lost_gradient
from stencil_backends.contract.future import warn
from stencil_backends.contract.kernel import Array
from stencil_backends.devices.choice import kind_of
from stencil_backends.devices.remote import RemoteArray
from stencil_backends.devices.several import SpreadArray

_DLPACK_HOST = (1, 3)  # kDLCPU and kDLCUDAHost, in dlpack.h
_DLPACK_GPU = (2, 10, 13)  # kDLCUDA, kDLROCM and kDLCUDAManaged
_AXIS_OF_DIMENSION = {
    name: axis
    for axis, centres in zip("IJK", "xyz", strict=True)
    for name in (axis, centres, f"{centres}_face")
}


class View:
    """An array that keeps its owner's memory alive, and what is owed to that owner."""

    __slots__ = ("_pin", "array", "holders", "immutable", "shown", "tensor")

    def __init__(self, array: Array, tensor: Any = None, immutable: bool = False) -> None:
        self.shown = shown(array)
        """The object that the user may hold, and may reshape or make read-only."""
        self.array: Array = array.view()
        """The same memory in an object of our own, whose shape nobody changes."""
        self.tensor = tensor
        """The PyTorch tensor that the array views, if it views one."""
        self.immutable = immutable
        """Whether the owner forbids writes. CuPy has no flag of its own for that."""
        self.holders: list[tuple[Any, int]] = []
        """The tensors that could take the memory away, each with the address that it had."""
        if tensor is not None:
            self.holders.append((tensor, address(array)))
        # `tensor.numpy()` has another tensor on the same storage as its base, which keeps it alive.
        root = root_of(array)
        if is_tensor(holder := getattr(root, "base", None)):
            self.holders.append((holder, address(root)))
        # NumPy does not reallocate an array that is weakly referenced, even if told not to check.
        base = getattr(self.array, "base", None)
        self._pin = weakref.ref(base) if isinstance(base, np.ndarray) else None

    def check_place(self, what: str) -> None:
        """A tensor can be given other memory, and its old memory may then be freed."""
        for tensor, place in self.holders:
            if self.array.size and tensor.data_ptr() != place:
                raise ValueError(
                    f"{what} is a tensor whose memory has moved since it was first seen, as by "
                    "share_memory_(), set_() or new .data. Make a new Field of it, and record "
                    "programs again."
                )

    def check_read(self, what: str) -> None:
        if self.holders:
            self.check_place(what)
            refuse_lost_gradient(self.tensor, what)

    def check_write(self, what: str) -> None:
        array = self.array
        if self.tensor is not None and self.tensor.requires_grad:
            raise ValueError(
                f"{what} is written, but is a tensor that requires grad, and autograd cannot "
                f"follow the write. {ADVICE} Otherwise write to another tensor, or pass "
                "tensor.detach()."
            )
        self.check_read(what)
        if overlaps_itself(array):
            raise ValueError(
                f"{what} is written, but is a broadcast array: with shape {array.shape} and "
                f"strides {array.strides}, several points share one address. Pass a copy of it."
            )
        on_host = isinstance(array, np.ndarray)
        if self.immutable or (on_host and not self.shown.flags.writeable):
            raise ValueError(f"{what} is written, but is read-only. Pass a writable array.")
        if on_host and not array.flags.writeable:
            array.flags.writeable = True  # its owner has allowed that since

    def acquire(self) -> None:
        """Before use: make CuPy's current stream wait for PyTorch's, as a DLPack import does."""
        if self.tensor is not None and self.tensor.is_cuda:
            _from_cuda_tensor(self.tensor)

    def release(self, written: bool) -> None:
        """After use: make PyTorch's stream wait for CuPy's, and tell autograd of a write."""
        if self.tensor is None:
            return
        if written:
            note_write(self.tensor)
        if self.tensor.is_cuda:
            with self.array.device:
                sys.modules["torch"].from_dlpack(self.array)

    @contextmanager
    def borrowed(self, *, written: bool) -> Iterator[Array]:
        """The array, between `acquire` and `release`."""
        self.acquire()
        try:
            yield self.array
        finally:
            self.release(written)


def view(buffer: object, what: str, dims: Mapping[str, slice] | None = None) -> View:
    """View `buffer`, or raise if that would take a copy.

    `dims` are xarray's names for the leading axes that are wanted, such as "x_face", each with
    the points that are not layers. A `DataArray` that uses such names is transposed to them.
    """
    if is_instance(buffer, "xarray", "DataArray"):
        buffer = _named_data(buffer, what, dims or {})
    try:
        result = _import(buffer, what)
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"{what} cannot be viewed without a copy: {error}") from error
    _check_elements(result.array, what)
    return result


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance(value, module.name)`, without importing the module."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_plain_array(value: object) -> bool:
    """Whether `value` is its own view."""
    return type(value) is np.ndarray or is_instance(value, "cupy", "ndarray")


def shown(array: Array) -> Any:
    """As users know it."""
    if kind_of(device_of(array)) != "opencl" or isinstance(array, SpreadArray):
        return array
    from stencil_backends.devices import pyopencl_arrays

    return pyopencl_arrays.shown(array)


def root_of(array: Any) -> Any:
    """The last array of the same library among those that `array` is a view of."""
    base = getattr(array, "base", None)
    return root_of(base) if is_plain_array(base) else array


def has_same_form(one: Array, other: Array) -> bool:
    return bool((one.shape, one.strides, one.dtype) == (other.shape, other.strides, other.dtype))


def _import(buffer: Any, what: str) -> View:
    if is_plain_array(buffer) or isinstance(buffer, RemoteArray):
        return View(buffer)
    if is_instance(buffer, "pyopencl.array", "Array"):
        return _from_pyopencl(buffer, what)
    if is_tensor(buffer):
        return View(_from_tensor(buffer, what), buffer)
    refuse_masked(buffer, what)
    if hasattr(buffer, "__array_interface__") or _has_buffer_protocol(buffer):
        return View(np.asarray(buffer))
    if hasattr(buffer, "__cuda_array_interface__"):
        return _from_cuda_interface(buffer, what)
    if hasattr(buffer, "__dlpack__"):
        return View(_from_dlpack(buffer, what))
    raise TypeError(
        f"{what} is of type {type(buffer).__name__!r}, which speaks neither DLPack, the array "
        "interface nor the CUDA array interface, so it cannot be viewed. Make an array of it first."
    )


def _has_buffer_protocol(buffer: Any) -> bool:
    try:
        memoryview(buffer).release()
    except (TypeError, BufferError):
        return False
    return True


def _from_pyopencl(array: Any, what: str) -> View:
    from stencil_backends.devices import buffers, pyopencl_arrays

    try:
        return View(own := pyopencl_arrays.ours(array), immutable=own.is_read_only)
    except buffers.UnfitError as lacking:
        raise ValueError(f"{what} is an OpenCL array, and needs {lacking.args[0]}.") from None


def _from_cuda_interface(buffer: Any, what: str) -> View:
    cupy, (start, immutable) = _cupy(what), buffer.__cuda_array_interface__["data"]
    # CuPy would copy an array that is not on the current GPU.
    number = cupy.cuda.runtime.pointerGetAttributes(start).device if start else -1
    with cupy.cuda.Device(number if number >= 0 else None):
        return View(cupy.asarray(buffer), immutable=bool(immutable))


def _from_tensor(tensor: Any, what: str) -> Array:
    if tensor.is_neg():  # DLPack would hand over its memory, without the sign
        raise TypeError(
            f"{what} is a tensor whose negation is still to be done, so it cannot be viewed "
            "without a copy. Pass tensor.resolve_neg()."
        )
    if tensor.is_cuda:
        _cupy(what)
        return _from_cuda_tensor(tensor)
    if not tensor.is_cpu:
        raise ValueError(
            f"{what} is on the device '{tensor.device}'. Only the host and GPUs are "
            "supported: move it with tensor.cpu() or tensor.cuda()."
        )
    try:
        # Unlike DLPack, this also stops PyTorch from reallocating the storage under the view.
        return tensor.detach().numpy()
    except TypeError as error:
        raise TypeError(
            f"{what} is a tensor of dtype {tensor.dtype} and layout {tensor.layout}, which "
            "stencils cannot work on. Convert it to a dense tensor of a dtype that NumPy has."
        ) from error


def _from_cuda_tensor(tensor: Any) -> Array:
    cupy = sys.modules["cupy"]
    # Both libraries exchange arrays of the current device only.
    with cupy.cuda.Device(tensor.device.index):
        return cupy.from_dlpack(tensor.detach())


def _from_dlpack(buffer: Any, what: str) -> Array:
    kind, number = buffer.__dlpack_device__() if hasattr(buffer, "__dlpack_device__") else (1, 0)
    if kind in _DLPACK_GPU:
        cupy = _cupy(what)
        with cupy.cuda.Device(number):
            return cupy.from_dlpack(buffer)
    if kind not in _DLPACK_HOST:
        raise ValueError(
            f"{what} is on a device of DLPack type {int(kind)}. Only the host and GPUs are "
            "supported: move it to one of them."
        )
    array = np.from_dlpack(buffer)
    if array.flags.writeable or _speaks_dlpack_1(buffer):
        return array
    # Before version 1, DLPack had no read-only flag, and NumPy assumes the worst.
    writable = {**array.__array_interface__, "data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=writable, owner=array))


def _speaks_dlpack_1(buffer: Any) -> bool:
    try:
        return "dltensor_versioned" in repr(buffer.__dlpack__(max_version=(1, 0)))
    except TypeError:
        return False


def _cupy(what: str) -> Any:
    try:
        import cupy
    except ImportError as error:
        raise ValueError(
            f"{what} is on a GPU device, and CuPy is not installed. Move it to the host, or "
            "install stencil-dsl[cuda12] or stencil-dsl[cuda13]."
        ) from error
    return cupy


def _named_data(data_array: Any, what: str, own_points: Mapping[str, slice]) -> Any:
    """The array inside a `DataArray`, with the axes in the order of `own_points`."""
    found, dims = data_array.dims, list(own_points)
    wanted = [_AXIS_OF_DIMENSION[name] for name in dims]
    ours = {_AXIS_OF_DIMENSION[name]: name for name in found if name in _AXIS_OF_DIMENSION}
    if dims and ours.keys() == set(wanted):
        data_array = data_array.transpose(*(ours[axis] for axis in wanted), ...)
    for position, name in enumerate(data_array.dims):
        allowed = (dims[position], wanted[position]) if position < len(dims) else ()
        if dims and name in _AXIS_OF_DIMENSION and name not in allowed:
            raise ValueError(
                f"{what} has the dimensions {found}, but its index space has {tuple(dims)}. "
                "Rename them, or use the index space that they describe."
            )
    for name, points in zip(data_array.dims, own_points.values(), strict=False):
        if name in data_array.coords:
            _check_direction(name, data_array[name].values[points], what)
    data = data_array.data
    if isinstance(data, np.ndarray) and not np.may_share_memory(data, data_array.data):
        raise ValueError(f"{what} is a DataArray that is still on disk. Call its load() first.")
    return data


def _check_direction(name: str, coordinate: Any, what: str) -> None:
    """Under another name than ours it may be right to fall, as a pressure does, or to wrap."""
    if coordinate.dtype.kind not in "iuf" or len(coordinate) < 2:
        return
    falls = coordinate[1:] < coordinate[:-1]
    message = (
        f"{what} has the coordinate {name!r} from {coordinate[0]} to {coordinate[-1]}, which does "
        f"not ascend as the grid's axes do. Use sortby({name!r}) or, if the values are in the "
        f"grid's order as they are, drop_vars({name!r})."
    )
    if falls.any() and name in _AXIS_OF_DIMENSION:
        raise ValueError(message)
    if falls.all():
        warn(UserWarning(message))


def _check_elements(array: Array, what: str) -> None:
    dtype = array.dtype
    if not dtype.isnative:
        raise TypeError(
            f"{what} has dtype {dtype.str!r}, whose byte order is not this machine's. Convert it "
            f"with array.astype({dtype.newbyteorder('=').name!r})."
        )
    if dtype.kind not in "biuf":
        raise TypeError(f"{what} has dtype {dtype}, but fields hold floats, integers or booleans.")
    if isinstance(array, np.ndarray):
        aligned = array.flags.aligned
    else:
        aligned = not any(step % dtype.itemsize for step in (address(array), *array.strides))
    if not aligned:
        raise ValueError(
            f"{what} is not aligned: its address and its strides {array.strides} must be "
            f"multiples of {dtype.itemsize} bytes. Pass a copy of it."
        )
