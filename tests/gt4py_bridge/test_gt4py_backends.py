"""gt4py's own backends through our decorator."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from stencil_backends.contract.errors import CompilationError
from stencil_backends.gt4py_bridge.backends import kernel
from stencil_dsl import (
    FORWARD,
    IJ,
    PARALLEL,
    Bounded,
    Field,
    I,
    Indices,
    J,
    K,
    Periodic,
    build_config,
    computation,
    interval,
    stencil,
)

GRID = Indices.regular(Periodic(5, halo=1), Periodic(4, halo=1), Bounded(3))
CENTRES, FACES = (I, J, K), (I - 1 / 2, J, K)
BACKENDS = [
    "numpy",
    "debug",
    pytest.param("gt:cpu_ifirst", marks=pytest.mark.cxx),
    pytest.param("dace:cpu", marks=pytest.mark.cxx),
]


def gradient(
    p: Field[float],
    weight: Field[IJ, float],
    out: Field[float],
    dx: float,
    unused: Field[float] = None,
    *,
    steps: int = 2,
):
    with computation(PARALLEL), interval(...):
        out = weight * (p[1, 0, 0] - p) / dx * steps
    with computation(FORWARD), interval(1, None):
        out = out + out[0, 0, -1]


def accumulate(a: Field[float], out: Field[float]):
    with computation(FORWARD):
        with interval(0, 2):
            out = a
        with interval(2, None):
            out = a + out[0, 0, -2]


def random_field(space, seed, **options):
    field = Field(GRID, space, **options)
    field.set(np.random.default_rng(seed).random(np.asarray(field).shape))
    return field


@pytest.mark.filterwarnings("ignore:Stencil", "ignore:The layout")
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_staggered_stencil_gives_numpys_result_in_any_layout(backend, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = stencil(gradient, backend)
    p, weight = random_field(CENTRES, 0, backend=backend), random_field((I - 1 / 2, J), 1)
    values = np.asarray(p)
    slope = np.asarray(weight)[..., None] * (values - np.roll(values, 1, 0)) / 0.5 * 2
    expected = np.pad(slope.cumsum(2), ((1, 1), (1, 1), (0, 0)), "wrap")

    read_only = np.flip(np.flip(p.data).copy())
    read_only.flags.writeable = False
    for source, layout in ((p, backend), (Field(GRID, CENTRES, read_only), "native:cpu")):
        for validate in (False, True):
            out = Field(GRID, FACES, backend=layout)
            with build_config.override(validate_stencil_args=validate and backend != "debug"):
                run(GRID, FACES, source, weight, out, 0.5)
            np.testing.assert_array_equal(out.data, expected)

    out = np.zeros_like(p.data)
    origins = {"p": (0, 1, 0), "weight": (1, 1), "out": (1, 1, 0), "unused": (0, 0, 0)}
    frozen = run.stencil_object.freeze(origin=origins, domain=(5, 4, 3))
    frozen(p=p.data, weight=weight.data, out=out, dx=0.5, unused=None, steps=2)
    np.testing.assert_array_equal(out[1:-1, 1:-1], expected[1:-1, 1:-1])
    assert run.stencil_object.backend == backend
    assert not list(tmp_path.iterdir())


def test_float32_reaches_gt4pys_literals():
    with build_config.override(float_type=np.float32):

        @stencil(backend="numpy")
        def absorb(a: Field[float], out: Field[float], tiny: float):
            with computation(PARALLEL), interval(...):
                out = (a + 1e-10 + tiny) - a

        a, out = random_field(CENTRES, 0), random_field(CENTRES, 1)
    a.set(1.0)
    absorb(GRID, CENTRES, a, out, 1e-10)
    assert (np.asarray(out) == 0).all()


def test_what_gt4py_reads_in_vain_is_checked_too():
    @stencil(backend="numpy")
    def wasteful(a: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            if a > 0.5:
                near = a
                far = a[1, 0, 0]
            else:
                near = 0.0
                far = 0.0
            out = near[1, 0, 0] + far

    a, out = random_field(CENTRES, 0), Field(GRID, CENTRES)
    with pytest.raises(ValueError, match="'a'"):
        wasteful(GRID, CENTRES, a, out)
    assert not out.data.any()


def test_too_few_levels_and_shifted_aliases_are_refused():
    run, a = stencil(accumulate, "numpy"), random_field(CENTRES, 0)
    with pytest.raises(ValueError, match="levels"):
        run(GRID, CENTRES, a, Field(GRID, CENTRES), subdomain=("boundary", "top"))
    with pytest.raises(ValueError, match="'out', which shares memory with 'a'"):
        run(GRID, CENTRES, a, a)


def test_gt4pys_options_reach_it_and_change_the_key(tmp_path):
    from gt4py.cartesian.gtc.passes.oir_pipeline import DefaultPipeline

    skipping = DefaultPipeline(skip=DefaultPipeline.all_steps()[:1])
    plain, tuned = (
        stencil(accumulate, "numpy", **options).stencil_object
        for options in ({"device_sync": False}, {"oir_pipeline": skipping})
    )
    assert plain is not tuned
    assert plain is stencil(accumulate, "numpy").stencil_object


def test_a_gpu_backend_says_what_is_missing(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.delenv("CUDA_ARCH", raising=False)
    with pytest.raises(CompilationError, match="needs CuPy"):
        stencil(accumulate, "gt:gpu").wait()
    with build_config.override(target="sm_90"), pytest.raises(CompilationError, match="nvcc"):
        stencil(accumulate, "gt:gpu").wait()


def test_gt_gpu_reaches_nvcc_for_a_named_target_without_a_gpu(monkeypatch, tmp_path):
    nvcc = tmp_path / "bin" / "nvcc"
    nvcc.parent.mkdir()
    nvcc.write_text('#!/bin/sh\necho "nvcc got $*"\nexit 1\n')
    nvcc.chmod(0o755)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    wanted = r"nvcc got .*bindings\.cu.* -lineinfo .*-arch=sm_90"
    with build_config.override(target="sm_90"), pytest.raises(CompilationError, match=wanted):
        stencil(accumulate, "gt:gpu", compiler_options="-lineinfo").wait()


def test_gt4pys_gpu_kernels_are_ordered_within_the_current_stream(monkeypatch):
    events = []

    def stream(name, pointer):
        waits = lambda event: events.append(f"{name} waits for {event}")  # noqa: E731
        return SimpleNamespace(ptr=pointer, record=lambda: name, wait_event=waits)

    default, own = stream("default", 0), stream("own", 7)
    for current in (default, own):
        cuda = SimpleNamespace(Stream=SimpleNamespace(null=default))
        cuda.get_current_stream = lambda current=current: current
        monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda))
        with kernel._on_default_stream():
            events.append("kernel")
    assert events == ["kernel", "default waits for own", "kernel", "own waits for default"]


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["gt:gpu", "dace:gpu"])
def test_gt4pys_gpu_backends_refresh_cupy_fields(backend):
    pytest.importorskip("cupy")
    a, out = Field(GRID, CENTRES, backend=backend), Field(GRID, CENTRES, backend=backend)
    a.set(1.0)
    stencil(accumulate, backend)(GRID, CENTRES, a, out)
    assert (out.data.get() == [1.0, 1.0, 2.0]).all()
