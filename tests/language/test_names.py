"""What a definition refers to: closures, externals, helpers, enums and its many parameters."""

import enum
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gt4py.cartesian import gtscript
from gt4py.cartesian.gtscript import __INLINED, PARALLEL, computation, float32, float64, interval
from numpy.testing import assert_array_equal as same

from gtscript_calls import Real, native, noise, row, zeros
from stencil_backends.capture import function_from_source
from stencil_backends.contract.errors import CompilationError


def _adder(amount):
    @gtscript.function
    def add(value):
        return value + amount

    return add


@pytest.mark.parametrize(("one", "other"), [(1.0, 2.0), (5.0, 2.0), (5.0, 7.0)])
def test_helpers_from_one_factory_keep_their_own_values(one, other):
    left, right = _adder(one), _adder(other)

    @native
    def stencil(src: Real, dst: Real):
        with computation(PARALLEL), interval(...):
            dst = left(src) / right(src)

    src, dst = noise(), zeros()
    stencil(src, dst)
    same(dst, (src + one) / (src + other))


def test_stencils_that_differ_in_an_annotation_only_are_two():
    def stencil(field: Real):
        with computation(PARALLEL), interval(...):
            kept: float64 = field
            field = kept

    double = native(stencil)

    def stencil(field: Real):
        with computation(PARALLEL), interval(...):
            kept: float32 = field
            field = kept

    field = noise()
    double(field)
    same(field, noise())
    native(stencil)(field)
    same(field, noise(dtype=np.float32))


def test_threads_build_one_definition_with_their_own_externals():
    def stencil(dst: Real):
        from __externals__ import VALUE

        with computation(PARALLEL), interval(...):
            dst = VALUE

    together = threading.Barrier(4)

    def filled(value):
        dst = zeros()
        together.wait(60)
        native(stencil, externals={"VALUE": value})(dst)
        return dst.max()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(filled, [1.0, 2.0, 3.0, 4.0])) == [1, 2, 3, 4]


class Scheme(enum.IntEnum):
    SUM = 1
    DIFFERENCE = 2


@gtscript.function
def _sum_and_difference(a, b):
    return a + b, a - b


def test_enums_tuples_defaults_and_absent_fields():
    @native(externals={"DAMPED": False})
    def stencil(src: Real, dst: Real, damping: Real = None, *, scheme: int, by: float = 2.0):
        from __externals__ import DAMPED

        with computation(PARALLEL), interval(...):
            total, difference = _sum_and_difference(src, by)
            dst = total if scheme == Scheme.SUM else difference
            if __INLINED(DAMPED):
                dst *= damping

    src, dst = noise(), zeros()
    stencil(src, dst, scheme=Scheme.SUM)
    same(dst, src + 2)
    stencil(src, dst, None, scheme=Scheme.DIFFERENCE, by=0.5)
    same(dst, src - 0.5)


@gtscript.function
def _scale_in_place(shared, own, by):
    shared *= by
    own = own * by
    return own


def test_a_helper_changes_its_callers_variable_by_augmented_assignment_only():
    @native
    def stencil(a: Real, b: Real, dst: Real):
        with computation(PARALLEL), interval(...):
            dst = _scale_in_place(a, b, 2.0)

    a, b, dst = noise(0), noise(1), zeros()
    stencil(a, b, dst)
    same([a, b, dst], [2 * noise(0), noise(1), 2 * noise(1)])


def test_parameters_may_have_the_names_of_generated_code():
    @native
    def stencil(i: Real, double: Real, *, j: float, k: float, θ: float, self: float):
        with computation(PARALLEL), interval(...):
            long = i * j
            double = long + k * θ - self

    src, dst = noise(), zeros()
    stencil(src, dst, j=2.0, k=3.0, θ=4.0, self=5.0)
    same(dst, src * 2 + 12 - 5)


def test_125_arguments():
    fields, scalars = [f"f{n}" for n in range(62)], [f"s{n}" for n in range(62)]
    signature = ["dst: Real", *(f"{f}: Real" for f in fields), *(f"{s}: float" for s in scalars)]
    text = f"def many({', '.join(signature)}):\n    with computation(PARALLEL), interval(...):\n"
    text += "".join(f"        dst += {f} * {s}\n" for f, s in zip(fields, scalars, strict=True))
    arrays, dst = [noise(n) for n in range(62)], zeros()
    native(function_from_source(text, Real=Real))(dst, *arrays, *map(float, range(62)))
    same(dst, sum(array * n for n, array in enumerate(arrays)))


def _endless(value):
    return _endless(value) + 1.0


def test_a_recursive_helper_is_refused():
    def stencil(field: Real):
        with computation(PARALLEL), interval(...):
            field = _endless(field)

    with pytest.raises(CompilationError, match="_endless"):
        native(stencil)


@pytest.mark.parametrize("scheme", [0, 1, 2])
def test_a_helper_need_return_only_in_the_branch_that_an_external_takes(scheme):
    def scaled(x):
        from __externals__ import SCHEME

        if SCHEME == 0:
            return 2.0 * x, x
        if SCHEME == 1:
            return x, 5.0 * x

    def stencil(a: Real, out: Real):
        with computation(PARALLEL), interval(...):
            one, other = scaled(a)
            out = one + other

    a, out = row([1, 2]), row([0, 0])
    if scheme == 2:
        with pytest.raises(CompilationError, match="returns nothing"):
            native(stencil, externals={"SCHEME": scheme})
    else:
        native(stencil, externals={"SCHEME": scheme})(a, out)
        assert out.ravel().tolist() == [[3, 6], [6, 12]][scheme]
