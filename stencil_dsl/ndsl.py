"""The native backends in NDSL, the layer of NOAA and NASA over gt4py.

NDSL has no way to add a backend, so `register` extends two of its private tables.
"""

import importlib
import importlib.metadata
import inspect
import re
import zlib
from typing import Any

from stencil_backends.gt4py_bridge.plugin import register_gt4py_backends

__all__ = ["register"]

_NAMES = {"st:native:cpu:KJI": "native:cpu", "st:native:gpu:KJI": "native:gpu"}
_KNOWN_VERSION = re.compile(r"2026\.0?4(\.0+)?|.*\+g3bd3824.*")
_KNOWN_TABLES = 0x343B4C26
"""The checksum of that version's `ndsl/config/backend.py`."""


def register() -> None:
    """Make NDSL take `Backend("st:native:cpu:KJI")` and its GPU twin, with background builds."""
    tables: Any = importlib.import_module("ndsl.config.backend")  # it must come before gt4py
    _check_version(tables)
    register_gt4py_backends(background=True)
    tables._NDSL_TO_GT4PY_BACKEND_NAMING.update(_NAMES)
    frameworks = tables.BackendFramework
    if "NATIVE" not in frameworks.__members__:
        member = object.__new__(frameworks)
        member._name_, member._value_ = "NATIVE", "native"
        type.__setattr__(frameworks, "NATIVE", member)
        frameworks._member_map_["NATIVE"] = frameworks._value2member_map_["native"] = member


def _check_version(tables: Any) -> None:
    try:
        version = importlib.metadata.version("ndsl")
        is_known = bool(_KNOWN_VERSION.fullmatch(version))
    except importlib.metadata.PackageNotFoundError:  # a checkout on the path
        version = f"the one in {tables.__file__}"
        is_known = zlib.crc32(inspect.getsource(tables).encode()) == _KNOWN_TABLES
    if not is_known:
        raise RuntimeError(
            f"stencil-dsl can register with NDSL 2026.04 (commit 3bd3824), but not with {version}, "
            "whose private tables may differ. Install that release."
        )
