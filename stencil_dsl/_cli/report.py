"""Tables for people: what each stencil cost, from `exec_info`."""

from collections.abc import Mapping, Sequence
from typing import Any

from stencil_backends.config.configuration import build_config
from stencil_dsl._watching import KINDS


def exec_info_table(exec_info: Mapping[str, Any] | None = None) -> str:
    """A table of each stencil's calls, time, share and effective bandwidth, the slowest first.

    Refreshes, exchanges, reductions and solves have a row each, with its name in brackets.
    The effective bandwidth counts each point that a call must read or write once, however often
    the code touches it, over the time that the kernel ran.

    Args:
        exec_info: What calls have recorded. By default, `build_config.exec_info`.
    """
    if exec_info is None and (exec_info := build_config.exec_info) is None:
        raise ValueError(
            "No calls were recorded. Set build_config.exec_info = {} before calling stencils."
        )
    stencils = {
        name: info
        for name, info in dict(exec_info).items()
        if isinstance(info, Mapping) and "ncalls" in info
    }
    for kind in KINDS:
        if (time := exec_info.get(f"total_{kind}_time")) is not None:
            stencils[f"({kind})"] = {"ncalls": getattr(time, "ncalls", 0), "total_call_time": time}
    total = {
        key: sum(info.get(key, 0) for info in stencils.values())
        for key in ("ncalls", "total_call_time", "total_run_time", "total_bytes")
    }
    ranked = sorted(stencils.items(), key=lambda item: -item[1]["total_call_time"])
    rows = [_row(name, info, total["total_call_time"]) for name, info in (*ranked, ("all", total))]
    return table(("stencil", "calls", "time (s)", "per call (µs)", "share", "GB/s"), rows)


def _row(name: str, info: Mapping[str, Any], whole: float) -> tuple[str, ...]:
    calls, time = info["ncalls"], info["total_call_time"]
    moved, run_time = info.get("total_bytes"), info.get("total_run_time")
    return (
        name,
        f"{calls:,}",
        f"{time:.4f}",
        f"{time / calls * 1e6:,.1f}" if calls else "-",
        f"{time / whole:.1%}" if whole else "-",
        f"{moved / run_time / 1e9:.2f}" if moved and run_time else "-",
    )


def table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    """Aligned columns: first those of text, flush left, then those of numbers."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if column < text_columns else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in (header, *rows)
    )
