"""All that gt4py is told in order to build a definition."""

from dataclasses import dataclass, field

from stencil_backends.build.job import Key
from stencil_backends.build.toolchain import Toolchain
from stencil_backends.contract.definition import Definition


@dataclass(frozen=True)
class BuildOrder:
    definition: Definition
    backend: str
    key: Key
    options: bytes = field(repr=False)
    """The backend's options, pickled at decoration, since they may be objects that change."""
    format_source: bool
    fast_math: bool
    toolchain: Toolchain | None
    """`None` on the backends that generate Python."""
    gpu_architecture: str | None

    @property
    def name(self) -> str:
        return self.definition.name
