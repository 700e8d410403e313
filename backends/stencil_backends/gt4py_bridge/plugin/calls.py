"""From the arguments of a gt4py call to a step of one op.

Every call is checked. What a check found is remembered under everything that it looked at, so a
call like an earlier one only has to describe its arrays.
"""

import copy
import operator
from collections.abc import Callable, Hashable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gt4py.cartesian.stencil_object import ArgsInfo, StencilObject
from gt4py.storage.cartesian.utils import get_origin

from stencil_backends.config.settings import Settings
from stencil_backends.contract.arrays import address
from stencil_backends.contract.autograd import is_tensor, note_write
from stencil_backends.contract.geometry import Box, Triple
from stencil_backends.contract.interface import FieldUse, Interface
from stencil_backends.contract.kernel import Array, Kernel
from stencil_backends.contract.memo import Memo
from stencil_backends.contract.scalars import converter
from stencil_backends.contract.storage import on_gpu
from stencil_backends.cpu.backend import start_runtime
from stencil_backends.cpu.runtime.arrays import Describe, describer
from stencil_backends.devices.device import DeviceKind
from stencil_backends.gt4py_bridge.plugin import checks
from stencil_backends.steps.binding import bind_call
from stencil_backends.steps.ops import Compute
from stencil_backends.steps.runs import Run

ExecInfo: TypeAlias = MutableMapping[str, Any] | None

_REMEMBERED = 256
"""Placements per stencil, and runs per placement, after which all are forgotten."""


@dataclass(frozen=True)
class _Origins:
    """A checked call, for arrays at any address."""

    domain: Triple
    origin: dict[str, tuple[int, ...]]
    boxes: tuple[Box, ...]
    runs: Memo[Run] = field(default_factory=lambda: Memo(_REMEMBERED))
    """By the arrays' addresses."""


class Code(NamedTuple):
    interface: Interface
    kernel: Callable[[], Kernel]
    """It may have to wait for the build."""


class _Repeat(NamedTuple):
    """The latest call with some NumPy arrays and domain."""

    origin: Any
    placement: _Origins
    run: Run
    dtypes: list[np.dtype[Any]]
    """Its key has their addresses, which must not pass to others."""


