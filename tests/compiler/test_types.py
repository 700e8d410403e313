"""The input is built from nodes, so that nothing has typed it before."""

import pytest

from ir_text import expression, lines, shown
from stencil_backends.compiler.types import infer_types
from stencil_backends.contract import ir
from stencil_backends.contract.errors import Site, SourceError
from stencil_backends.contract.geometry import Bound

FIELDS = {"flag": "bool", "byte": "int8", "count": "int32", "a": "float32", "out": "float64"}
flag, byte, count, a, out, t, u = map(ir.Ref, (*FIELDS, "t", "u"))
T, U = ir.Variable("t", ir.UNTYPED), ir.Variable("u", ir.UNTYPED)


def node(value):
    if isinstance(value, int | float):
        return ir.Literal(value, "float64" if isinstance(value, float) else "int64")
    return value


def call(op, *args):
    return ir.Call(op, tuple(map(node, args)))


def assign(target, value):
    return ir.Assign(target, node(value), Site(f"{target.name} = ..."))


def inferred(*body, temporaries=(T, U), stop=None, float_type="float64"):
    fields = tuple(ir.Variable(*field) for field in FIELDS.items())
    block = ir.Block(ir.Order.PARALLEL, Bound(False, 0), stop or Bound(True, 0), body, Site())
    scalars = (ir.Scalar("n", "int16"),)
    return infer_types(ir.Stencil("f", fields, scalars, temporaries, (block,), float_type, "int64"))


def dtypes(stencil):
    return [temporary.dtype for temporary in stencil.temporaries]


def test_a_temporary_is_as_wide_as_all_that_is_assigned_to_it():
    after = inferred(assign(t, 0), assign(t, call("+", t, call("**", a, 2))), assign(out, t))
    assert dtypes(after)[0] == "float32"
    assert shown(after) == lines("""
        t = 0.0f
        t = t + square(a)
        out = float64(t)
    """)


def test_widening_reaches_a_temporary_that_was_assigned_earlier():
    assert dtypes(inferred(assign(t, byte), assign(u, t), assign(t, count))) == ["int32", "int32"]


def test_a_float32_that_starts_as_an_integer_is_not_widened_by_a_division():
    after = inferred(assign(t, 0), assign(u, call("/", t, 2)), assign(t, a))
    assert dtypes(after) == ["float32", "float32"]


def test_a_twin_shares_its_original_s_type():
    twin = ir.Variable("u", ir.UNTYPED, like="t")
    after = inferred(assign(t, out), assign(u, byte), temporaries=(T, twin))
    assert dtypes(after) == ["float64", "float64"]


def test_an_annotated_temporary_keeps_its_type():
    after = inferred(assign(t, out), temporaries=(ir.Variable("t", "int32"),))
    assert (dtypes(after), shown(after)) == (["int32"], "t = int32(out)")


@pytest.mark.parametrize(
    ("before", "after", "dtype"),
    [
        (call("*", a, a), "a * a", "float32"),
        (call("+", a, out), "float64(a) + out", "float64"),
        (call("+", a, 1), "a + 1.0f", "float32"),
        (call("*", byte, ir.Scalar("n")), "int16(byte) * n", "int16"),
        (call("+", flag, flag), "int64(flag) + int64(flag)", "int64"),
        (call("/", count, count), "float64(count) / float64(count)", "float64"),
        (call("floor", count), "floor(float64(count))", "float64"),
        (call("abs", count), "abs(count)", "int32"),
        (call("%", count, byte), "count % int32(byte)", "int32"),
        (call("<", byte, count), "int32(byte) < count", "bool"),
        (call("isnan", a), "isnan(a)", "bool"),
        (call("not", a), "not bool(a)", "bool"),
        (call("or", byte, count), "int32(byte) or count", "int32"),
        (call("select", out, byte, a), "float32(byte) if bool(out) else a", "float32"),
        (call("neg", 2), "-2", "int64"),
        (call("**", a, 1), "a", "float32"),
        (call("**", a, 3), "cube(a)", "float32"),
        (call("**", a, 4), "fourth(a)", "float32"),
        (call("**", a, 5), "pow(a, 5.0f)", "float32"),
        (call("**", out, 0.5), "half_power(out)", "float64"),
        (call("**", count, call("neg", 1)), "1.0 / float64(count)", "float64"),
        (ir.Literal(1 + 2**-30, "float32"), "1.0f", "float32"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_expressions(before, after, dtype):
    value = inferred(assign(t, before)).blocks[0].body[0].value
    assert (expression(value), value.dtype) == (after, dtype)


def test_integers_divide_in_the_configured_float():
    after = inferred(assign(t, call("/", count, 2)), float_type="float32")
    assert shown(after) == "t = float32(count) / 2.0f"


def test_conditions_become_bools_and_bounds_int64():
    loop = ir.While(count, (assign(count, byte),), Site())
    after = inferred(ir.If(a, (loop,), (assign(out, 1),), Site()), stop=ir.Scalar("n"))
    assert shown(after) == lines("""
        PARALLEL[:int64(n)]:
            if bool(a):
                while bool(count):
                    count = int32(byte)
            else:
                out = 1.0
    """)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (ir.Ref("a", level=out), "An index of 'a' is a floating-point number"),
        (ir.Literal(128, "int8"), "128 does not fit in int8"),
    ],
)
def test_refusals(value, message):
    with pytest.raises(SourceError, match=message) as refusal:
        inferred(assign(t, value))
    assert refusal.value.site.text == "t = ..."
