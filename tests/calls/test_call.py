"""What a call accepts, what it does, and how it refuses."""

import copy
import gc
import logging
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest

from stencil_dsl import (
    FORWARD,
    IJ,
    IJK,
    PARALLEL,
    Bounded,
    CompilationError,
    Field,
    Flat,
    GlobalTable,
    I,
    IndexSpace,
    Indices,
    J,
    K,
    Periodic,
    ProductSet,
    RemovedDimension,
    StencilWarning,
    UnitRange,
    build_config,
    computation,
    function_from_source,
    horizontal,
    interval,
    region,
    stencil,
    wait_for_compilation_completion,
)

GRID = Indices.regular(Periodic(5, halo=1), Periodic(4, halo=1), Bounded(3))


def box(*spans):
    return ProductSet(*(UnitRange(*span) for span in spans))


def filled(indices=GRID, space=IJK, **options):
    field = Field(indices, space, **options)
    field.set(np.random.default_rng(0).random(field["definition"].shape))
    return field


@pytest.fixture(scope="module")
def scale():
    @stencil
    def scale(
        a: Field[float], out: Field[float], spare: Field[float] = None, *, by: float = 2, n: int = 0
    ):
        """Multiply, and add."""
        with computation(PARALLEL), interval(...):
            out = by * a + n

    return scale