class OriginCaller:
    def __init__(self, owner: StencilObject, code: Code, settings: Settings) -> None:
        self._stencil = stencil = owner.options["name"]
        self._interface, self._kernel, self._settings = code.interface, code.kernel, settings
        self._on_host = not on_gpu(settings.backend)
        self._device: DeviceKind = "cpu" if self._on_host else "gpu"
        self._field_info = owner.field_info
        self._domain_info = owner.domain_info
        self._synchronise = not self._on_host and settings.gt4py_options.get("device_sync", True)
        self._uses = code.interface.used_fields
        names = [use.name for use in self._uses]
        written = (code.interface.as_written or code.interface).used_fields
        self._dropped = tuple(use for use in written if use.name not in names)
        """Those that only dropped code uses. As in gt4py, they still limit an inferred domain."""
        self._values: Callable[[Mapping[str, Any]], tuple[Any, ...]] = (
            operator.itemgetter(*names)
            if len(names) > 1
            else lambda given: tuple([given[name] for name in names])
        )
        self._scalars = [
            (use.name, converter(use.dtype, f"Argument '{use.name}' of stencil '{stencil}'"))
            for use in code.interface.used_scalars
        ]
        self._describe: Describe = lambda values, count: b""
        self._placements: Memo[Any] = Memo(2 * _REMEMBERED)
        """And, under keys of their own, the repeats."""
        type(owner)._domain_origin_cache = self._placements  # for gt4py's `clean_call_args_cache`

    def __call__(
        self, given: Mapping[str, Any], domain: Any, origin: Any, advise: bool, exec_info: ExecInfo
    ) -> None:
        """`advise` adds what gt4py's `validate_args` adds to our own checks."""
        if domain is None and self._dropped:
            domain = self._largest_domain(given, origin)
        arrays = values = self._values(given)
        scalars = tuple([convert(given[name]) for name, convert in self._scalars])
        key = self._describe(values, len(values)), _hashable(domain), advise
        repeat = self._placements.get(key)
        if repeat is not None and _is_same(origin, repeat.origin):
            _, placement, run, _ = repeat
        else:
            arrays, own_origins = self._arrays(values)
            placement, run = self._bound(arrays, own_origins, domain, origin, advise)
            if own_origins:  # some argument is no plain array
                self._note_writes(given)
            elif key[0] and _is_settled(origin):
                dtypes = [array.dtype for array in arrays]
                self._placements.put(key, _Repeat(copy.copy(origin), placement, run, dtypes))
        if exec_info is not None:
            exec_info.update(domain=placement.domain, origin=dict(placement.origin))
            if not self._on_host and arrays:
                arrays[0].device.synchronize()
            exec_info["run_start_time"] = perf_counter()
        run(arrays, scalars)
        if arrays and (self._synchronise or (exec_info is not None and not self._on_host)):
            arrays[0].device.synchronize()
        if exec_info is not None:
            exec_info["run_end_time"] = perf_counter()

    def _bound(
        self,
        arrays: tuple[Array, ...],
        own_origins: tuple[Any, ...],
        domain: Any,
        origin: Any,
        advise: bool,
    ) -> tuple[_Origins, Run]:
        layouts = [
            (a.shape, a.strides, a.dtype, a.flags.num if self._on_host else a.device.id)
            for a in arrays
        ]
        key = (_hashable(domain), _hashable(origin), advise, own_origins, *layouts)
        placement = self._placements.get(key)
        if placement is None:
            placement = self._placements.put(
                key, self._place(arrays, own_origins, domain, origin, advise)
            )
        addresses = tuple(map(address, arrays))
        run = placement.runs.get(addresses)
        if run is None:
            slots, numbers = tuple(range(len(arrays))), tuple(range(len(self._scalars)))
            compute = Compute(0, self._kernel(), slots, numbers, placement.boxes)
            run = placement.runs.put(addresses, bind_call([compute], arrays))
            if self._on_host:
                self._describe = describer(start_runtime(self._settings).result().library)
        return placement, run

    def _arrays(self, values: tuple[Any, ...]) -> tuple[tuple[Array, ...], tuple[Any, ...]]:
        """The used fields' arrays, and the origins that came with them if any did."""
        if self._on_host and set(map(type, values)) == {np.ndarray}:
            return values, ()
        arrays = (
            checks.as_array(self._stencil, use, value, self._device)
            for use, value in zip(self._uses, values, strict=True)
        )
        return tuple(arrays), tuple(map(get_origin, values))

    def _note_writes(self, given: Mapping[str, Any]) -> None:
        for use in self._uses:
            buffer = getattr(given[use.name], "ndarray", given[use.name])
            if use.written and is_tensor(buffer):
                note_write(buffer)

    def _place(
        self,
        arrays: tuple[Array, ...],
        own_origins: tuple[Any, ...],
        domain: Any,
        origin: Any,
        advise: bool,
    ) -> _Origins:
        infos, origins = self._normalised(self._uses, arrays, own_origins, origin)
        starts = tuple((use.name, self._start(use, origins[use.name])) for use in self._uses)
        if domain is None:
            domain = self._max_domain(infos, origins)
        box = Box(checks.check_domain(self._stencil, domain, may_be_empty=not advise), starts)
        if 0 in box.domain:
            return _Origins(box.domain, origins, ())
        if box.domain[2] < self._interface.min_levels:
            raise ValueError(
                f"Stencil '{self._stencil}' has intervals that need {self._interface.min_levels} "
                f"levels, but its domain has {box.domain[2]}."
            )
        touched = self._interface.touched(box)
        for use, array, (_, start) in zip(self._uses, arrays, starts, strict=True):
            checks.check_bounds(self._stencil, use, array, start, box.domain, touched[use.name])
            if advise:
                checks.advise_on_layout(use, array)
        return _Origins(box.domain, origins, (box,))

    def _normalised(
        self,
        uses: Sequence[FieldUse],
        arrays: Sequence[Array],
        own_origins: Sequence[Any],
        origin: Any,
    ) -> tuple[dict[str, ArgsInfo | None], dict[str, tuple[int, ...]]]:
        """The arrays and their origins, as gt4py has them."""
        infos: dict[str, ArgsInfo | None] = dict.fromkeys(self._field_info)
        for at, (use, array) in enumerate(zip(uses, arrays, strict=True)):
            checks.check_array(self._stencil, use, array)
            own = own_origins[at] if own_origins else None
            infos[use.name] = ArgsInfo(self._device, array, origin=own)
        try:
            return infos, StencilObject._normalize_origins(infos, self._field_info, origin)
        except (AssertionError, TypeError, ValueError) as error:
            raise ValueError(f"Stencil '{self._stencil}' got origin={origin!r}. {error}") from error

    def _max_domain(self, infos: Mapping[str, ArgsInfo | None], origins: Mapping[str, Any]) -> Any:
        fields = {name: each for name, each in self._field_info.items() if infos[name]}
        return StencilObject._get_max_domain(infos, self._domain_info, fields, origins)

    def _largest_domain(self, given: Mapping[str, Any], origin: Any) -> Triple:
        uses = [*self._uses, *(use for use in self._dropped if given[use.name] is not None)]
        arrays = [checks.as_array(self._stencil, u, given[u.name], self._device) for u in uses]
        own = [get_origin(given[use.name]) for use in uses]
        ni, nj, nk = self._max_domain(*self._normalised(uses, arrays, own, origin))
        return ni, nj, nk

    def _start(self, use: FieldUse, origin: tuple[int, ...]) -> Triple:
        spatial = len(use.axes)
        try:
            at = dict(zip(use.axes, map(operator.index, origin[:spatial]), strict=True))
        except (TypeError, ValueError):
            at = {}
        if len(at) != spatial or any(origin[spatial:]):
            raise ValueError(
                f"Stencil '{self._stencil}' got the origin {origin!r} for '{use.name}'. Give an "
                f"integer for each of its axes, {use.axes}, and 0 for any data dimension."
            )
        return at.get("I", 0), at.get("J", 0), at.get("K", 0)


def _is_settled(origin: Any) -> bool:
    """Whether a shallow copy keeps its value."""
    parts = origin.values() if type(origin) is dict else (origin,)
    return set(map(type, parts)) <= {tuple, type(None)}


def _is_same(origin: Any, other: Any) -> bool:
    try:
        return (origin == other) is True
    except ValueError:  # it holds arrays
        return False


def _hashable(position: Any) -> Hashable:
    """A domain or an origin, in any form that gt4py takes."""
    if position is None or type(position) is tuple:
        return position
    if isinstance(position, dict):
        return dict, *position, *map(_hashable, position.values())
    return tuple(position) if np.iterable(position) else repr(position)
