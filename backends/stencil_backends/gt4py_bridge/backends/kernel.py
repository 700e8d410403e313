"""gt4py's `StencilObject` as a `Kernel`: one frozen call per box, then the layers by slicing."""

import contextlib
import re
from collections.abc import Collection, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from stencil_backends.config import configuration
from stencil_backends.contract import aliases, ir
from stencil_backends.contract.future import Build, UnrunnableError
from stencil_backends.contract.geometry import Box
from stencil_backends.contract.kernel import Array, Kernel, Launch, Scalars, Workload
from stencil_backends.contract.layers import refresh
from stencil_backends.contract.storage import on_gpu
from stencil_backends.contract.stored import unpack
from stencil_backends.devices.device import DeviceKind
from stencil_backends.gt4py_bridge.backends.module import GeneratedModule, ModuleRecord


class Gt4pyKernel:
    family = None

    def __init__(self, backend: str, record: ModuleRecord, module: GeneratedModule) -> None:
        self.interface = record.interface
        self.device: DeviceKind = "gpu" if on_gpu(backend) else "cpu"
        self.sources: Mapping[str, str] = {}
        self.generated = record.generated
        self._backend = backend
        self._record = record
        self._module = module

    @property
    def stencil(self) -> ir.Stencil:
        return unpack(self._record.stencil)

    @property
    def stencil_object(self) -> Any:
        self._module.provide_sdfg()
        return self._module.stencil_object()

    def bind(self, work: Workload) -> Launch:
        if work.shared and self.interface.uses_regions:
            raise ValueError(
                f"Stencil '{self.interface.name}' has regions, which the '{self._backend}' backend "
                "would apply to each rank's share and not to the subdomain. Use a native backend, "
                "or one rank."
            )
        aliases.refuse_unless_pointwise(self.interface, work)
        if self._record.gpu_architecture and work.arrays:
            _refuse_older_gpu(self._record, next(iter(work.arrays.values())).device)
        launch = _GpuLaunch if self.device == "gpu" else _Launch
        return launch(self._module.stencil_object(), self._record, work)

    @property
    def general(self) -> Kernel:
        return self

    def derive(self, stencil: "ir.Stencil") -> Build[Kernel]:
        raise NotImplementedError("gt4py's backends build from definitions only.")

    def static(self, likely: Workload, constants: Collection[str] = ()) -> Build[Kernel]:
        """This kernel itself: gt4py compiles no sizes in, and every launch is frozen already."""
        return Build.done(self)


class _Launch:
    engine = None

    def __init__(self, stencil_object: Any, record: ModuleRecord, work: Workload) -> None:
        interface, names = record.interface, record.arguments
        fields = interface.used_fields
        self._stencil_object = stencil_object
        self._unused = dict.fromkeys(names.values())
        self._fields = [names[field.name] for field in fields]
        self._inputs = [names[field.name] for field in fields if not field.written]
        self._scalars = [(names[s.name], np.dtype(s.dtype).type) for s in interface.used_scalars]
        self._boxes = [(box.domain, _origins(record, box)) for box in work.boxes]
        self._layers = [
            (position, field.axes, work.layers[field.name])
            for position, field in enumerate(fields)
            if work.layers.get(field.name)
        ]

    def __call__(self, arrays: tuple[Array, ...], scalars: Scalars, /) -> None:
        arguments = self._arguments(arrays, scalars)
        for name in self._inputs:
            if not arguments[name].flags.writeable:
                arguments[name] = _seemingly_writable(arguments[name])
        self._run(arguments)
        self._refresh(arrays)

    def _arguments(self, arrays: tuple[Array, ...], scalars: Scalars) -> dict[str, Any]:
        arguments = self._unused.copy()
        arguments.update(zip(self._fields, arrays, strict=True))
        for (name, convert), value in zip(self._scalars, scalars, strict=True):
            arguments[name] = convert(value)
        return arguments

    def _run(self, arguments: dict[str, Any]) -> None:
        stencil = self._stencil_object
        if configuration.calls_may_be_watched and configuration.build_config.validate_stencil_args:
            for domain, origins in self._boxes:
                stencil.clean_call_args_cache()  # gt4py checks only what it has not seen before
                stencil(**arguments, domain=domain, origin=origins)
        else:
            # This is all that gt4py's frozen call does. DaCe's `freeze` would also write a file.
            for domain, origins in self._boxes:
                stencil.run(domain, origins, None, **arguments)

    def _refresh(self, arrays: tuple[Array, ...]) -> None:
        for position, axes, layers in self._layers:
            refresh(arrays[position], axes, layers)


class _GpuLaunch(_Launch):
    def __call__(self, arrays: tuple[Array, ...], scalars: Scalars, /) -> None:
        if not arrays:
            return
        with arrays[0].device:
            with _on_default_stream():
                self._run(self._arguments(arrays, scalars))
            self._refresh(arrays)


@contextlib.contextmanager
def _on_default_stream() -> Iterator[None]:
    """Order gt4py's kernels, which run on the default stream, within CuPy's current one."""
    import cupy

    current, default = cupy.cuda.get_current_stream(), cupy.cuda.Stream.null
    if current.ptr == default.ptr:
        yield
        return
    default.wait_event(current.record())
    yield
    current.wait_event(default.record())


def _refuse_older_gpu(record: ModuleRecord, device: Any) -> None:
    """nvcc includes PTX, so its code also runs on later architectures than its own."""
    built = re.fullmatch(r"sm_(\d+)\D*", record.gpu_architecture or "")
    if built and int(device.compute_capability) < int(built[1]):
        raise UnrunnableError(
            f"Stencil '{record.interface.name}' was built for {built[0]}, but its fields are on "
            f"a GPU of architecture sm_{device.compute_capability}. Set 'target' to that."
        )


def _origins(record: ModuleRecord, box: Box) -> dict[str, tuple[int, ...]]:
    """A box's origins as gt4py takes them: along each field's own axes and data dimensions."""
    origins = dict(box.origins)
    return {
        record.arguments[field.name]: (
            *(origins[field.name]["IJK".index(axis)] for axis in field.axes),
            *(0 for _ in field.data_dims),
        )
        for field in record.interface.used_fields
    }


def _seemingly_writable(array: Array) -> Array:
    """A view of a read-only input. gt4py's C++ bindings ask to write to every field."""
    described = {**array.__array_interface__, "data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=described, base=array))