@pytest.fixture(scope="module")
def flux():
    @stencil
    def flux(theta: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            out = theta[1, 0, 0] - theta[0, 0, -1]

    return flux


def test_a_stencil_keeps_its_name_and_shows_its_state(scale):
    scale.wait()
    assert (scale.__name__, scale.__doc__, scale.ready) == ("scale", "Multiply, and add.", True)
    assert copy.deepcopy(scale) is scale
    assert any("by * a + n" in text for text in scale.sources.values())


def test_arguments_go_by_position_name_or_default(scale):
    a, out = filled(), Field(GRID, IJK)
    for _ in range(2):  # the second time through the shortcut
        scale(GRID, IJK, a, out)
        np.testing.assert_array_equal(out.data, 2 * a.data)
        scale(GRID, IJK, out=out, a=a, spare=None, by=np.float32(3), n=np.array(4))
        np.testing.assert_array_equal(out.data, 3 * a.data + 4)


def test_an_equal_grid_is_the_same_grid(scale):
    twin = Indices.regular(*GRID.topology)
    a, out = filled(), Field(twin, IJK)
    scale(twin, IJK, a, out)
    np.testing.assert_array_equal(out.data, 2 * a.data)


@pytest.mark.parametrize(
    ("subdomain", "update_pbcs", "corner"),
    [
        ("definition", None, 2),
        ("definition", False, 0),
        ("covering", None, 10),
        ("covering", True, 2),
    ],
)
def test_update_pbcs(scale, subdomain, update_pbcs, corner):
    a, out = Field(GRID, IJK), Field(GRID, IJK)
    a.set(1.0)
    a.data[0, 0] = 5.0
    scale(GRID, IJK, a, out, subdomain=subdomain, update_pbcs=update_pbcs)
    assert out.data[0, 0, 0] == corner


OTHER = Indices.regular(Periodic(5, halo=1, extent=(0, 1)), Periodic(4, halo=1), Bounded(3))
BAD_CALLS = [
    ({"a": Field(OTHER, IJK)}, ValueError, "'a' of stencil 'scale' is a field of another grid"),
    ({"a": Field(GRID, IJK, dtype=np.float32)}, TypeError, "'a'.*float32.*float64"),
    ({"a": Field(GRID, (I, J))}, ValueError, "'a'.*axes IJ,.*axes IJK"),
    ({"a": Field(GRID, IJK, data_dims=(2,))}, ValueError, r"'a'.*data dimensions \(2,\)"),
    ({"a": None}, TypeError, "'a'.*is None"),
    ({"a": 1.0}, TypeError, "'a'.*'float'"),
    ({"by": "2"}, TypeError, "'by'.*'str'"),
    ({"by": 1j}, TypeError, "'by'.*'complex'"),
    ({"by": np.ones(2)}, TypeError, r"'by'.*shape \(2,\)"),
    ({"by": 10**400}, ValueError, "'by'.*out of range"),
    ({"n": 1.0}, TypeError, "'n'.*float 1.0"),
    ({"n": 2**63}, ValueError, "'n'.*out of range"),
    ({"bye": 1.0}, TypeError, "no argument 'bye'. Did you mean 'by'"),
    ({"origin": (0, 0, 0)}, TypeError, "takes no 'origin'"),
    ({"domain": (1, 1, 1)}, TypeError, "takes no 'domain'"),
    ({"subdomain": "inside"}, ValueError, "'scale'.*no subdomain 'inside'"),
    ({"subdomain": {}}, ValueError, "'scale'.*no subdomain"),
    ({"subdomain": box((0, 9), (0, 1), (0, 1))}, ValueError, "'scale'.*not inside"),
    ({"update_pbcs": "no"}, TypeError, "'update_pbcs'"),
]


@pytest.mark.parametrize(("change", "kind", "message"), BAD_CALLS)
def test_a_bad_call_is_refused_between_good_ones(scale, change, kind, message):
    good = {"a": filled(), "out": Field(GRID, IJK)}
    for _ in range(3):
        scale(GRID, IJK, **good)
        good["out"].data[...] = -1
        with pytest.raises(kind, match=message):
            scale(GRID, IJK, **good | change)
        assert (good["out"].data == -1).all()


def test_misplaced_arguments_are_explained(scale):
    a, out = filled(), Field(GRID, IJK)
    for arguments in [(a, out), (GRID, a, out)]:
        with pytest.raises(TypeError, match="takes the grid and an index space"):
            scale(*arguments)
    with pytest.raises(TypeError, match=r"missing the argument.*'out'"):
        scale(GRID, IJK, a)
    with pytest.raises(TypeError, match=r"3 argument\(s\) by position \(a, out, spare\)"):
        scale(GRID, IJK, a, out, None, 2.0)
    with pytest.raises(TypeError, match="'a' twice"):
        scale(GRID, IJK, a, out, a=a)
    with pytest.raises(ValueError, match="only holds fields"):
        scale(GRID, (I, K), a, out)


def test_a_field_that_has_become_read_only_is_refused(scale):
    a, out = filled(), Field(GRID, IJK)
    scale(GRID, IJK, a, out)
    out.data.flags.writeable = False
    with pytest.raises(ValueError, match=r"'out'.*read-only"):
        scale(GRID, IJK, a, out)


@pytest.mark.parametrize(
    ("topology", "message"),
    [
        (
            (Periodic(4), Flat(), Bounded(64)),
            "Stencil 'flux' reads 'theta' 1 point below the bottom wall, where the grid has no "
            'ghost layers. Run it on subdomain=("interior", (0, 0, 1)), or use '
            "Bounded(64, ghosts=1).",
        ),
        ((Bounded(4), Flat(), Bounded(4)), 'subdomain=("interior", (1, 0, 1))'),
        ((Periodic(4, halo=0), Flat(), Periodic(2)), "Use Periodic(4, halo=1)."),
        ((Periodic(4), Flat(), Flat()), "along K, which is Flat"),
    ],
)
def test_an_offset_past_the_layers_names_the_fix(flux, topology, message):
    indices = Indices.regular(*topology)
    with pytest.raises(ValueError, match="reads 'theta'") as caught:
        flux(indices, IJK, Field(indices, IJK), Field(indices, IJK))
    assert message in str(caught.value)


def test_more_layers_are_not_offered_for_the_covering(flux):
    indices = Indices.regular(Periodic(4), Flat(), Bounded(4, ghosts=2))
    with pytest.raises(ValueError, match=r'Run it on subdomain="definition"\.$'):
        flux(indices, IJK, Field(indices, IJK), Field(indices, IJK), subdomain="covering")


def test_a_staggered_output_stays_in_its_definition(scale):
    faces = (I - 1 / 2, J, K)
    with pytest.raises(ValueError, match=r"'out', which is staggered.*outside its definition"):
        scale(GRID, faces, Field(GRID, faces), Field(GRID, IJK))


def test_unions_are_refused_only_where_the_split_would_show():
    @stencil
    def total(a: Field[float], out: Field[float]):
        with computation(FORWARD):
            with interval(0, 1):
                out = a
            with interval(1, None):
                out = out[0, 0, -1] + a

    @stencil
    def edge(out: Field[float]):
        with computation(PARALLEL), interval(...), horizontal(region[I[0], :]):
            out = 1.0

    a, out = filled(), Field(GRID, IJK)
    columns = box((0, 1), (0, 4), (0, 3)) | box((3, 5), (0, 2), (0, 3))
    total(GRID, IJK, a, out, subdomain=columns)
    np.testing.assert_array_equal(np.asarray(out)[3:, :2], np.cumsum(np.asarray(a), 2)[3:, :2])
    with pytest.raises(ValueError, match="union of 2 boxes that span different levels"):
        total(GRID, IJK, a, out, subdomain="boundary")
    with pytest.raises(ValueError, match="has regions"):
        edge(GRID, IJK, out, subdomain=columns)
    edge(GRID, IJK, out, subdomain=box((2, 4), (0, 4), (0, 3)))
    assert (np.asarray(out)[:, 3, 0] == 1).tolist() == [False, False, True, False, False]


def test_a_general_grid_with_its_own_conventions_and_bare_arrays():
    @stencil
    def weigh(a: Field[float], w: Field[IJ, float], t: GlobalTable[float, (2,)], out: Field[float]):
        with computation(PARALLEL), interval(...):
            out = a * w[-1, 0] + t.A[1]

    own, covering = box((0, 3), (0, 2), (0, 2)), box((-1, 4), (0, 2), (0, 2))
    cells = IndexSpace({"definition": own, "covering": covering, "periodic_layers": covering - own})
    moved = IndexSpace({"definition": own.translate(7, 0, 0), "covering": own.translate(7, 0, 0)})
    plane = IndexSpace({"definition": box((0, 3), (0, 2)), "covering": box((0, 3), (0, 2))})
    conventions = {"cells": (0, 0, 0), "moved": (7, 0, 0), "plane": (0, 0, RemovedDimension)}
    indices = Indices({"cells": cells, "moved": moved, "plane": plane}, {"cells": conventions})
    a, w, table = filled(indices, "moved"), np.arange(10.0).reshape(5, 2), np.array([0.0, 3.0])
    out = np.zeros((5, 2, 2))

    weigh(indices, "cells", a, w, table, out)

    np.testing.assert_array_equal(out, (a.data * w[:3, :, None] + 3)[[2, 0, 1, 2, 0]])
    with pytest.raises(ValueError, match="reads 'w' 1 point past the lower end"):
        weigh(indices, "cells", a, Field(indices, "plane"), table, out)
    with pytest.raises(ValueError, match=r"'a'.*no convention"):
        weigh(indices, "moved", a, w, table, out)
    with pytest.raises(ValueError, match=r"'t'.*shape \(3,\).*\(2,\)"):
        weigh(indices, "cells", a, w, np.zeros(3), out)


@pytest.mark.parametrize("name", ["subdomain", "update_pbcs", "origin", "domain"])
def test_a_reserved_parameter_name_is_refused_at_decoration(name):
    text = f"def f(out: Field[float], {name}: float):\n pass"
    with pytest.raises(ValueError, match=f"parameter named '{name}'"):
        stencil(function_from_source(text, Field=Field))


def test_a_failed_build_is_raised_by_every_use_and_spares_others(scale):
    @stencil
    def broken(a, out: Field[float]):
        with computation(PARALLEL), interval(...):
            out = a

    with pytest.raises(CompilationError, match="Parameter 'a' has no annotation"):
        wait_for_compilation_completion()
    a, out = filled(), Field(GRID, IJK)
    for use in (broken.wait, lambda: broken(GRID, IJK, a, out), lambda: broken.static(GRID, IJK)):
        with pytest.raises(CompilationError, match=r"test_call.py"):
            use()
    scale(GRID, IJK, a, out)
    np.testing.assert_array_equal(out.data, 2 * a.data)


def test_calls_keep_no_field_alive_and_few_grids(scale):
    grids = []
    for n in range(1, 900):
        indices = Indices.regular(Periodic(2, halo=n % 3, extent=(0, n)))
        a, out = Field(indices, IJK), Field(indices, IJK)
        a.data[...] = n
        scale(indices, IJK, a, out)
        assert (out.data == 2 * n).all()
        grids.append(weakref.ref(indices))
    dead = weakref.ref(out), weakref.ref(out.data)
    del a, out
    assert [each() for each in dead] == [None, None]
    gc.collect()
    assert not any(grid() for grid in grids[:300])


def test_threads_call_one_stencil_at_once(scale):
    wrong = []

    def work(n):
        a, out = filled(), Field(GRID, IJK)
        for step in range(200):
            scale(GRID, IJK, a, out, n=n + step)
            wrong.append(not np.array_equal(out.data, 2 * a.data + (n + step)))

    threads = [threading.Thread(target=work, args=(1000 * n,)) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == [False] * 800


def test_exec_info_counts_calls_times_and_bytes(scale):
    a, out, info = filled(), Field(GRID, IJK), {}
    scale(GRID, IJK, a, out)
    with build_config.override(exec_info=info):
        for _ in range(3):
            scale(GRID, IJK, a, out)
    scale(GRID, IJK, a, out)
    assert (info["scale"]["ncalls"], info["scale"]["total_bytes"]) == (3, 3 * 2 * 5 * 4 * 3 * 8)
    assert 0 < info["scale"]["total_run_time"] <= info["scale"]["total_call_time"]


def test_debugging_logs_checksums_and_the_first_non_finite_value(scale, caplog):
    a, out = filled(), Field(GRID, IJK)
    a.data[3, 2, 1] = a.data[4, 1, 0] = np.inf
    with build_config.override(debug_stencil_calls=True):
        scale(GRID, IJK, a, out)
    entering, leaving, found = caplog.records
    before, after = (record.message.split(": ", 1)[1].split(", ") for record in (entering, leaving))
    assert [x == y for x, y in zip(before, after, strict=True)] == [True, False, True, True]
    assert found.levelno == logging.WARNING
    assert "inf to 'out' at the point (2, 1, 1), the first of 2" in found.message


def test_the_stencil_object_takes_origin_and_domain(scale):
    a, out = (np.full((3, 3, 3), value).transpose(2, 0, 1) for value in (1.0, 0.0))
    scale.stencil_object(a, out, by=5.0, n=0, origin=(1, 1, 1), domain=(2, 1, 1))
    assert (out.sum(), out[2, 1, 1]) == (10, 5)


OPTIMISED = """
import sys
from stencil_dsl import *

@stencil
def flux(theta: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = theta[1, 0, 0] - theta[0, 0, -1]

indices = Indices.regular(Periodic(4), Flat(), Bounded(4))
try:
    flux(indices, (I, J, K), Field(indices, (I, J, K)), Field(indices, (I, J, K)))
except ValueError as error:
    print(error, "torch" in sys.modules)
"""


def test_checks_hold_under_optimisation_and_import_no_torch(flux, tmp_path):
    flux.wait()
    (script := tmp_path / "model.py").write_text(OPTIMISED)
    done = subprocess.run(
        [sys.executable, "-O", script], capture_output=True, text=True, check=True
    )
    assert "below the bottom wall" in done.stdout
    assert done.stdout.endswith("False\n")


def test_a_field_that_lies_elsewhere_than_its_annotation_draws_a_warning():
    @stencil
    def copy(u: Field[(I - 1 / 2, J, K), float], out: Field[IJK, float]):
        with computation(PARALLEL), interval(...):
            out = u

    def call(grid, space):
        copy(grid, space, Field(grid, space), Field(grid, space))

    call(GRID, (I - 1 / 2, J, K))
    call(Indices.regular(Flat(), Periodic(2)), IJK)
    for space in (IJK, (I - 1 / 2, J, K - 1 / 2)):
        with pytest.warns(StencilWarning, match=r"'u' .* annotated with \(I - 1/2, J, K\)") as told:
            call(GRID, space)
        assert [warning.filename for warning in told] == [__file__]
