"""A `Differentiable` under JAX's transforms."""

import numpy as np
import pytest

jax = pytest.importorskip("jax")
check_grads = pytest.importorskip("jax.test_util").check_grads


@pytest.fixture
def wide():
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit], ids=["eager", "jit"])
def test_check_grads(f, start, wide, wrap):
    def floats(q, rate):
        return f(jax.numpy.asarray(q), rate)[:2]

    check_grads(wrap(floats), (start, 0.3), order=1, modes=["rev"])


def test_it_gives_what_arrays_give(f, start, wide):
    outputs, pullback = f.vjp(start, 0.3)
    np.testing.assert_equal(jax.device_get(jax.jit(f)(start, 0.3)), outputs)
    both = jax.jit(jax.value_and_grad(lambda *values: f(*values)[1], (0, 1)))(start, 0.3)
    np.testing.assert_equal(jax.device_get(both), (outputs[1], pullback(None, 1, None)))


def test_in_a_scan_and_a_batch(f, start, wide):
    def cost(q):
        return jax.lax.scan(lambda q, rate: f(q, rate)[:2], q, np.array([0.1, 0.2, 0.3]))[1].sum()

    check_grads(jax.jit(jax.vmap(cost)), (np.stack([start, -start]),), order=1, modes=["rev"])


def test_with_32_bits(f, start):
    gradient = jax.grad(lambda q: f(q, 1)[1])(jax.numpy.asarray(start))
    assert gradient.dtype == np.float32
    np.testing.assert_allclose(gradient, f.vjp(start, 1)[1](None, 1, None)[0], rtol=1e-4)


def test_mistakes(f, start):
    slope = jax.grad(lambda rate: f(start, rate)[1])
    for second in (jax.grad(slope), jax.jacfwd(slope), jax.jit(jax.grad(slope))):
        with pytest.raises(NotImplementedError, match="first derivatives only"):
            second(0.3)
    with pytest.raises(ValueError, match=r"input 1 has shape \(3, 1\)"):
        jax.jit(f)(start[..., 0], 0.3)
