"""Which devices a backend's arrays go to."""

import importlib
from collections.abc import Hashable
from typing import Protocol

from stencil_backends.devices.device import Device, DeviceKind, Place


class Fleet(Hashable, Protocol):
    """This machine's devices of one kind. The modules `gpu` and `opencl` are such."""

    def lack(self) -> str | None: ...

    def count(self) -> int: ...

    def numbered(self, number: int) -> Device: ...

    def current(self) -> Device: ...

    def take_turn(self, rank: int) -> None: ...


def kind_for(backend: str) -> DeviceKind:
    return "gpu" if ":gpu" in backend else "opencl" if backend == "native:opencl" else "cpu"


def kind_of(place: Place | None) -> DeviceKind:
    return "cpu" if place is None else place.kind


def native_backend(place: Place | None) -> str:
    return f"native:{kind_of(place)}"


def name_of(place: Place | None) -> str:
    return "the host" if place is None else str(place)


def fleet_for(backend: str) -> Fleet | None:
    """`None` for the host."""
    if (kind := kind_for(backend)) == "cpu":
        return None
    fleet: Fleet = importlib.import_module(f"stencil_backends.devices.{kind}")
    return fleet
