"""Constructs whose adjoints take most care, and those that have none."""

import numpy as np
import pytest

from jacobians import jacobian
from stencil_dsl import (
    BACKWARD,
    FORWARD,
    IJ,
    IJK,
    PARALLEL,
    Bounded,
    Field,
    GlobalTable,
    I,
    Indices,
    J,
    K,
    Parameter,
    computation,
    horizontal,
    interval,
    record,
    region,
    sin,
    sqrt,
    stencil,
)
from stencil_dsl.autodiff import Differentiable

F, PLANE, LEVEL = Field[float], Field[IJ, float], Field[IJ, int]
GRID = Indices.regular(Bounded(3, ghosts=2), Bounded(2, ghosts=1), Bounded(5, ghosts=1))


def nested_loops(a: F, out: F):
    with computation(PARALLEL), interval(...):
        x, total = a, 0.0
        while x < 4:
            x, y = x * 1.7 + 0.1 * a[1, 0, 0], a[0, 0, 1]
            while y < x:
                y = 2 * y + 0.3
                total += sin(y * x)
        out = total + total[-1, 0, 0] * x


def loop_that_would_not_end_beyond_the_box(a: F, out: F):
    with computation(PARALLEL), interval(...):
        x = a[-1, 0, 0]
        while x < 3:
            x *= 2
        out = x * x[1, 1, 0]


def search_in_a_column(a: F, out: F):
    with computation(PARALLEL), interval(...):
        n, total = 0, 0.0
        while total < 1.5:
            total += a[0, 0, n] * a
            n += 1
        out = total


def writes_ahead_and_behind(a: F, out: F):
    with computation(FORWARD), interval(...):
        out[0, 0, 1] = out[0, 0, 1] * a + out
        out[0, 0, -1] = sin(out[0, 0, -1]) * out[0, 0, 1]


def reads_its_own_computed_level(a: F, out: F):
    with computation(BACKWARD), interval(...):
        n = int(5 * a) - 3
        out = sin(out) + a
        out = out[0, 0, n] * out


def carries_a_plane(a: F, out: F):
    with computation(FORWARD), interval(0, 1):
        total: PLANE = a
    with computation(FORWARD), interval(1, -1):
        total = total * a + a[0, 1, 0]
    with computation(PARALLEL), interval(...):
        out = a / total[1, 0]


def guards_a_root(a: F, out: F):
    with computation(PARALLEL), interval(...):
        rise = a[1, 0, 0] - a
        if rise > 0 and K > 1:
            out = sqrt(rise) / a[0, 0, -2]


def random_values(fields, seed=0):
    rng = np.random.default_rng(seed)
    for field in fields:
        field.data[...] = rng.uniform(0.5, 1, field.data.shape)
    return [field.gather() for field in fields]


def recorded(definition, *arguments, **options):
    with record() as program:
        stencil(definition, **options)(GRID, IJK, *arguments)
    return program


@pytest.mark.parametrize(
    "definition",
    [
        nested_loops,
        loop_that_would_not_end_beyond_the_box,
        search_in_a_column,
        writes_ahead_and_behind,
        reads_its_own_computed_level,
        carries_a_plane,
        guards_a_root,
    ],
)
def test_against_differences(definition):
    fields = [Field(GRID, IJK) for _ in range(2)]
    values = random_values(fields)
    jacobian(Differentiable(recorded(definition, *fields), fields, fields[1:]), *values)


def test_one_field_as_shifted_input_and_as_output():
    def shift(a: F, out: F):
        with computation(FORWARD), interval(...):
            out = a[1, 0, -1] * a[-1, 0, 0]

    [values] = random_values([a := Field(GRID, IJK)])
    jacobian(Differentiable(recorded(shift, a, a.data), [a], [a]), values)


