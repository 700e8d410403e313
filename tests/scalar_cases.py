"""Every operation of a program's scalars, on awkward numbers, against Python itself."""

import itertools
import math
import operator

import numpy as np
import pytest

from stencil_dsl import (
    IJK,
    PARALLEL,
    Field,
    Indices,
    Parameter,
    Periodic,
    computation,
    interval,
    record,
    stencil,
)

GRID = Indices.regular(Periodic(2))
NUMBERS = {
    bool: [False, True],
    int: [0, 1, -1, 2, -7, 64, 2**53 + 1, 3037000500, 2**63 - 1, -(2**63)],
    float: [0.0, -0.0, 1.0, -2.5, 0.1, 2.0**53, 2.0**63, 1e308, 5e-324, -math.inf, math.nan],
}
_NAMES = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and_", "or_", "xor")
_NAMES += ("lt", "le", "gt", "ge", "eq", "ne")
BINARY = [*(getattr(operator, name) for name in _NAMES), np.minimum, np.maximum]
UNARY = [operator.neg, operator.pos, abs, np.abs, np.logical_not, np.sqrt]
INEXACT = [np.exp, np.log, np.sin, np.cos]


def touch(a: Field[float]):
    with computation(PARALLEL), interval(...):
        a += 1


def check_operation(function, kinds, backend=None):
    """Returns how many cases it has compared. The stencil puts the scalars on its device."""
    operands = [Parameter(kind(1)) for kind in kinds]
    try:
        with record() as program:
            stencil(touch, backend)(GRID, IJK, Field(GRID, IJK, backend=backend))
            own = [n | n if k is bool else +n for n, k in zip(operands, kinds, strict=True)]
            result = function(*own)
    except TypeError:
        with pytest.raises((TypeError, AssertionError)):
            assert np.asarray(function(*(kind(1) for kind in kinds))).itemsize == 8
        return 0
    cases = list(itertools.product(*(NUMBERS[kind] for kind in kinds)))
    for values in cases:
        for operand, value in zip(operands, values, strict=True):
            operand.value = value
        if (wanted := _in_python(function, values)) is None:
            with pytest.raises((ArithmeticError, ValueError)):
                program.run()
            continue
        program.run()
        if function in (operator.pow, *INEXACT) and type(wanted) is float:
            assert result.value == pytest.approx(wanted, rel=1e-15, abs=0, nan_ok=True), values
        else:
            assert repr(result.value) == repr(wanted), values
    return len(cases)


def _in_python(function, values):
    """`None` where a program must fail."""
    are_whole = not any(type(value) is float for value in values)
    if function is operator.pow and are_whole:
        if values[1] < 0 or (abs(values[0]) > 1 and values[1] > 64):
            return None
    if function is np.abs and are_whole and values[0] == -(2**63):
        return None
    try:
        with np.errstate(all="ignore"):
            result = function(*values)
    except ArithmeticError:
        return None
    result = result.item() if isinstance(result, np.generic) else result
    is_too_large = type(result) is int and not -(2**63) <= result < 2**63
    return None if is_too_large or type(result) is complex else result


def check_all_types(function, backend=None):
    every = itertools.product(NUMBERS, repeat=1 + (function in BINARY))
    assert sum(check_operation(function, kinds, backend) for kinds in every) >= 20
