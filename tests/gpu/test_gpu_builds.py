"""What NVRTC makes of stencils, and how blocks and grids are fitted to a device."""

import math
import mmap
import sys

import numpy as np
import pytest

from host_gpu import stand_in
from host_gpu.machine import MemoryPointer
from stencil_backends import registry
from stencil_backends.capture import capture
from stencil_backends.config import configuration
from stencil_backends.contract.future import UnrunnableError
from stencil_backends.contract.geometry import Box
from stencil_backends.contract.kernel import Workload
from stencil_backends.gpu.limits import Limits, block_for, fold
from stencil_dsl import (
    FORWARD,
    PARALLEL,
    Bounded,
    CompilationError,
    Field,
    I,
    Indices,
    J,
    K,
    build_config,
    computation,
    interval,
    stencil,
)
from suite.cases import KERNELS

pytestmark = pytest.mark.usefixtures("nvrtc")

GRID, CELLS = Indices.regular(Bounded(70), Bounded(9), Bounded(5)), (I, J, K)


def double(a: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = 2.0 * a


def accumulate(a: Field[float], out: Field[float]):
    with computation(FORWARD), interval(1, None):
        out = out[0, 0, -1] + a


def built(function, dtype="float64"):
    definition = capture(function, float_type=dtype, int_type="int64", dtypes={"real": dtype})
    return registry.start_build(definition, configuration.settings_for("native:gpu", {})).result()


def check_double(call):
    a, out = Field(GRID, CELLS), Field(GRID, CELLS)
    a.set(lambda x, y, z: x + 100 * y + 1000 * z)
    call(a, out)
    np.testing.assert_array_equal(out.gather(), 2 * a.gather())


def launches(host):
    return [entry[4:] for entry in host.log if entry[0] == "kernel"]


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
@pytest.mark.parametrize("name", KERNELS)
def test_the_benchmark_kernels_compile_with_no_gpu_and_do_not_spill(name, target):
    with build_config.override(target=target):
        resources = built(KERNELS[name].definition).built.manifest.details.resources
    assert len(resources) == (2 if name == "warm_rain" else 1)
    assert all(0 < each.registers <= 128 and not each.spilled_bytes for each in resources.values())


def test_a_sweep_carries_its_levels_in_registers():
    with build_config.override(target="sm_80"):
        source = stencil(accumulate).sources["kernel.cu"]
    assert "= last_out_ + a_[" in source


def test_without_cupy_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(CompilationError, match=r"'double'.*needs CuPy.*cuda13.*'target'"):
        stencil(double).wait()


def test_constant_arrays_need_no_gpu_to_build(host, monkeypatch):
    def source():
        with build_config.override(target="sm_80"):
            small = Indices.regular(Bounded(70), Bounded(2))
            constants = {"a": np.ones((70, 2, 1))}
            return stencil(double).static(small, CELLS, constant_arrays=constants).sources

    beside_a_gpu = source()
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert source() == beside_a_gpu
    assert "__constant__" in beside_a_gpu["kernel.cu"]


def test_without_a_gpu_the_error_says_so(host):
    host.capabilities = ()
    with pytest.raises(CompilationError, match=r"needs an NVIDIA GPU.*no CUDA-capable device"):
        stencil(double).wait()


@pytest.mark.parametrize(
    ("target", "message"), [("gfx9", "not a GPU's architecture"), ("sm_11", "gpu-architecture")]
)
def test_an_unknown_target_is_refused(target, message):
    with build_config.override(target=target), pytest.raises(CompilationError, match=message):
        stencil(double).wait()


def test_code_for_a_named_target_runs_only_where_it_can(host):
    with build_config.override(target="sm_80"):
        runnable = stencil(double)
    with build_config.override(target="sm_90"):
        foreign = stencil(double)
    host.capabilities = ("86",)
    with pytest.raises(UnrunnableError, match="'sm_90', but GPU 0 is an 'sm_86'"):
        check_double(lambda *fields: foreign(GRID, CELLS, *fields))
    assert not [entry for entry in host.log if entry[0] == "load"]
    check_double(lambda *fields: runnable(GRID, CELLS, *fields))


def test_a_given_block_size_is_used_as_it_is(host):
    check_double(lambda *fields: stencil(double, block_size=(16, 3, 2))(GRID, CELLS, *fields))
    assert launches(host) == [((5, 3, 3), (16, 3, 2))]


@pytest.mark.parametrize(
    ("function", "block_size", "reason"),
    [
        (double, (64, 32), "at most 1024 threads"),
        (double, (1, 1, 128), r"at most \(1024, 1024, 64\)"),
        (double, (512,), r"needs [\d,]+ registers"),
        (accumulate, (32, 2, 2), "one thread for each column"),
    ],
)
def test_or_it_is_refused(host, function, block_size, reason):
    host.limits = Limits(registers=2048)
    with pytest.raises(CompilationError, match=rf"block_size is .* but .*{reason}"):
        stencil(function, block_size=block_size).wait()


def test_a_block_is_halved_until_its_registers_fit(host):
    host.limits = Limits(registers=1024)
    general = stencil(double)
    check_double(lambda *fields: general(GRID, CELLS, *fields))
    check_double(general.static(GRID, CELLS))
    assert [math.prod(block) in (32, 64) for _, block in launches(host)] == [True, True]


def test_if_no_block_fits_the_error_names_the_resource(host):
    host.limits = Limits(registers=128)
    with pytest.raises(CompilationError, match=r"even a block of 32 threads needs \d+ registers"):
        stencil(double).wait()


def test_a_static_stencil_has_its_block_sizes_and_strides_compiled_in(cupy):
    fixed = stencil(double).static(GRID, CELLS)
    source = fixed.sources["kernel.cu"]
    assert "blockDim" not in source
    assert "const int64_t i_stop = 70;" in source
    assert "const int64_t a_step_j = " in source
    check_double(fixed)


@pytest.mark.parametrize("domain", [(1, 70_000_000, 1), (2, 1, 5_000_000), (2**39, 1, 3)])
def test_any_domain_is_folded_onto_the_real_limits(domain):
    limits = Limits()
    block = block_for(256, domain, limits)
    parts = list(fold([(0, size) for size in domain], block, limits))
    assert len(parts) > 1
    assert sum(math.prod(b - a for a, b in spans) for spans, _ in parts) == math.prod(domain)
    for spans, grid in parts:
        for (start, stop), blocks, size, most in zip(spans, grid, block, limits.grid, strict=True):
            assert (blocks - 1) * size < stop - start <= blocks * size <= most * size


def test_addresses_go_beyond_32_bits(host):
    """Two levels lie 2^32 elements apart. The pages between them are never touched."""

    def two_bytes(out: Field[np.int8]):
        with computation(PARALLEL), interval(...):
            out = 7

    memory = np.frombuffer(mmap.mmap(-1, 2**32 + 8), np.uint8)
    array = stand_in.ndarray((2, 1, 2), np.int8, MemoryPointer(memory, 0, 0), (1, 2, 2**32))
    built(two_bytes).bind(Workload({"out": array}, [Box((2, 1, 2), (("out", (0, 0, 0)),))]))((), ())
    assert memory[:3].tolist() == memory[2**32 :][:3].tolist() == [7, 7, 0]


@pytest.mark.parametrize("lengths", [(1024, 1024, 80), (8192, 1, 80), (1, 1, 500), (3, 900, 1)])
def test_a_block_has_no_idle_rows_on_a_thin_domain(lengths):
    block = block_for(256, lengths, Limits())
    assert math.prod(block) == (64 if lengths == (1, 1, 500) else 256)
    assert all(size < 2 * length for size, length in zip(block, lengths, strict=True))
