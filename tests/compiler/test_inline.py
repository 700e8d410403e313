import pytest

from ir_text import lines, shown, typed
from stencil_backends.compiler.flatten import flatten
from stencil_backends.compiler.inline import recompute

AMPLE = 100


def ops(text):
    return flatten(typed(text))[0]


def test_a_cheap_temporary_is_computed_again_once_for_each_offset():
    before = ops("""
        flux = a * b
        out = flux[1, 0, 0] * flux[1, 0, 0] - flux
    """)
    assert shown(recompute(before, AMPLE)) == lines("""
        flux = a * b
        flux#copy1 = a[1, 0, 0] * b[1, 0, 0]
        out = (flux#copy1 * flux#copy1) - flux
    """)


def test_a_copy_copies_the_temporaries_that_it_reads():
    before = ops("""
        t = a[0, 1, 0]
        u = t * x
        out = u[1, 0, 0]
    """)
    assert shown(recompute(before, AMPLE)) == lines("""
        t = a[0, 1, 0]
        u = t * x
        t#copy1 = a[1, 1, 0]
        u#copy1 = t#copy1 * x
        out = u#copy1
    """)


def test_a_copy_on_another_level_shifts_k_but_not_a_plane():
    before = ops("""
        PARALLEL[:]:
            t = surface * K
        PARALLEL[1:]:
            out = t[0, 0, -1]
    """)
    assert shown(recompute(before, AMPLE)) == lines("""
        PARALLEL[:]:
            t = surface * float64(K)
        PARALLEL[1:]:
            t#copy1 = surface * float64(K + -1)
            out = t#copy1
    """)


def test_another_section_has_its_own_copy_in_the_region_of_its_reader():
    before = ops("""
        PARALLEL[:]:
            t = a
        PARALLEL[1:]:
            with horizontal(region[I[0], :]):
                out = t
    """)
    assert shown(recompute(before, AMPLE)) == lines("""
        PARALLEL[:]:
            t = a
        PARALLEL[1:]:
            t#copy1 = a  in region[I[0]:I[0]+1, :]
            out = t#copy1  in region[I[0]:I[0]+1, :]
    """)


def test_a_scalar_needs_no_copy():
    assert shown(recompute(ops("t = x\nout = t[1, 0, 0]"), AMPLE)) == "t = x\nout = x"


def test_the_budget_must_pay_for_every_copy():
    before = ops("""
        t = a * b
        out = t[1, 0, 0] + t + t[-1, 0, 0]
    """)
    two_copies = 2 * 3  # each is two loads and a product
    assert recompute(before, two_copies) != before
    assert recompute(before, two_copies - 1) == before


STORED = {
    "it is written twice": "t = a\nt = b",
    "its input is overwritten": "t = a\na = b",
    "it reads a computed level": "t = a[0, 0, n]",
    "it is written under a mask": "if x > 0: t = a",
    "it is written in a region": "with horizontal(region[I[0], :]): t = a",
}


@pytest.mark.parametrize("case", STORED)
def test_a_temporary_is_not_computed_again_if(case):
    before = ops(f"{STORED[case]}\nout = t[1, 0, 0]")
    assert recompute(before, AMPLE) == before
