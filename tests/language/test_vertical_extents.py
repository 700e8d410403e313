"""With `vertical_extents`, a temporary is computed on the levels where it is read."""

import textwrap

import numpy as np
import pytest
from numpy.testing import assert_array_equal as same

from stencil_dsl import (
    IJK,
    Bounded,
    CompilationError,
    Field,
    Indices,
    Periodic,
    function_from_source,
    stencil,
)

pytestmark = pytest.mark.filterwarnings("error::stencil_dsl.StencilWarning")
backends = pytest.mark.parametrize("backend", ["native:cpu", "numpy"])
ALL, GHOSTS = "with computation(PARALLEL), interval(...):", 2


def built(text, backend=None, vertical_extents=True):
    text = textwrap.indent(textwrap.dedent(text).replace("ALL:", ALL), "    ")
    function = function_from_source(f"def f(q: Field[float], out: Field[float]):{text}")
    return stencil(function, backend, vertical_extents=vertical_extents)


def results(call, levels=5, ghosts=GHOSTS, in_place=False):
    """The output, and a function that gives the input at an offset in K."""
    grid = Indices.regular(Periodic(3, halo=1), Periodic(2, halo=1), Bounded(levels, ghosts=ghosts))
    q, out = Field(grid, IJK), Field(grid, IJK)
    values = np.random.default_rng(0).uniform(-1, 1, (3, 2, levels + 2 * ghosts))
    q.data[...] = np.pad(values, [(1, 1), (1, 1), (0, 0)], "wrap")
    call(grid, IJK, q, q if in_place else out)
    return (q if in_place else out).gather(), lambda k: values[..., ghosts + k :][..., :levels]


@backends
@pytest.mark.parametrize("levels", [1, 2, 5])
def test_a_chain_of_temporaries_reaches_both_ends(backend, levels):
    text = """
    ALL:
        flux = q - q[0, 0, -1]
        if flux < 0:
            flux = flux * K
        curve = flux[0, 0, 1] - flux
        out = curve[0, 0, 1] - curve[0, 0, -1]
    """
    out, q = results(built(text, backend), levels)

    def flux(k):
        rise = q(k) - q(k - 1)
        return np.where(rise < 0, rise * (np.arange(levels) + k), rise)

    same(out, (flux(2) - flux(1)) - (flux(0) - flux(-1)))


@backends
def test_it_is_computed_beyond_its_interval_and_no_further_than_needed(backend):
    text = """
    with computation(PARALLEL), interval(0, 1):
        rise = q[0, 0, 1] - q
    with computation(FORWARD):
        with interval(0, 1):
            out = rise
        with interval(1, -1):
            out = out[0, 0, -1] + rise * rise[0, 0, -1]
        with interval(-1, None):
            out = rise[0, 0, -1]
    """
    out, q = results(built(text, backend), ghosts=0)
    rise = np.diff(q(0), axis=2)
    inner = np.cumsum(np.concatenate([rise[..., :1], rise[..., 1:] * rise[..., :-1]], 2), 2)
    same(out, np.concatenate([inner, rise[..., -1:]], 2))


@backends
def test_it_has_the_values_of_its_own_time(backend):
    text = """
    ALL:
        old = q
        if q > 0:
            old = old[0, 0, 1] + old[0, 0, -1]
            q = 2 * q
            new = q
        else:
            new = 0
        out = old[0, 0, 1] + new[0, 0, -1]
    """
    out, q = results(built(text, backend))
    below = np.where(q(-1) > 0, q(-1) * np.array([1, 2, 2, 2, 2]), 0)  # the ghost is not written
    same(out, np.where(q(1) > 0, q(2) + q(0), q(1)) + below)


SEVERAL = """
with computation(PARALLEL):
    with interval(0, 1):
        t = 10 * q
    with interval(1, -1):
        t = q
    with interval(-1, None):
        t = q - q[0, 0, -1]
with computation({}), interval(...):
    out = t[0, 0, 1] + t[0, 0, -2] + q[0, 0, -1]
"""


@pytest.mark.parametrize(
    ("backend", "order", "in_place"),
    [("numpy", "PARALLEL", False), ("numpy", "BACKWARD", False), ("native:cpu", "PARALLEL", True)],
)
def test_several_intervals_are_extended_by_those_at_the_ends(backend, order, in_place):
    out, q = results(built(SEVERAL.format(order), backend), in_place=in_place)

    def t(k):
        level = np.arange(5) + k
        return np.select([level < 1, level < 4], [10 * q(k), q(k)], q(k) - q(k - 1))

    same(out, t(1) + t(-2) + q(-1))


def test_a_box_in_which_they_would_overlap_is_refused():
    with pytest.raises(ValueError, match=r"need 3 levels, but the subdomain has 2\. Use more\.$"):
        results(built(SEVERAL.format("PARALLEL")), levels=2)


