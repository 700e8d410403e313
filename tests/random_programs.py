"""Random sequences of calls and refreshes."""

import copy

import numpy as np

from random_grids import lines_of, random_boundary, random_space, random_subdomain
from stencil_dsl import (
    FORWARD,
    PARALLEL,
    Field,
    I,
    J,
    computation,
    horizontal,
    interval,
    region,
    update_periodic_layers,
)

F = Field[float]


def blend(a: F, out: F, c: float):
    with computation(PARALLEL), interval(...):
        out = out + c * a


def east(a: F, out: F, c: float):
    with computation(PARALLEL), interval(...):
        out = c * a[1, 0, 0] - 0.5 * a


def corner(a: F, out: F, c: float):
    with computation(PARALLEL), interval(...):
        shifted = a[-1, 0, 0]
        if a > 0.4:
            out = c * shifted[-1, 1, 0]


def sweep(a: F, out: F, c: float):
    with computation(FORWARD), interval(...):
        out = c * out[0, 0, -1] + a[0, -1, 1]


def column(a: F, out: F, c: float):
    with computation(PARALLEL), interval(...):
        out = 0.5 * out + c * (a[0, 0, -1] - a[0, 1, 1])


def rim(a: F, out: F, c: float):
    with computation(PARALLEL), interval(1, None), horizontal(region[I[0], :], region[:, J[-1]]):
        out = c * a[1, -1, -1]


def recomputed(a: F, out: F, c: float):
    """Its code reads `a` on other levels, although no statement does."""
    with computation(PARALLEL), interval(...):
        t = c * a
    with computation(PARALLEL), interval(1, -1):
        out = t[0, 0, 1] + t[1, 0, -1]


def stacked(a: F, out: F, c: float):
    with computation(PARALLEL), interval(...):
        out = c * a
    with computation(PARALLEL), interval(...):
        below = out
    with computation(PARALLEL), interval(1, None):
        out = a - 0.5 * below[0, 0, -1]


def upwind(a: F, out: F, c: float):
    with computation(PARALLEL), interval(...):
        rise = a[0, 0, 1] - a
        if rise > 0.0:
            out = c * rise[0, -1, 0]
        else:
            out = c - a


def scaled(a: F, out: F, c: float):
    with computation(PARALLEL), interval(...):
        out = c * a


def capped(a: F, out: F, c: float):
    """The top level reads a temporary's zero, wherever the box ends."""
    with computation(PARALLEL), interval(...):
        t = c * a
    with computation(PARALLEL), interval(...):
        out = 0.5 * out + t[0, 0, 1]


PROGRAM_STENCILS = (blend, east, corner, sweep, column, rim, recomputed, stacked)
PURE_STENCILS = (east, upwind, scaled)


def random_fields(rng, indices):
    """Their layers start out stale, so that a refresh too many shows as well as one too few."""
    common, values = random_space(rng, 3), np.random.default_rng(rng.randrange(2**32))
    fields = []
    for _ in range(4):
        space = rng.choice([common, common, random_space(rng, 3)])
        boundary = random_boundary(rng, lines_of(indices.topology, space))
        fields.append(Field(indices, space, boundary=boundary))
        fields[-1].data[...] = values.random(fields[-1].data.shape)
    return fields


def random_calls(rng, stencils, fields, most=14):
    """Only calls that these fields allow. Each names its fields by position."""
    scratch, calls = copy.deepcopy(fields), []
    for _ in range(rng.randint(1, most)):
        source, target = rng.sample(range(len(fields)), 2)
        source = target if rng.random() < 0.1 else source
        lines = lines_of(fields[0].indices.topology, fields[target].index_space)
        subdomain = rng.choice(["definition"] * 3 + ["covering", random_subdomain(rng, lines)[0]])
        options = {"subdomain": subdomain, "update_pbcs": rng.choice([None] * 4 + [True, False])}
        call = rng.choice([*stencils, None]), source, target, rng.random(), options
        try:
            make_calls([call], scratch)
        except ValueError:
            continue
        calls.append(call)
    return calls


def random_chains(rng, pure, others, fields):
    """Mostly pure calls whose output the next call reads."""
    calls, source = [], 0
    for _ in range(rng.randint(1, 3)):
        for stencils in [pure] * rng.randint(1, 2) + [others] * rng.choice([1, 1, 2]):
            tries = (call for _ in range(3) for call in random_calls(rng, stencils, fields, 8))
            if call := next((call for call in tries if call[0] and call[1] == source), None):
                calls.append(call)
                source = call[2] if rng.random() < 0.8 else rng.randrange(len(fields))
    return calls


def make_calls(calls, fields):
    for stencil, source, target, c, options in calls:
        out = fields[target]
        if stencil is None:
            update_periodic_layers(out.indices, out)
        else:
            stencil(out.indices, out.index_space, fields[source], out, c, **options)
