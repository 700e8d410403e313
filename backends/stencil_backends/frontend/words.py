"""Calls of GTScript's own functions."""

import functools
from collections.abc import Callable, Mapping, Sequence

from stencil_backends.contract.definition import Constant
from stencil_backends.contract.vocabulary import BINARY_MATH, CASTS, UNARY_MATH
from stencil_backends.frontend import sequences
from stencil_backends.frontend.operands import Mistake, Operand, known_truth
from stencil_backends.frontend.output import Output
from stencil_backends.frontend.values import operate, truth

TAKE_LISTS = ("select", "reduce", *sequences.WORDS)


def call_word(
    name: str,
    args: Sequence[Operand],
    keywords: Mapping[str, Operand],
    output: Output,
    call: Callable[[Operand, Sequence[Operand]], Operand],
) -> Operand:
    if name in sequences.WORDS:
        return sequences.call_on_sequences(name, args, keywords, output)
    if name == "select":
        args = [*args, *keywords.values()]
    elif keywords:
        raise Mistake(f"'{name}' takes no keyword arguments.")
    match name, args:
        case _, [x] if name in UNARY_MATH:
            return operate(name, [x], output)
        case _, [_, _] if name in BINARY_MATH:
            return operate(name, args, output)
        case "float", [Constant(str() as text)] if text.lower().lstrip("+-") in ("inf", "nan"):
            return output.literal(float(text))
        case "bool", [x]:
            return operate("!=", [x, output.literal(0)], output)
        case "int8" | "int16", _:
            raise Mistake(f"GTScript has no cast to {name}. Assign to a temporary of that type.")
        case _, [x] if name in CASTS:
            dtype = {"float": output.float_type, "int": output.int_type}.get(name, name)
            return operate("cast", [x], output, dtype)
        case "mod", [_, _]:
            return operate("%", args, output)
        case ("min" | "max", [tuple([_, *_]) as items]) | ("min" | "max", [_, _, *_] as items):
            return functools.reduce(lambda a, b: operate(name, (a, b), output), items)
        case "reduce", [function, tuple([_, *_]) as items]:
            return functools.reduce(lambda a, b: call(function, (a, b)), items)
        case "select", [tuple() as conditions, tuple() as choices, *default] if len(default) < 2:
            return _select(
                conditions, choices, default[0] if default else output.literal(0), output
            )
        case "__INLINED", [condition]:
            return Constant(_decided(name, condition, output))
        case "compile_assert", [condition]:
            if not _decided(name, condition, output):
                raise Mistake("Assertion failed: the condition of compile_assert is false.")
            return Constant(None)
        case "computation" | "interval" | "horizontal", _:
            raise Mistake(f"{name}(...) belongs in a `with` statement.")
        case "I" | "J" | "K" | "region", _:
            raise Mistake(f"'{name}' is not a function. It takes square brackets.")
    is_binary = name in ("min", "max", "mod", *BINARY_MATH, *TAKE_LISTS)
    takes = "two arguments" if is_binary else "one argument"
    raise Mistake(f"'{name}' takes {takes}, but it is given {len(args)}.")


def _decided(name: str, condition: Operand, output: Output) -> bool:
    if (result := known_truth(condition, output)) is None:
        advice = " For a condition on fields or scalars, use a plain `if`."
        raise Mistake(
            f"The condition of {name} must follow from constants and externals alone."
            + advice * (name == "__INLINED")
        )
    return result


def _select(
    conditions: Sequence[Operand], choices: Sequence[Operand], result: Operand, output: Output
) -> Operand:
    if len(conditions) != len(choices):
        raise Mistake("'select' takes as many choices as conditions.")
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        always = known_truth(condition, output, roughly=False)
        result = (
            choice
            if always
            else operate("select", (truth(condition, output), choice, result), output)
        )
    return result
