"""Calls on random grids, staggerings and subdomains, against plain NumPy indexing."""

import random

import numpy as np
import pytest

from random_grids import (
    inner,
    lines_of,
    random_boundary,
    random_space,
    random_subdomain,
    random_topology,
    refreshed,
)
from stencil_dsl import PARALLEL, Field, Flat, Indices, K, computation, interval, stencil


def pointwise(a: Field[float], column: Field[K, float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = 2.0 * a + column


def upward(a: Field[float], column: Field[K, float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = a[1, 0, 0] + 2.0 * a[0, 0, 1] + column


def wide(a: Field[float], column: Field[K, float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = a[-2, 1, 0] + 2.0 * a[0, -1, 0] + column


TERMS = {
    pointwise: [(2.0, (0, 0, 0))],
    upward: [(1.0, (1, 0, 0)), (2.0, (0, 0, 1))],
    wide: [(1.0, (-2, 1, 0)), (2.0, (0, -1, 0))],
}


@pytest.fixture(scope="module", params=["native:cpu", "numpy"])
def backend(request):
    return request.param


@pytest.fixture(scope="module")
def stencils(backend):
    return {function: stencil(function, backend) for function in TERMS}


def position(point, offset, stencil_lines, field_lines):
    """Where a field's array has the value that a stencil at `point` sees at `offset`."""
    index = []
    for line in field_lines:
        n = "IJK".index(line.name)
        half_a_cell_below = stencil_lines[n].on_faces and not line.on_faces
        at = point[n] + offset[n] - (half_a_cell_below and line.kind is not Flat)
        if not -line.layers <= at < line.count + line.layers:
            raise IndexError
        index.append(at + line.layers)
    return tuple(index)


def expected_output(terms, points, own, lines, arrays):
    """Raises `IndexError` if the call must be refused."""
    (a_lines, column_lines, out_lines), (a, column, out) = lines, arrays
    result = out.copy()
    inside = np.zeros(out.shape, bool)
    inside[inner(out_lines)] = True
    for point in points:
        target = position(point, (0, 0, 0), own, out_lines)
        if not inside[target]:
            raise IndexError
        total = sum(weight * a[position(point, offset, own, a_lines)] for weight, offset in terms)
        result[target] = total + column[position(point, (0, 0, 0), own, column_lines)]
    return result


def test_calls_match_numpy_indexing_or_are_refused(stencils, backend):
    rng, values = random.Random(2), np.random.default_rng(2)
    computed = refused = 0
    for _ in range(500):
        topology = random_topology(rng)
        indices = Indices.regular(*topology)
        space = random_space(rng, 3)
        own = lines_of(topology, space)
        spaces = [random_space(rng, 3), (K - rng.choice([0, 1 / 2]),)]
        spaces.append(rng.choice([space, space, random_space(rng, 3)]))
        lines = [lines_of(topology, each) for each in spaces]
        boundary = random_boundary(rng, lines[2])
        fields = [Field(indices, each, backend=backend) for each in spaces[:2]]
        fields.append(Field(indices, spaces[2], backend=backend, boundary=boundary))
        for field in fields:
            field.data[...] = values.random(field.data.shape)
        before = [field.data.copy() for field in fields]
        subdomain, points = random_subdomain(rng, own)
        update_pbcs = rng.choice([None, None, True, False])
        function = rng.choice(list(TERMS))
        options = {"subdomain": subdomain, "update_pbcs": update_pbcs}

        try:
            expected = expected_output(TERMS[function], points, own, lines, before)
        except IndexError:
            expected = before[2]
            refused += 1
            with pytest.raises(ValueError, match=f"Stencil '{function.__name__}'"):
                stencils[function](indices, space, *fields, **options)
        else:
            computed += bool(points)
            if update_pbcs or (update_pbcs is None and points):
                expected = refreshed(expected, lines[2], boundary)
            stencils[function](indices, space, *fields, **options)

        for field, wanted in zip(fields, [*before[:2], expected], strict=True):
            np.testing.assert_allclose(field.data, wanted, 1e-14, 1e-14, err_msg=repr(field))
    assert computed > 80
    assert refused > 80
