"""The runtime's sources, and the structures that they declare."""

from pathlib import Path

from stencil_backends.native.structs import declared

_HERE = Path(__file__).parent
_FILES = (_HERE / "runtime.c", _HERE.with_name("kernel.h"), _HERE / "interrupts.h")

SOURCES = {path.name: path.read_text(encoding="utf-8") for path in _FILES}

sd_move = declared(SOURCES["kernel.h"], "sd_move")
sd_task = declared(SOURCES["runtime.c"], "sd_task")
sd_call = declared(SOURCES["runtime.c"], "sd_call")
sd_chain = declared(SOURCES["runtime.c"], "sd_chain")
