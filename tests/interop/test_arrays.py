"""Other libraries' arrays, as buffers of fields and as bare arguments."""

import gc
import weakref

import numpy as np
import pytest
import xarray

from stencil_dsl import (
    IJK,
    PARALLEL,
    Bounded,
    Field,
    Indices,
    Periodic,
    computation,
    interval,
    record,
    stencil,
)

GRID = Indices.regular(Periodic(2, halo=1), Bounded(4), Bounded(4))
SHAPE = (4, 4, 4)


@pytest.fixture(scope="module", params=["native:cpu", "numpy"])
def scale(request):
    @stencil(request.param)
    def scale(a: Field[float], out: Field[float], by: float):
        with computation(PARALLEL), interval(...):
            out = by * a

    return scale


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


class ArrayInterface:
    def __init__(self, array):
        self.array, self.__array_interface__ = array, array.__array_interface__


class DLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def values():
    return np.random.default_rng(0).random(SHAPE)


def doubled(array):
    return 2 * np.asarray(array)[[2, 1, 2, 1]]


@pytest.mark.parametrize("wrap", [ArrayInterface, DLPack, OldDLPack, memoryview, xarray.DataArray])
@pytest.mark.parametrize("bare", [False, True])
def test_every_protocol_is_written_in_place(scale, wrap, bare):
    a, out = values(), np.zeros(SHAPE)
    arguments = [wrap(each) if bare else Field(GRID, IJK, wrap(each)) for each in (a, out)]
    scale(GRID, IJK, *arguments, 2.0)
    np.testing.assert_array_equal(out, doubled(a))


def test_any_order_and_stride(scale):
    a = np.broadcast_to(values()[:, :1, ::-1], SHAPE)
    out = np.zeros((8, 4, 4), order="F")[::-2]
    scale(GRID, IJK, a, out, 2.0)
    np.testing.assert_array_equal(out, doubled(a))


def test_a_bare_array_that_changes_between_calls_is_seen_anew(scale):
    a, out = values(), np.zeros(SHAPE)
    scale(GRID, IJK, a, out, 2.0)
    scale(GRID, IJK, a.T, out, 2.0)
    np.testing.assert_array_equal(out, doubled(a.T))
    with pytest.raises(TypeError, match="int64"):
        scale(GRID, IJK, a.view(np.int64), out, 2.0)


def test_a_field_keeps_its_buffer_alive():
    owner = ArrayInterface(values())
    field, alive = Field(GRID, IJK, owner), weakref.ref(owner)
    del owner
    gc.collect()
    assert alive() is not None
    np.testing.assert_array_equal(field.data, values())


def test_a_data_array_is_read_by_name(scale):
    a, out = values(), np.zeros(SHAPE)
    scale(GRID, IJK, xarray.DataArray(a.T, dims=("z", "y", "x")), out, 2.0)
    np.testing.assert_array_equal(out, doubled(a))
    for dims in [("x_face", "y", "z"), ("z", "lat", "lon")]:
        with pytest.raises(ValueError, match="has the dimensions"):
            scale(GRID, IJK, xarray.DataArray(a, dims=dims), out, 2.0)


def read_only():
    array = np.zeros(SHAPE)
    array.flags.writeable = False
    return array


class OnAnotherDevice:
    def __dlpack__(self, **options):
        raise AssertionError

    def __dlpack_device__(self):
        return 8, 0


@pytest.mark.parametrize(
    ("out", "kind", "message"),
    [
        (np.zeros((2, 4, 4)), ValueError, r"shape \(2, 4, 4\).*\(4, 4, 4\)"),
        (np.zeros(SHAPE, np.float32), TypeError, "float32"),
        (np.zeros(SHAPE, ">f8"), TypeError, "byte order"),
        (np.zeros(SHAPE, complex), TypeError, "complex"),
        (np.zeros(513, np.uint8)[1:].view(float).reshape(SHAPE), ValueError, "not aligned"),
        (read_only(), ValueError, "read-only"),
        (DLPack(read_only()), ValueError, "read-only"),
        (np.lib.stride_tricks.as_strided(np.zeros(16), SHAPE, (32, 8, 0)), ValueError, "broadcast"),
        (np.ma.masked_all(SHAPE), ValueError, "masked"),
        (np.zeros(SHAPE).tolist(), TypeError, "'list'"),
        (OnAnotherDevice(), ValueError, "device"),
    ],
)
def test_an_unfit_output_is_refused(scale, out, kind, message):
    with pytest.raises(kind, match=f"'out' of stencil 'scale'.*{message}"):
        scale(GRID, IJK, values(), out, 2.0)


def test_tensors_share_memory_both_ways(scale, torch):
    a, out = torch.from_numpy(values()), Field(GRID, IJK)
    seen = torch.from_dlpack(out.data)
    scale(GRID, IJK, a, out, torch.tensor(2.0))
    np.testing.assert_array_equal(seen.numpy(), doubled(values()))
    scale(GRID, IJK, out, Field(GRID, IJK, a), 0.0)
    assert not a.any()


def test_gradients_are_never_lost_silently(scale, torch):
    tensor, out = torch.from_numpy(values()), Field(GRID, IJK)
    field = Field(GRID, IJK, tensor)
    scale(GRID, IJK, field, out, 2.0)
    with record() as program:
        scale(GRID, IJK, field, out, 2.0)
    tensor.requires_grad_()
    for call in (
        lambda: scale(GRID, IJK, tensor, out, 2.0),
        lambda: scale(GRID, IJK, field, out, 2.0),
        lambda: scale(GRID, IJK, out, out, tensor.sum()),
        program.run,
    ):
        with pytest.raises(ValueError, match="requires grad while autograd is recording"):
            call()
        with torch.no_grad():
            call()
    with torch.no_grad(), pytest.raises(ValueError, match=r"'out'.*requires grad"):
        scale(GRID, IJK, out, field, 2.0)


@pytest.mark.parametrize("how", ["bare", "field", "program"])
def test_autograd_notices_a_write(scale, torch, how):
    tensor = torch.ones(SHAPE, dtype=torch.float64)
    weight = torch.ones(SHAPE, requires_grad=True)
    a, out = values(), tensor if how == "bare" else Field(GRID, IJK, tensor)
    with record() as program:
        scale(GRID, IJK, a, out, 2.0)
    for _ in range(2):
        loss = (weight * tensor).sum()
        program.run() if how == "program" else scale(GRID, IJK, a, out, 2.0)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_unfit_tensors_are_refused(torch):
    for tensor, message in [
        (torch.zeros(SHAPE, dtype=torch.bfloat16), "bfloat16"),
        (torch.zeros(SHAPE, device="meta"), "device 'meta'"),
        (torch.zeros(SHAPE).to_sparse(), "sparse"),
        (torch.zeros(SHAPE, dtype=torch.complex128).conj().imag, "without a copy"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            Field(GRID, IJK, tensor)
