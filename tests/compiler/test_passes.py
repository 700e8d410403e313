from dataclasses import replace

import pytest

from ir_text import notices, typed
from stencil_backends.compiler import analyse

FIELD = "Field[np.float64]"


def warnings(text, **parameters):
    return notices(analyse(typed(text, **parameters)).notices)


def test_each_unused_field_is_named():
    assert warnings("t = a\nout = t", u=FIELD, v=FIELD) == [
        ("The field 'u' is never used.", ""),
        ("The field 'v' is never used.", ""),
    ]


def test_a_temporary_that_nothing_reads_may_be_its_misspelling():
    hint = "'reslut' is assigned but never read: is it a misspelling?"
    assert warnings("t = a\nreslut = t\nreslut = b", result=FIELD) == [
        (f"The field 'result' is never used. {hint}", "reslut = t")
    ]


def test_only_a_name_that_is_spelt_alike_is_taken_for_a_misspelling():
    found = warnings("spare = a\nRESULT = b\nout = a", result=FIELD, wind=FIELD)
    assert [message.partition("used.")[2] for message, _ in found] == [
        " 'RESULT' is assigned but never read: is it a misspelling?",
        "",
    ]


def test_a_field_that_defaults_to_none_may_be_unused():
    assert warnings("out = a", spare=f"{FIELD} = None") == []


@pytest.mark.parametrize(
    "text",
    ["if a > 0: out = 0", "FORWARD[:]:\n    out[0, 0, top] = 0", "PARALLEL[:top]:\n    out = 0"],
)
def test_a_condition_an_index_and_a_bound_are_uses(text):
    stencil = typed(text)
    # The frontend calls each field that the text names optional, which would hide the answer.
    fields = tuple(replace(field, optional=False) for field in stencil.fields)
    assert analyse(replace(stencil, fields=fields)).notices == ()
