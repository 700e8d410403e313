"""The way past the checks for a call that has passed them before, with the very same fields.

A small grid is computed in a microsecond or two, and a generic loop over the arguments would take
longer. So each stencil gets a function with its own signature, such as:

    def shortcut(_where, /, p, out, dx):
        _launch = _launches[_where, p._serial, out._serial]
        if not (out._array.flags.writeable): raise LookupError
        return _launch, (p._array, out._array), (dx if _type(dx) is _float else _convert0(dx),)

It checks only what can change between calls, and explains nothing: whatever it raises, the call
then goes the long way.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from stencil_backends.arguments import Converter
from stencil_backends.definition import REQUIRED, Parameter
from stencil_backends.kernel import Array, Kernel, Launch, Scalars
from stencil_dsl._operands import Operand

Shortcut: TypeAlias = Callable[..., tuple[Launch, tuple[Array, ...], Scalars]]

MISSES = (LookupError, AttributeError, TypeError, ValueError)


def no_shortcut(*args: Any, **kwargs: Any) -> tuple[Launch, tuple[Array, ...], Scalars]:
    raise LookupError


def make_shortcut(
    parameters: Sequence[Parameter],
    kernel: Kernel,
    constants: Mapping[str, Operand],
    converters: Sequence[Converter],
    launches: Mapping[Any, Launch],
) -> Shortcut:
    """`launches` is keyed by `where` and the serial numbers of the used fields that are passed."""
    own = "_"  # a prefix that no parameter has
    while any(parameter.name.startswith(own) for parameter in parameters):
        own += "_"
    names: dict[str, Any] = {"launches": launches, "type": type, "float": float, "miss": KeyError}
    serials, arrays, guards, scalars = [], [], [], []
    for n, use in enumerate(kernel.interface.used_fields):
        if use.name in constants:
            names[f"constant{n}"] = constants[use.name].view.array
            arrays.append(f"{own}constant{n}")
            continue
        serials.append(f"{use.name}._serial")
        arrays.append(f"{use.name}._array")
        if use.written and kernel.device == "cpu":
            guards.append(f"{use.name}._array.flags.writeable")
    for n, scalar in enumerate(kernel.interface.used_scalars):
        names[f"convert{n}"] = converters[n]
        as_it_is = f"{scalar.name} if {own}type({scalar.name}) is {own}float else "
        scalars.append(f"{as_it_is * (scalar.dtype == 'float64')}{own}convert{n}({scalar.name})")
    names["defaults"] = {parameter.name: parameter.default for parameter in parameters}
    source = (
        f"def shortcut({own}where, /, {_signature(parameters, f'{own}defaults')}):\n"
        f" {own}launch = {own}launches[{_tuple([f'{own}where', *serials])}]\n"
        f" if not ({' and '.join(guards) or True}): raise {own}miss\n"
        f" return {own}launch, {_tuple(arrays)}, {_tuple(scalars)}"
    )
    namespace = {own + name: value for name, value in names.items()}
    exec(compile(source, "<shortcut>", "exec"), namespace)
    shortcut: Shortcut = namespace.pop("shortcut")
    return shortcut


def _signature(parameters: Sequence[Parameter], defaults: str) -> str:
    def spell(parameter: Parameter) -> str:
        name = parameter.name
        return name if parameter.default is REQUIRED else f"{name}={defaults}[{name!r}]"

    by_position = [spell(parameter) for parameter in parameters if not parameter.keyword_only]
    by_name = [spell(parameter) for parameter in parameters if parameter.keyword_only]
    return ", ".join(by_position + ["*"] * bool(by_name) + by_name)


def _tuple(items: Sequence[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"
