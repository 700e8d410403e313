import copy
import functools
import pickle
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
from stencil_dsl import (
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
    build_config,
    update_periodic_layers,
)

GRID = Indices.regular(Periodic(4, halo=1), Bounded(3), Bounded(2, ghosts=1))
CENTRES = (I, J, K)


@pytest.mark.parametrize(("backend", "unit_axis"), [("native:cpu", 0), ("numpy", 2)])
def test_new_fields_are_aligned_zeros(backend, unit_axis):
    field = Field(GRID, (I, J - 1 / 2, K), backend=backend, data_dims=(3,))
    assert field.data.shape == (6, 4, 4, 3) and not field.data.any()
    assert field.data.strides[unit_axis] == 8
    assert field["definition"].ctypes.data % 64 == 0
    assert (field.indices, field.index_space) == (GRID, (I, J - 1 / 2, K))


def test_float_and_int_mean_the_configured_types():
    with build_config.override(float_type=np.float32, int_type=np.int32):
        dtypes = [Field(GRID, (K,), dtype=each).data.dtype for each in (None, float, int, "f8")]
    assert dtypes == [np.float32, np.float32, np.int32, np.float64]


def test_a_buffer_is_viewed():
    buffer = np.zeros((6, 3, 8), np.float32)[::-1, :, ::2]
    Field(GRID, CENTRES, buffer).set(lambda x, y, z: x)
    assert buffer[:, 0, 1].tolist() == [3.5, 0.5, 1.5, 2.5, 3.5, 0.5]


def test_assignment_to_random_subdomains():
    rng = random.Random(2)
    for seed in range(200):
        topology, space = random_topology(rng), random_space(rng)
        lines = lines_of(topology, space)
        boundary = random_boundary(rng, lines)
        field = Field(Indices.regular(*topology), space, boundary=boundary)
        name, points = random_subdomain(rng, lines)
        source = np.random.default_rng(seed).random(field["definition"].shape)
        expected = np.zeros(field.data.shape)
        for point in points:
            expected[inner(lines)][point] = source[point]
        bounds = tuple(slice(min(each), max(each) + 1) for each in zip(*points, strict=True))
        field[name] = source[bounds] if points else 1.0
        np.testing.assert_array_equal(field.data, refreshed(expected, lines, boundary))


def test_views_and_copies():
    field = Field(GRID, CENTRES)
    field["boundary", "north"] += 2
    assert field.gather()[:, :, 0].tolist() == [[0, 0, 2]] * 4
    assert field["boundary", "west"].size == 0
    assert np.shares_memory(np.asarray(field), field.data)
    assert not np.shares_memory(np.array(field), field.data)
    assert not np.shares_memory(field.gather(), field.data)
    assert np.max(field) == 2 and np.sum(field, axis=(0, 2)).tolist() == [0, 0, 16]


def test_set_takes_arrays_functions_and_fields():
    a, b = (Field(GRID, CENTRES, data_dims=(2,)) for _ in "ab")
    a.set(lambda x, y, z: y)
    assert a.gather()[0, :, 0].tolist() == [[0.5, 0.5], [1.5, 1.5], [2.5, 2.5]]
    a.set([3, 4])
    assert a.gather()[2, 1, 1].tolist() == [3, 4]
    values = np.arange(48).reshape(4, 3, 2, 2)
    a.set(values.astype(">f4"))
    b.set(a)
    np.testing.assert_array_equal(b, values)
    b.set(b["definition"][::-1])
    np.testing.assert_array_equal(b, values[::-1])


def test_a_profile_as_long_as_the_data_dimension_is_still_a_profile():
    field = Field(GRID, (K,), data_dims=(2,))
    field.set(lambda z: z)
    assert field.gather().tolist() == [[0.5, 0.5], [1.5, 1.5]]


def test_a_definition_that_is_a_union():
    square = ProductSet(UnitRange(0, 2), UnitRange(0, 2))
    corner = ProductSet(UnitRange(1, 2), UnitRange(1, 2))
    grid = Indices({"L": IndexSpace({"definition": square - corner, "covering": square})}, {})
    field = Field(grid, "L", np.full((2, 2), -9.0))
    field.set([[1, 2], [3, 4]])
    assert field.data.tolist() == [[1, 2], [3, -9]]
    assert field.gather().tolist() == [[1, 2], [3, 0]]
    assert (field.sum(), field.min()) == (6, 1)


def test_data_is_changed_in_place_and_never_replaced():
    field = Field(GRID, (K,))
    array = field.data
    field.data += 1
    with pytest.raises(AttributeError, match="cannot be replaced"):
        field.data = array + 1
    assert field.data is array and array.tolist() == [1] * 4


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_is_a_field_of_its_own(clone):
    field = Field(GRID, (K,), boundary={"top": Dirichlet(5)}, name="t")
    field.set(1)
    other = clone(field)
    other["boundary", "top"] = 2
    assert (field.data.tolist(), other.data.tolist()) == ([0, 1, 1, 9], [0, 1, 2, 8])
    assert repr(other) == repr(field) and "'t'" in repr(other)


