"""AMD's GPUs, and what CuPy, NVRTC and PyTorch would get wrong if they were left to it."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal as same

from host_gpu import stand_in
from oracle.devices import native_gpu
from oracle.generator import generate
from oracle.harness import start
from stencil_backends.devices.choice import fleet_for
from stencil_backends.gpu.compilers import hiprtc
from stencil_backends.gpu.compilers.nvrtc import Nvrtc
from stencil_backends.gpu.limits import limits_of
from stencil_backends.steps import reducing
from stencil_dsl import (
    PARALLEL,
    Bounded,
    CompilationError,
    Field,
    I,
    Indices,
    J,
    K,
    Periodic,
    build_config,
    computation,
    dot,
    interval,
    record,
    stencil,
)
from stencil_dsl._mpi import exchange
from suite.cases import KERNELS

GRID, CELLS = Indices.regular(Periodic(5), Periodic(4), Bounded(3)), (I, J, K)
needs_hiprtc = pytest.mark.skipif(not hiprtc.library(), reason="needs hipRTC; see ROCM_PATH")


def grow(a: Field[float]):
    with computation(PARALLEL), interval(...):
        a = a + 1.0


@needs_hiprtc
@pytest.mark.parametrize("name", KERNELS)
def test_the_benchmark_kernels_compile_for_amd_and_do_not_spill(name):
    with build_config.override(target="gfx942"):
        built = (
            stencil(KERNELS[name].definition, "native:gpu", dtypes={"real": float})._kernel().built
        )
    assert built.code.startswith(b"\x7fELF") and b"gfx942" in built.code
    resources = built.manifest.details.resources.values()
    assert resources and all(own.registers > 0 and not own.spilled_bytes for own in resources)


@needs_hiprtc
@pytest.mark.filterwarnings("ignore::stencil_dsl.StencilWarning")
@pytest.mark.parametrize("seed", range(100, 104))
def test_random_stencils_compile_for_amd(seed):
    with build_config.override(target="gfx942"):
        assert start(generate(seed, to_the_bit=False), native_gpu()).result().interface.fields


def test_amds_wavefronts():
    warps = [limits_of(name).warp for name in ("gfx90a", "gfx942", "gfx1100", "sm_90")]
    assert warps == [64, 64, 32, 32]


def test_without_hiprtc_the_error_says_what_to_install(box):
    script = """
import pytest
from stencil_backends.gpu.compilers import hiprtc
from stencil_dsl import CompilationError
hiprtc.library = lambda: None
with pytest.raises(CompilationError, match="'gfx942' needs hipRTC.*ROCM_PATH"):
    hiprtc.Hiprtc("gfx942").compile({"kernel.cu": ""}, False, ())
print("said")"""
    assert box.run(script).stdout == "said\n"


@needs_hiprtc
def test_a_program_on_amd_is_replayed_without_a_graph(host):
    host.capabilities = ("gfx942:sramecc+:xnack-",)
    a = Field(GRID, CELLS)
    with record() as program:
        stencil(grow)(GRID, CELLS, a)
        total = a.sum()
    program.run(3)
    assert total.value == 3 * 60
    assert {b"gfx942" in entry[3] for entry in host.log if entry[0] == "load"} == {True}
    with build_config.override(target="gfx90a"), pytest.raises(CompilationError, match="'gfx942'"):
        stencil(grow)(GRID, CELLS, a)


def test_nvrtc_reports_registers_each_time(nvrtc):
    source = {"kernel.cu": 'extern "C" __global__ void stage0(double *a) { *a = exp(*a); }'}
    first, second = (Nvrtc("sm_90").compile(source, False, ()) for _ in "ab")
    assert "--no-cache" in first.log
    assert first.resources["stage0"].registers == second.resources["stage0"].registers > 0


def test_a_stream_that_was_set_by_use_outlasts_a_capture(cupy):
    a = Field(GRID, CELLS)
    with record() as program:
        stencil(grow)(GRID, CELLS, a)
    before, stream = cupy.cuda.get_current_stream(), cupy.cuda.Stream().use()
    try:
        program.run(2)
        assert cupy.cuda.get_current_stream() is stream
        assert a.min() == 2
    finally:
        before.use()


def test_an_array_of_another_gpu_is_viewed_where_it_lies(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    with cupy.cuda.Device(1):
        array = cupy.zeros(GRID.index_spaces[CELLS].shape)
    foreign = SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__)
    stencil(grow)(GRID, CELLS, foreign)
    same(array.get(), 1)


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_lazily_negated_tensor_is_refused(place):
    torch = pytest.importorskip("torch")
    if place == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs PyTorch with a GPU")
    tensor = torch.ones(GRID.index_spaces[CELLS].shape, dtype=torch.complex128, device=place)
    with pytest.raises(TypeError, match=r"resolve_neg\(\)"):
        Field(GRID, CELLS, tensor.conj().imag)


@pytest.mark.parametrize("by_kernel", [True, False])
def test_denormals_count_in_reductions(device, by_kernel, monkeypatch):
    if not by_kernel:
        monkeypatch.setattr(reducing, "_without_kernels", {fleet_for(device).current()})
    counts = np.random.default_rng(0).integers(-900, 999, GRID.shape)
    tiniest = 2.0**-149
    a, ones = (Field(GRID, CELLS, dtype=np.float32) for _ in "ab")
    a.set((counts * tiniest).astype(np.float32))
    ones.set(1)
    wanted = [counts.sum(), counts.sum(), counts.min(), counts.max()]
    assert [a.sum(), dot(a, ones), a.min(), a.max()] == [n * tiniest for n in wanted]
    for name in ("sum", "min", "max"):
        same(getattr(a, name)(axis=K).gather(), getattr(counts, name)(2) * tiniest)
    same(a.mean(axis=K).gather(), np.rint(counts.sum(2) / 3) * tiniest)


def test_a_timed_call_through_gt4py_waits_for_the_gpu(host, monkeypatch):
    monkeypatch.setattr("gt4py.storage.cartesian.utils.cp", stand_in)
    array, info = Field(GRID, CELLS).data, {}
    call = stencil(grow, device_sync=False).stencil_object
    call(array, origin=(0, 0, 0))
    host.log.clear()
    call(array, origin=(0, 0, 0), exec_info=info)
    assert [entry[0] for entry in host.log] == ["synchronize", "kernel", "synchronize"]


def test_the_bar_of_a_run_waits_for_the_gpu(host):
    with record() as program:
        stencil(grow)(GRID, CELLS, Field(GRID, CELLS))
    program.run(3)
    host.log.clear()
    program.run(3, progress=True)
    assert [entry[0] for entry in host.log[:2]] == ["graph", "synchronize"]


def test_mpi_gets_a_buffer_on_the_gpu_only_once_it_is_zeroed(host, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupyx", SimpleNamespace())
    monkeypatch.setattr(exchange, "_mpi_is_cuda_aware", lambda: True)
    exchange._GpuBuffer(64, fleet_for("native:gpu").current())
    assert [entry[0] for entry in host.log] == ["alloc", "synchronize"]
