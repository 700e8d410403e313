"""A stencil that is fixed to one grid, index space and subdomain."""

import ast
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stencil_backends import registry
from stencil_backends.config import configuration
from stencil_backends.config.settings import suggestion
from stencil_backends.contract import storage
from stencil_backends.contract.arrays import computable, put
from stencil_backends.contract.definition import Definition
from stencil_backends.contract.future import Build
from stencil_backends.contract.interface import FieldUse
from stencil_backends.contract.kernel import Array, Kernel, Workload
from stencil_dsl._calls.call import compute_of
from stencil_dsl._calls.caller import Caller, subject
from stencil_dsl._calls.domain import Domain
from stencil_dsl._calls.operands import (
    Operand,
    bare_place,
    bare_shape,
    check_axes,
    copy_of,
    likely_domain,
    operand_of,
    place_of,
)
from stencil_dsl._calls.plan import Plan, make_plan
from stencil_dsl._calls.shortcut import MISSES, Shortcut, no_shortcut
from stencil_dsl._devices.shares import SplitCompute, share_of
from stencil_dsl._devices.windows import spread_zeros, windows_of
from stencil_dsl._fields.allocation import backend_for_constants
from stencil_dsl._fields.field import Field
from stencil_dsl._interop.arrays import View, is_instance
from stencil_dsl._interop.values import as_array, check_representable
from stencil_dsl._layouts.layers import layers_of
from stencil_dsl._mpi.collectives import failing_together
from stencil_dsl._recording import refuse_while_recording, state
from stencil_dsl._watching import is_watched


