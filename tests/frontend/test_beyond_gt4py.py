"""Stencils that have a meaning although gt4py's parser refuses them."""

import textwrap

import numpy as np
import pytest

from kernel_runs import X, captured, run, shifted
from stencil_backends import frontend
from stencil_dsl import CompilationError, function_from_source, stencil

ROW, COLUMN, LEVEL = np.indices(X.shape)
NAMES = {"east": lambda x: x[1, 0, 0]}

# The line that gt4py's backends refuse ends with a #.
CASES = {
    "a region reads a temporary at an offset": (
        "t = 2 * a\nout = a\nwith horizontal(region[I[0], :]): #\n    out = t[1, 0, 0]",
        np.where(ROW == 0, 2 * shifted(X, i=1), X),
    ),
    "a region has a temporary of its own too": (
        "t = 2 * a\nout = a\nwith horizontal(region[:, J[-1]], region[I[0], :]): #\n"
        "    u = t[0, -1, 0] + 1\n    out = u",
        np.where((ROW == 0) | (COLUMN == 2), 2 * shifted(X, j=-1) + 1, X),
    ),
    "nested regions": (
        "out = a\nwith horizontal(region[I[0], :]): #\n    with horizontal(region[:, J[-1]]):\n"
        "        out = 7",
        np.where((ROW == 0) & (COLUMN == 2), 7, X),
    ),
    "an absolute level at an offset": (
        "out = east(a.at(K=1)) #",
        np.broadcast_to(shifted(X, i=1)[:, :, 1:2], X.shape),
    ),
    "K as a condition": ("out = 0\nif K: #\n    out = a", np.where(LEVEL, X, 0)),
}


def defined(body):
    head = (
        "def f(a: Field[float], out: Field[float]):\n with computation(PARALLEL), interval(...):\n"
    )
    return function_from_source(head + textwrap.indent(body, "  "), **NAMES)


@pytest.mark.parametrize("case", CASES)
def test_native_backends_compute_it(case):
    body, expected = CASES[case]
    np.testing.assert_array_equal(run(stencil(defined(body))), expected)


@pytest.mark.parametrize("case", CASES)
def test_gt4pys_backends_show_the_line(case):
    body, _ = CASES[case]
    with pytest.raises(CompilationError, match="gt4py's") as caught:
        stencil(defined(body), "numpy").wait()
    assert str(caught.value).endswith(" #")


def test_a_loop_may_read_at_an_offset_what_indexes_its_target():
    text = """
        def f(a: Field[float], out: Field[float]):
            with computation(FORWARD), interval(...):
                stay = int(0 * a)
            with computation(FORWARD), interval(...):
                n = 0
                while n < 2:
                    out[0, 0, stay] = a + n + stay[1, 0, 0]
                    n += 1
        """
    np.testing.assert_array_equal(run(stencil(function_from_source(text))), X + 1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("in_helper", [False, True])
def test_a_long_chain_of_elifs(in_helper):
    edges = np.linspace(-1.9, 1.9, 600).tolist()
    action = "return" if in_helper else "t ="
    chain = "el".join(f"if a < {edge}:\n {action} {n}\n" for n, edge in enumerate(edges))
    chain += f"else:\n {action} {len(edges)}\n"
    if in_helper:
        helper = function_from_source("def place(a):\n" + textwrap.indent(chain, " "))
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(NAMES, "place", helper)
            function = defined("out = place(a)")
    else:
        function = defined(chain + "out = t")
    np.testing.assert_array_equal(run(stencil(function)), np.searchsorted(edges, X, "right"))


def test_a_far_side_of_a_region_is_open_as_in_gt4py():
    body = "with horizontal(region[I[0] + 1 : I[0] + 32767, J[-1] - 32767 : J[-1]]):\n out = a"
    (block,) = frontend.parse(captured(defined(body))).blocks
    assert block.body[0].region == ((False, 1), None, None, (True, -1))


def test_gt4py_gets_an_absolute_level_in_the_only_kind_of_region_that_it_allows():
    text = """
        def f(a: Field[float], out: Field[float]):
            with computation(PARALLEL), interval(...), horizontal(region[I[0], :]):
                out = a.at(K=1)
        """
    expected = np.where(ROW == 0, X[:, :, 1:2], 0)
    np.testing.assert_array_equal(run(stencil(function_from_source(text), "debug")), expected)
