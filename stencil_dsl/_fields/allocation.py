"""A field's array: a new one, or the checks on one that the user brings."""

from typing import Any

import numpy as np

from stencil_backends.config.configuration import build_config, check_backend
from stencil_backends.contract import storage
from stencil_backends.contract.arrays import device_of
from stencil_backends.contract.dtypes import DTYPES
from stencil_backends.contract.kernel import Array
from stencil_backends.cpu.backend import spread
from stencil_backends.devices.choice import fleet_for, kind_for, kind_of, name_of
from stencil_dsl._devices.windows import spread_zeros
from stencil_dsl._mpi.collectives import use_own_device
from stencil_indices import Indices


def zeros(
    indices: Indices, key: Any, data_dims: tuple[int, ...], dtype: Any, backend: str
) -> Array:
    """An array for the space `key`, in which this rank's first own point is aligned."""
    space, element = indices.space(key), _element_type(dtype)
    if fleet := fleet_for(backend):
        if lacking := fleet.lack():
            raise RuntimeError(f"A field for the backend {backend!r} needs {lacking}.")
        use_own_device(indices, fleet)
    if indices.devices is not None:
        return spread_zeros(indices, key, data_dims, element, backend)
    aligned = space.to_memory(space.owned).bounds.start
    array = storage.zeros(backend, space.shape + data_dims, element, indices.axes(key), aligned)
    if backend == "native:cpu":
        spread(array)
    return array


def backend_for_constants(indices: Indices, backend: str) -> str:
    """Where a static stencil's copies go. This rank's GPU is selected, as for a field.

    Without a GPU the stencil can be built but not called, and a build needs only their strides,
    which `native:cpu` gives too.
    """
    if fleet := fleet_for(backend):
        if fleet.lack():
            return "native:cpu"
        use_own_device(indices, fleet)
    return backend


def refuse_on_devices(indices: Indices, what: str, fix: str) -> None:
    """`what` is something that needs one array."""
    if indices.devices is not None:
        raise ValueError(
            f"{what} is not possible on a grid with devices={indices.devices}, since each device "
            f"has an array of its own. {fix}"
        )


def check_buffer(
    array: Array, shape: tuple[int, ...], dtype: Any, backend: str | None, what: str
) -> None:
    if array.shape != shape:
        raise ValueError(
            f"{what} has shape {array.shape}, but needs {shape}: the index space's shape, which "
            "includes its layers, and then the data_dims. To copy values in, use field.set."
        )
    if array.dtype.name not in DTYPES:
        raise TypeError(
            f"{what} has dtype {array.dtype}. Convert it to one of {', '.join(DTYPES)}."
        )
    if dtype is not None and array.dtype != _element_type(dtype):
        raise TypeError(
            f"{what} has dtype {array.dtype}, not {_element_type(dtype)}, and a buffer is never "
            "copied. Convert it first, or leave out 'dtype'."
        )
    device = device_of(array)
    if backend is not None and kind_for(check_backend(backend)) != kind_of(device):
        raise ValueError(
            f"{what} is on {name_of(device)}, a device that the backend "
            f"{backend!r} does not work on, and a buffer is never copied. Move it first."
        )


def _element_type(dtype: Any) -> np.dtype[Any]:
    if dtype is None or dtype is float:
        return np.dtype(build_config.float_type)
    element: np.dtype[Any] = np.dtype(build_config.int_type if dtype is int else dtype)
    if element.name not in DTYPES or not element.isnative:
        raise TypeError(
            f"A field cannot have dtype {element}. Use float, int, or one of {', '.join(DTYPES)}; "
            "for several values at each point, add data_dims."
        )
    return element
