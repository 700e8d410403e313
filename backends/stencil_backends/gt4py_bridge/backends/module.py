"""The Python module that gt4py generated for a stencil, and importing it from memory."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stencil_backends.build.loading import private_copy
from stencil_backends.contract.errors import CompilationError
from stencil_backends.contract.future import STATE
from stencil_backends.contract.interface import Interface
from stencil_backends.gt4py_bridge.imports import import_gt4py

RECORD = "record.pickle"


@dataclass(frozen=True)
class ModuleRecord:
    interface: Interface
    stencil: bytes
    """The typed IR, packed."""
    arguments: Mapping[str, str]
    """gt4py's name for each parameter, by the user's."""
    files: tuple[str, ...]
    """The module, then what it loads."""
    class_name: str
    version: str
    source: str
    """The flat GTScript that gt4py was given."""
    generated: Mapping[str, str]
    """The Python or C++ that computes the stencil, by file name."""
    gpu_architecture: str | None


class GeneratedModule:
    """Imported at its first use, in that thread: it needs gt4py, which takes seconds to import."""

    def __init__(self, record: ModuleRecord, files: Mapping[str, bytes]) -> None:
        self._record = record
        self._files = files
        self._stencil_object: Any = None
        self._sdfg_folder: Any = None

    def stencil_object(self) -> Any:
        if self._stencil_object is None:
            import_gt4py()
            with STATE:
                if self._stencil_object is None:
                    self._stencil_object = self._import()
        return self._stencil_object

    def provide_sdfg(self) -> None:
        """Give DaCe's `StencilObject` the file that it reads, and writes beside, in `freeze`."""
        import tempfile

        stencil_class = type(self.stencil_object())
        with STATE:
            for name, data in self._files.items():
                if name.endswith(".sdfgz") and self._sdfg_folder is None:
                    self._sdfg_folder = tempfile.TemporaryDirectory(prefix="stencil-dsl-")
                    stencil_class.SDFG_PATH = os.path.join(self._sdfg_folder.name, name)
                    Path(stencil_class.SDFG_PATH).write_bytes(data)

    def _import(self) -> Any:
        import tempfile

        from gt4py.cartesian.utils import make_module_from_file

        record = self._record
        try:
            with contextlib.ExitStack() as stack:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                for name, data in self._files.items():
                    if name.endswith(".so"):  # temporary folders often forbid execution
                        (folder / name).symlink_to(stack.enter_context(private_copy(data)))
                    else:
                        (folder / name).write_bytes(data)
                module = make_module_from_file(record.class_name, folder / record.files[0])
        except (ImportError, OSError, SyntaxError) as error:
            message = f"Stencil '{record.interface.name}' was built, but cannot be loaded: {error}"
            raise CompilationError(message) from error
        stencil_class = getattr(module, record.class_name)
        stencil_class._gt_id_ = record.version
        stencil_class.definition_func = record.source
        return stencil_class()
