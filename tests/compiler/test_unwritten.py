import pytest

from ir_text import lines, notices, shown, typed
from stencil_backends.compiler.unwritten import fill_unwritten

WARNING = "'t' may be read where it was not written. It is 0 there."
OPTION = " With vertical_extents=True it is computed on the levels where it is read."


def filled(text):
    after, found = fill_unwritten(typed(text))
    return shown(after), notices(found)


def test_a_temporary_that_one_branch_writes_starts_as_zero():
    after, found = filled("""
        if a > 0:
            t = a
        out = t
    """)
    assert after == lines("""
        t = 0
        if a > 0.0:
            t = a
        out = t
    """)
    assert found == [(WARNING, "out = t")]


def test_levels_that_an_interval_leaves_out_are_zeroed_in_a_block_before():
    after, found = filled("""
        PARALLEL[1:]:
            t = a
        PARALLEL[:]:
            out = t
    """)
    assert after == lines("""
        PARALLEL[:] unclipped:
            t = 0
        PARALLEL[1:]:
            t = a
        PARALLEL[:]:
            out = t
    """)
    assert found == [(WARNING + OPTION, "out = t")]


def test_reads_past_the_box_find_zeros_there():
    after, found = filled("""
        PARALLEL[:]:
            t = a
        PARALLEL[:]:
            out = t[0, 0, -1] + t[0, 0, 2]
    """)
    assert after == lines("""
        PARALLEL[bottom-1:bottom] unclipped:
            t = 0
        PARALLEL[top:top+2] unclipped:
            t = 0
        PARALLEL[:]:
            t = a
        PARALLEL[:]:
            out = t[0, 0, -1] + t[0, 0, 2]
    """)
    assert found == [(WARNING + OPTION, "out = t[0, 0, -1] + t[0, 0, 2]")]


def test_a_gap_that_only_a_shallow_box_has_is_filled_without_a_warning():
    after, found = filled("""
        PARALLEL[:]:
            t = a
        PARALLEL[:1]:
            out = t[0, 0, 1]
    """)
    assert after == lines("""
        PARALLEL[top:top+1] unclipped:
            t = 0
        PARALLEL[:]:
            t = a
        PARALLEL[:1]:
            out = t[0, 0, 1]
    """)
    assert found == []


def test_a_plane_is_zeroed_once_and_not_on_each_level():
    after, _ = filled("""
        t: Field[IJ, np.float64]
        FORWARD[:]:
            t = t + a
            out = t
    """)
    assert after == lines("""
        FORWARD[:1]:
            t = 0
        FORWARD[:]:
            t = t + a
            out = t
    """)


MAY_BE_UNWRITTEN = {
    "a neighbour may take the other branch": """
        if a > 0:
            t = a
            out = t[1, 0, 0]
    """,
    "a loop may not run": """
        while out < a:
            t = a
            out = out + 1
        b = t
    """,
    "outside a region": """
        with horizontal(region[I[0], :]):
            t = a
        out = t
    """,
    "a level that the sweep has yet to reach": """
        FORWARD[-1:]:
            t = a
        FORWARD[:-1]:
            t = t[0, 0, 1]
            out = t
    """,
}
WRITTEN = {
    "in both branches": """
        if a > 0:
            t = a
        else:
            t = b
        out = t[1, 0, 0]
    """,
    "in a branch that all neighbours take": """
        if x > 0:
            t = a
            out = t[1, 0, 0]
    """,
    "in the same region": """
        with horizontal(region[I[0], :]):
            t = a
        with horizontal(region[I[0], :]):
            out = t
    """,
    "on the level before": """
        FORWARD[:1]:
            t = a
        FORWARD[1:]:
            t = t[0, 0, -1] + a
            out = t
    """,
}


@pytest.mark.parametrize("case", MAY_BE_UNWRITTEN)
def test_a_write_that_may_not_have_happened_does_not_count(case):
    after, found = filled(MAY_BE_UNWRITTEN[case])
    assert "t = 0" in map(str.strip, after.splitlines())
    assert [message for message, _ in found] == [WARNING]


@pytest.mark.parametrize("case", WRITTEN)
def test_a_temporary_that_is_sure_to_be_written_is_left_alone(case):
    before = typed(WRITTEN[case])
    assert fill_unwritten(before) == (before, [])
