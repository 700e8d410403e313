"""What turns the generated text into a device's code. Each runs in a worker."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from stencil_backends.gpu.limits import Resources


class Compiled(NamedTuple):
    binary: bytes
    resources: dict[str, Resources]
    """By kernel."""
    log: str


class Compiler(Protocol):
    """It is frozen, and its `repr` says all that affects its code."""

    @property
    def target(self) -> str: ...

    @property
    def language(self) -> Literal["cuda", "opencl"]: ...

    @property
    def rounds_singles(self) -> bool:
        """Whether it can round the quotients and roots of `float32` correctly."""

    def identity(self) -> str:
        """Changes when the compiler does. Found without loading it."""

    def compile(
        self, sources: Mapping[str, str], fast_math: bool, options: Sequence[str]
    ) -> Compiled:
        """The first of `sources`, which may include the others."""