class StaticStencil:
    """What `Stencil.static` returns. It is called with just the stencil's own arguments."""

    def __init__(self, base: Any, domain: Domain, constant_arrays: Mapping[str, Any]) -> None:
        """`base` is the `Stencil`."""
        definition, settings, general = base._template.definition, base._settings, base._started()
        self.__name__: str = definition.name
        self._base, self._settings, self._domain = base, settings, domain
        self._parameters = [p for p in definition.parameters if p.name not in constant_arrays]
        self._uses = {name: _read_only_field(definition, name) for name in constant_arrays}
        self._constants = {
            name: self._copy(name, values) for name, values in constant_arrays.items()
        }
        self._caller: Caller | None = None
        self._shortcut: Shortcut = no_shortcut
        self._build = registry.finish_if_serial(general.then(self._compile_in), settings)

    def __repr__(self) -> str:
        return f"<StaticStencil {self.__name__!r} on {self._domain}>"

    def __copy__(self) -> "StaticStencil":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> "StaticStencil":
        """It shares the build, and has constant arrays of its own."""
        twin = self.__copy__()
        twin._caller, twin._shortcut = None, no_shortcut
        twin._constants = {
            name: copy_of(held, self._uses[name], self._domain, memo)
            for name, held in self._constants.items()
        }
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        domain = self._domain
        static = operator.methodcaller(
            "static",
            domain.indices,
            domain.space,
            subdomain=domain.subdomain,
            update_pbcs=domain.refreshes,
            constant_arrays={
                name: computable(held.source) for name, held in self._constants.items()
            },
        )
        return static, (self._base,)

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        if state.recorder is None and not (configuration.calls_may_be_watched and is_watched()):
            try:
                launch, arrays, scalars = self._shortcut(*args, **kwargs)
            except MISSES:
                pass
            else:
                return launch(arrays, scalars)
        return self._call_checked(args, kwargs)

    @property
    def ready(self) -> bool:
        """Whether the build is over, well or badly."""
        return self._build.ready

    def wait(self) -> None:
        """Wait for the build, and raise its `CompilationError` if it failed."""
        self._build.result()

    @property
    def sources(self) -> dict[str, str]:
        """The generated code by file name, on the native backends. Waits for the build."""
        return dict(self._build.result().sources)

    def set_constant_array(self, name: str, array: Any) -> None:
        """Copy new values, of the same shape and dtype, into a constant array, with no rebuild."""
        refuse_while_recording(f"Setting the constant array '{name}'")
        if name not in self._constants:
            known = list(self._constants)
            raise ValueError(
                f"Stencil '{self.__name__}' has no constant array {name!r}. "
                + (suggestion(name, known) if known else "Bind it with static(constant_arrays=).")
            )
        held = self._constants[name]
        new = self._checked(name, array, like=held)
        _assign(held.view.array, new.view)

    def _call_checked(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        with failing_together(self._domain.indices) as intent:
            self._refuse_fixed(kwargs)
            caller = self._caller or self._load()
            call = caller.check(self, self._domain, args, kwargs)
            intent.action = call.action
        caller.perform(call)
        self._shortcut = caller.shortcut

    def _refuse_fixed(self, kwargs: Mapping[str, Any]) -> None:
        for name in kwargs.keys() & {*self._constants, "subdomain", "update_pbcs"}:
            fix = "set_constant_array()" if name in self._constants else "another static()"
            raise TypeError(
                f"The static stencil '{self.__name__}' takes no '{name}', which is bound. Change "
                f"it with {fix}."
            )

    def _load(self) -> Caller:
        kernel = self._build.result()
        self._caller = Caller(self.__name__, self._parameters, kernel, self._constants)
        return self._caller

    def _compile_in(self, kernel: Kernel) -> Build[Kernel]:
        """Build for the likeliest arguments: new fields, unstaggered unless it is located."""
        likely, places, layers = {}, {}, {}
        for use in kernel.interface.used_fields:
            if constant := self._constants.get(use.name):
                if use.written:  # by a helper, which `_read_only_field` does not look into
                    raise _not_read_only(self.__name__, use.name)
                likely[use.name] = constant.view.array
                place = place_of(constant, use, self._domain, self._subject(use.name))
            else:
                check_axes(use, self._domain, subject(self.__name__, use.name))
                shape = bare_shape(use, domain := likely_domain(use, self._domain))
                backend = self._settings.backend
                likely[use.name] = storage.prototype(backend, shape, use.dtype, use.axes)
                place = bare_place(likely[use.name], use, domain)
            if place is not None:
                places[use.name] = place
                if use.written and self._domain.refreshes and (moves := layers_of(place.layout)):
                    layers[use.name] = moves
        plan = make_plan(kernel, self._domain, places)
        work = Workload(likely, plan.boxes, layers)
        if self._domain.indices.devices is not None:
            work = self._first_share(plan, work)
        return kernel.static(work, tuple(self._constants))

    def _first_share(self, plan: Plan, work: Workload) -> Workload:
        """That of the first device. Where another's differs, its first call builds for it."""
        op = compute_of(plan, 0, range(len(work.arrays)), ())
        assert isinstance(op, SplitCompute)
        arrays, share = {}, share_of(op, 0)
        for use, layout in zip(plan.kernel.interface.used_fields, op.layouts, strict=True):
            stored = windows_of(op.indices, layout and layout.space)[0].stored
            shape = (*(stop - start for start, stop in stored), *use.data_dims)
            arrays[use.name] = storage.prototype(self._settings.backend, shape, use.dtype, use.axes)
        return Workload(arrays, share.inside or share.rim)

    def _subject(self, name: str) -> str:
        return f"The constant array '{name}' of stencil '{self.__name__}'"

    def _checked(self, name: str, values: Any, like: Operand | None = None) -> Operand:
        use, what = self._uses[name], self._subject(name)
        if isinstance(values, Field):
            refuse_while_recording(f"Copying a field to the constant array '{name}'")
        elif isinstance(values, list | tuple):
            values = as_array(values, what)
            check_representable(values, np.dtype(use.dtype), what)
            values = values.astype(use.dtype)
        elif like is not None and like.field and is_instance(values, "xarray", "DataArray"):
            place = like.field.indices, like.field.index_space
            values = Field(*place, values, data_dims=use.data_dims, name=name)
        operand = operand_of(values, use, self._domain, what)
        operand.view.check_read(what)
        array = operand.view.array
        if like is None or operand.field is not None or array.dtype != use.dtype:
            place_of(operand, use, self._domain, what)
        if like is not None:
            self._check_replacement(name, operand, like)
        return operand

    def _check_replacement(self, name: str, new: Operand, held: Operand) -> None:
        """The copy keeps its place, so the new values must be meant for that place."""
        what, shape, wanted = self._subject(name), new.view.array.shape, held.view.array.shape
        if shape != wanted:
            raise ValueError(f"{what} has shape {wanted}, but the new values have shape {shape}.")
        if new.field is None:
            return
        theirs, ours = (place_of(n, self._uses[name], self._domain, what) for n in (new, held))
        assert theirs is not None and ours is not None
        alike = (theirs.convention, theirs.space.origin) == (ours.convention, ours.space.origin)
        if not (alike if held.field is None else theirs.layout.space == ours.layout.space):
            raise ValueError(
                f"{what} lies on {ours.layout.space!r}, but the new values lie on "
                f"{theirs.layout.space!r}. Give static() a field on that space to begin with."
            )

    def _copy(self, name: str, values: Any) -> Operand:
        use = self._uses[name]
        backend = backend_for_constants(self._domain.indices, self._settings.backend)
        source = self._checked(name, values)
        if (field := source.field) is not None:
            copy: Any = Field(
                field.indices,
                field.index_space,
                dtype=use.dtype,
                data_dims=use.data_dims,
                backend=backend,
            )
        elif (indices := self._domain.indices).devices is not None:
            place = bare_place(source.view.array, use, self._domain)
            key, dtype = place and place.layout.space, np.dtype(use.dtype)
            copy = spread_zeros(indices, key, use.data_dims, dtype, backend)
        else:
            copy = storage.zeros(backend, source.view.array.shape, use.dtype, use.axes, ())
        operand = operand_of(copy, use, self._domain, self._subject(name))
        _assign(operand.view.array, source.view)
        return operand


def _read_only_field(definition: Definition, name: str) -> FieldUse:
    """Told from the source, so that `static` need not wait for the build in order to refuse."""
    fields = {p.name: p for p in definition.parameters if p.kind == "field"}
    if name not in fields:
        raise ValueError(
            f"Stencil '{definition.name}' has no field or table {name!r} to bind a constant array "
            f"to. {suggestion(name, fields)}"
        )
    for node in ast.walk(ast.parse(definition.functions[0].source)):
        if isinstance(getattr(node, "ctx", None), ast.Store):
            while isinstance(node, ast.Subscript | ast.Attribute):
                node = node.value
            if isinstance(node, ast.Name) and node.id == name:
                raise _not_read_only(definition.name, name)
    field = fields[name]
    return FieldUse(name, field.dtype, field.axes, field.data_dims, reaches=())


def _not_read_only(stencil: str, name: str) -> ValueError:
    return ValueError(
        f"Stencil '{stencil}' writes '{name}', but a constant array must be read-only. Pass it at "
        "each call."
    )


def _assign(target: Array, source: View) -> None:
    with source.borrowed(written=False) as values:
        put(target, values)
