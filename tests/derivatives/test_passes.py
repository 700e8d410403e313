"""Each pass that makes a derivative, before and after."""

from dataclasses import replace

from ir_text import expression, lines, shown, typed
from stencil_backends.compiler.passes import as_ops
from stencil_backends.contract.zones import Extent
from stencil_backends.derivatives.adjoint import adjoint_of
from stencil_backends.derivatives.haste import hasty
from stencil_backends.derivatives.single import Shape, equations_of
from stencil_backends.derivatives.sums import simplified
from stencil_backends.derivatives.tangent import tangent_of

ACTIVE = {"a", "b", "out"}
SHAPE = Shape((4, 4, 8), None, tuple((name, (0, 9)) for name in ACTIVE))


def equations(text):
    system = equations_of(as_ops(typed(text), ()), SHAPE, ACTIVE)
    return "\n".join(
        f"{order.name}{list(levels)}: {expression(step.target)} = {expression(step.value)}"
        for order, levels, steps in system.sections
        for step in steps
    )


def adjoints(text):
    """Each stencil's extent and levels, and its assignments to fields."""
    ops = as_ops(typed(text), ())
    return [
        (
            part.extent,
            part.levels,
            [n for n in map(str.strip, shown(part.stencil).splitlines()) if n[0] == "∂"],
        )
        for part in adjoint_of(ops, equations_of(ops, SHAPE, ACTIVE), ACTIVE)
    ]


def test_a_tangent_precedes_its_variable():
    stencil = typed("""
        if a > 0:
            out = exp(a) * x
        else:
            out = b
    """)
    assert shown(tangent_of(stencil, {"a", "out", "x"})) == lines("""
        if a > 0.0:
            #part1 = exp(a)
            ∂out = times(times(∂a, #part1), x) + times(∂x, #part1)
            out = #part1 * x
        else:
            ∂out = 0.0
            out = b
    """)


def test_a_sweep_finds_the_old_values_under_its_own_name():
    assert equations("FORWARD[1:]:\n    out = out[0, 0, -1] * a") == lines("""
        PARALLEL[0, 1]: out~2 = out
        FORWARD[1, 8]: out~3 = out~2[0, 0, -1] * a
        FORWARD[1, 8]: out~2 = out~3
    """)


def test_an_adjoint_gathers_on_a_grown_box():
    assert adjoints("out = a[1, 0, 0] * b") == [
        (
            Extent(0, 1, 0, 0),
            (0, 8),
            [
                "∂b = ∂b + times(seed~10, a[1, 0, 0])",
                "∂a = ∂a + times(seed~10[-1, 0, 0], b[-1, 0, 0])",
            ],
        ),
        (Extent(), (0, 8), ["∂out = 0.0"]),
    ]


def test_an_increment_leaves_its_cotangent_alone():
    [(_, levels, assignments)] = adjoints("out += a[0, 0, 1] - a")
    assert levels == (0, 9)
    assert assignments == [
        "∂a = ∂a - seed~7",
        "∂a = (∂a - seed~7) + seed~7[0, 0, -1]",
        "∂a = ∂a + seed~7[0, 0, -1]",
    ]


def test_constant_factors_are_joined():
    [block] = typed("out = -((a + b) * 0.5) + (b - b * 1.0) + a").blocks
    assert expression(simplified(block.body[0].value)) == "(a - b) * 0.5"


def test_a_polynomial_gets_plain_products():
    tangent = tangent_of(typed("out = a * b / x"), ACTIVE)
    assert "times" in shown(tangent) and "times" not in shown(hasty(tangent))
    assert replace(hasty(tangent), blocks=()) == replace(tangent, blocks=())
    assert hasty(tangent_of(typed("out = sqrt(a * b)"), ACTIVE)) is None


def test_a_quotient_gets_plain_products_unless_a_choice_can_discard_it():
    assert "times" not in shown(hasty(tangent_of(typed("out = a / b"), ACTIVE)))
    assert hasty(tangent_of(typed("out = a / b if b > 0.0 else a"), ACTIVE)) is None
