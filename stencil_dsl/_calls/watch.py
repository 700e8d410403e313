"""Calls under observation: `build_config.exec_info` and `build_config.debug_stencil_calls`."""

import logging
import threading
import time
import zlib
from collections.abc import MutableMapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stencil_backends.config import configuration
from stencil_backends.config.configuration import build_config
from stencil_dsl._calls.call import CheckedCall
from stencil_dsl._interop.values import on_device
from stencil_indices import ProductSet

_log = logging.getLogger("stencil_dsl")
_counters = threading.Lock()


def is_watched() -> bool:
    return configuration.calls_may_be_watched and (
        build_config.exec_info is not None or build_config.debug_stencil_calls
    )


def run_watched(call: CheckedCall) -> None:
    if not is_watched():
        call.run()
        return
    info, debugging = build_config.exec_info, build_config.debug_stencil_calls
    entered = time.perf_counter()
    if debugging:
        _describe("Entering", call)
    started = time.perf_counter()
    _wait_for_device(call)
    call.run()
    _wait_for_device(call)
    ended = time.perf_counter()
    if debugging:
        _describe("Leaving", call)
        _report_non_finite(call)
    if info is not None:
        _count(info, call, entered, started, ended)


def _wait_for_device(call: CheckedCall) -> None:
    if call.binding.plan.kernel.device == "gpu" and call.operands:
        import cupy

        with call.arrays[0].device:
            cupy.cuda.get_current_stream().synchronize()


def _count(
    info: MutableMapping[str, Any], call: CheckedCall, entered: float, started: float, ended: float
) -> None:
    """The keys are gt4py's, as with its "__aggregate_data", and "total_bytes"."""
    left = time.perf_counter()
    moments = {"call_start_time": entered, "call_end_time": left}
    times = {"call_time": left - entered, "run_time": ended - started}
    sums = {f"total_{name}": seconds for name, seconds in times.items()}
    sums |= {"ncalls": 1, "total_bytes": call.binding.plan.traffic}
    with _counters:
        info.update(moments, run_start_time=started, run_end_time=ended)
        own = info.setdefault(call.stencil, {})
        own.update(moments | times | {name: own.get(name, 0) + n for name, n in sums.items()})


def _describe(event: str, call: CheckedCall) -> None:
    interface = call.binding.plan.kernel.interface
    arguments = [
        f"{use.name}=crc32:{zlib.crc32(np.ascontiguousarray(values).data):08x}"
        for use, values in zip(interface.used_fields, _host_arrays(call), strict=True)
    ]
    pairs = zip(interface.used_scalars, call.scalars(), strict=True)
    arguments += [f"{scalar.name}={value!r}" for scalar, value in pairs]
    where = call.binding.plan.domain
    _emit(logging.INFO, f"{event} stencil '{call.stencil}' on {where}: {', '.join(arguments)}")


def _report_non_finite(call: CheckedCall) -> None:
    names = [use.name for use in call.binding.plan.kernel.interface.used_fields]
    arrays = dict(zip(names, _host_arrays(call), strict=True))
    for access in call.binding.plan.accesses:
        if not access.writes:
            continue
        pairs = zip(access.spans, access.place.space.stored.spans, strict=True)
        written = ProductSet.from_spans(span or whole for span, whole in pairs)
        values = arrays[access.name][access.place.layout.index(written)]
        if len(found := np.argwhere(~np.isfinite(values))):
            point = tuple((found[0, : written.ndim] + written.start).tolist())
            _emit(
                logging.WARNING,
                f"Stencil '{call.stencil}' wrote the non-finite value {values[tuple(found[0])]} to "
                f"'{access.name}' at the point {point}, the first of {len(found)}.",
            )
            return


def _host_arrays(call: CheckedCall) -> list[NDArray[Any]]:
    arrays = []
    for operand in call.operands:
        with operand.view.borrowed(written=False) as array:
            arrays.append(on_device(array, None))
    return arrays


def _emit(level: int, message: str) -> None:
    """The setting itself asks for these messages, so they do not also need logging to be set up."""
    record = _log.makeRecord(_log.name, level, __file__, 0, message, (), None)
    if _log.hasHandlers() or logging.lastResort is None:
        _log.handle(record)
    else:
        logging.lastResort.handle(record)
