"""The input is built from nodes, since the frontend folds constants itself."""

import math

import pytest

from stencil_backends.compiler.constants import value_of
from stencil_backends.contract import ir


def of(dtype, op, *values, gives=None):
    return ir.Call(op, tuple(ir.Literal(value, dtype) for value in values), gives or dtype)


def exceeds_three_tenths(dtype):
    return ir.Call(">", (of(dtype, "+", 0.1, 0.2), ir.Literal(0.3, dtype)), "bool")


def test_each_operation_rounds_to_its_type():
    assert value_of(exceeds_three_tenths("float64")) is True
    assert value_of(exceeds_three_tenths("float32")) is False


@pytest.mark.parametrize(
    ("expr", "value"),
    [
        (of("int8", "+", 127, 1), -128),
        (of("int64", "%", -7, 3), 2),
        (of("int64", "%", 7, 0), 0),
        (of("int64", "pow", 3, 5), 243),
        (of("int64", "pow", 2, -1), 0),
        (of("int64", "pow", -1, -3), -1),
        (of("int64", "cube", -2), -8),
        (of("float64", "%", 7.0, 0.0), math.nan),
        (of("float64", "/", -1.0, 0.0), -math.inf),
        (of("float64", "min", 1.0, 2.0), 1.0),
        (of("float64", "min", 1.0, math.nan), math.nan),
        (of("float64", "max", 1.0, math.nan), math.nan),
        (of("float64", "max", math.nan, 1.0), math.nan),
        (of("float64", "half_power", -0.0), 0.0),
        (of("float64", "half_power", -math.inf), math.inf),
        (of("float64", "cast", -2.9, gives="int32"), -2),
        (of("float64", "cast", 1e30, gives="int32"), 2**31 - 1),
        (of("float64", "cast", math.nan, gives="int32"), 0),
        (of("float64", "cast", 0.5, gives="bool"), True),
        (of("bool", "select", False, True, False), False),
    ],
)
def test_arithmetic_is_that_of_a_kernel(expr, value):
    assert repr(value_of(expr)) == repr(value)


@pytest.mark.parametrize(
    "expr",
    [
        ir.Call("neg", (ir.Scalar("x", "float64"),), "float64"),
        ir.Ref("a", dtype="float64"),
        ir.Level("int64"),
        of("float64", "exp", 1.0),
    ],
)
def test_what_takes_a_call_or_a_math_function_has_no_value(expr):
    assert value_of(expr, roughly=True) is None


def test_a_power_of_floats_is_known_only_roughly():
    power = ir.Call("neg", (of("float64", "pow", 2.0, 5.0),), "float64")
    assert value_of(power) is None
    assert value_of(power, roughly=True) == -32