@pytest.mark.parametrize(
    ("attempt", "error", "words"),
    [
        (lambda f: f.set(np.ones((3, 4, 2))), ValueError, r"'n' has shape \(3, 4, 2\)"),
        (lambda f: f.set(np.ones(2)), ValueError, r"needs \(4, 3, 2\)"),
        (lambda f: f.set(np.ones((1, 4, 3, 2))), ValueError, r"needs \(4, 3, 2\)"),
        (lambda f: f.set(1.5), ValueError, "cannot represent"),
        (lambda f: f.set(300), ValueError, "cannot represent"),
        (lambda f: f.set(1j), TypeError, "real numbers"),
        (lambda f: f.set(lambda x, y, z: None), TypeError, "NoneType"),
        (lambda f: f.set(np.ma.masked_equal(np.ones((4, 3, 2)), 1)), ValueError, "masked"),
        (lambda f: f.set(Field(GRID, (I - 1 / 2, J, K))), ValueError, "same grid, index space"),
        (lambda f: f[0, 0, 0], ValueError, "no subdomain"),
        (lambda f: f["periodic_layers"], ValueError, "union"),
        (lambda f: f.gather(root=1), ValueError, "1 rank"),
        (lambda f: update_periodic_layers(Indices.regular(Periodic(4)), f), ValueError, "grid"),
        (lambda f: update_periodic_layers(GRID, f.data), TypeError, "takes a Field"),
        (lambda f: Field(GRID, CENTRES, np.asarray(f)), ValueError, "includes its layers"),
        (lambda f: Field(GRID, CENTRES, f.data, dtype=float), TypeError, "never copied"),
        (lambda f: Field(GRID, CENTRES, f.data, backend="gt:gpu"), ValueError, "the host"),
        (lambda f: Field(GRID, (K,), np.broadcast_to(0.0, 4)).set(1), ValueError, "broadcast"),
        (lambda f: Field(GRID, CENTRES, dtype=complex), TypeError, "complex128"),
        (lambda f: Field(GRID, CENTRES, backend="cpu"), ValueError, "native:cpu"),
        (lambda f: Field(GRID, CENTRES, data_dims=(0,)), ValueError, "at least 1"),
        (lambda f: Field(CENTRES, GRID), TypeError, "Indices"),
    ],
)
def test_bad_input_is_refused_with_nothing_written(attempt, error, words):
    field = Field(GRID, CENTRES, dtype=np.int8, name="n")
    with pytest.raises(error, match=words):
        attempt(field)
    assert not field.data.any()


def test_shape_dtype_and_copy():
    grid = Indices.regular(Periodic(3), Flat(), Bounded(2, ghosts=1))
    walls = {"top": Neumann(1)}
    w = Field(grid, (I, K - 1 / 2), dtype=np.float32, data_dims=(2,), boundary=walls, name="w")
    w.set(1.0)
    twin = w.copy()
    assert (twin.shape, twin.dtype, twin.name) == ((3, 3, 2), np.float32, "w")
    assert twin.data.tobytes() == w.data.tobytes()
    twin.set(5.0)
    assert twin.data[0, -1, 0] == 7 and w.max() == 1
    with pytest.raises(AttributeError):
        w.shape = (9, 2)


def test_a_subclass_keeps_its_own_shape_and_dtype():
    class Tracer(Field):
        def __init__(self, grid):
            self.shape, self.dtype = "blob", "dye"
            super().__init__(grid, (I,))

    tracer = Tracer(Indices.regular(Periodic(3)))
    tracer.set(2.0)
    assert (tracer.shape, tracer.dtype, tracer.sum()) == ("blob", "dye", 6)


def test_arrays_and_functions_may_leave_out_the_flat_axes():
    def filled(value, *axes, **options):
        field = Field(Indices.regular(*axes), (I, J, K), **options)
        field.set(value)
        return field.gather().squeeze().tolist()

    plane, upright = (Periodic(2), Bounded(3)), (Periodic(2), Flat(), Bounded(3))
    values = [[5.5, 6.5, 7.5], [15.5, 16.5, 17.5]]
    for axes in (plane, upright):
        assert filled(values, *axes) == filled(lambda a, b: 10 * a + b, *axes) == values
        assert filled(lambda a, b: b.ravel(), *axes) == [[0.5, 1.5, 2.5]] * 2
        pairs = np.stack([values, np.negative(values)], -1)
        assert filled(pairs, *axes, data_dims=(2,)) == pairs.tolist()
        assert filled(values, *axes, data_dims=(2,)) == abs(pairs).tolist()
    assert filled(np.square, Periodic(2)) == [0.25, 2.25]
    assert filled(lambda x, y, z=7: z + 0 * x, Periodic(2)) == [0, 0]
    wrapper = functools.wraps(lambda x: x)(lambda x, y, z: 2 * x)
    assert filled(wrapper, Periodic(2)) == [1, 3]
    assert filled([1, 2], Periodic(2), data_dims=(2,)) == [[1, 2], [1, 2]]  # components first
    with pytest.raises(ValueError, match=r"shape \(3, 2\), but needs \(2, 1, 3\)"):
        filled(np.transpose(values), *upright)
