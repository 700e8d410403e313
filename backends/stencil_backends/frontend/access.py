"""Offsets and indices: `a[1, 0, 0]`, `a[I + 1]`, `a[0, 0, 0][n]`, `a.A[n]` and `a.at(K=n)`.

A half offset is a `float` in its reference until `locating` makes it whole.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from stencil_backends.contract import ir
from stencil_backends.frontend.operands import (
    Mistake,
    Operand,
    Shifted,
    Tensor,
    as_axis,
    describe,
    is_number,
    known_integer,
    known_offset,
    known_value,
)
from stencil_backends.frontend.output import Output
from stencil_backends.frontend.values import numeric, single

_MAX_OFFSET = 1 << 20


def at_offset(
    base: Operand, name: str, entries: Sequence[Operand], output: Output, *, in_helper: bool
) -> Operand:
    """A helper may give all three offsets for whatever it is passed."""
    steps = by_axis(entries, output)
    if isinstance(base, ir.Literal | ir.Scalar):
        offsets = (
            output.with_constants(step) for step in (dict(steps).values() if steps else entries)
        )
        output.located |= any(isinstance(known_offset(each, output), float) for each in offsets)
        return base
    if not is_number(base):
        raise Mistake(f"'{name}' is {describe(base)}, which cannot be indexed.")
    axes = output.variables[base.name].axes if isinstance(base, ir.Ref) else "IJK"
    if not axes and isinstance(base, ir.Ref) and base.index:  # a table's element is a value
        axes = "IJK"
    if steps and axes:
        named = "".join(axis for axis, _ in steps)
        if list(named) != sorted(set(named)):
            raise Mistake("Name each axis at most once, and in the order I, J, K.")
        if not in_helper and not set(named) <= set(axes):
            raise Mistake(f"'{name}' has only the axes ({', '.join(axes)}).")
        return _moved(base, dict(steps), output)
    if axes and any(isinstance(axis := as_axis(e), Shifted) and axis.axis != "K" for e in entries):
        raise Mistake(
            f"This mixes two ways to write an offset. Name the axes, as in {name}[I + 1/2], or "
            f"give a number for each, as in {name}[1/2, 0, 0]."
        )
    if len(entries) == len(axes):
        return _moved(base, dict(zip(axes, entries, strict=True)), output)
    if in_helper and len(entries) == 3 and axes:
        return _moved(base, dict(zip("IJK", entries, strict=True)), output)
    if not axes:
        raise Mistake(f"'{name}' is a table, which has no offsets. Index it as {name}.A[...].")
    is_single = len(entries) == 1
    has_data = isinstance(base, ir.Ref) and output.variables[base.name].data_dims
    raise Mistake(
        f"Incorrect offset specification: '{name}' has the axes ({', '.join(axes)}), and takes "
        f"one offset for each, as in {name}[{', '.join('0' * len(axes))}], or named ones, as in "
        f"{name}[{axes[0]} + 1]."
        + " An argument that gives an axis is I, J or K, not a number." * (in_helper and is_single)
        + (f" For an element of its data dimensions, write {name}.A[...]." if has_data else "")
    )


def at_level(base: Operand, name: str, level: Operand, output: Output) -> Operand:
    if isinstance(base, ir.Ref) and "K" not in output.variables[base.name].axes:
        raise Mistake(f"'{name}' has no K axis, so it has no absolute K index. Remove .at(...).")
    return _move(base, ir.Ref("", level=_integer(level, output), absolute=True), output)


def at_index(base: Operand, name: str, entries: Sequence[Operand], output: Output) -> ir.Expr:
    shape = base.shape if isinstance(base, Tensor) else ()
    if isinstance(base, ir.Ref) and not base.index:
        shape = output.variables[base.name].data_dims
    if len(entries) != len(shape):
        raise Mistake(
            f"Incorrect data index length {len(entries)}: "
            f"'{name}' has {len(shape) or 'no'} data dimension{'s' * (len(shape) != 1)}."
        )
    index = tuple(_integer(entry, output, constant=isinstance(base, Tensor)) for entry in entries)
    flat = 0
    for entry, size in zip(index, shape, strict=True):
        if isinstance(entry, ir.Literal):
            if not 0 <= entry.value < size:
                raise Mistake(
                    f"Data index out of bounds: {entry.value}, where '{name}' has the data "
                    f"dimensions {shape}. Indices count from 0, and a negative one does not wrap."
                )
            flat = flat * size + int(entry.value)
        elif isinstance(base, Tensor):
            raise Mistake(f"'{name}' is computed, so only constants can index it.")
    if isinstance(base, ir.Ref):
        return replace(base, index=index)
    return base.items[flat] if isinstance(base, Tensor) else single(base, output)


def by_axis(entries: Sequence[Operand], output: Output) -> list[tuple[str, Operand]] | None:
    """The axis and the offset of each entry, if all are such as `I + 1` or `K - 1/2`."""
    named: list[tuple[str, Operand]] = []
    for entry in entries:
        if axis := as_axis(entry):
            named.append((axis.axis, output.literal(axis.by)))
        elif (step := _step_from_level(entry, output)) is not None:
            named.append(("K", step))
        else:
            return None
    return named or None


def _step_from_level(entry: Operand, output: Output) -> ir.Expr | None:
    """The `n` of `K + n`, if it follows from constants."""
    match entry:
        case ir.Level():
            return output.literal(0)
        case ir.Call("+" | "-" as op, (left, right)):
            if op == "+" and ir.has_level(right):
                left, right = right, left
            inner = _step_from_level(left, output)
            if inner is None or known_value(output.with_constants(right), output) is None:
                return None
            is_first = op == "+" and isinstance(left, ir.Level)
            return right if is_first else ir.Call(op, (inner, right))
    return None


def _moved(base: Operand, steps: dict[str, Operand], output: Output) -> Operand:
    offset: dict[str, Any] = dict.fromkeys("IJK", 0)
    level = None
    for axis, entry in steps.items():
        value = known_value(constant := output.with_constants(entry), output)
        if axis == "K" and not isinstance(value, float):
            value = known_integer(entry, output, roughly=False)
        if value is None and axis == "K":
            level = single(entry, output)
        elif value is None:
            raise Mistake(
                f"The offset along {axis} must be a constant, but it is {describe(entry)}. "
                "Only the offset along K can be computed."
            )
        elif (step := known_offset(constant, output)) is None:
            raise Mistake(f"Offsets are integers or halves, as in 3/2, but one is {value!r}.")
        elif abs(step) > _MAX_OFFSET:
            raise Mistake(f"The offset {step} is past the limit of {_MAX_OFFSET:,}.")
        else:
            offset[axis] = step
            output.located |= isinstance(step, float)
    return _move(base, ir.Ref("", (offset["I"], offset["J"], offset["K"]), level), output)


def _move(base: Operand, to: ir.Ref, output: Output) -> Operand:
    value = base if isinstance(base, ir.Ref) else numeric(base, output)
    if isinstance(value, Tensor):
        return Tensor(value.shape, tuple(output.moved(item, to) for item in value.items))
    return output.moved(value, to)


def _integer(entry: Operand, output: Output, *, constant: bool = False) -> ir.Expr:
    entry = output.with_constants(entry) if constant else entry
    if (value := known_integer(entry, output, roughly=constant)) is not None:
        return output.literal(value)
    if isinstance(other := known_value(entry, output), float):
        raise Mistake(f"Levels and indices are integers, but one is {other!r}.")
    return single(entry, output)
