import itertools

import pytest

from ir_text import lines, shown, typed
from stencil_backends.compiler.guards import guard_reads
from stencil_backends.compiler.level_sets import outcomes


def guarded(text):
    return shown(guard_reads(typed(text)))


def test_a_read_matters_where_its_result_does():
    assert guarded("""
        d = a - a[0, 0, -1]
        out = d if K > 0 else b
    """) == lines("""
        d = a{1:} - a[0, 0, -1]{1:}
        out = d{1:} if (K > 0) else b{0:1}
    """)


def test_a_temporary_that_its_own_sweep_reads_on_other_levels_matters_on_all():
    assert guarded("""
        FORWARD[:]:
            d = a
            if K == 2:
                out = d[0, 0, -1]
    """) == lines("""
        FORWARD[:]:
            d = a
            if K == 2:
                out = d[0, 0, -1]{2:3}
    """)


def test_a_loop_runs_wherever_it_is_reached():
    assert guarded("""
        d = a
        while d < b:
            d = d + a
        out = d if K > 0 else 0.0
    """) == lines("""
        d = a
        while d < b:
            d = d + a
        out = d{1:} if (K > 0) else 0.0
    """)


def test_a_flag_counts_only_where_it_is_sure_to_be_assigned():
    assert "{" not in guarded("""
        if x > 0:
            low = K < 1
        if not low:
            out = a[0, 0, -1]
    """)


@pytest.mark.parametrize("sign", ["<", "<=", ">", ">=", "==", "!="])
def test_the_levels_of_a_comparison_are_those_on_which_python_finds_it_true(sign):
    sides = (
        ["K", "3 - K", "2 * K - 3", "-(K + 1) * 3"],
        ["0", "-6", "2.5", "1 * K - 4", "2 * K + 1"],
    )
    for left, right in itertools.product(*sides):
        text = f"{left} {sign} {right}"
        [block] = typed(f"if {text}:\n    out = a").blocks
        true, false = outcomes(block.body[0].condition, {})
        assert [true >> k & 1 for k in range(99)] == [eval(text, {"K": k}) for k in range(99)], text
        assert false == ~true


@pytest.mark.parametrize(
    ("assigned", "read", "counts"),
    [("1:", "1:", True), ("1:-1", "2:-2", True), (":-1", ":3", False), ("2:", "1:", False)],
)
def test_a_flag_counts_in_a_later_interval_that_lies_inside_its_own(assigned, read, counts):
    assert counts == (
        "a[0, 0, -2]{2:"
        in guarded(f"""
        PARALLEL[{assigned}]:
            low = K < 2
        PARALLEL[{read}]:
            if not low:
                out = a[0, 0, -2]
    """)
    )


def test_intervals_narrow_only_beside_a_condition():
    assert guarded("""
        PARALLEL[:]:
            d = a
            e = b
        PARALLEL[1:3]:
            out = d[0, 0, 1] + e
        PARALLEL[3:]:
            out = d[0, 0, -1] if K < 6 else 0.0
    """).splitlines()[1:3] == ["    d = a{2:5}", "    e = b"]
