import pytest

from ir_text import lines, shown, typed
from stencil_backends.compiler.fusion import Link, cost_of, fuse, is_pure


def fused(producer, consumer, **links):
    """The producer writes `out`, which is the consumer's `b`."""
    return fuse(typed(producer), typed(consumer), {"out": Link("b"), **links})


def test_each_level_gets_a_copy_and_horizontal_offsets_stay():
    after = fused("out = x * a[1, 0, 0]", "out = b[0, 0, 1] - x * b[-1, 0, 0]", a=Link("q"))
    assert shown(after) == lines("""
        out@5 = x@3 * q[1, 0, 0]
        out@6 = x@3 * q[1, 0, 1]
        out = out@6 - (x * out@5[-1, 0, 0])
    """)
    assert [field.name for field in after.fields] == ["b", "out", "q"]
    assert [scalar.name for scalar in after.scalars] == ["x", "x@3"]


def test_a_shared_field_is_read_from_the_consumers_origin_and_a_plane_has_no_levels():
    links = {"a": Link("a", (0, -1, 2)), "surface": Link("plane")}
    assert shown(fused("out = a + surface", "out = a * b[0, 0, -1]", **links)) == lines("""
        out@4 = a[0, -1, 1] + plane
        out = a * out@4
    """)


def test_only_the_blocks_that_read_an_output_get_its_statements():
    producer = """
        t = a * a
        if t > 1.0:
            out = t[0, 1, 0]
        else:
            out = a
    """
    consumer = """
        FORWARD[:1]:
            out = a
        FORWARD[1:]:
            out = out[0, 0, -1] + b
    """
    assert shown(fused(producer, consumer, a=Link("a"))) == lines("""
        FORWARD[:1]:
            out = a
        FORWARD[1:]:
            t@3 = a * a
            if t@3 > 1.0:
                out@3 = t@3[0, 1, 0]
            else:
                out@3 = a
            out = out[0, 0, -1] + out@3
    """)


def test_branches_temporaries_and_several_blocks_are_pure():
    assert is_pure(
        typed("""
        PARALLEL[:]:
            t = a[0, 0, 1]
        PARALLEL[:]:
            if x > 0.0:
                out = t[1, 0, 0]
            else:
                out = surface
        """)
    )


@pytest.mark.parametrize(
    "text",
    [
        "out = out + a",
        "out = a * K",
        "out = a[0, 0, n]",
        "if a > 0.0:\n    out = a",
        "FORWARD[:]:\n    out = a",
        "PARALLEL[1:]:\n    out = a",
        "PARALLEL[:]:\n    t = a\nPARALLEL[:]:\n    out = t[0, 0, 1]",
        "out = a\nwith horizontal(region[I[0], :]):\n    out = b",
        "t = a\nwhile t < 1.0:\n    t = t + 1.0\nout = t",
    ],
)
def test_what_depends_on_the_box_or_on_old_values_is_not_pure(text):
    assert not is_pure(typed(text))


def test_a_few_levels_cost_nothing():
    assert cost_of(typed("FORWARD[:1]:\n    out = a / b\nFORWARD[1:]:\n    out = a + b")) == 4