def test_each_interval_may_read_its_own_value_of_a_name_sideways():
    text = """
    with computation(PARALLEL):
        with interval(0, 1):
            t = 2 * q
            rise = t[1, 0, 0] - t
        with interval(1, None):
            t = 4 * q
            rise = t[1, 0, 0] - t
    ALL:
        copy = rise
        out = copy[0, 0, -1]
    """
    out, q = results(built(text))
    same(out, (np.roll(q(-1), -1, 0) - q(-1)) * [2, 2, 4, 4, 4])


def test_a_branch_reads_what_the_other_has_assigned_on_another_level():
    text = """
    ALL:
        t = 0.0
        if q > 0:
            t = q
        else:
            out = t[1, 0, 1]
    """
    out, q = results(built(text))
    same(out, np.roll(np.maximum(q(1), 0), -1, 0) * (q(0) <= 0))


def test_a_computed_level_is_still_clamped_to_the_box():
    text = """
    ALL:
        t = 2 * q
        n = int(q > 0)
        out = t[0, 0, n]
        t = 0
    """
    out, q = results(built(text))
    same(out, 2 * np.where((q(0) > 0) & (np.arange(5) < 4), q(1), q(0)))


def test_a_guard_keeps_it_from_the_ghosts():
    text = """
    ALL:
        t = q * q
        out = t[0, 0, -1] if K > 0 else t
    """
    out, q = results(built(text), ghosts=0)
    same(out, q(0)[..., [0, 0, 1, 2, 3]] ** 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("FORWARD, ...: t = q\nPARALLEL, ...: out = t[0, 0, 1]", "nothing has assigned it"),
        ("FORWARD, ...: t = t[0, 0, -1] + q; out = t", "nothing has assigned it"),
        ("PARALLEL, 0, 1: t = q\nPARALLEL, 2, None: t = q\nPARALLEL, ...: out = t", "nothing has"),
        ("PARALLEL, 0, 1: t = q\nPARALLEL, 1, -1: t = q\nFORWARD, 1, -1: out = t[0, 0, 2]", "noth"),
        ("PARALLEL, 0, 1: t = q\nPARALLEL, ...: out = t\nPARALLEL, 1, None: t = q", "nothing has"),
        ("PARALLEL, ...: t = q\nPARALLEL, ...: t += q; out = t[0, 0, 1]", "in PARALLEL loops: `t`"),
        ("PARALLEL, ...: out = q; q = out[0, 0, 1]", "in PARALLEL loops: `out`"),
    ],
)
def test_what_has_no_value_is_refused(text, message):
    lines = (
        line.replace(", ", "), interval(", 1).replace(":", "):", 1) for line in text.split("\n")
    )
    with pytest.raises(CompilationError, match=message):
        built("".join(f"\nwith computation({line}" for line in lines)).wait()


SHARED_IN_A_LOOP = """
with computation(PARALLEL), interval(0, -1):
    n, t, total = 0, 0.0, 0.0
    while n < 2:
        t += q
        total += t
        n += 1
with computation(PARALLEL), interval(-1, None):
    t = q
with computation(PARALLEL), interval({}):
    out = total[0, 0, -1] + t
"""


@pytest.mark.parametrize(
    ("levels", "start", "stop"), [("...", 0, 5), ("1, -1", 1, 4), ("2, 3", 2, 3)]
)
def test_a_loop_keeps_step_with_a_temporary_that_other_intervals_assign_too(levels, start, stop):
    out, q = results(built(SHARED_IN_A_LOOP.format(levels)))
    wanted = q(-1) + 2 * q(-1) + q(0) * [2, 2, 2, 2, 1]
    same(out[..., start:stop], wanted[..., start:stop])


def test_what_a_loop_computes_from_its_output_is_read_on_its_own_levels_and_no_others():
    text = """
    with computation(PARALLEL), interval(0, 3):
        n = 0
        while out < 1:
            out += 0.5
            n += 1
    with computation(PARALLEL), interval({}):
        out += n + 0 * q
    """
    same(results(built(text.format("0, 1")))[0][0, 0], [3, 1, 1, 0, 0])
    with pytest.raises(CompilationError, match="what a loop computes"):
        built(text.format("0, 4")).wait()


def test_a_loop_that_writes_a_field_cannot_run_on_other_levels():
    text = """
    ALL:
        n = 0
        while out < q:
            out += 1
            n += 1
        q = n[0, 0, 1]
    """
    with pytest.raises(CompilationError, match="'out' is written in a loop"):
        built(text).wait()


def test_without_the_option_the_top_is_zero_and_the_warning_names_it():
    text = """
    ALL:
        t = q
    ALL:
        out = t[0, 0, 1]
    """
    with pytest.warns(match="It is 0 there. With vertical_extents=True"):
        out, q = results(built(text, vertical_extents=False))
    same(out, q(1) * (np.arange(5) < 4))
    same(results(built(text))[0], q(1))
