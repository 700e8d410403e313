"""A helper's result at an offset is the helper's expression at that offset, wherever it is read."""

import random
import textwrap
import warnings

import numpy as np
import pytest

from kernel_runs import CENTRES, GRID, X, refusal, run, shifted
from stencil_dsl import (
    FORWARD,
    IJ,
    PARALLEL,
    Bounded,
    Field,
    I,
    Indices,
    K,
    StencilWarning,
    computation,
    float32,
    function_from_source,
    horizontal,
    interval,
    region,
    stencil,
)

pytestmark = pytest.mark.filterwarnings("error::stencil_dsl.StencilWarning")


def with_local(x):
    doubled = 2.0 * x
    return doubled + 1.0


def with_branches(x):
    if x > 0.5:
        return x
    return 0.5


def halved_to_small(x):
    while x > 0.25:
        x = 0.5 * x
    return x


def ddx(x):
    return x[1, 0, 0] - x


def ddz(x):
    return x[0, 0, 1] - x


def below(x):
    return x[0, 0, -1]


def random_helper(rng):
    """Text that Python can run on one number, too. Every loop ends where its guard holds."""
    names = ["x"]

    def value():
        forms = ["{} * 0.5 + {}", "{} - {}", "max({}, {}) + 0.25", "{} * {} * 0.125", "{1}"]
        return rng.choice(forms).format(rng.choice(names), rng.choice(names))

    def block(depth, may_return):
        lines, known = [], len(names)
        for _ in range(rng.randint(1, 3)):
            kind = rng.choice(["new", "update", "update", *["if", "if", "loop"] * (depth < 2)])
            old, test = rng.choice(names), f"{rng.choice(names)} > {rng.choice([-0.5, 0, 0.7])}"
            if kind == "new":
                lines.append(f"v{len(names)}_{depth} = {value()}")
                names.append(f"v{len(names)}_{depth}")
            elif kind == "update":
                lines.append(f"{old} {rng.choice(['=', '+=', '-='])} {value()}")
            elif kind == "if":
                lines += [f"if {test}:", *block(depth + 1, may_return)]
                lines += [f"    return {value()}"] * (may_return and rng.random() < 0.3)
                lines += ["else:", *block(depth + 1, may_return)] * (rng.random() < 0.5)
            elif rng.random() < 0.5:
                lines += [f"if {old} > 0:", f"    while {old} < 1.5:", f"        {old} *= 3.0"]
            else:
                lines += [f"n{depth} = 0", f"while n{depth} < 3 and {test}:"]
                lines += [*block(depth + 1, False), f"    n{depth} += 1"]
        if depth:
            del names[known:]
        return [f"    {line}" for line in lines]

    return "\n".join(["def helper(x):", *block(0, True), f"    return {value()}"])


CONTEXTS = {
    "out = {}": lambda value: value,
    "if a > 0.3:\n    out = {}": lambda value: np.where(X > 0.3, value, 0),
    "out = {} if a > 0.3 else 0.0": lambda value: np.where(X > 0.3, value, 0),
    "n = 0\nwhile n < 2:\n    out += {}\n    n += 1": lambda value: value + value,
    "with horizontal(region[I[0], :]):\n    out = {}": lambda value: np.where(
        np.arange(6)[:, None, None] == 0, value, 0
    ),
}


def check_random_helper(seed, backend):
    rng = random.Random(seed)
    helper = function_from_source(text := random_helper(rng))
    exact, computations, wanted = np.vectorize(helper, [float]), [], []
    for n, (context, place) in enumerate(CONTEXTS.items()):
        offset = rng.choice([(1, 0, 0), (0, -1, 0), (0, 0, 1), (0, 0, -1), (-1, 1, 1)])
        read, value = rng.choice(
            [
                ("at(helper(a), {})", shifted(exact(X), *offset)),
                ("at(helper(a * a) - helper(a), {})", shifted(exact(X * X) - exact(X), *offset)),
                ("at(helper(ddx(helper(a))), {})", shifted(exact(ddx_of(exact(X))), *offset)),
            ]
        )
        statements = context.format(read.format(offset)).replace("out", f"out{n}")
        order = rng.choice(["PARALLEL", "FORWARD", "BACKWARD"])
        computations += [f"with computation({order}), interval(...):"]
        computations += [textwrap.indent(statements, "    ")]
        wanted.append(place(value))
    outputs = "".join(f", out{n}: Field[float]" for n in range(len(wanted)))
    source = f"def apply(a: Field[float]{outputs}):\n"
    source += textwrap.indent("\n".join(computations), "    ")
    at = function_from_source("lambda x, offset: x[offset]")
    built = stencil(function_from_source(source, helper=helper, at=at, ddx=ddx), backend)
    a, *outs = (Field(GRID, CENTRES, backend=backend) for _ in range(len(wanted) + 1))
    a.set(X)
    built(GRID, CENTRES, a, *outs)
    for out, values in zip(outs, wanted, strict=True):
        np.testing.assert_array_equal(out.gather(), values, f"{text}\n{source}")


def ddx_of(values):
    return shifted(values, i=1) - values


@pytest.mark.parametrize("seed", [*range(8), 33, 41])
def test_random_helpers_in_sweeps_branches_loops_and_regions(seed):
    check_random_helper(seed, "native:cpu")


