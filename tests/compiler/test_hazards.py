import pytest

from ir_text import flattened, lines, shown, typed
from stencil_backends.compiler.extents import find_zones
from stencil_backends.compiler.flatten import flatten
from stencil_backends.compiler.hazards import (
    coupling,
    merge_aliases,
    relax_sweeps,
    split_self_reads,
)
from stencil_backends.contract.errors import SourceError
from stencil_backends.contract.geometry import Alias


def aliased(text, shift=(0, 0, 0)):
    """With one array for `a` and `out`: the frontend refuses such reads under one name."""
    return merge_aliases(typed(text), (Alias("a", "out", shift),))


def split(text):
    return shown(split_self_reads(flatten(aliased(text))[0]))


def test_an_alias_is_its_array_at_a_shift_and_other_fields_are_left_alone():
    after = aliased("if a > 0: out = a[1, 0, -1] + b", shift=(1, 2, 0))
    assert shown(after) == lines("""
        if out[1, 2, 0] > 0.0:
            out = out[2, 2, -1] + b
    """)


def test_what_a_statement_reads_of_its_target_elsewhere_is_held_first():
    assert split("out = a[-1, 0, 0] + a + b[1, 0, 0]") == lines("""
        #held1 = out[-1, 0, 0]
        out = (#held1 + out) + b[1, 0, 0]
    """)


def test_parallel_levels_are_computed_at_the_same_time_too():
    assert split("if x > 0: out = a[0, 0, 1]") == lines("""
        #held1 = out[0, 0, 1]
        out = #held1  where x > 0.0
    """)


@pytest.mark.parametrize("header", ["FORWARD[:]:", "PARALLEL[:1]:"])
def test_one_level_at_a_time_may_read_another(header):
    assert split(f"{header}\n    out = a[0, 0, 1]") == f"{header}\n    out = out[0, 0, 1]"


def test_a_loop_that_reads_its_target_elsewhere_is_refused():
    with pytest.raises(SourceError, match="This loop writes 'out' and reads it at an") as refusal:
        split("while out < b: out = a[0, 1, 0]")
    assert refusal.value.site.text.startswith("while out < b")


def test_a_sweep_that_carries_nothing_becomes_parallel():
    before = flattened("""
        FORWARD[:]:
            b = a[0, 0, -1]
        BACKWARD[:]:
            out = b[0, 0, 1] + out
    """)
    assert shown(relax_sweeps(before)) == lines("""
        PARALLEL[:]:
            b = a[0, 0, -1]
        PARALLEL[:]:
            out = b[0, 0, 1] + out
    """)


@pytest.mark.parametrize(
    "statement", ["out = out[0, 0, -1]", "out = out[0, 0, n]", "out[0, 0, 1] = a", "surface = a"]
)
def test_a_sweep_whose_levels_meet_stays_a_sweep(statement):
    before = flattened(f"FORWARD[:]:\n    {statement}")
    assert relax_sweeps(before) == before


@pytest.mark.parametrize(
    ("text", "axes"),
    [
        ("out = b[1, 1, 1]", ""),
        ("t = b\nout = t[1, 1, 0]", ""),
        ("out = a[1, 0, 0]", "i"),
        ("out = a[0, -1, 0]", "j"),
        ("out = a[0, 0, 1]", "k"),
        ("t = a\nout = t[0, 1, 0]", "j"),
        ("FORWARD[:]:\n    out = b", "k"),
        ("PARALLEL[:]:\n    t = b\nPARALLEL[:-1]:\n    out = t[0, 0, 1]", "k"),
    ],
)
def test_points_are_coupled_through_what_is_written(text, axes):
    coupled = coupling(find_zones(flatten(aliased(text))[0]))
    assert "".join(axis for axis in "ijk" if getattr(coupled, axis)) == axes
