"""Compile CUDA with NVRTC, which needs neither a GPU nor a driver."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from stencil_backends.build.job import installed_version
from stencil_backends.contract.errors import CompilationError
from stencil_backends.gpu.compilers import Compiled
from stencil_backends.gpu.limits import Resources

_DISTRIBUTIONS = ("nvidia_cuda_nvrtc", "nvidia_cuda_nvrtc_cu12", "cuda_bindings")
_EXACT = ("--fmad=false",)
_FAST_MATH = ("--fmad=true", "--prec-div=false", "--prec-sqrt=false")
_CACHES_SINCE = (12, 9)
"""A hit in its own cache leaves out the report of registers."""
_REPORT = re.compile(
    r"Function properties for (stage\d+)\n.*?(\d+) bytes spill stores"
    r".*?Used (\d+) registers",
    re.DOTALL,
)


@dataclass(frozen=True)
class Nvrtc:
    target: str
    language: Literal["cuda"] = "cuda"
    rounds_singles: bool = True

    def identity(self) -> str:
        return " ".join(f"{name} {v}" for name in _DISTRIBUTIONS if (v := installed_version(name)))

    def compile(
        self, sources: Mapping[str, str], fast_math: bool, options: Sequence[str]
    ) -> Compiled:
        nvrtc, headers = _load(), dict(sources)
        source = headers.pop(name := next(iter(sources)))
        flags = [f"--gpu-architecture={self.target}", "--ptxas-options=--verbose"]
        flags += ["--no-cache"] * (nvrtc.nvrtcVersion()[1:] >= _CACHES_SINCE)
        flags += [*(_FAST_MATH if fast_math else _EXACT), *options]
        texts, names = ([each.encode() for each in part] for part in (headers.values(), headers))
        created = nvrtc.nvrtcCreateProgram(source.encode(), name.encode(), len(names), texts, names)
        program = _checked(created)
        try:
            (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [f.encode() for f in flags])
            messages = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            log = f"$ nvrtc {name} {shlex.join(flags)}\n"
            log += messages.replace(b"\0", b"").decode(errors="replace")
            if status:
                raise CompilationError(f"NVRTC failed with {status.name}.\n{log}".rstrip())
            cubin = _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        finally:
            nvrtc.nvrtcDestroyProgram(program)
        reports = _REPORT.findall(log)
        return Compiled(cubin, {f: Resources(int(n), int(spilt)) for f, spilt, n in reports}, log)


def _load() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise CompilationError(
            "The backend 'native:gpu' compiles with NVRTC, which is not installed. Install "
            "stencil-dsl[cuda12] or stencil-dsl[cuda13]."
        ) from error
    return nvrtc


def _checked(result: tuple[Any, ...]) -> Any:
    status, value = result
    if status:
        raise CompilationError(f"NVRTC failed with {status.name}.")
    return value


def _fetch(program: Any, size: Any, content: Any) -> bytes:
    buffer = bytearray(_checked(size(program)))
    _checked((*content(program, buffer), None))
    return bytes(buffer)
