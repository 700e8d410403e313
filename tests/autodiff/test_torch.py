"""A `Differentiable` under PyTorch's autograd."""

import numpy as np
import pytest

from stencil_dsl import IJK, Bounded, Field, Indices

torch = pytest.importorskip("torch")


def leaves(*values, dtype=None):
    return tuple(torch.tensor(v, dtype=dtype or torch.float64, requires_grad=True) for v in values)


def test_gradcheck_in_both_modes(f, start):
    assert torch.autograd.gradcheck(f, leaves(start, 0.3), check_forward_ad=True)


def test_tensors_give_what_arrays_give(f, start):
    (q, cost, count), pullback = f.vjp(start, 0.3)
    [leaf] = leaves(start)
    outputs = f(leaf, 0.3)
    assert (outputs[0].detach().numpy() == q).all() and outputs[1].item() == cost
    assert (outputs[2].item(), outputs[2].dtype, outputs[2].requires_grad) == (
        3,
        torch.int64,
        False,
    )
    outputs[1].backward()
    assert (leaf.grad.numpy() == pullback(None, 1, None)[0]).all()


def test_calls_in_a_chain_with_other_types_and_strides(f, start):
    def loss(q, rate):
        for _ in range(3):
            q = torch.sin(f(q.flip(0).transpose(0, 2).transpose(0, 2), -rate)[0])
        return q.sum()

    wide = leaves(start, 0.3)
    assert torch.autograd.gradcheck(loss, wide)
    narrow = leaves(start, 0.3, dtype=torch.float32)
    pairs = zip(*(torch.autograd.grad(loss(*own), own) for own in (narrow, wide)), strict=True)
    for ours, exact in pairs:
        assert ours.dtype == torch.float32 and torch.allclose(ours.double(), exact, atol=1e-5)


def test_the_functional_transforms(f, start):
    def cost(q):
        return f(q, 0.3)[1]

    gradient = torch.func.grad(cost)(q := torch.tensor(start))
    _, change = torch.func.jvp(cost, (q,), (q,))
    assert (gradient.numpy() == f.vjp(start, 0.3)[1](None, 1, None)[0]).all()
    assert change.item() == pytest.approx((gradient * q).sum().item(), rel=1e-13)


def test_batches(f, start):
    def last(q):
        return f(q, 0.3)[0]

    batch = torch.tensor(np.stack([start, -start]), requires_grad=True)
    assert torch.autograd.gradcheck(torch.vmap(last), batch)
    backwards, forwards = (
        way(last)(batch[0].detach()) for way in (torch.func.jacrev, torch.func.jacfwd)
    )
    assert backwards.abs().max() > 0.1 and torch.allclose(backwards, forwards, rtol=1e-13)


def test_a_second_derivative_is_an_error(f, start):
    q, rate = leaves(start, 0.3)
    [gradient] = torch.autograd.grad(f(q, rate)[1] + (q**3).sum(), q, create_graph=True)
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        gradient.sum().backward()
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        torch.func.jvp(torch.func.grad(lambda x: f(x, 0.3)[1]), (q.detach(),), (q.detach(),))


def test_what_would_lose_a_gradient_names_the_way(f, start):
    [q] = leaves(start)
    with pytest.raises(ValueError, match=r"requires grad.*Differentiable"):
        Field(Indices.regular(Bounded(3), k=Bounded(2)), IJK).set(q)
    with pytest.raises(ValueError, match="requires grad, which vjp and jvp would lose"):
        f.vjp(q, 0.3)
    with pytest.raises(ValueError, match=r"input 1 has shape \(3, 1\)"):
        f(q[..., 0], 0.3)
    np.testing.assert_equal(f.vjp(q.detach(), 0.3)[0], f(start, 0.3))
