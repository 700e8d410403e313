"""In a worker: have gt4py build a definition, and keep what is needed to run it."""

import dataclasses
import importlib
import os
import pickle
import re
import shlex
import shutil
import traceback
from pathlib import Path
from typing import Any

from stencil_backends import frontend
from stencil_backends.build.compilers import strict_flags
from stencil_backends.compiler import analyse
from stencil_backends.contract.digests import digest
from stencil_backends.contract.errors import CompilationError, Site, SourceError
from stencil_backends.contract.stored import pack
from stencil_backends.gt4py_bridge.backends.gtscript import GTScript, write_gtscript
from stencil_backends.gt4py_bridge.backends.module import RECORD, ModuleRecord
from stencil_backends.gt4py_bridge.backends.order import BuildOrder
from stencil_backends.gt4py_bridge.backends.widen import widen
from stencil_backends.gt4py_bridge.imports import import_dace_backends, import_gt4py


def generate(job: BuildOrder, folder: Path) -> None:
    # Our own checks come first, because their errors know the user's lines.
    stencil = frontend.parse(job.definition)
    interface = analyse(stencil)
    flat = write_gtscript(job.definition)
    (folder / "definition.py").write_text(flat.source, encoding="utf-8")
    import_gt4py()
    if job.backend.startswith("dace"):
        import_dace_backends()
    _configure_compiler(job, folder)
    try:
        builder = _builder(job, flat)
        builder.backend.generate()
    except (OSError, MemoryError):
        raise
    except Exception as error:
        message = (
            f"gt4py's '{job.backend}' backend fails on it with {type(error).__name__}: {error}"
        )
        raise SourceError(message, _culprit(error, flat)) from error
    needed, computation = _outputs(builder.module_path)
    for path in (*needed, *computation):
        shutil.copyfile(path, folder / path.name)
    record = ModuleRecord(
        interface=widen(interface, builder, flat.names),
        stencil=pack(stencil),
        arguments=flat.names,
        files=tuple(path.name for path in needed),
        class_name=builder.class_name,
        version=builder.stencil_id.version,
        source=flat.source,
        generated={path.name: path.read_text(encoding="utf-8") for path in computation},
        gpu_architecture=job.gpu_architecture,
    )
    (folder / RECORD).write_bytes(pickle.dumps(record))


def _culprit(error: Exception, flat: GTScript) -> Site:
    """Many of gt4py's errors know no line. They belong to the innermost node that it was at."""
    nodes = [frame.f_locals.get("node") for frame, _ in traceback.walk_tb(error.__traceback__)]
    for node in reversed(nodes):
        line = getattr(node, "lineno", None) or getattr(getattr(node, "loc", None), "line", None)
        if isinstance(line, int) and 0 < line <= len(flat.sites):
            return flat.sites[line - 1]
    return Site()


def _configure_compiler(job: BuildOrder, folder: Path) -> None:
    """gt4py takes its compiler and flags from the environment, once, when it is imported."""
    from gt4py.cartesian import config

    toolchain = job.toolchain
    if toolchain is None:
        return
    if not toolchain.identity:
        raise CompilationError(toolchain.absence)
    os.environ["CC"] = os.environ["CXX"] = shlex.join(toolchain.command)
    if job.gpu_architecture:
        os.environ["CUDA_ARCH"] = job.gpu_architecture
    importlib.reload(config)
    flags = config.build_settings["extra_compile_args"]
    if job.gpu_architecture:
        nvcc = Path(config.build_settings["cuda_bin_path"], "nvcc")
        if not (nvcc.exists() or nvcc.with_name("hipcc").exists()):
            raise CompilationError(
                f"The backend '{job.backend}' needs {nvcc}, which was not found. Install the CUDA "
                "toolkit and name its folder in CUDA_HOME, or use 'native:gpu', which needs none."
            )
        flags["cuda"] += ["--use_fast_math"] if job.fast_math else []
        flags["cuda"] += toolchain.options
    else:
        toolchain.record_needs(folder)
        # For the compiler only: linking with -ffast-math would flush the program's subnormals.
        exactness = "-ffast-math" if job.fast_math else "-ffp-contract=off"
        # Python's own flags would add -g.
        ours = [toolchain.target_flag, *strict_flags(toolchain), exactness, "-g0"]
        flags["cxx"] = [*ours, *flags["cxx"], *toolchain.options]


def _builder(job: BuildOrder, flat: GTScript) -> Any:
    from gt4py.cartesian.definitions import BuildOptions
    from gt4py.cartesian.stencil_builder import StencilBuilder

    # gt4py caches passes by a fingerprint that misses much, but includes the name.
    stem = re.sub(r"^[\d_]+", "", re.sub(r"\W", "_", job.name, flags=re.ASCII))[:32] or "stencil"
    options = dict(flat.options)
    externals = options.pop("externals", {})
    backend_options = pickle.loads(job.options)
    if job.toolchain is not None:
        backend_options["verbose"] = True  # so that a failure shows its command
    build_options = BuildOptions(
        name=f"{stem}_{digest(dataclasses.astuple(job.key))[:16]}",
        module="stencil_dsl",
        format_source=job.format_source,
        backend_opts=backend_options,
        cache_settings={"root_path": os.getcwd(), "dir_name": "gt4py"},
        **options,
    )
    builder = StencilBuilder(flat.function(), backend=job.backend, options=build_options)
    builder.with_externals(externals)
    # gt4py imports what it has built, which may be for another machine.
    builder.backend._load = lambda: None
    return builder


def _outputs(module: Path) -> tuple[list[Path], list[Path]]:
    """gt4py's module with the files that it loads, and the sources of its computation."""
    beside = sorted(set(module.parent.iterdir()) - {module})
    sources = [*beside, *sorted(module.parent.glob("*_BUILD/*"))]
    return (
        [module, *(path for path in beside if path.suffix in (".py", ".so", ".sdfgz"))],
        [path for path in sources if path.suffix in (".py", ".hpp", ".cpp", ".cu")],
    )
