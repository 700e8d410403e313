import pytest

from ir_text import lines, shown, typed
from stencil_backends.compiler.shadows import shadow_outputs


def test_an_output_that_a_sweep_reads_back_is_only_written():
    before = typed("""
        BACKWARD[-1:]:
            out = a
        BACKWARD[:-1]:
            out = a - b * out[0, 0, 1]
    """)
    after = shadow_outputs(before)
    assert shown(after) == lines("""
        BACKWARD[-1:]:
            out#own = a
            out = out#own
        BACKWARD[:-1]:
            out#own = a - (b * out#own[0, 0, 1])
            out = out#own
    """)
    assert [(t.shown, t.dtype) for t in after.temporaries] == [("out", "float64")]


def test_an_output_that_is_written_twice_is_written_once():
    before = typed("""
        out = a
        if a < 0:
            out = b
    """)
    assert shown(shadow_outputs(before)) == lines("""
        out#own = a
        if a < 0.0:
            out#own = b
        out = out#own
    """)


LEFT_ALONE = {
    "it is written once and never read": "out = a",
    "its old value is read": "out = out + a",
    "its old value survives at some points": """
        if a > 0:
            out = a
            b = out
    """,
    "a level is read that was not written": """
        FORWARD[1:]:
            out = out[0, 0, -1] + a
    """,
    "it is read at a computed level": """
        PARALLEL[:]:
            out = a
        PARALLEL[:]:
            b = out[0, 0, n]
    """,
    "it is written at an offset": """
        FORWARD[:]:
            out[0, 0, 1] = a
            b = out[0, 0, 1]
    """,
    "it is a plane": """
        FORWARD[:]:
            surface = a
            out = surface
    """,
    "the stencil has a region": """
        out = a
        with horizontal(region[I[0], :]):
            b = out
    """,
}


@pytest.mark.parametrize("case", LEFT_ALONE)
def test_an_output_has_no_shadow_if(case):
    before = typed(LEFT_ALONE[case])
    assert shadow_outputs(before) is before
