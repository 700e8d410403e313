"""Arrays and tensors that change under a field or a program, and what autograd is owed."""

import numpy as np
import pytest

from gtscript_calls import Real, native
from stencil_dsl import (
    IJK,
    PARALLEL,
    Bounded,
    Field,
    Indices,
    computation,
    interval,
    record,
    stencil,
)

GRID = Indices.regular(Bounded(6), Bounded(5), Bounded(4))


def scaled(a: Real, out: Real, by: float):
    with computation(PARALLEL), interval(...):
        out = by * a


@pytest.fixture(scope="module", params=["native:cpu", "numpy"])
def scale(request):
    return stencil(scaled, request.param)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def ones():
    return np.ones(GRID.shape)


@pytest.mark.filterwarnings("ignore:Setting the:DeprecationWarning")
@pytest.mark.parametrize(("name", "value"), [("shape", (4, 6, 5)), ("dtype", np.int32)])
def test_a_buffer_that_is_changed_in_place_leaves_the_field_as_it_was(scale, name, value):
    buffer, bare = np.zeros(GRID.shape), ones()
    memory, out = buffer.view(), Field(GRID, IJK, buffer)
    assert out.data is buffer
    with record() as program:
        scale(GRID, IJK, bare, out, 2.0)
    scale(GRID, IJK, bare, out, 1.0)
    setattr(buffer, name, value), setattr(bare, name, value)
    program.run()
    scale(GRID, IJK, 3 * ones(), out, 2.0, subdomain="interior")
    wanted = np.pad(np.full((4, 3, 2), 6.0), 1, constant_values=2.0)
    for found in (memory, out.data, out.gather(), out[...]):
        np.testing.assert_array_equal(found, wanted)
    out.data += 1.0
    source = Field(GRID, IJK)
    scale(GRID, IJK, source, out, 1.0)
    buffer.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        scale(GRID, IJK, source, out, 1.0)


def test_a_buffer_cannot_be_reallocated_under_a_field():
    buffer = ones()
    field = Field(GRID, IJK, buffer)
    with pytest.raises(ValueError, match="cannot resize"):
        buffer.resize(10**6, refcheck=False)
    assert field.sum() == 120


def test_a_buffer_may_become_writable_later():
    buffer = ones()
    buffer.flags.writeable = False
    field = Field(GRID, IJK, buffer)
    buffer.flags.writeable = True
    field.set(2.0)
    assert (buffer == 2).all()


@pytest.mark.parametrize("change", ["t.share_memory_()", "t.set_(t + 1)", "t.data = t + 1"])
def test_a_tensor_that_has_moved_is_refused_everywhere(torch, change):
    tensor, scale, other = torch.zeros(GRID.shape).double(), stencil(scaled), Field(GRID, IJK)
    field = Field(GRID, IJK, tensor)
    with record() as program:
        scale(GRID, IJK, tensor, other, 1.0)
    uses = [program.run, field.gather, field.sum, lambda: field.data, lambda: field[...]]
    uses += [lambda: field.set(0), lambda: other.set(field), lambda: np.asarray(field)]
    uses += [lambda: scale(GRID, IJK, other, field, 1.0), lambda: scale(GRID, IJK, field, other, 1)]
    for use in uses:
        use()
    exec(change, {"t": tensor})
    for use in uses:
        with pytest.raises(ValueError, match="memory has moved"):
            use()
    scale(GRID, IJK, ones(), Field(GRID, IJK, tensor), 6.0)
    assert (tensor == 6).all()


@pytest.mark.parametrize(
    "through",
    [lambda t: t.numpy(), lambda t: t.numpy()[::-1], lambda t: Field(GRID, IJK, t).data],
    ids=["numpy", "slice", "data"],
)
def test_so_is_an_array_that_views_one(torch, through):
    tensor, scale, other = torch.zeros(GRID.shape).double(), stencil(scaled), Field(GRID, IJK)
    array = through(tensor)
    field = Field(GRID, IJK, array)
    with record() as program:
        scale(GRID, IJK, other, array, 1.0)
    uses = [program.run, field.sum, lambda: scale(GRID, IJK, other, field, 1.0)]
    for use in uses:
        use()
    tensor.share_memory_()
    for use in uses:
        with pytest.raises(ValueError, match="memory has moved"):
            use()


def test_a_masked_value_is_refused_as_a_scalar_and_in_a_list(scale):
    out = Field(GRID, IJK)
    with pytest.raises(ValueError, match="masked"):
        scale(GRID, IJK, ones(), out, np.ma.masked)
    with pytest.raises(ValueError, match="masked"):
        out.set([np.ma.masked_equal(plane, 1) for plane in ones()])
    assert not out.data.any()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:The layout")
def test_a_forward_mode_tangent_is_never_lost(torch):
    forward_ad, scale, plugged = torch.autograd.forward_ad, stencil(scaled), native(scaled)
    out = np.zeros(GRID.shape)
    with forward_ad.dual_level(), torch.no_grad():
        dual = forward_ad.make_dual(torch.tensor(ones()), torch.tensor(ones()))
        for arguments in [(dual, out, 2.0), (ones(), dual, 2.0), (ones(), out, dual[0, 0, 0])]:
            with pytest.raises(ValueError, match="forward-mode"):
                scale(GRID, IJK, *arguments)
            with pytest.raises(ValueError, match="forward-mode"):
                plugged(*arguments, origin=(0, 0, 0), domain=GRID.shape)
        for value in (dual, Field(GRID, IJK, dual)):
            with pytest.raises(ValueError, match="forward-mode"):
                Field(GRID, IJK).set(value)
    one = torch.tensor(1.0)
    with pytest.raises(ValueError, match="forward-mode"):
        torch.func.jvp(lambda by: (scale(GRID, IJK, ones(), out, by), by)[1], (one,), (one,))
    assert not out.any() and (dual == 1).all()


@pytest.mark.filterwarnings("ignore:The layout")
@pytest.mark.parametrize("route", ["gtscript", "frozen", "stencil_object"])
def test_autograd_sees_a_write_through_gt4pys_calls(torch, route):
    weight, state = torch.tensor(ones(), requires_grad=True), torch.tensor(ones())
    loss = (weight * state).sum()  # its gradient is the state as it is now
    built = stencil(scaled).stencil_object if route == "stencil_object" else native(scaled)
    where = {"origin": dict.fromkeys(("a", "out"), (0, 0, 0)), "domain": GRID.shape}
    if route == "frozen":
        built, where = built.freeze(**where), {}
    built(a=ones(), out=state, by=10.0, **where)
    assert (state == 10).all()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
