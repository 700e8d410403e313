"""Calls under observation: `build_config.exec_info` and `build_config.debug_stencil_calls`."""

import logging
import time
import zlib
from collections.abc import MutableMapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stencil_backends.config.configuration import build_config
from stencil_backends.contract.arrays import device_of, on_device
from stencil_dsl._calls.call import CheckedCall
from stencil_dsl._fields.field import Field
from stencil_dsl._watching import counters, is_watched, spent, wait_for
from stencil_indices import ProductSet

_log = logging.getLogger("stencil_dsl")


def run_watched(call: CheckedCall, place: str = "") -> None:
    """`place` says where in a program's run the call stands."""
    if not is_watched():
        call.run()
        return
    info, debugging = build_config.exec_info, build_config.debug_stencil_calls
    entered = time.perf_counter()
    if debugging:
        _describe("Entering", call)
    wait_for(device := device_of(call.arrays[0]) if call.operands else None)
    started, before = time.perf_counter(), spent.seconds
    call.run(counted=info is not None)
    wait_for(device)
    ended = time.perf_counter()
    if debugging:
        _describe("Leaving", call)
        _report_non_finite(call, place)
    if info is not None:
        _count(info, call, entered, started, ended, spent.seconds - before)


def _count(
    info: MutableMapping[str, Any],
    call: CheckedCall,
    entered: float,
    started: float,
    ended: float,
    aside: float,
) -> None:
    """The keys are gt4py's, as with its "__aggregate_data", and "total_bytes".

    The time `aside` has been counted as refreshes and exchanges.
    """
    left = time.perf_counter()
    moments = {"call_start_time": entered, "call_end_time": left}
    times = {"call_time": left - entered - aside, "run_time": ended - started - aside}
    sums = {f"total_{name}": seconds for name, seconds in times.items()}
    sums |= {"ncalls": 1, "total_bytes": call.binding.plan.traffic}
    with counters:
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


def _report_non_finite(call: CheckedCall, place: str) -> None:
    names = [use.name for use in call.binding.plan.kernel.interface.used_fields]
    operands = dict(zip(names, zip(call.operands, _host_arrays(call), strict=True), strict=True))
    for access in call.binding.plan.accesses:
        if not access.writes:
            continue
        pairs = zip(access.spans, access.place.space.stored.spans, strict=True)
        written = ProductSet.from_spans(span or whole for span, whole in pairs)
        operand, array = operands[access.name]
        name = getattr(operand.field, "name", None)
        target = f"'{access.name}'" + f" (Field {name!r})" * (name is not None)
        values = array[access.place.layout.index(written)]
        if _report(f"Stencil '{call.stencil}'", target, values, written.start, place):
            return


def check_finite(culprit: str, field: Field, place: str) -> None:
    """After something other than a stencil has written all of its own points."""
    own = field._layout.index_space.owned.bounds
    with field._reading() as array:
        values = on_device(array[field._layout.index(own)], None)
    _report(culprit, field._title, values, own.start, place)


def _report(
    culprit: str, target: str, values: NDArray[Any], start: Sequence[int], place: str
) -> bool:
    """`values` lie over a box with this `start`. Returns whether there was one."""
    if len(found := np.argwhere(~np.isfinite(values))):
        point = tuple((found[0, : len(start)] + start).tolist())
        _emit(
            logging.WARNING,
            f"{culprit} wrote the non-finite value {values[tuple(found[0])]} to {target} at the "
            f"point {point}, the first of {len(found)}.{place}",
        )
    return bool(len(found))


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
