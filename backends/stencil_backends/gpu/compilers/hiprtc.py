"""Compile CUDA for AMD's GPUs with hipRTC, which needs neither a GPU nor a driver."""

import ctypes
import functools
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from stencil_backends.contract.errors import CompilationError
from stencil_backends.gpu.compilers import Compiled
from stencil_backends.gpu.limits import Resources

ABSENCE = (
    "Install ROCm, or conda-forge's hip-runtime-amd, and name its folder in ROCM_PATH unless that "
    "is /opt/rocm or the active conda environment."
)
_ALWAYS = ("-O3", "-fno-gpu-flush-denormals-to-zero", "-Rpass-analysis=kernel-resource-usage")
_EXACT = ("-ffp-contract=off", "-fhip-fp32-correctly-rounded-divide-sqrt")
_FAST_MATH = ("-ffp-contract=fast", "-fno-hip-fp32-correctly-rounded-divide-sqrt")
_REPORT = re.compile(
    r"Function Name: (stage\d+).*? VGPRs: (\d+).*?ScratchSize \[bytes/lane\]: (\d+)", re.DOTALL
)


def library() -> Path | None:
    """Its real name has its version."""
    homes = (os.environ.get("ROCM_PATH"), os.environ.get("CONDA_PREFIX"), "/opt/rocm")
    paths = (Path(home, "lib", "libhiprtc.so") for home in homes if home)
    return next((path.resolve() for path in paths if path.exists()), None)


@dataclass(frozen=True)
class Hiprtc:
    target: str
    language: Literal["cuda"] = "cuda"
    rounds_singles: bool = True

    def identity(self) -> str:
        return path.name if (path := library()) else ""

    def compile(
        self, sources: Mapping[str, str], fast_math: bool, options: Sequence[str]
    ) -> Compiled:
        if (path := library()) is None:
            raise CompilationError(
                f"The target '{self.target}' needs hipRTC, which was not found. {ABSENCE}"
            )
        (name, source), *headers = sources.items()
        flags = [f"--offload-arch={self.target}", *_ALWAYS]
        flags += [*(_FAST_MATH if fast_math else _EXACT), *options]
        hiprtc, program = _load(path), ctypes.c_void_p()
        names, texts = (_strings([header[n] for header in headers]) for n in (0, 1))
        main = source.encode(), name.encode()
        hiprtc.hiprtcCreateProgram(ctypes.byref(program), *main, len(headers), texts, names)
        try:
            status = hiprtc.hiprtcCompileProgram(program, len(flags), _strings(flags))
            messages = _fetch(program, hiprtc.hiprtcGetProgramLogSize, hiprtc.hiprtcGetProgramLog)
            log = f"$ hiprtc {name} {shlex.join(flags)}\n"
            log += messages.replace(b"\0", b"").decode(errors="replace")
            if status:
                raise CompilationError(f"hipRTC failed with status {status}.\n{log}".rstrip())
            binary = _fetch(program, hiprtc.hiprtcGetCodeSize, hiprtc.hiprtcGetCode)
        finally:
            hiprtc.hiprtcDestroyProgram(ctypes.byref(program))
        reports = _REPORT.findall(log)
        return Compiled(binary, {f: Resources(int(n), int(spilt)) for f, n, spilt in reports}, log)


_load = functools.cache(ctypes.CDLL)


def _strings(texts: Sequence[str]) -> Any:
    return (ctypes.c_char_p * len(texts))(*(text.encode() for text in texts))


def _fetch(program: Any, size_of: Any, content: Any) -> bytes:
    size_of(program, ctypes.byref(size := ctypes.c_size_t()))
    content(program, buffer := ctypes.create_string_buffer(size.value + 1))
    return buffer.raw[: size.value]
