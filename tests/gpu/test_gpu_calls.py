"""Calls on devices through the public interface: fields, streams, devices and programs."""

import shutil
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal as same

from stencil_dsl import (
    BACKWARD,
    FORWARD,
    PARALLEL,
    Bounded,
    Field,
    GlobalTable,
    I,
    Indices,
    J,
    K,
    Parameter,
    Periodic,
    computation,
    interval,
    record,
    sin,
    stencil,
    update_periodic_layers,
)

GRID, CELLS = Indices.regular(Periodic(9), Periodic(6), Bounded(5)), (I, J, K)
Table = GlobalTable[(np.float64, (4,))]


def diffuse(a: Field[float], out: Field[float], rate: float):
    with computation(PARALLEL), interval(...):
        out = a + rate * (a[1, 0, 0] + a[0, -1, 0] - 2.0 * a)


def diffused(a, rate):
    return a + rate * (np.roll(a, -1, 0) + np.roll(a, 1, 1) - 2.0 * a)


def spread_sums(a: Field[float], out: Field[float], other: Field[float]):
    with computation(FORWARD):
        with interval(0, 1):
            total = a
        with interval(1, None):
            total = total[0, 0, -1] + a
    with computation(PARALLEL), interval(...):
        out = total[1, 0, 0] - total[0, -1, 0]
        other = total


def slopes_from_above(a: Field[float], out: Field[float]):
    with computation(BACKWARD), interval(0, -1):
        wave = sin(a) + sin(2.0 * a)
        out = wave[1, 0, 0] - wave + out[0, 0, 1]


def slanted(a: Field[float], out: Field[float]):
    with computation(FORWARD), interval(1, None):
        out = a[-1, 0, 0] + a[1, 0, -1]


def scatter(level: Field[int], out: Field[float]):
    with computation(FORWARD), interval(0, 1):
        out[0, 0, level] = 1.0