@pytest.mark.parametrize("backend", ["native:cpu", "numpy"])
def test_locals_and_branches_on_any_backend(backend):
    def slopes(a: Field[float], out: Field[float]):
        with computation(FORWARD), interval(...):
            if a > 0.4:
                out = ddz(with_local(a)) + ddx(with_branches(a)) + below(np.clip(a, 0.2, 0.8))

    doubled, floored = 2 * X + 1, np.maximum(X, 0.5)
    wanted = shifted(doubled, k=1) - doubled + ddx_of(floored) + shifted(X.clip(0.2, 0.8), k=-1)
    np.testing.assert_array_equal(run(stencil(slopes, backend)), np.where(X > 0.4, wanted, 0))


def test_a_sweep_reads_the_helper_of_what_it_wrote_below():
    def recurrence(a: Field[float], out: Field[float]):
        with computation(FORWARD), interval(1, None):
            out = a + below(with_local(out))

    wanted = np.zeros_like(X)
    for k in range(1, X.shape[2]):
        wanted[..., k] = X[..., k] + (2 * wanted[..., k - 1] + 1)
    np.testing.assert_array_equal(run(stencil(recurrence)), wanted)


def test_a_local_keeps_its_type_at_an_offset():
    def rounded(x):
        single: float32 = x
        return single

    def widened(x):
        y = float32(x)
        z = y * y
        y = x
        return z

    def apply(a: Field[float], out: Field[float]):
        with computation(FORWARD), interval(...):
            out = below(rounded(a)) + below(widened(a))

    single = X.astype(np.float32).astype(float)
    np.testing.assert_array_equal(run(stencil(apply)), shifted(single + single * single, k=-1))


def test_a_loop_in_one_arm_of_a_conditional_runs_at_the_neighbour_too():
    def apply(a: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            out = ddx(halved_to_small(a)) if a > 0 else 0.0

    wanted = ddx_of(np.vectorize(halved_to_small)(X))
    np.testing.assert_array_equal(run(stencil(apply)), np.where(X > 0, wanted, 0))


def test_an_update_under_the_helpers_own_condition_keeps_that_condition():
    def kinked(x):
        y = x
        if x > 0:
            y += 1.0
            y *= 3.0
            x = y[1, 0, 0]
        return x

    def apply(a: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            out = kinked(a)
            if a < 1.5:
                out += kinked(a)

    once = np.where(X > 0, shifted(np.where(X > 0, (X + 1) * 3, X), i=1), X)
    np.testing.assert_array_equal(run(stencil(apply)), once + np.where(X < 1.5, once, 0))


def on_the_west_edge(x):
    y = x
    with horizontal(region[I[0], :]):
        y = 2.0 * x
    return y


def test_a_region_in_a_helper_applies_on_the_next_level_too():
    def apply(a: Field[float], out: Field[float]):
        with computation(FORWARD), interval(...):
            out = ddz(on_the_west_edge(a))

    edged = np.concatenate([2 * X[:1], X[1:]])
    np.testing.assert_array_equal(run(stencil(apply)), shifted(edged, k=1) - edged)


def running_sum(x):
    total = total[0, 0, -1] + x  # noqa: F821
    return total


def test_a_helper_may_still_carry_a_value_from_level_to_level():
    def apply(a: Field[float], out: Field[float]):
        with computation(FORWARD), interval(...):
            out = below(running_sum(a))

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", StencilWarning)
        found = run(stencil(apply))
    np.testing.assert_array_equal(found[..., 1:], np.cumsum(X, 2)[..., :-1])


def doubled_below(x):
    doubled, result = 2.0 * x, 0.0
    if K > 0:
        result = doubled[0, 0, -1]
    return result


def recalled(x):
    doubled = 2.0 * x
    return doubled[0, 0, -1]


def test_a_guarded_look_back_needs_no_ghosts_and_a_plane_is_recalled_as_it_was():
    @stencil
    def apply(a: Field[float], one: Field[float], two: Field[float], three: Field[float]):
        with computation(FORWARD), interval(...):
            one = doubled_below(a)
            two = below(with_local(a)) if K > 0 else 0.0
            total: Field[IJ, float] = a if K == 0 else total + a  # noqa: F821
            three = recalled(total)

    grid = Indices.regular(Bounded(1), Bounded(1), Bounded(4))
    a, *outs = (Field(grid, CENTRES) for _ in range(4))
    a.set(np.reshape([2, 3, 4, 5], (1, 1, 4)))
    with pytest.warns(StencilWarning, match="may be read where it was not written"):
        apply(grid, CENTRES, a, *outs)
    found = [out.gather().ravel().tolist() for out in outs]
    assert found == [[0, 4, 6, 8], [0, 5, 7, 9], [0, 4, 10, 18]]


def test_what_has_no_meaning_is_refused():
    def ahead(a: Field[float], out: Field[float]):
        with computation(FORWARD), interval(0, -1):
            out = ddz(running_sum(a))

    def beside(a: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            if a > 0:
                out = ddx(on_the_west_edge(a))

    assert "'total' is read at an offset" in refusal(ahead)
    assert "from level to level" in refusal(ahead)
    assert "assigned in a region" in refusal(beside)


def test_a_constant_moves_with_an_argument_just_if_it_differs_between_points():
    def ddx(x):
        return x[1, 0, 0] - x

    def apply(a: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            everywhere = 3.0
            if a > 0:
                somewhere = 2.0
                out = ddx(everywhere * a) + ddx(somewhere * a)

    with pytest.warns(match="'somewhere' may be read where it was not written"):
        out = run(stencil(apply))
    east = shifted(X, 1)
    wanted = (3 * east - 3 * X) + (np.where(east > 0, 2 * east, 0) - 2 * X)
    np.testing.assert_array_equal(out, np.where(X > 0, wanted, 0))
