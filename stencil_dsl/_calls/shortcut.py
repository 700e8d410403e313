"""The way past the checks for a call that has passed them before, with the very same fields.

A small grid is computed in a microsecond or two, and a generic loop over the arguments would take
longer. So each stencil gets a function with its own signature, such as this for a static one:

    def shortcut(p, out, dx):
        _launch = _launches[p._serial, out._serial]
        if not (out._data.flags.writeable): raise _miss
        return _launch, (p._array, out._array), (dx if _type(dx) is _float else _convert0(dx),)

It checks only what can change between calls, and explains nothing: if it raises one of `MISSES`,
the call goes the long way.
"""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from stencil_backends.contract.definition import REQUIRED, Formal
from stencil_backends.contract.kernel import Array, Kernel, Scalars
from stencil_backends.contract.scalars import Converter
from stencil_backends.steps.runs import Run
from stencil_dsl._calls.operands import Operand, array_identity
from stencil_dsl._interop.arrays import is_plain_array

Shortcut: TypeAlias = Callable[..., tuple[Run, tuple[Array, ...], Scalars]]

MISSES = (LookupError, AttributeError, TypeError, ValueError)


class Shape(NamedTuple):
    """What the calls of a stencil look like."""

    leading: int
    """How many arguments say where to run, before the stencil's own."""
    parameters: Sequence[Formal]
    bare: Collection[str]
    """The fields for which arrays are passed too, which take longer to recognise."""
    constants: Mapping[str, Operand]


def no_shortcut(*args: Any, **kwargs: Any) -> tuple[Run, tuple[Array, ...], Scalars]:
    raise LookupError


def make_shortcut(
    shape: Shape, kernel: Kernel, converters: Sequence[Converter], launches: Mapping[Any, Run]
) -> Shortcut:
    """`launches` is keyed by the leading arguments and the identities of the operands passed."""
    own = "_"  # a prefix that no parameter has
    while any(parameter.name.startswith(own) for parameter in shape.parameters):
        own += "_"
    names: dict[str, Any] = {
        **{"launches": launches, "miss": LookupError, "type": type, "float": float},
        **{"identity": _identity, "array": _array, "data": _data},
        "defaults": {parameter.name: parameter.default for parameter in shape.parameters},
    }
    leading = [f"{own}where{n}" for n in range(shape.leading)]
    key, arrays, guards, scalars = leading.copy(), [], [], []
    for n, use in enumerate(kernel.interface.used_fields):
        if use.name in shape.constants:
            names[f"constant{n}"] = shape.constants[use.name].view.array
            arrays.append(f"{own}constant{n}")
        elif use.name in shape.bare:
            key.append(f"{own}identity({use.name})")
            arrays.append(f"{own}array({use.name})")
        else:
            key.append(f"{use.name}._serial")
            arrays.append(f"{use.name}._array")
        if use.written and kernel.device == "cpu":
            data = f"{own}data({use.name})" if use.name in shape.bare else f"{use.name}._data"
            guards.append(f"{data}.flags.writeable")
    for n, scalar in enumerate(kernel.interface.used_scalars):
        names[f"convert{n}"] = converters[n]
        as_it_is = f"{scalar.name} if {own}type({scalar.name}) is {own}float else "
        scalars.append(f"{as_it_is * (scalar.dtype == 'float64')}{own}convert{n}({scalar.name})")
    source = (
        f"def shortcut({', '.join(leading + _signature(shape.parameters, f'{own}defaults'))}):\n"
        f" {own}launch = {own}launches[{_tuple(key)}]\n"
        f" if not ({' and '.join(guards) or True}): raise {own}miss\n"
        f" return {own}launch, {_tuple(arrays)}, {_tuple(scalars)}"
    )
    namespace = {own + name: value for name, value in names.items()}
    exec(compile(source, "<shortcut>", "exec"), namespace)
    shortcut: Shortcut = namespace.pop("shortcut")
    return shortcut


def _identity(value: Any) -> Hashable:
    return array_identity(value) if is_plain_array(value) else value._serial


def _array(value: Any) -> Array:
    return getattr(value, "_array", value)


def _data(value: Any) -> Array:
    return getattr(value, "_data", value)


def _signature(parameters: Sequence[Formal], defaults: str) -> list[str]:
    def spell(parameter: Formal) -> str:
        name = parameter.name
        return name if parameter.default is REQUIRED else f"{name}={defaults}[{name!r}]"

    by_position = [spell(parameter) for parameter in parameters if not parameter.keyword_only]
    by_name = [spell(parameter) for parameter in parameters if parameter.keyword_only]
    return by_position + ["*"] * bool(by_name) + by_name


def _tuple(items: Sequence[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"
