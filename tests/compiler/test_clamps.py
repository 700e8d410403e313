import pytest

from ir_text import notices, typed
from stencil_backends.compiler.clamps import clamped_reads

WARNING = (
    "'flux' is read beyond the box's levels, where it is not computed. The nearest level is read "
    "instead."
)


def warnings(*statements, levels=":", read="flux[0, 0, up]"):
    body = "\n            ".join(statements)
    stencil = typed(f"""
        PARALLEL[:]:
            flux = a
        PARALLEL[{levels}]:
            {body}
            out = {read}
    """)
    return notices(clamped_reads(stencil))


def test_an_offset_that_follows_from_constants_and_leaves_the_box_draws_a_warning():
    assert warnings("up = 1") == [(WARNING, "out = flux[0, 0, up]")]
    assert warnings("one = 1", "up = one - 2") == [(WARNING, "out = flux[0, 0, up]")]


def test_an_absolute_level_may_follow_from_k():
    assert warnings("up = K + 1", read="flux.at(K=up)") == [(WARNING, "out = flux.at(K=up)")]
    assert warnings("up = K", read="flux.at(K=up)") == []


def test_an_interval_that_leaves_room_draws_none():
    assert warnings("up = 1", levels=":-1") == []
    assert warnings("up = -1", levels="1:") == []


def test_a_field_may_be_read_beyond_the_box():
    assert warnings("up = 1", read="a[0, 0, up]") == []


@pytest.mark.parametrize(
    "statements",
    [("up = n",), ("up = 1", "up = top"), ("up = 1", "if a > 0: up = 0")],
    ids="; ".join,
)
def test_a_level_that_is_really_computed_is_clamped_by_design(statements):
    assert warnings(*statements) == []


def test_a_constant_that_a_loop_changes_is_computed_inside_the_loop():
    assert warnings("up = 1", "while b < flux[0, 0, up]: up = 0") == []


@pytest.mark.parametrize(("levels", "count"), [(":", 1), (":-1", 0)])
def test_a_constant_outlives_its_interval_only_if_that_has_all_levels(levels, count):
    stencil = typed(f"""
        PARALLEL[:]:
            flux = a
        PARALLEL[{levels}]:
            up = 1
        PARALLEL[:]:
            out = flux[0, 0, up]
    """)
    assert len(clamped_reads(stencil)) == count
