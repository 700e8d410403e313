"""gt4py's `StencilObject`, over one of our kernels."""

import inspect
import numbers
from collections.abc import Callable, Mapping, MutableMapping
from time import perf_counter
from typing import Any, ClassVar

import numpy as np
from gt4py.cartesian.definitions import AccessKind, DomainInfo, FieldInfo, ParameterInfo
from gt4py.cartesian.gtc.definitions import Boundary
from gt4py.cartesian.stencil_object import FrozenStencil, StencilObject

from stencil_backends.config.settings import Settings
from stencil_backends.contract.definition import REQUIRED, Definition
from stencil_backends.contract.geometry import Box
from stencil_backends.contract.interface import Interface
from stencil_backends.gt4py_bridge.plugin.calls import Code, ExecInfo, OriginCaller

KEYWORDS = {"domain": None, "origin": None, "validate_args": True, "exec_info": None}
"""What a call takes besides the stencil's own arguments."""

_LARGE = 10_000
"""The size of a box whose ends are apart, but which regions at ±32767 do not reach."""


def stencil_class(
    function: Callable[..., Any],
    definition: Definition,
    code: Code,
    settings: Settings,
    options: Mapping[str, Any],
) -> type:
    """As in gt4py, each stencil has a class of its own, with one instance."""
    version = definition.digest[:10]
    name = f"{definition.name}__{settings.backend.replace(':', '_')}_{version}"
    seen = code.interface.as_written or code.interface
    attributes = {
        "__doc__": function.__doc__,
        "__module__": options["module"],
        "_gt_id_": version,
        "_signature": _Signature(definition),
        "definition_func": staticmethod(function),
        "backend": settings.backend,
        "source": {definition.name: "\n".join(definition.origins[0].lines)},
        "domain_info": DomainInfo(("I", "J"), "K", code.interface.min_levels, 3),
        "field_info": _field_info(seen),
        "parameter_info": {
            use.name: ParameterInfo(AccessKind(AccessKind.READ * use.used), np.dtype(use.dtype))
            for use in seen.scalars
        },
        "constants": {n: v for n, v in settings.externals.items() if isinstance(v, numbers.Number)},
        "options": dict(options),
    }
    result: Any = type(name, (_NativeStencilObject,), attributes)
    result._caller = OriginCaller(result(), code, settings)
    return result  # type: ignore[no-any-return]


class _NativeStencilObject(StencilObject):  # type: ignore[misc]
    _signature: ClassVar["_Signature"]
    _caller: ClassVar[OriginCaller]

    def __call__(
        self,
        /,
        *args: Any,
        domain: Any = None,
        origin: Any = None,
        validate_args: bool = True,
        exec_info: ExecInfo = None,
        **kwargs: Any,
    ) -> None:
        if exec_info is None:
            self._caller(self._signature(args, kwargs), domain, origin, validate_args, None)
            return
        exec_info["call_start_time"] = perf_counter()
        arguments = self._signature(args, kwargs)
        exec_info["call_run_start_time"] = perf_counter()
        self._caller(arguments, domain, origin, validate_args, exec_info)
        exec_info["call_run_end_time"] = perf_counter()
        exec_info["call_end_time"] = perf_counter()
        if exec_info.setdefault("__aggregate_data", False):
            _aggregate(exec_info, exec_info.setdefault(type(self).__name__, {}))

    def run(self, /, _domain_: Any, _origin_: Any, exec_info: ExecInfo, **arguments: Any) -> None:
        self._caller(self._signature((), arguments), _domain_, _origin_, False, exec_info)

    def freeze(self, *, origin: Any, domain: Any) -> "_Frozen":
        return _Frozen(self, origin, domain)

    @property
    def __signature__(self) -> inspect.Signature:
        return self._signature.full


class _Frozen(FrozenStencil):  # type: ignore[misc]
    """gt4py's own would copy the arguments three times."""

    def __call__(self, /, **arguments: Any) -> None:
        if "exec_info" in arguments or "origin" in arguments or "domain" in arguments:
            super().__call__(**arguments)
        else:
            self.stencil_object._caller(arguments, self.domain, self.origin, False, None)


class _Signature:
    """Names a call's arguments. `Signature.bind` alone would take longer than the call."""

    def __init__(self, definition: Definition) -> None:
        own = definition.parameters
        self.stencil = definition.name
        self.names = {p.name for p in own}
        self.positional = [p.name for p in own if not p.keyword_only]
        self.defaults = {p.name: p.default for p in own if p.default is not REQUIRED}
        kinds = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
        defaults = self.defaults | KEYWORDS
        self.full = inspect.Signature(
            [
                inspect.Parameter(
                    name,
                    kinds[name not in self.positional],
                    default=defaults.get(name, inspect.Parameter.empty),
                )
                for name in (*(p.name for p in own), *KEYWORDS)
            ]
        )

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if not args and kwargs.keys() == self.names:
            return kwargs
        given = dict(zip(self.positional, args, strict=False), **kwargs) if args else kwargs
        arguments = self.defaults | given
        if len(given) != len(args) + len(kwargs) or arguments.keys() != self.names:
            try:
                self.full.bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"Stencil '{self.stencil}' was called wrongly: {error}.") from None
        return arguments


def _aggregate(exec_info: Mapping[str, Any], totals: MutableMapping[str, Any]) -> None:
    totals["ncalls"] = totals.get("ncalls", 0) + 1
    for key in ("call_start_time", "call_end_time"):
        totals[key] = exec_info[key]
    for step in ("call", "run"):
        seconds = exec_info[f"{step}_end_time"] - exec_info[f"{step}_start_time"]
        totals[f"{step}_time"] = seconds
        totals[f"total_{step}_time"] = totals.get(f"total_{step}_time", 0.0) + seconds


def _field_info(interface: Interface) -> dict[str, FieldInfo]:
    """As gt4py has it, which heeds no condition."""
    touched = interface.touched(Box((_LARGE,) * 3, ()), guarded=False)
    result = {}
    for use in interface.fields:
        areas = [spans for spans in touched.get(use.name, ())[:2] if spans]
        i, j, k = ([area[axis] for area in areas] for axis in range(3))
        if any(area for reach in use.reaches for area, _ in reach.zone):
            # In gt4py's view a field that is touched in a region covers the box, so that an
            # inferred domain is never larger than the field.
            i, j = [*i, (0, _LARGE)], [*j, (0, _LARGE)]
        result[use.name] = FieldInfo(
            access=AccessKind(AccessKind.READ * use.read + AccessKind.WRITE * use.written),
            boundary=Boundary(*map(_margins, (i, j, k))),
            axes=tuple(use.axes),
            data_dims=use.data_dims,
            dtype=np.dtype(use.dtype),
        )
    return result


def _margins(spans: list[tuple[int, int]]) -> tuple[int, int]:
    """How far `spans` reach beyond each end of a large box; 0 at an end that they are far from."""
    below = (-start for start, _ in spans if start < _LARGE // 2)
    above = (stop - _LARGE for _, stop in spans if stop > _LARGE // 2)
    return max(below, default=0), max(above, default=0)
