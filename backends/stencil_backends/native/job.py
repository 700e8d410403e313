"""What a worker builds for a native backend: one variant of one stencil."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeVar

from stencil_backends.build.job import Key
from stencil_backends.contract.definition import Definition
from stencil_backends.contract.interface import Interface
from stencil_backends.contract.kernel import Source
from stencil_backends.native.variant import Variant

if TYPE_CHECKING:
    from stencil_backends.contract import ir

Details = TypeVar("Details")


@dataclass(frozen=True)
class Manifest(Generic[Details]):
    """What a caller must know to run one variant. Stored with the cache entry."""

    interface: Interface
    details: Details
    """What the device's runtime needs to share out the work."""
    faults: tuple[str, ...]
    """For each of the kernel's non-zero results, the variable to which a write was dropped."""
    sources: Mapping[str, str]

    def dropped_write(self, fault: int) -> IndexError:
        return IndexError(
            f"Stencil '{self.interface.name}' computed an index that lies outside "
            f"'{self.faults[fault - 1]}'. That write was dropped; all others were made."
        )


class Generator(Protocol):
    """Makes machine code for one kind of processor. It is frozen, and is sent to workers."""

    def key(self, *parts: object) -> Key:
        """The key for what it makes of `parts`."""

    def build(self, stencil: "ir.Stencil", variant: Variant, folder: Path) -> Manifest[Any]:
        """In a worker: write the sources and the machine code into `folder`."""

    def load(self, folder: Path) -> Any:
        """In the program: the machine code."""


class Built(NamedTuple):
    """What a `StencilJob` leaves in the cache, read."""

    manifest: Manifest[Any]
    code: Any
    stencil: bytes
    """The typed IR, which few programs need to unpack."""


@dataclass(frozen=True)
class StencilJob:
    source: Source
    variant: Variant
    generator: Generator

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def key(self) -> Key:
        return self.generator.key(self.source.digest, self.variant)

    def build(self, folder: Path) -> None:
        from stencil_backends.contract import stored

        if isinstance(self.source, stored.StoredStencil):
            stencil = stored.unpack(self.source.data)
        else:
            from stencil_backends import frontend

            assert isinstance(self.source, Definition)
            stencil = frontend.parse(self.source)
        manifest = self.generator.build(stencil, self.variant, folder)
        (folder / "manifest.pickle").write_bytes(pickle.dumps((manifest, stored.pack(stencil))))

    def load(self, folder: Path) -> Built:
        manifest, stencil = pickle.loads((folder / "manifest.pickle").read_bytes())
        return Built(manifest, self.generator.load(folder), stencil)