def test_a_sweep_whose_columns_feed_each_other():
    def mingle(a: F, out: F):
        with computation(FORWARD), interval(1, None):
            with horizontal(region[: I[-1], :]):
                out = a * a[1, 0, -1]
            with horizontal(region[I[0] + 1 :, :]):
                out = out + sin(a[-1, 0, -1])

    [values] = random_values([a := Field(GRID, IJK)])
    jacobian(Differentiable(recorded(mingle, a, a), [a], [a]), values)


def test_fields_that_all_columns_share():
    def scale(a: F, row: Field[I, float], side: Field[(J, K), float], out: F, c: np.float64):
        with computation(PARALLEL), interval(...):
            t = a * row[1] * side[0, -1] * c
            out = t[1, 0, 0] * t

    inputs = [Field(GRID, space) for space in (IJK, (I,), (J, K))]
    values, out, c = random_values(inputs), Field(GRID, IJK), Parameter(2)
    jacobian(Differentiable(recorded(scale, *inputs, out, c), [*inputs, c], [out]), *values, 0.7)


def test_a_field_that_serves_as_a_table():
    def look_up(a: F, table: GlobalTable[(float, (7,))], out: F):
        with computation(PARALLEL), interval(...):
            out = a * table.A[int(9 * a) - 3]

    inputs, out = [Field(GRID, IJK), Field(GRID, (K,))], Field(GRID, IJK)
    values = random_values(inputs)
    program = recorded(look_up, inputs[0], inputs[1].data, out)
    jacobian(Differentiable(program, inputs, [out]), *values)


def test_a_local_constant_as_a_data_index_is_clamped():
    def ends(a: Field[IJK, (float, (3,))], out: F):
        with computation(PARALLEL), interval(...):
            low, high = -1, 5
            out = 2 * a[0, 0, 0][low] + 3 * a[0, 0, 0][high]

    a, out = Field(GRID, IJK, data_dims=(3,)), Field(GRID, IJK)
    [gradient] = Differentiable(recorded(ends, a, out), [a], [out]).vjp(a)[1](np.ones(out.shape))
    assert (gradient == [2, 0, 3]).all()


def test_a_computed_read_across_columns_is_refused_if_it_has_a_derivative():
    def beside(a: F, b: F, n: LEVEL, out: F):
        with computation(PARALLEL), interval(...):
            out = a[1, 0, n] * b

    a, b, out = (Field(GRID, IJK) for _ in range(3))
    values = random_values([a, b])
    program = recorded(beside, a, b, Field(GRID, IJ, dtype=int), out)
    with pytest.raises(
        ValueError, match=r"(?s)'beside'.*'a' is read .* another column.*a\[1, 0, n\]"
    ):
        Differentiable(program, [a], [out])
    jacobian(Differentiable(program, [b], [out]), values[1])


def test_a_write_at_a_computed_index_is_refused_by_name():
    def scatter(a: F, n: LEVEL, out: F):
        with computation(FORWARD), interval(...):
            out[0, 0, n] = a

    a, out = Field(GRID, IJK), Field(GRID, IJK)
    with pytest.raises(ValueError, match="'scatter', which writes at a computed index"):
        Differentiable(recorded(scatter, a, Field(GRID, IJ, dtype=int), out), [a], [out])


def test_the_limit_on_components_that_are_looked_up():
    def look_up(a: Field[IJK, (float, (257,))], n: LEVEL, out: F):
        with computation(PARALLEL), interval(...):
            out = a[0, 0, 0][n]

    a, out = Field(GRID, IJK, data_dims=(257,)), Field(GRID, IJK)
    with pytest.raises(ValueError, match="at most 256 components, not 257"):
        Differentiable(recorded(look_up, a, Field(GRID, IJ, dtype=int), out), [a], [out])


def test_a_backend_of_gt4py_is_refused():
    a, out = Field(GRID, IJK), Field(GRID, IJK)
    with pytest.raises(ValueError, match="'guards_a_root' on one of gt4py's backends"):
        Differentiable(recorded(guards_a_root, a, out, backend="numpy"), [a], [out])
