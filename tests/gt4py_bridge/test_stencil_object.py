"""`gtscript.stencil(backend="native:cpu")` gives what gt4py's users expect of a backend."""

import inspect
import warnings

import gt4py.storage
import numpy as np
import pytest
from gt4py.cartesian import gtscript
from gt4py.cartesian.definitions import AccessKind
from gt4py.cartesian.frontend.exceptions import GTScriptSyntaxError
from gt4py.cartesian.gtscript import (
    FORWARD,
    PARALLEL,
    Field,
    I,
    K,
    computation,
    horizontal,
    interval,
    region,
)
from gt4py.cartesian.stencil_object import StencilObject
from numpy.testing import assert_array_equal as same

import stencil_dsl
from gtscript_calls import SHAPE, Real, laid_out, native, noise, zeros

NI, NJ, NK = SHAPE
ORIGIN = {"src": (1, 0, 0), "weight": (0,), "dst": (0, 0, 0), "spare": (0, 0, 0)}


def difference(
    src: Real, weight: Field[K, np.float32], dst: Real, spare: Real = None, *, times: int = 1
):
    """Across two points."""
    with computation(FORWARD), interval(0, -1):
        dst += (src[1, 0, 0] - src[-1, 0, 0]) * weight[1] * times


@pytest.fixture(scope="module")
def stencil():
    return native(difference)


@pytest.fixture
def fields():
    src = noise(shape=(NI + 2, NJ, NK))
    return {"src": src, "weight": noise(1, NK, np.float32), "dst": zeros()}


def expected(fields, times=1):
    want = zeros()
    want[..., :-1] = (fields["src"][2:] - fields["src"][:-2])[..., :-1] * fields["weight"][1:]
    return want * times


class Described:
    def __init__(self, array, **attributes):
        self.array = array
        self.__array_interface__ = array.__array_interface__
        vars(self).update(attributes)


def test_it_describes_itself_as_on_gt4pys_backends(stencil, tmp_path):
    theirs = gtscript.stencil("numpy", difference, cache_settings={"root_path": str(tmp_path)})
    assert isinstance(stencil, StencilObject)
    assert stencil.field_info == theirs.field_info
    assert stencil.parameter_info == theirs.parameter_info
    assert stencil.field_info["spare"].access == AccessKind.NONE
    assert (stencil.backend, stencil.options["name"]) == ("native:cpu", "difference")
    assert stencil.definition_func is difference
    assert stencil.__doc__ == "Across two points."
    assert "weight[1]" in str(stencil)
    assert list(inspect.signature(stencil).parameters) == list(inspect.signature(theirs).parameters)


def test_the_domain_defaults_to_the_largest_that_fits(stencil, fields):
    stencil(*fields.values(), origin=ORIGIN, times=2)
    same(fields["dst"], expected(fields, 2))


def test_a_region_does_not_stretch_the_default_domain():
    @native
    def inner(dst: Real):
        with computation(PARALLEL), interval(...), horizontal(region[I[0] + 1 : I[-1], :]):
            dst = 1.0

    dst = zeros()
    inner(dst)
    same(dst[:, 0, 0], [0, 1, 1, 1, 0])
    assert tuple(inner.field_info["dst"].boundary) == ((0, 0),) * 3


def test_arrays_may_bring_their_origin_and_the_order_of_their_axes(stencil, fields):
    src = Described(fields["src"], __gt_origin__=(1, 0, 0))
    stencil(src, fields["weight"], Described(fields["dst"].T, __gt_dims__="KJI"))
    same(fields["dst"], expected(fields))
    with pytest.raises(ValueError, match=r"dimensions .* for 'dst'"):
        stencil(src, fields["weight"], Described(fields["dst"], __gt_dims__="IJ0"))


def test_frozen_calls_and_run(stencil, fields):
    frozen = stencil.freeze(origin=ORIGIN, domain=SHAPE)
    frozen(**fields, spare=None, times=1)
    stencil.run(_domain_=list(SHAPE), _origin_=ORIGIN, exec_info=None, **fields, times=1)
    stencil.run(_domain_=(0, NJ, NK), _origin_=ORIGIN, exec_info=None, **fields, times=1)
    same(fields["dst"], expected(fields, 2))


def _read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("name", "spoil", "error", "message"),
    [
        ("src", lambda a: a.view(np.int64), TypeError, "dtype int64"),
        ("src", lambda a: a[:-1], ValueError, "reads 'src' at the indices 0 to 6 along I"),
        ("src", lambda a: a[..., 0], ValueError, "shape"),
        ("src", lambda a: None, ValueError, "None"),
        ("dst", lambda a: a.tolist(), TypeError, "'list'"),
        ("dst", lambda a: a[:, :-1], ValueError, "along J"),
        ("dst", _read_only, ValueError, "read-only"),
        (
            "dst",
            lambda a: np.lib.stride_tricks.as_strided(a, SHAPE, (8, 0, 0)),
            ValueError,
            "share",
        ),
        ("times", lambda n: 1.5, TypeError, "int64"),
        ("times", lambda n: 2**63, ValueError, "int64"),
    ],
)
def test_every_call_is_checked_however_it_is_made(stencil, fields, name, spoil, error, message):
    frozen = stencil.freeze(origin=ORIGIN, domain=SHAPE)
    calls = [
        frozen,
        lambda **given: stencil(**given, origin=ORIGIN, domain=SHAPE),
        lambda **given: stencil(**given, origin=ORIGIN, domain=SHAPE, validate_args=False),
    ]
    arguments = {**fields, "spare": None, "times": 0}
    for call in calls:
        call(**arguments)
    arguments["times"] = 1
    arguments[name] = spoil(arguments[name])
    for call in calls:
        with pytest.raises(error, match=message) as caught:
            call(**arguments)
        assert "'difference'" in str(caught.value)
        assert f"'{name}'" in str(caught.value)
    same(fields["dst"], 0)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"origin": (0, 0, 0)}, ValueError, "larger origin"),
        ({"origin": {"src": (1, 0)}}, ValueError, "origin"),
        ({"origin": {"src": (1.5, 0, 0)}}, ValueError, "origin"),
        ({"origin": ORIGIN, "domain": (2, 2)}, ValueError, "three integers"),
        ({"origin": ORIGIN, "domain": (2, 0, 2)}, ValueError, "no points"),
        ({"origin": ORIGIN, "time": 1}, TypeError, "'time'"),
        ({"origin": ORIGIN, "src": None}, TypeError, "multiple values"),
    ],
)
def test_wrong_calls(stencil, fields, keywords, error, message):
    with pytest.raises(error, match=message):
        stencil(*fields.values(), **keywords)


