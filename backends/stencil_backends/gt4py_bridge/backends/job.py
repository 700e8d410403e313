"""The job that builds a definition on one of gt4py's backends, and all that its key covers."""

import os
import pickle
import sys
from pathlib import Path
from typing import Any

from stencil_backends.build.job import FRONT_END, Key, installed_version
from stencil_backends.build.loading import refuse_if_unrunnable
from stencil_backends.build.toolchain import Toolchain
from stencil_backends.config.settings import GT4PY_BACKENDS, Settings
from stencil_backends.contract.definition import Definition
from stencil_backends.contract.digests import digest
from stencil_backends.contract.errors import CompilationError
from stencil_backends.contract.storage import on_gpu
from stencil_backends.gt4py_bridge.backends.kernel import Gt4pyKernel
from stencil_backends.gt4py_bridge.backends.module import RECORD, GeneratedModule
from stencil_backends.gt4py_bridge.backends.order import BuildOrder
from stencil_backends.gt4py_bridge.imports import trim

_GENERATOR = (*FRONT_END, "gt4py_bridge")
_PYTHON_BACKENDS = ("numpy", "debug")
_WITHOUT_EFFECT = ("verbose", "clean")
# What gt4py, DaCe and setuptools read when they compile. Importing gt4py sets DACE_CONFIG.
_ENVIRONMENT = (
    *("GT4PY_", "GT_INCLUDE_PATH", "GT_CPP_", "OPENMP_", "DACE_"),
    *("CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CUDA_HOME", "CUDA_PATH", "CUDA_HOST_CXX"),
)


class Gt4pyJob(BuildOrder):
    def build(self, folder: Path) -> None:
        trim()
        from stencil_backends.gt4py_bridge.backends.generate import generate

        generate(self, folder)

    def load(self, folder: Path) -> Gt4pyKernel:
        refuse_if_unrunnable(folder)
        record = pickle.loads((folder / RECORD).read_bytes())
        files = {name: (folder / name).read_bytes() for name in record.files}
        return Gt4pyKernel(self.backend, record, GeneratedModule(record, files))


def job_for(definition: Definition, settings: Settings) -> Gt4pyJob:
    backend = settings.backend
    options = {
        name: value
        for name, value in sorted(settings.gt4py_options.items())
        if name in GT4PY_BACKENDS[backend] and name not in _WITHOUT_EFFECT
    }
    # Formatting takes longer than generating, and few people read the result.
    format_source = bool(settings.gt4py_options.get("format_source", settings.keep))
    parts = [definition.digest, backend, options, _pipeline_code(options), format_source]
    parts.append(installed_version("gt4py"))
    architecture = _gpu_architecture(settings) if on_gpu(backend) else None
    if backend in _PYTHON_BACKENDS:
        toolchain, key = None, Key.of(*parts, generator=_GENERATOR)
    else:
        toolchain = Toolchain.find(settings, "CXX")
        key = _compiled_key(toolchain, [*parts, settings.fast_math], backend, architecture)
    try:
        pickled = pickle.dumps(options)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise CompilationError(f"Its options cannot be sent to a worker: {error}.") from error
    return Gt4pyJob(
        definition,
        backend,
        key,
        pickled,
        format_source,
        settings.fast_math,
        toolchain,
        architecture,
    )


def _compiled_key(
    toolchain: Toolchain, parts: list[object], backend: str, architecture: str | None
) -> Key:
    libraries = ["gridtools_cpp", "pybind11", *(["dace"] if backend.startswith("dace") else [])]
    key = toolchain.key(*parts, [installed_version(n) for n in libraries], generator=_GENERATOR)
    names = [name for name in os.environ if name.startswith(_ENVIRONMENT) and name != "DACE_CONFIG"]
    compiler = f"{key.compiler} {digest({name: os.environ[name] for name in sorted(names)})[:8]}"
    # The host's part of a GPU build is compiled for no particular processor.
    target = f"{architecture} ({os.uname().machine})" if architecture else key.target
    return Key(key.content, target, compiler, key.generator)


def _pipeline_code(options: dict[str, Any]) -> list[str]:
    """A digest of each file of the user's that defines the `oir_pipeline` or one of its steps."""
    if (pipeline := options.get("oir_pipeline")) is None:
        return []
    owners = (type(pipeline), *getattr(pipeline, "steps", ()))
    modules = {owner.__module__ for owner in owners if not owner.__module__.startswith("gt4py.")}
    if "__main__" in modules:
        raise CompilationError(
            "Its 'oir_pipeline' uses code from the main script, which workers never import. "
            "Move that code into a module."
        )
    files = (getattr(sys.modules.get(module), "__file__", None) for module in sorted(modules))
    return [digest(Path(file).read_bytes()) for file in files if file]


def _gpu_architecture(settings: Settings) -> str:
    if named := settings.gpu_target or os.environ.get("CUDA_ARCH"):
        return f"sm_{named}" if named.isdigit() else named
    from stencil_backends.gpu.targets import current_architecture

    return current_architecture(settings.backend)
