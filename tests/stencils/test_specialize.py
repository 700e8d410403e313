"""Externals and `Callable` parameters that are bound after decoration."""

from collections.abc import Callable

import numpy as np
import pytest

from stencil_backends import registry
from stencil_dsl import (
    IJK,
    PARALLEL,
    CompilationError,
    Field,
    Indices,
    Periodic,
    StencilWarning,
    computation,
    interval,
    stencil,
    wait_for_compilation_completion,
)

GRID = Indices.regular(Periodic(3))


@pytest.fixture
def a():
    field = Field(GRID, IJK)
    field.set(lambda x, y, z: x)
    return field


@pytest.fixture
def builds(monkeypatch):
    started, start_build = [], registry.start_build
    monkeypatch.setattr(
        registry, "start_build", lambda *args: started.append(args) or start_build(*args)
    )
    return started


def apply(a: Field[float], op: Callable, out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = op(a)


def test_equal_helpers_are_built_once(a, builds):
    generic, out = stencil(apply), Field(GRID, IJK)
    for _ in range(3):
        for shift in (1.0, 2.0):
            generic(GRID, IJK, a, lambda x, shift=shift: x + shift, out)
            np.testing.assert_array_equal(out.data, a.data + shift)
    assert len(builds) == 2


def test_specialize_builds_early_for_later_calls(a, builds):
    generic, out = stencil(apply), Field(GRID, IJK)
    special = generic.specialize(op=lambda x: x * x)
    assert len(builds) == 1
    special(GRID, IJK, a, out)
    generic(GRID, IJK, out, out=a, op=lambda x: x * x)
    np.testing.assert_array_equal(np.asarray(a).ravel(), np.array([0.5, 1.5, 2.5]) ** 4)
    assert len(builds) == 1


def test_a_default_helper(a):
    @stencil
    def negate(a: Field[float], op: Callable = lambda x: -x):
        with computation(PARALLEL), interval(...):
            a = op(a)

    negate(GRID, IJK, a)
    assert np.asarray(a).ravel().tolist() == [-0.5, -1.5, -2.5]
    assert negate.sources


def test_a_stencil_that_keeps_being_rebuilt_warns_once(a):
    generic, out = stencil(apply, "numpy"), Field(GRID, IJK)
    with pytest.warns(StencilWarning, match="keeps being rebuilt") as caught:
        for time in range(11):
            generic(GRID, IJK, a, lambda x, time=time: x + time, out)
    assert len(caught) == 1


def test_specialize_keeps_the_values_of_decoration(a):
    factor = 2.0

    @stencil
    def shifted(a: Field[float], out: Field[float]):
        from __externals__ import SHIFT

        with computation(PARALLEL), interval(...):
            out = factor * a + SHIFT

    factor = 100.0
    special, out = shifted.specialize(SHIFT=1.0), Field(GRID, IJK)
    wait_for_compilation_completion()
    special(GRID, IJK, a, out)
    np.testing.assert_array_equal(out.data, 2 * a.data + 1)
    with pytest.raises(CompilationError, match="SHIFT"):
        shifted(GRID, IJK, a, out)
    with pytest.raises(TypeError, match=r"no external or Callable parameter 'SHIFTS'.*'SHIFT'"):
        special.specialize(SHIFTS=2.0)


def test_what_needs_a_helper_says_so(a):
    generic = stencil(apply)
    with pytest.raises(TypeError, match=r"missing the argument.*'op'"):
        generic(GRID, IJK, a, out=a)
    with pytest.raises(TypeError, match=r"'op'.*'float'.*Callable"):
        generic(GRID, IJK, a, 1.0, a)
    with pytest.raises(TypeError, match=r"apply.specialize\(op=...\)"):
        generic.static(GRID, IJK)
