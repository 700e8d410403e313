"""`Scalar` and `Parameter`: their arithmetic, and what is refused."""

import copy
import math
import pickle

import numpy as np
import pytest

from scalar_cases import BINARY, GRID, INEXACT, UNARY, check_all_types
from stencil_dsl import (
    IJK,
    PARALLEL,
    Field,
    Parameter,
    Scalar,
    StencilWarning,
    computation,
    dot,
    interval,
    record,
    stencil,
)


@stencil
def add(a: Field[float], x: float):
    with computation(PARALLEL), interval(...):
        a += x


@stencil
def add_small(a: Field[float], n: np.int8):
    with computation(PARALLEL), interval(...):
        a += n


def holding(*values, dtype=None):
    field = Field(GRID, IJK, dtype=dtype)
    field.set(np.reshape(values, (2, 1, 1)))
    return field


@pytest.mark.parametrize("backend", ["native:cpu", "numpy"])
@pytest.mark.parametrize("function", [*BINARY, *UNARY, *INEXACT], ids=lambda f: f.__name__)
def test_arithmetic_is_pythons(function, backend):
    check_all_types(function, backend)


@pytest.mark.parametrize(
    ("field", "wanted"),
    [
        (holding(0.5, 2.0), [2.5, 0.5, 2.0, 1.25, 2.5, 4.25]),
        (holding(0.5, 2.0, dtype=np.float32), [2.5, 0.5, 2.0, 1.25, 2.5, 4.25]),
        (holding(100, 101, dtype=np.int8), [201, 100, 101, 100.5, 201.0, 20201]),
        (holding(True, False, dtype=bool), [1, False, True, 0.5, 1.0, 1]),
    ],
)
def test_reductions_have_the_types_and_values_of_the_plain_ones(field, wanted):
    def all_of():
        names = ("sum", "min", "max", "mean", "integral")
        return [*(getattr(field, name)() for name in names), dot(field, field)]

    with record() as program:
        add(GRID, IJK, Field(GRID, IJK), 1.0)
        scalars = all_of()
    program.run(2)
    assert all(isinstance(each, Scalar) for each in scalars)
    assert repr([each.value for each in scalars]) == repr(all_of()) == repr(wanted)


def test_a_value_is_computed_where_it_is_written():
    a, t = holding(0, 0), Parameter(1.0)
    with record() as program:
        before = 10 * t
        add(GRID, IJK, a, t)
        t.set(t + 1)
        add(GRID, IJK, a, before + t)
    assert program.run(2) == 2
    assert (a.max(), t.value, before.value) == (1 + 12 + 2 + 23, 3.0, 20.0)


def test_a_parameter_that_the_block_makes_starts_anew_in_each_step():
    a = holding(1, 1)
    with record() as program:
        from_scalar, counter, knob = Parameter(a.max()), Parameter(0), Parameter(1.0)
        counter.set(counter + 1)
        add(GRID, IJK, a, from_scalar * counter * knob)
    program.run(3)
    knob.value = 0.5
    program.run()
    assert (a.max(), from_scalar.value, counter.value) == (12, 8, 1)


def test_outside_a_block_results_act_as_numbers():
    p = Parameter(3)
    half, more = p / 2, p + 1
    p.set(5)
    assert (half, [0, 1, 2, 3, 4][more], f"{half:.2f}", np.sqrt(more)) == (1.5, 4, "1.50", 2)
    assert (np.ones(2) * half).tolist() == [1.5, 1.5] and (p > 4) and not (p < 4)
    assert np.isclose(half, 1.5) and np.allclose([p, half], [5, 1.5]) and np.clip(9, 0, p) == 5
    assert (more << 1, 1 << more, np.ceil(half).astype(int), np.isnan(p).any()) == (8, 16, 2, False)
    assert p != Parameter(5) and p == 5 and {p: 1}[p] == 1
    assert type(pickle.loads(pickle.dumps(half))) is type(copy.copy(half)) is float
    add(GRID, IJK, a := holding(0, 0), half)
    assert a.max() == 1.5


def test_an_argument_is_checked_as_in_a_plain_call_and_the_run_ends_there():
    a, n = holding(0, 0), Parameter(125)
    with record() as program:
        n.set(n + 1)
        add(GRID, IJK, a, 1000.0)
        add_small(GRID, IJK, a, n)
    with pytest.raises(Exception) as plain:
        add_small(GRID, IJK, a, 128)
    with pytest.raises(plain.type, match=r"'n'.*128"):
        program.run(9)
    assert n.value == 128 and (a.data == 3000 + 126 + 127).all()


OUTSIDE = Parameter(1.0) * 2


@pytest.mark.parametrize(
    ("mistake", "error", "text"),
    [
        (lambda s, n: 1 if s > 0 else 2, RuntimeError, "branch.*np.minimum"),
        (lambda s, n: min(s, 1), RuntimeError, "np.minimum"),
        (lambda s, n: float(s), RuntimeError, "float.*host_call"),
        (lambda s, n: s.value, RuntimeError, "after the run"),
        (lambda s, n: math.sin(n), RuntimeError, "np.sin"),
        (lambda s, n: np.clip(s, 0, 1), TypeError, "np.clip cannot be recorded"),
        (lambda s, n: ~(s > 0), TypeError, "logical_not"),
        (lambda s, n: np.tan(s), TypeError, "np.tan cannot be recorded"),
        (lambda s, n: s * np.float32(2), TypeError, "narrower"),
        (lambda s, n: np.float32(2) * s, TypeError, "narrower"),
        (lambda s, n: n + 2**63, OverflowError, "int64"),
        (lambda s, n: n.set(s), TypeError, r"Parameter\(0.0\)"),
        (lambda s, n: n.set(n.value + 1), RuntimeError, "also sets it"),
        (lambda s, n: s + OUTSIDE, RuntimeError, "Compute it inside"),
        (lambda s, n: add(GRID, IJK, Field(GRID, IJK), OUTSIDE), RuntimeError, "Compute it inside"),
        (lambda s, n: add_small(GRID, IJK, Field(GRID, IJK), s), TypeError, "'n'"),
    ],
)
def test_a_mistake_is_refused_when_it_is_written(mistake, error, text):
    a, n = holding(1, 2), Parameter(0)
    with pytest.raises(error, match=text), record():
        mistake(a.sum(), n)


def test_a_change_that_would_be_made_only_once_draws_a_warning():
    p = Parameter(1.0)
    with pytest.warns(StencilWarning, match="p.set"), record():
        p.value += 1


def test_a_scalar_belongs_to_its_program():
    a = holding(1, 2)
    with record() as first:
        total = a.sum()
        done = total > 0
    with pytest.raises(RuntimeError, match="until its program has run"):
        _ = total.value
    with pytest.raises(ValueError, match="another program"), record():
        add(GRID, IJK, a, total)
    with record() as second:
        pass
    for program, until, error in [(second, done, ValueError), (first, total, TypeError)]:
        with pytest.raises(error, match="inside its block"):
            program.run(until=until)
    with pytest.raises(TypeError, match="must be a Scalar"):
        first.run(until=True)
    assert first.run(until=done) == 1 and total + 1 == 4


def test_an_integer_parameter_that_was_given_a_float_is_refused_before_the_run():
    n = Parameter(0)
    with record() as program:
        n.set(n + 1)
    n.value = 0.5
    with pytest.raises(TypeError, match=r"Parameter\(0.0\)"):
        program.run()
