"""Located stencils: every offset is a true distance, and the text says where each field lies."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpy.testing import assert_array_equal as same

from kernel_runs import GRID, X, refusal, shifted
from stencil_dsl import (
    FORWARD,
    IJK,
    PARALLEL,
    Bounded,
    Dirichlet,
    Field,
    Flat,
    I,
    IndexSpace,
    Indices,
    J,
    K,
    Neumann,
    Periodic,
    ProductSet,
    UnitRange,
    computation,
    function_from_source,
    interval,
    record,
    stencil,
    widths,
)
from stencil_dsl.operators import average, difference

pytestmark = pytest.mark.filterwarnings("error::stencil_dsl.StencilWarning")
backends = pytest.mark.parametrize("backend", ["native:cpu", "numpy"])
F = Field[float]
U, V, W = (I - 1 / 2, J, K), (I, J - 1 / 2, K), (I, J, K - 1 / 2)
Y = np.random.default_rng(1).uniform(1, 2, X.shape)


def filled(values, space=IJK, grid=GRID, **options):
    field = Field(grid, space, **options)
    field.set(values)
    return field


def definition(body, head="with computation(PARALLEL), interval(...):"):
    text = "def f(a: Field[float], b: Field[float], out: Field[float]):\n"
    text += "".join(f"    {line}\n" for line in [head, *("    " + n for n in body.split("\n"))])
    text = text.replace("        with computation", "    with computation")
    return function_from_source(text, average=average, difference=difference)


@backends
@pytest.mark.parametrize(("axis", "faces"), [(0, U), (1, V), (2, W)])
def test_one_text_serves_centres_and_faces(backend, axis, faces):
    name = "IJK"[axis]
    built = stencil(
        definition(f"out = difference(a, {name}) + average(a * a, {name}) + b"), backend
    )
    for here, there, up, down in ((IJK, faces, -1, 0), (faces, IJK, 0, 1)):
        out, above, below = Field(GRID, here), np.roll(X, up, axis), np.roll(X, down, axis)
        built(GRID, here, filled(X, there), filled(Y, here), out)
        same(out.gather(), above - below + (above * above + below * below) / 2 + Y)


@backends
def test_offsets_add_up_through_helpers_temporaries_and_reused_names(backend):
    @stencil(backend)
    def diffuse(q: F, kappa: F, out: F, dt: float):
        with computation(PARALLEL), interval(...):
            rate = 2 * dt
            out = q
            for axis in (I, J, K):
                flux = rate * average(kappa, axis) * difference(q, axis)
                out += rate * difference(flux, axis)
            half = 1 / 2
            out += difference(difference(q, I), I) + (1 * q[half, 0, 0])[I + 3 * half]

    out, wanted = Field(GRID, IJK), X.copy()
    diffuse(GRID, IJK, filled(X), filled(Y), out, 0.25)
    for axis in range(3):
        flux = 0.25 * (Y + np.roll(Y, 1, axis)) * (X - np.roll(X, 1, axis))
        wanted += 0.5 * (np.roll(flux, -1, axis) - flux)
    wanted += shifted(X, 1) - 2 * X + shifted(X, -1) + shifted(X, 2)
    assert_allclose(out.gather(), wanted, rtol=0, atol=1e-14)


@backends
def test_each_pass_has_its_own_flux_if_both_branches_assign_it(backend):
    @stencil(backend)
    def advect(q: F, u: F, v: F, w: F, out: F):
        with computation(PARALLEL), interval(...):
            out = 0
            for axis, speed in zip((I, J, K), (u, v, w), strict=True):
                if speed > 0:
                    flux = speed * q[axis - 1 / 2]
                else:
                    flux = speed * q[axis + 1 / 2]
                out += difference(flux, axis)

    out, wanted = Field(GRID, IJK), 0
    advect(GRID, IJK, filled(Y), *(filled(X, faces) for faces in (U, V, W)), out)
    for axis in range(3):
        flux = X * np.where(X > 0, np.roll(Y, 1, axis), Y)
        wanted += np.roll(flux, -1, axis) - flux
    same(out.gather(), wanted)


def computation_of(order, levels, body):
    return f"with computation({order}), interval({levels}):\n{body}\n"


ALONG_I = "f = 2 * difference(a, I)\nout += difference(f, I)"
ALONG_K = "f = 3 * difference(a, K)\nout += difference(f, K)"


@backends
@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize(
    ("order", "levels", "vertical_levels"),
    [
        ("PARALLEL", "0, None", "0, None"),
        ("PARALLEL", "1, -1", "0, None"),
        ("FORWARD", "0, None", "0, None"),
        ("PARALLEL", "1, -1", "1, -1"),
    ],
)
def test_a_later_computation_may_reuse_a_name(backend, order, levels, vertical_levels, first):
    parts = [
        computation_of(order, levels, ALONG_I),
        computation_of("PARALLEL", vertical_levels, ALONG_K),
    ]
    built = stencil(definition(f"out = b\n{parts[first]}{parts[1 - first]}"), backend)
    built(GRID, IJK, filled(X), filled(Y), out := Field(GRID, IJK))
    wanted = Y.copy()
    for axis, factor, text in ((0, 2, levels), (2, 3, vertical_levels)):
        own = slice(1, -1) if text == "1, -1" else slice(None)
        wanted[..., own] += factor * (np.roll(X, 1, axis) - 2 * X + np.roll(X, -1, axis))[..., own]
    assert_allclose(out.gather(), wanted, rtol=0, atol=1e-14)


def test_a_value_that_survives_a_branch_or_an_interval_is_still_found():
    body = (
        "t = difference(a, I)\nif average(b, I) > 1.5:\n    t = 7\nout = difference(t, I)\nt = a\n"
    )
    body += computation_of("PARALLEL", "0, 1", "t = b\ng = t")
    body += computation_of("PARALLEL", "0, 1", "out += g[0, 0, 1]")
    stencil(definition(body))(GRID, IJK, filled(X), filled(Y), out := Field(GRID, IJK))
    flux = np.where((Y + shifted(Y, -1)) / 2 > 1.5, 7, X - shifted(X, -1))
    same(out.gather(), shifted(flux, 1) - flux + shifted(X, k=1) * [1, 0, 0, 0])


def test_one_interval_does_not_confine_a_temporary():
    body = "t = difference(a, I)\n" + computation_of("PARALLEL", "...", "out = t + b * t.at(K=0)")
    built = stencil(definition(body, "with computation(PARALLEL), interval(0, 1):"))
    built(GRID, IJK, filled(X, U), filled(Y), out := Field(GRID, IJK))
    rise = shifted(X, 1) - X
    same(out.gather(), rise + Y * rise[..., :1])


@backends
def test_mixing_on_a_stretched_axis(backend):
    @stencil(backend)
    def mix(q: F, kappa: F, dz: Field[K, float], gap: Field[K, float], out: F):
        with computation(PARALLEL), interval(...):
            flux = average(kappa, K) * difference(q, K) / gap
            out = difference(flux, K) / dz

    faces = np.array([0.0, 1, 3, 4, 8])
    grid = Indices.regular(Periodic(6), Periodic(3), Bounded(4, ghosts=1, faces=faces))
    q = filled(X, grid=grid, boundary={"bottom": Neumann(0), "top": Dirichlet(0)})
    kappa = filled(2.0, grid=grid, boundary={"bottom": Neumann(0), "top": Neumann(0)})
    dz, gap, out = widths(grid, K), widths(grid, K - 1 / 2), Field(grid, IJK)
    mix(grid, IJK, q, kappa, dz, gap, out)
    slopes = np.diff(X, axis=2, prepend=X[..., :1], append=-X[..., -1:]) / [1, 1.5, 1.5, 2.5, 4]
    same(out.gather(), np.diff(2 * slopes, axis=2) / np.diff(faces))
    with pytest.raises(ValueError, match="'dz' of stencil 'mix' lies on K - 1/2 along K"):
        mix(grid, IJK, q, kappa, gap, dz, out)


def limited(x):
    if x > 0:
        return x * x
    return -x


def test_helpers_work_in_sweeps_and_under_conditions():
    @stencil
    def integrate(w: F, mask: F, out: F):
        with computation(FORWARD), interval(...):
            scale = 3.0
            out = out[0, 0, -1] if K > 0 else 0.0
            if mask > 1.5:
                out += difference(scale * limited(w), K)

    grid = Indices.regular(Periodic(6), Periodic(3), Bounded(3))
    integrate(grid, IJK, filled(X, W, grid), filled(Y[..., :3], IJK, grid), out := Field(grid, IJK))
    terms = np.diff(3 * np.where(X > 0, X * X, -X), axis=2) * (Y[..., :3] > 1.5)
    same(out.gather(), np.cumsum(terms, axis=2))


def test_it_reads_no_further_than_its_text_says():
    built = stencil(definition("t = average(a, I)\nout = t[1 / 2, 0, 0] + b"))
    grid, out = Indices.regular(*map(Bounded, X.shape)), np.zeros(X.shape)
    built(grid, IJK, X, Y, out, subdomain=("boundary", "west"))
    same(out[0], (X[1] + X[0]) / 2 + Y[0])


GRADIENT = "out = difference(a, I) * b"


@pytest.mark.parametrize(
    ("spaces", "message"),
    [
        ((U, U, U), "'a' .* lies on I - 1/2 along I, but must lie on I: it is read at half"),
        ((IJK, IJK, U), r"'b' .* lies on I along I, but must lie on I - 1/2.*average\(b, I\)"),
        ((V, U, U), "'a' .* lies on J - 1/2 along J, but must lie on J: it is read at whole"),
        ((IJK, U, IJK), "'out' .* lies on I along I, but must lie on I - 1/2: it is written"),
    ],
)
def test_a_field_in_the_wrong_place_is_refused(spaces, message):
    built, fields = stencil(definition(GRADIENT)), [filled(X, space) for space in spaces]
    with pytest.raises(ValueError, match=message):
        built(GRID, U, *fields)
    with pytest.raises(ValueError, match=message):
        built.static(GRID, U)(*fields)
    same(fields[2].gather(), X)


def test_a_bare_array_lies_on_the_stencils_points():
    b, out = filled(Y, U), Field(GRID, U)
    with pytest.raises(ValueError, match="A bare array lies on the stencil's own points"):
        stencil(definition(GRADIENT))(GRID, U, filled(X).data, b, out)
    stencil(definition(GRADIENT))(GRID, U, filled(X), b.data, out)
    same(out.gather(), (X - shifted(X, -1)) * Y)


def test_location_does_not_apply_along_a_flat_axis_or_one_that_a_field_lacks():
    @stencil
    def scale(a: F, rho: Field[K, float], out: F):
        with computation(PARALLEL), interval(...):
            heavy = 2 * rho
            out = difference(heavy * a, I) / heavy

    grid = Indices.regular(Periodic(6), Flat(), Periodic(4))
    a, out = filled(X[:, :1], (I - 1 / 2, J - 1 / 2, K), grid), Field(grid, IJK)
    scale(grid, IJK, a, filled(np.array([1.0, 2, 4, 8]), (K,), grid), out)
    same(out.gather(), (shifted(X, 1) - X)[:, :1])


def test_by_index_a_half_offset_is_half_a_cell_more():
    built, out = (
        stencil(definition("out = a[3 / 2, 0, 0] - a[-1 / 2, 0, 0] + b")),
        np.zeros(X.shape),
    )
    built.stencil_object(X, Y, out, origin=(0, 0, 0), validate_args=False)
    same(out[:4], X[2:] - X[:4] + Y[:4])

    points = ProductSet(*(UnitRange(0, n) for n in X.shape))
    part = ProductSet(UnitRange(0, 4), *points.args[1:])
    grid = Indices(
        {"p": IndexSpace({"definition": part, "covering": points})}, {"p": {"p": (0,) * 3}}
    )
    again = np.zeros(X.shape)
    built(grid, "p", X, Y, again)
    same(again, out)


def test_it_is_the_kernel_of_the_stencil_with_whole_offsets():
    def code(body):
        text = stencil(definition(body)).sources["kernel.c"]
        return re.sub(r"/\*.*?\*/", "", text)

    located = "t = a * (b[1 / 2, 0, 0] + b[-1 / 2, 0, 0])\nout = t[1 / 2, 0, 0] - t[-1 / 2, 0, 0]"
    assert code(located) == code("t = a * (b + b[-1, 0, 0])\nout = t[1, 0, 0] - t")


def test_a_static_stencil_is_built_for_where_its_fields_lie_and_fuses():
    grid = Indices.regular(Bounded(40, ghosts=1), Periodic(30), Bounded(6, ghosts=1))
    values = np.random.default_rng(0).random(grid.shape)
    walls = dict.fromkeys(("west", "east", "bottom", "top"), Neumann(0))
    slope = stencil(definition("out = difference(a, K) * b")).static(grid, W)
    change = stencil(definition("out = b + 0.1 * difference(a, K)")).static(grid, IJK)
    q, flux, ones = filled(values, IJK, grid, boundary=walls), Field(grid, W), filled(1.0, W, grid)
    with record() as program:
        slope(q, ones, flux)
        change(flux, q, q)
    program.run(5)
    for _ in range(5):
        inner = np.diff(values, axis=2, prepend=values[..., :1], append=values[..., -1:])
        values = values + 0.1 * np.diff(inner, axis=2)
    same(q.gather(), values)


@pytest.mark.parametrize(
    ("body", "message", "lines"),
    [
        (
            "t = 2 * a\nu = t[1 / 2, 0, 0]\nout = u + t",
            r"'t' is needed at both whole and half offsets along I.*average\(t, I\)",
            ["u = t[1 / 2, 0, 0]", "out = u + t"],
        ),
        ("out = a\nb = a[J + 1 / 2]", "'a' is needed at both", ["out = a", "b = a[J + 1 / 2]"]),
        (
            "for axis in (I, J):\n    if 0 < K:\n        t = difference(a, axis)\n"
            "    out += difference(t, axis)",
            "'t' is needed at both .* give each its own name",
            ["difference(t, axis)"],
        ),
        ("t = out[K + 1 / 2]\nout = t", "and written at the point itself", ["out = t"]),
        ("t = a * K\nout = difference(t, K)", "'t' is needed at half .* depends on K", ["a * K"]),
        ("out = difference(a * K, K)", "K is read at a half offset", ["difference"]),
        ("t = a[0, 0, int(b)]\nout = t[K + 1 / 2]", "depends on a computed level", ["int(b)"]),
        (
            "t = a\nwith horizontal(region[:, J[0]]):\n    t = b\nout = t[I + 1 / 2]",
            "'t' is needed at half offsets along I, but is assigned in a region",
            ["with horizontal"],
        ),
        (
            "t = a\nwith computation(PARALLEL), interval(1, None):\nt = b\n"
            "with computation(PARALLEL), interval(...):\nout = t[K + 1 / 2]",
            "in a sweep or in several intervals",
            ["t = "],
        ),
        (
            "b = 0\nwith computation(FORWARD), interval(...):\nt = a\nout = t[K - 1 / 2]",
            "in a sweep or in several intervals",
            ["t = a"],
        ),
    ],
)
def test_what_cannot_lie_anywhere_is_refused(body, message, lines):
    found = refusal(definition(body))
    assert re.search(message, found)
    assert all(line in found for line in lines)


def test_an_unread_temporary_in_a_loop_says_nothing_of_where_its_inputs_lie():
    body = "t = a\nwhile t < 2:\n    spare = t * b\n    t += 1\nout = t[I + 1 / 2]"
    stencil(definition(body))(GRID, IJK, filled(Y, U), filled(X, U), out := Field(GRID, IJK))
    same(out.gather(), shifted(Y, 1) + 1)


def test_dropped_code_locates_nothing():
    built = stencil(definition("out = a[1, 0, 0] - a + b\nif 1 > 2:\n    out = a[1 / 2, 0, 0]"))
    out = Field(GRID, IJK)
    built(GRID, IJK, filled(X, U), filled(Y, V), out)
    same(out.gather(), shifted(X, 1) - X + Y)