def test_exec_info(stencil, fields):
    info = {"__aggregate_data": True}
    for _ in range(2):
        stencil(**fields, origin=ORIGIN, exec_info=info)
    steps = ["call_start", "call_run_start", "run_start", "run_end", "call_run_end", "call_end"]
    times = [info[f"{step}_time"] for step in steps]
    assert times == sorted(times)
    assert (info["domain"], info["origin"]) == (SHAPE, ORIGIN)
    totals = info[type(stencil).__name__]
    assert totals["ncalls"] == 2
    assert totals["total_call_time"] > totals["total_run_time"] > totals["run_time"] > 0


def test_options_of_other_backends_are_ignored_and_nothing_is_left_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    info = {}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        native(
            difference,
            oir_pipeline=object(),
            device_sync=False,
            format_source=False,
            build_info=info,
        )
    assert min(info[f"{step}_time"] for step in ("parse", "build", "module", "load")) > 0
    with pytest.warns(RuntimeWarning, match="Unknown option 'colour'"):
        native(difference, colour="red")
    assert list(tmp_path.iterdir()) == []


def test_storage_has_the_layout_that_the_backend_likes(stencil, fields):
    array = gt4py.storage.zeros((9, 4, 6), backend="native:cpu", aligned_index=(1, 0, 0))
    assert array.strides[0] == 8
    assert array[1:].ctypes.data % 64 == 0
    with pytest.warns(UserWarning, match="layout of the field 'src'"):
        stencil(**{**fields, "src": fields["src"].copy("C")}, origin=ORIGIN)
    same(fields["dst"], expected(fields))


def test_a_mistake_is_caught_as_gt4pys_error_and_as_ours():
    def wrong(field: Real):
        with computation(PARALLEL), interval(...):
            field = field[1, 0, 0]

    for build in (native, gtscript.lazy_stencil("native:cpu")):
        with pytest.raises(GTScriptSyntaxError, match=r"field = field\[1, 0, 0\]") as caught:
            build(wrong)
        assert isinstance(caught.value, ValueError)
        assert isinstance(caught.value, stencil_dsl.CompilationError)


def test_a_miss_is_an_error_if_only_cached_stencils_are_wanted():
    def never_built(field: Real):
        with computation(PARALLEL), interval(...):
            field = 0.125

    with pytest.raises(ValueError, match="never_built"):
        native(never_built, raise_if_not_cached=True)


def test_lazy_stencils_keep_the_values_of_their_decoration():
    stencil_dsl.register_gt4py_backends()
    amount = 1.0

    @gtscript.lazy_stencil("native:cpu", dtypes={"real": np.float64})
    def rotate(a: Field["real"], b: Field["real"]):  # noqa: F821
        with computation(PARALLEL), interval(...):
            a, b = b + amount, a

    amount = 2.0
    a, b = noise(0), noise(1)
    rotate(a, b)
    same([a, b], [noise(1) + 1, noise(0)])


def test_our_own_stencils_have_a_stencil_object():
    @stencil_dsl.stencil(backend="native:cpu")
    def double(field: stencil_dsl.Field[float]):
        with computation(PARALLEL), interval(...):
            field *= 2.0

    field = laid_out(np.ones(SHAPE))
    double.stencil_object(field, origin=(1, 0, 0))
    same(field[0], 1)
    same(field[1:], 2)


def test_a_repeated_call_notices_what_has_changed_in_place():
    def copy(src: Real, dst: Real):
        with computation(PARALLEL), interval(...):
            dst = src

    src, dst = noise(shape=(4, 1, 1)), zeros((4, 1, 1))
    origin = {"src": [0, 0, 0], "dst": (0, 0, 0)}
    frozen = native(copy).freeze(origin=origin, domain=(2, 1, 1))

    def repeated():
        for _ in range(3):
            frozen(src=src, dst=dst)
        return dst[:2].ravel()

    same(repeated(), src[:2].ravel())
    origin["src"][0] = 2
    same(repeated(), src[2:].ravel())
    for start in (1, 2):
        origin["src"] = (start, 0, 0)
        same(repeated(), src[start : start + 2].ravel())
    src.resize((1 << 16, 1, 1), refcheck=False)  # it moves, and comes back to its old shape
    src.resize((4, 1, 1), refcheck=False)
    src[...] = 7
    same(repeated(), [7, 7])
    dst.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        repeated()
    dst.flags.writeable = True
    src.resize((3, 1, 1), refcheck=False)
    with pytest.raises(ValueError, match="has 3 points"):
        repeated()
