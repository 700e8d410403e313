"""What a `for` runs over. Such a sequence is a tuple of operands while helpers are inlined."""

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence

from stencil_backends.contract import ir
from stencil_backends.contract.definition import Constant
from stencil_backends.frontend import values
from stencil_backends.frontend.operands import (
    Mistake,
    Operand,
    Tensor,
    as_axis,
    describe,
    known_integer,
    known_value,
)
from stencil_backends.frontend.output import Output

WORDS = ("range", "enumerate", "zip", "reversed", "len", "tuple", "sum")
_EVERY_POINT = "A stencil already runs on every point; computation(FORWARD) takes levels in turn."


def call_on_sequences(
    name: str, args: Sequence[Operand], keywords: Mapping[str, Operand], output: Output
) -> Operand:
    """One of `WORDS`, as in Python."""
    if unknown := keywords.keys() - {"strict" if name == "zip" else "start"}:
        raise Mistake(f"'{name}' takes no argument '{min(unknown)}'.")
    if name == "zip":
        columns = [items_of(arg, output) for arg in args]
        lengths = sorted(set(map(len, columns)))
        if len(lengths) > 1 and "strict" in keywords and known_integer(keywords["strict"], output):
            raise Mistake(f"The sequences in zip(...) differ in length: {lengths}.")
        return tuple(zip(*columns, strict=False))
    if name == "range" and 1 <= len(args) <= 3 and not keywords:
        return _range([_count(arg, name, output) for arg in args], output)
    match name, [*args, *keywords.values()]:
        case "enumerate", [sequence, *start] if len(start) < 2:
            pairs = enumerate(items_of(sequence, output), *(_count(n, name, output) for n in start))
            return tuple((output.literal(number), item) for number, item in pairs)
        case "sum", [sequence, *start] if len(start) < 2:
            terms = [*(start or [output.literal(0)]), *items_of(sequence, output)]
            return folded(lambda a, b: values.operate("+", (a, b), output), terms, output)
        case "reversed", [sequence]:
            return items_of(sequence, output)[::-1]
        case "tuple", [sequence]:
            return items_of(sequence, output)
        case "len", [sequence]:
            return output.literal(len(items_of(sequence, output)))
    raise Mistake(f"'{name}' cannot take {len(args) + len(keywords)} argument(s).")


def items_of(sequence: Operand, output: Output) -> tuple[Operand, ...]:
    if not isinstance(sequence, tuple):
        found = f"Found {describe(sequence)} where a tuple or a range is needed."
        raise Mistake(f"{found} {_instead(sequence, output)}")
    return tuple(values.usable(item, "An item", output) for item in sequence)


def _instead(operand: Operand, output: Output) -> str:
    if (count := known_integer(output.with_constants(operand), output)) is not None:
        return f"For so many passes, write range({count})."
    if isinstance(operand, Constant) and isinstance(operand.value, str):
        return "Axes are written without quotes, as in (I, J)."
    if as_axis(operand):
        return f"{_EVERY_POINT} A tuple of one axis is written (K,)."
    if isinstance(operand, ir.Ref):
        return (
            f"{_EVERY_POINT} Go through neighbours as in sum(a[n, 0, 0] for n in (-1, 0, 1)), "
            "and through fields as in (a, b) or (a,)."
        )
    return "A `for` is unrolled; for a count of passes that a call decides, use `while`."


def unpacked(
    target: ast.expr, value: Operand, output: Output
) -> Iterator[tuple[ast.expr, Operand]]:
    if not isinstance(target, ast.Tuple):
        yield target, value
    elif isinstance(value, tuple) and len(value) == len(target.elts):
        for node, item in zip(target.elts, items_of(value, output), strict=True):
            yield from unpacked(node, item, output)
    else:
        raise Mistake(f"There are {len(target.elts)} targets on the left for {describe(value)}.")


def loop_variables(target: ast.expr, item: Operand, output: Output) -> dict[str, Operand]:
    if isinstance(target, ast.Tuple) and not isinstance(item, tuple):
        raise Mistake(
            f"This `for` has {len(target.elts)} variables, but an item is {describe(item)}. Pair "
            "items with zip(...), or number them with enumerate(...)."
        )
    variables = {}
    for node, value in unpacked(target, item, output):
        if not isinstance(node, ast.Name):
            raise Mistake("The variable of a `for` is a plain name, or a tuple of them.")
        variables[node.id] = value
    return variables


def folded(
    join: Callable[[Operand, Operand], Operand], terms: Sequence[Operand], output: Output
) -> Operand:
    """As `functools.reduce`, but no expression grows deep."""
    total = terms[0]
    for count, term in enumerate(terms[1:], 1):
        total = join(total, term)
        if count % 32 == 0 and isinstance(total, Tensor):
            total = Tensor(total.shape, tuple(map(output.settle, total.items)))
        elif count % 32 == 0 and isinstance(total, ir.Call):
            total = output.settle(total)
    return total


def _count(operand: Operand, name: str, output: Output) -> int:
    if isinstance(value := known_value(output.with_constants(operand), output), float):
        raise Mistake(
            f"{name}(...) takes constant integers, but is given {value!r}. Divide with // or, for "
            "half offsets, list them: (-1/2, 1/2)."
        )
    if (number := known_integer(output.with_constants(operand), output)) is None:
        raise Mistake(
            f"{name}(...) takes constant integers, since a `for` is unrolled, but is given "
            f"{describe(operand)}. For a count of passes that a call decides, use `while`."
        )
    return number


def _range(bounds: Sequence[int], output: Output) -> tuple[Operand, ...]:
    if bounds[2:] == [0]:
        raise Mistake("The step of range(...) cannot be 0.")
    numbers = range(*bounds)
    output.check_passes(max(0, -((numbers.start - numbers.stop) // numbers.step)))
    return tuple(map(output.literal, numbers))
