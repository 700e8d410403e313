import pytest

from ir_text import lines, shown, typed
from stencil_backends.compiler import extents, lower
from stencil_backends.compiler.extents import checked_zones, find_zones
from stencil_backends.compiler.flatten import flatten
from stencil_backends.contract.errors import SourceError


def placed(text, find=find_zones):
    return shown(find(flatten(typed(text))[0]))


def test_a_step_runs_as_far_beyond_the_box_as_later_reads_need():
    assert placed("""
        t = a
        lap = t[0, -1, 0] + t[1, 0, 0]
        out = lap[1, 0, 0] - lap
    """) == lines("""
        t = a  on box(0, 2, -1, 0)
        lap = t[0, -1, 0] + t[1, 0, 0]  on box(0, 1, 0, 0)
        out = lap[1, 0, 0] - lap  on box
    """)


SHIFTED = """
    PARALLEL[1:]:
        idle = a
    PARALLEL[:]:
        t = a
        out = t[1, 0, 0]
"""


def test_steps_and_points_that_nothing_needs_are_dropped():
    assert placed(SHIFTED) == lines("""
        t = a  on box(1, 1, 0, 0)
        out = t[1, 0, 0]  on box
    """)


def test_calls_are_checked_as_if_every_step_covered_the_box():
    assert placed(SHIFTED, checked_zones) == lines("""
        PARALLEL[1:]:
            idle = a  on box
        PARALLEL[:]:
            t = a  on box(0, 1, 0, 0)
            out = t[1, 0, 0]  on box
    """)


def test_a_computed_write_stays_since_it_may_fail():
    text = """
        FORWARD[:]:
            idle = a
            idle[0, 0, n] = b
    """
    assert placed(text) == "FORWARD[:]:\n    idle[0, 0, <n>] = b  on box"


def test_a_region_needs_only_what_its_own_points_read():
    assert placed("""
        t = a
        u = t[1, 0, 0]
        with horizontal(region[I[0], :]):
            out = u
    """) == lines("""
        t = a  on (box & region[I[0]:I[0]+1, :])(1, 1, 0, 0)
        u = t[1, 0, 0]  on (box & region[I[0]:I[0]+1, :])
        out = u  on (box & region[I[0]:I[0]+1, :])
    """)


def test_a_clipped_area_that_lies_inside_the_rest_is_left_out():
    assert placed("""
        t = a
        out = t
        with horizontal(region[I[0], :]):
            b = t
    """) == lines("""
        t = a  on box
        out = t  on box
        b = t  on (box & region[I[0]:I[0]+1, :])
    """)


def test_a_loop_runs_as_a_whole():
    assert placed("""
        t = a
        while t < b:
            t = t + x
        out = t[0, 1, 0]
    """) == lines("""
        t = a  on box(0, 0, 1, 1)
        #mask1 = t < b  on box(0, 0, 1, 1)
        while #mask1  on box(0, 0, 1, 1):
            t = t + x  where #mask1  on box(0, 0, 1, 1)
            #mask1 = #mask1 and (t < b)  on box(0, 0, 1, 1)
        out = t[0, 1, 0]  on box
    """)


def test_a_sweep_computes_what_its_next_level_reads():
    assert placed("""
        FORWARD[:]:
            t = a
            out = t[1, 0, -1]
            t = b
    """) == lines("""
        FORWARD[:]:
            t = a  on box(1, 1, 0, 0)
            out = t[1, 0, -1]  on box
            t = b  on box(1, 1, 0, 0)
    """)


def test_a_reach_that_grows_with_every_level_is_refused():
    with pytest.raises(SourceError, match="'t' depends on its own horizontal neighbours") as error:
        placed("""
            FORWARD[:]:
                t = a
                u = t[1, 0, -1]
                t = u
                out = t
        """)
    assert error.value.site.text == "u = t[1, 0, -1]"


def test_formulas_that_never_settle_are_given_up_however_long_the_sweep(monkeypatch):
    text = (
        """
        BACKWARD[2:-1]:
            with horizontal(region[I[0] + 2 : I[-1], :], region[I[0] : I[0] + 2, J[0]]):
                first = a
                second = first + 1.0
                third = second * first[0, 0, 2]
                fourth = third - first
                fifth = fourth * third * second * first
                first += third if fifth else first + fifth
            with horizontal(region[I[0] : I[-1], J[0] + 1 : J[-1] + 2], region[:, :]):
                out = fourth[0, 0, 1] - fifth
    """.rstrip()
        + "".join(f"\n            spare{n} = a" for n in range(300))
    )
    rounds, carry = [], extents._Finder.carry

    def counted(*args):
        rounds.append(None)
        assert len(rounds) < 80, "exact formulas are sought for as many rounds as there are names"
        return carry(*args)

    monkeypatch.setattr(extents._Finder, "carry", counted)
    _, lowered = lower(typed(text), (), 0)
    assert len(rounds) > 20
    assert "out" in lowered.written