def look_up(index: Field[int], table: Table, out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = table.A[index]


def noise(seed=0, **options):
    field = Field(GRID, CELLS, **options)
    field.set(np.random.default_rng(seed).random(GRID.shape))
    return field


def with_layers(values):
    return np.pad(values, ((3, 3), (3, 3), (0, 0)), "wrap")


def requests(host):
    return [entry[3] if entry[0] == "kernel" else entry[0] for entry in host.log]


def test_a_call_computes_and_refreshes(cupy):
    a, out = noise(), Field(GRID, CELLS)
    assert isinstance(out.data, cupy.ndarray)
    stencil(diffuse)(GRID, CELLS, a, out, 0.25)
    same(out.data.get(), with_layers(diffused(a.gather(), 0.25)))
    assert out.max() == out.gather().max()
    assert out.sum() == pytest.approx(a.gather().sum())


def test_an_array_may_be_input_and_output(device):
    a = noise()
    wanted = diffused(a.gather(), 0.25)
    stencil(diffuse)(GRID, CELLS, a, a, 0.25)
    same(a.data.get(), with_layers(wanted))


def test_a_bare_array_in_c_order_works(cupy):
    a = noise()
    out = cupy.zeros(a.data.shape)
    stencil(diffuse)(GRID, CELLS, cupy.asarray(np.ascontiguousarray(a.data.get())), out, 0.5)
    same(out.get(), with_layers(diffused(a.gather(), 0.5)))


def test_a_sweep_is_cut_in_two_where_it_reads_a_costly_neighbour(host):
    a, out = noise(), Field(GRID, CELLS)
    stencil(slopes_from_above)(GRID, CELLS, a, out)
    assert requests(host)[-3:] == ["stage0", "stage1", "refresh"]
    wave = (np.sin(a.gather()) + np.sin(2 * a.gather()))[:, :, -2::-1]
    wanted = np.cumsum(np.roll(wave, -1, 0) - wave, axis=2)[:, :, ::-1]
    np.testing.assert_allclose(out.gather()[:, :, :-1], wanted, atol=1e-14)


def test_a_sweep_whose_columns_need_each_other_goes_level_by_level(device):
    a = noise()
    wanted = a.data.get()
    stencil(slanted)(GRID, CELLS, a, a, update_pbcs=False)
    for k in range(1, 5):
        wanted[3:-3, 3:-3, k] = wanted[2:-4, 3:-3, k] + wanted[4:-2, 3:-3, k - 1]
    same(a.data.get(), wanted)


def test_a_warm_call_only_launches_and_refreshes_all_fields_at_once(host):
    call, fields = stencil(spread_sums), (noise(), Field(GRID, CELLS), Field(GRID, CELLS))
    call(GRID, CELLS, *fields)
    host.log.clear()
    call(GRID, CELLS, *fields)
    assert requests(host) == ["stage0", "stage1", "refresh"]
    total = np.cumsum(fields[0].gather(), axis=2)
    same(fields[1].data.get(), with_layers(np.roll(total, -1, 0) - np.roll(total, 1, 1)))
    same(fields[2].data.get(), with_layers(total))


def test_each_stream_and_thread_has_temporaries_of_its_own(host):
    import cupy

    call, fields = stencil(spread_sums), (noise(), Field(GRID, CELLS), Field(GRID, CELLS))
    call(GRID, CELLS, *fields)
    host.log.clear()
    with cupy.cuda.Stream() as stream:
        call(GRID, CELLS, *fields)
    assert {entry[2] for entry in host.log} == {stream.ptr}
    thread = threading.Thread(target=call, args=(GRID, CELLS, *fields))
    thread.start()
    thread.join()
    assert requests(host) == ["alloc", "stage0", "stage1", "refresh"] * 2


def test_one_stencil_runs_on_each_device_with_a_build_for_each_architecture(host):
    import cupy

    call = stencil(diffuse)
    fields = []
    for device in (0, 1):
        with cupy.cuda.Device(device):
            fields.append((noise(device), Field(GRID, CELLS)))
    cubins = []
    for device, (a, out) in enumerate(fields):
        host.log.clear()
        call(GRID, CELLS, a, out, 0.1)
        assert {entry[1] for entry in host.log} == {device}
        cubins.append(next(entry[3] for entry in host.log if entry[0] == "load"))
        same(out.gather(), diffused(a.gather(), 0.1))
    assert cubins[0] != cubins[1]
    assert cupy.cuda.Device().id == 0

    with pytest.raises(ValueError, match="'a' is on GPU 0 and 'out' on GPU 1"):
        call(GRID, CELLS, fields[0][0], fields[1][1], 0.1)


def test_a_field_on_the_host_is_refused(device):
    with pytest.raises((TypeError, ValueError), match=r"'a' is on the wrong device, the host"):
        stencil(diffuse)(GRID, CELLS, noise(backend="native:cpu"), Field(GRID, CELLS), 0.1)


def test_a_dropped_write_is_reported_by_that_call_alone(device):
    call, level, out = stencil(scatter), Field(GRID, CELLS, dtype=int), Field(GRID, CELLS)
    level.set(5)
    with pytest.raises(IndexError, match=r"'scatter'.* outside 'out'"):
        call(GRID, CELLS, level, out)
    assert not out.gather().any()
    level.set(4)
    call(GRID, CELLS, level, out)
    same(out.gather(), np.broadcast_to([0, 0, 0, 0, 1], GRID.shape))


def test_constant_arrays_are_in_constant_memory_and_can_be_replaced(cupy):
    general = stencil(look_up)
    one, two = (
        general.static(GRID, CELLS, constant_arrays={"table": np.arange(4.0) * n}) for n in (1, 2)
    )
    assert "__constant__ double table_constant[4];" in one.sources["kernel.cu"]
    index, out = Field(GRID, CELLS, dtype=int), Field(GRID, CELLS)
    index.set(np.arange(5).reshape(1, 1, 5))
    one.set_constant_array("table", np.array([9.0, 8, 7, 6]))
    for fixed, wanted in ((two, [0, 2, 4, 6, 6]), (one, [9, 8, 7, 6, 6])):
        fixed(index, out)
        same(out.gather(), np.broadcast_to(wanted, GRID.shape))


@pytest.mark.parametrize(("room", "fits"), [(65536, True), (1024, False)])
def test_a_constant_field_goes_there_if_it_fits(host, room, fits):
    host.limits = type(host.limits)(constant_bytes=room)
    a, out = noise(), Field(GRID, CELLS)
    fixed = stencil(diffuse).static(GRID, CELLS, constant_arrays={"a": a})
    assert ("__constant__" in fixed.sources["kernel.cu"]) == fits
    fixed(out, 0.5)
    same(out.gather(), diffused(a.gather(), 0.5))


def two_steps(a, b, rate):
    call = stencil(diffuse)
    with record() as program:
        update_periodic_layers(GRID, a)
        call(GRID, CELLS, a, b, rate)
        call(GRID, CELLS, b, a, 0.125)
    return program


def test_a_program_gives_the_results_of_its_calls(device):
    a, rate = noise(), Parameter(0.25)
    program, wanted = two_steps(a, Field(GRID, CELLS), rate), a.gather()
    for rate.value in (0.25, 0.5):
        program.run(steps=3)
        for _ in range(3):
            wanted = diffused(diffused(wanted, rate.value), 0.125)
        same(a.data.get(), with_layers(wanted))


def test_a_program_is_a_graph_that_is_captured_once(host):
    program = two_steps(noise(), Field(GRID, CELLS), 0.25)
    program.run(steps=4)
    host.log.clear()
    program.run(steps=4)
    assert set(requests(host)) == {"graph"}
    assert len(host.log) >= 4


def test_a_program_stops_at_a_dropped_write(device):
    level, out, a, later = Field(GRID, CELLS, dtype=int), noise(), noise(), Field(GRID, CELLS)
    level.set(-1)
    with record() as program:
        stencil(scatter)(GRID, CELLS, level, out)
        stencil(diffuse)(GRID, CELLS, a, later, 0.1)
    with pytest.raises(IndexError, match="'out'"):
        program.run(steps=2)
    assert not later.gather().any()


@pytest.mark.gpu
@pytest.mark.parametrize("cupy", ["gpu"], indirect=True)
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize("backend", ["gt:gpu", "dace:gpu"])
def test_gt4pys_gpu_backends_work_through_the_decorator(cupy, backend):
    a, out = noise(backend=backend), Field(GRID, CELLS, backend=backend)
    stencil(diffuse, backend=backend)(GRID, CELLS, a, out, 0.25)
    np.testing.assert_allclose(out.data.get(), with_layers(diffused(a.gather(), 0.25)), 1e-14)


@pytest.mark.gpu
@pytest.mark.parametrize("cupy", ["gpu"], indirect=True)
def test_a_tensor_is_ordered_against_its_own_stream(cupy):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch with CUDA")
    call, shape = stencil(diffuse), GRID.index_spaces[CELLS].shape
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
        a, out = (torch.zeros(shape, dtype=torch.float64, device="cuda") for _ in range(2))
        call(GRID, CELLS, a, out, 0.25)
        torch.cuda._sleep(100_000_000)  # keeps PyTorch's stream busy
        a += 3
        call(GRID, CELLS, a, out, 0.25)
        assert (out == 3).all().item()
