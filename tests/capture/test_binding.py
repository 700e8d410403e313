"""A stencil keeps the values that held when it was decorated, and its digest covers them all."""

from __future__ import annotations

import enum
import pickle
import types
from collections.abc import Callable

import numpy as np
import pytest
from gt4py.cartesian import gtscript
from numpy.testing import assert_array_equal

from kernel_runs import X, applying, captured, run
from stencil_backends import frontend
from stencil_backends.capture import Template
from stencil_backends.gt4py_bridge.backends.gtscript import write_gtscript
from stencil_dsl import (
    IJ,
    PARALLEL,
    CompilationError,
    Field,
    GlobalTable,
    computation,
    interval,
    stencil,
)

F = Field[float]


def scaling(factor):
    def inner(x):
        return factor * x

    return lambda x: inner(x)


def template_of(function, **options):
    return Template(function, float_type="float64", int_type="int64", **options)


def test_each_stencil_of_a_loop_keeps_its_value():
    stencils = []
    for factor in (2.0, 3.0):

        @stencil
        def scale(a: F, out: F):
            with computation(PARALLEL), interval(...):
                out = factor * a  # noqa: B023

        stencils.append(scale)
    assert_array_equal([run(scale) for scale in stencils], [2 * X, 3 * X])


def test_a_method_is_a_definition():
    class Model:
        rate = 4.0

        def step(self, a: F, out: F):
            with computation(PARALLEL), interval(...):
                out = self.rate * a

    model = Model()
    step = stencil(model.step)
    model.rate = 5.0
    assert_array_equal(run(step), 4 * X)


def test_a_factorys_types_are_found_though_annotations_are_postponed():
    def make(real):
        held = real

        def copy(a: Field[real], out: Field[IJ, real], s: real):
            with computation(PARALLEL), interval(...):
                t: held = a

        return captured(copy), copy

    definition, plain = make(np.float32)
    assert [p.dtype for p in definition.parameters] == ["float32"] * 3
    assert frontend.parse(definition).temporaries[0].dtype == "float32"
    with pytest.raises(CompilationError, match="'real' belongs to 'make', which has returned"):
        captured(plain)


class Scheme(enum.IntEnum):
    UPWIND = 1


def test_what_annotations_mean():
    def f(
        ours: Field[float],
        theirs: gtscript.Field[float],
        named: gtscript.Field["real"],  # noqa: F821, UP037
        table: GlobalTable[(int, (2, 3))],
        s: float,
        mode: Scheme = Scheme.UPWIND,
        *,
        spare: Field[bool] | None = None,
        op: Callable[[float], float] = abs,
    ):
        pass

    options = {"float_type": "float32", "int_type": "int32", "dtypes": {"real": np.int8}}
    found = captured(f, **options).parameters
    assert [p.dtype for p in found] == (
        ["float32", "float64", "int8", "int32", "float32", "int32", "bool", ""]
    )
    assert (found[3].axes, found[3].data_dims, found[5].default) == ("", (2, 3), 1)
    assert [(p.kind, p.keyword_only) for p in found[6:]] == [("field", True), ("callable", True)]
    assert captured(f, plain_gtscript=True, **options).parameters[4].dtype == "float64"


def test_every_value_is_in_the_digest():
    values = [1, 1.0, True, 0.0, -0.0, np.float32(1), np.float64(1), np.int32(1), np.nan]
    digests = {captured(applying(scaling(value))).digest for value in values}
    assert len(digests) == len(values)
    assert captured(applying(scaling(float("nan")))).digest in digests
    assert captured(applying(scaling(1)), float_type="float32").digest not in digests


def test_attributes_are_in_the_digest_if_they_are_used():
    module = types.ModuleType("constants")
    passed = types.SimpleNamespace(g=9.8, steps=0)
    module.c = 1.0

    def weight(x, constants):
        return x * constants.g

    def digest():
        return captured(applying(lambda x: weight(x, passed) * module.c)).digest

    first = digest()
    passed.steps = module.other = 1
    assert digest() == first
    passed.g = 1.6
    second = digest()
    module.c = 2.0
    assert len({first, second, digest()}) == 3


def test_a_definition_holds_none_of_the_users_objects():
    class Local:
        c = 2.0

        def __call__(self, x):
            return self.c * x

    definition = captured(applying(Local()))
    assert pickle.loads(pickle.dumps(definition)).digest == definition.digest


def test_binding_later_keeps_old_values_and_reads_new_helpers_afresh():
    settings = types.SimpleNamespace(c=2.0)

    def f(a: F, out: F, op: Callable):
        from __externals__ import SHIFT

        with computation(PARALLEL), interval(...):
            out = op(a) * settings.c + SHIFT

    template = template_of(f)
    assert template.missing_externals == {"SHIFT"}
    settings.c = 3.0
    bound = template.bind({"SHIFT": 0.5}, {"op": lambda x: x + settings.c})
    assert "out = (a + 3.0) * 2.0 + 0.5" in write_gtscript(bound.definition).source


def test_helpers_are_keyed_by_content():
    template = template_of(applying(abs))
    keys = [template.key({"op": scaling(value)}) for value in (1.0, 1.0, 1, 2.0)]
    assert keys[0] == keys[1]
    assert len(set(keys)) == 3


def test_an_unusable_value_is_no_error_in_code_that_is_left_out():
    table = np.ones(3)

    def f(a: F, out: F, spare: F):
        from __externals__ import MISSING, options

        compile_assert(options.order in (1, 2))  # noqa: F821
        if __INLINED(options.order == 1 or MISSING):  # noqa: F821
            with computation(PARALLEL), interval(...):
                out = a[options.order, 0, 0]
        else:
            with computation(PARALLEL), interval(...):
                out = table * spare

    parsed = frontend.parse(captured(f, externals={"options": types.SimpleNamespace(order=1)}))
    assert [statement.value.offset for statement in parsed.blocks[0].body] == [(1, 0, 0)]
    assert len(parsed.blocks) == 1
    assert parsed.fields[2].optional


def test_the_users_names_hide_gtscripts_except_where_they_are_called():
    gamma, K = 1.5, 2.0

    def helper(x):
        return gamma * K + gamma(x)

    source = write_gtscript(captured(applying(helper))).source
    assert "out = 1.5 * 2.0 + gamma(a)" in source


@pytest.mark.skipif(not hasattr(gtscript, "lazy_function"), reason="needs gt4py 1.2")
def test_lazy_functions():
    @gtscript.lazy_function()
    def later(x):
        return x + 7.0

    assert "out = a + 7.0" in write_gtscript(captured(applying(later))).source
