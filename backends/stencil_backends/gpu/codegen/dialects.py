"""Where CUDA and OpenCL C differ, beyond what their preludes hide."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from stencil_backends.gpu.lineup import DeviceKernel


class Declared(NamedTuple):
    """A parameter of a kernel. A pointer's `type` is that of its elements."""

    kind: Literal["word", "scalar", "pointer", "constant", "workspace"]
    type: str
    name: str


class Head(NamedTuple):
    """A kernel's signature, and the statements that give each parameter its name."""

    start: str
    parameters: list[str]
    statements: list[str]


class Cuda:
    file, prelude, binary = "kernel.cu", "prelude.cuh", "kernel.cubin"
    has_symbols = True
    """Whether a constant array is a variable of the module, and not a parameter."""

    def function(self, name: str, dtype: str) -> str:
        return name + "f" * (dtype == "float32")

    def shared(self, element: str) -> str:
        """The type of a pointer into `shared`."""
        return f"{element} *"

    def head(self, kernel: DeviceKernel, parameters: Sequence[Declared], threads: int) -> Head:
        own = [
            f"{type_} {name}" if kind in ("word", "scalar") else f"{type_} *__restrict__ {name}"
            for kind, type_, name in parameters
        ]
        # Unless told that one block per multiprocessor will do, ptxas spills to fit more of them.
        bounds = f"__launch_bounds__({threads}{', 1' * kernel.columns})"
        return Head(
            f'extern "C" __global__ void {bounds} {kernel.name}',
            ["const int64_t *frame", "int64_t cell", *own],
            ["extern __shared__ int64_t shared[];"] * bool(kernel.level_bytes),
        )


class OpenCL:
    """Its parameters are laid out as `OpenCLDriver` passes them."""

    file, prelude, binary = "kernel.cl", "prelude.cl", "kernel.bin"
    has_symbols = False

    def function(self, name: str, dtype: str) -> str:
        return name

    def shared(self, element: str) -> str:
        return f"__local {element} *"

    def head(self, kernel: DeviceKernel, parameters: Sequence[Declared], threads: int) -> Head:
        own = [
            "GLOBAL const int64_t *frame",
            "int64_t cell",
            "GLOBAL const int64_t *restrict words",
        ]
        own, statements = [*own, "GLOBAL char *restrict workspace"], []
        for n, (kind, type_, word) in enumerate(p for p in parameters if p.kind != "scalar"):
            pointer = f"{'__constant' if kind == 'constant' else 'GLOBAL'} {type_} *"
            if kind == "word":
                statements.append(f"const {type_} {word} = words[{n}];")
            elif kind == "workspace":
                statements.append(f"{pointer}const {word} = ({pointer})(workspace + words[{n}]);")
            else:
                own.append(f"{pointer}restrict {word}buffer")
                first = f"OFFSET(words[{n}]) / (int64_t)sizeof({type_})"
                statements.append(f"{pointer}const {word} = {word}buffer + {first};")
        own += [f"{p.type} {p.name}" for p in parameters if p.kind == "scalar"]
        fitted = f"__attribute__((reqd_work_group_size{kernel.block})) " if kernel.block else ""
        return Head(
            f"__kernel {fitted}void {kernel.name}",
            own + ["__local int64_t *shared"] * bool(kernel.level_bytes),
            statements,
        )


Dialect: TypeAlias = Cuda | OpenCL
DIALECTS: dict[str, Dialect] = {"cuda": Cuda(), "opencl": OpenCL()}
