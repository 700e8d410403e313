"""Python's operators on fields."""

import operator

import numpy as np
import pytest

from stencil_dsl import IJK, Bounded, Dirichlet, Field, Indices, Periodic, record

GRID = Indices.regular(Periodic(4, halo=1), Periodic(3, halo=1), Bounded(2, ghosts=1))
VALUES = np.random.default_rng(0).uniform(1, 2, GRID.shape)


def filled(values=VALUES, **options):
    field = Field(GRID, IJK, **options)
    field.set(values)
    return field


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_in_place_the_field_is_written_and_refreshed(name, dtype):
    update, walls = getattr(operator, f"i{name}"), {"top": Dirichlet(1)}
    operands = [(n, n) for n in (0.3, 2, np.float64(0.3), VALUES, VALUES[:1])]
    operands += [(filled(), VALUES), (lambda x, y, z: z, GRID.coordinates(IJK)[2])]
    for operand, values in operands:
        field = filled(dtype=dtype, boundary=walls)
        assert update(field, operand) is field
        wanted = filled(update(VALUES.astype(dtype), values), dtype=dtype, boundary=walls)
        np.testing.assert_array_equal(field.data, wanted.data)


def test_an_integer_field_takes_only_results_that_it_can_hold():
    field = filled(100, dtype=np.int8)
    field *= 0.5
    for operand in (0.25, 100, filled(100, dtype=np.int8)):
        with pytest.raises(ValueError, match="cannot represent"):
            field += operand
    assert field.min() == field.max() == 50


@pytest.mark.parametrize(("name", "operand"), [("imul", 2**62), ("ipow", 64), ("ilshift", 70)])
def test_nor_does_it_wrap_at_64_bits(name, operand):
    field = filled(4, dtype=np.int64)
    with pytest.raises(ValueError, match="overflows"):
        getattr(operator, name)(field, operand)
    field += 2**63 - 5
    assert field.max() == 2**63 - 1


@pytest.mark.parametrize("zero", [0.0, np.uint64(0)])
def test_nor_does_it_round_through_floats(zero):
    field = filled(2**53 + 1, dtype=np.int64)
    with pytest.raises(ValueError, match=r"beyond 2\*\*53"):
        field += zero
    assert field.min() == 2**53 + 1
    with pytest.raises(ValueError, match=r"beyond 2\*\*53"):
        filled(0, dtype=np.int64, boundary={"top": Dirichlet(2**53 + 1)})


def test_masks_combine_in_place():
    mask = filled(VALUES > 1.3, dtype=bool)
    mask &= VALUES < 1.7
    np.testing.assert_array_equal(mask.gather(), (VALUES > 1.3) & (VALUES < 1.7))


def test_arithmetic_and_ordering_give_arrays():
    field = filled()
    np.testing.assert_array_equal(1 - field * 2 / abs(-field), 1 - VALUES * 2 / VALUES)
    np.testing.assert_array_equal(field > 1.5, VALUES > 1.5)
    np.testing.assert_array_equal(field + field, 2 * VALUES)
    with record():
        for operation in (operator.mul, operator.imul, operator.gt):
            with pytest.raises(RuntimeError, match="record"):
                operation(field, 2)


def test_equality_stays_identity_and_warns_of_a_number():
    field, other = filled(0), filled(0)
    assert field == field and field != other and {field: 1}[field] and field in [other, field]
    with pytest.warns(UserWarning, match=r"np\.equal"):
        assert (field == 0) is False
    with pytest.warns(UserWarning, match=r"np\.equal"):
        assert operator.ne(0.0, field) is True
    assert (field == np.float64(0)).shape == GRID.shape
