"""What the frontend's passes leave of half offsets, vertical extents and dropped code."""

import pytest

from ir_text import lines, shown, typed
from stencil_backends.frontend.variation import variation


def test_half_offsets_become_whole():
    stencil = typed("""
        flux = b * (a[-1 / 2, 0, 0] + a[1 / 2, 0, 0])
        out = flux[1 / 2, 0, 0] - flux[-1 / 2, 0, 0]
    """)
    assert shown(stencil) == lines("""
        flux = b * (a[-1, 0, 0] + a)
        out = flux[1, 0, 0] - flux
    """)
    assert {field.name: field.staggered for field in stencil.fields} == {
        "a": "",
        "b": "I",
        "out": "",
    }


def test_a_read_beyond_the_box_gets_a_shifted_copy():
    assert shown(typed("flux = a - a[0, 0, -1]\nout = flux[0, 0, 1] - flux", True)) == lines("""
        flux:1 = a[0, 0, 1] - a
        flux = a - a[0, 0, -1]
        out = flux:1 - flux
    """)


def test_reads_inside_the_box_share_the_levels_that_they_need():
    text = """
        PARALLEL[:]:
            t = exp(a)
        FORWARD[2:-1]:
            out = t[0, 0, -1] + t
    """
    assert shown(typed(text, True)) == lines("""
        PARALLEL[1:-1]:
            t = exp(a)
        FORWARD[2:-1]:
            out = t[0, 0, -1] + t
    """)


def test_a_sweep_is_cut_where_it_reads_beyond_the_box():
    text = """
        PARALLEL[:1]:
            t = a
        PARALLEL[1:]:
            t = b
        BACKWARD[:]:
            out = t[0, 0, 1]
    """
    assert shown(typed(text, True)) == lines("""
        PARALLEL[:1]:
            t = a
        PARALLEL[-1:]:
            t:1 = b[0, 0, 1]
        PARALLEL[1:]:
            t = b
        BACKWARD[-1:]:
            out = t:1
        BACKWARD[:-1]:
            out = t[0, 0, 1]
    """)


def test_a_branch_that_reads_its_own_result_on_another_level_is_taken_apart():
    text = """
        t = a
        if b > 0:
            t = t[0, 0, 1]
        out = t
    """
    assert shown(typed(text, True)) == lines("""
        t:1 = a[0, 0, 1]
        t = a
        if'1 = b > 0.0
        if if'1:
            t'1 = t:1
        if if'1:
            t = t'1
        out = t
    """)


def test_each_value_of_a_reused_name_lies_where_it_is_needed():
    assert shown(typed("t = a\nout = t[1 / 2, 0, 0]\nt = b\nout += t")) == lines("""
        t:1 = a
        out = t:1[1, 0, 0]
        t = b
        out = out + t
    """)


def test_dropped_code_leaves_its_types():
    stencil = typed("t = n\nif 1 > 2:\n    t = a\nout = t + (x if 1 > 2 else n)")
    assert shown(stencil) == "t = float64(n)\nout = t + float64(n)"


def test_planes_alone_are_written_on_one_level():
    assert shown(typed("surface += x")) == "FORWARD[:1]:\n    surface = surface + x"


@pytest.mark.parametrize(
    ("text", "axes"),
    [
        ("t = 2 * x", ""),
        ("t = x + K", "K"),
        ("t = surface", "IJ"),
        ("t = 0\nif top > 0:\n    t = 1", "IJ"),
        ("t = 0\nwith horizontal(region[:, J[0]]):\n    t = 1", "J"),
        ("FORWARD[:]:\n    t = t[0, 0, -1] + 1", "K"),
        ("FORWARD[:]:\n    surface += 1\n    t = surface", "IJK"),
        ("PARALLEL[:1]:\n    t = 1\nPARALLEL[1:]:\n    t = 2", "K"),
    ],
)
def test_the_axes_along_which_a_temporary_varies(text, axes):
    assert variation(typed(text))["t"] == set(axes)
