"""What is particular to `native:opencl`: its arrays, its limits, and its errors."""

import copy
import os
import pickle
import random
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal as same

from oracle.devices import like_a_gpu
from stencil_backends.devices import opencl as opencl_devices
from stencil_backends.gpu.runtime import commands
from stencil_dsl import (
    PARALLEL,
    Bounded,
    CompilationError,
    Dirichlet,
    Field,
    GlobalTable,
    I,
    Indices,
    J,
    K,
    Periodic,
    computation,
    interval,
    record,
    sqrt,
    stencil,
)
from stencil_dsl.autodiff import Differentiable

cl, cl_array = pytest.importorskip("pyopencl"), pytest.importorskip("pyopencl.array")

GRID, CELLS = Indices.regular(Periodic(9, halo=1), Periodic(6, halo=1), Bounded(5)), (I, J, K)
VALUES = np.random.default_rng(0).random(GRID.shape)
COVERING = np.pad(VALUES, ((1, 1), (1, 1), (0, 0)), "wrap")
Real, Table = Field["real"], GlobalTable[(np.float64, (5,))]
# Oclgrind 21.10 lacks some of what LLVM's optimiser emits.
OCLGRIND = ("--data-races", "--build-options", "-cl-opt-disable")
SCRIPT = """
from stencil_dsl import *

@stencil("native:opencl")
def twice(a: Field[float]):
    with computation(PARALLEL), interval(...):
        a = 2.0 * a
"""


def arithmetic(a: Real, b: Real, c: Real, out: Real):
    with computation(PARALLEL), interval(...):
        out = sqrt(abs(a * b + c)) / (a - b * c)


def weigh(a: Field[float], table: Table, out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = a[1, 0, 0] * table.A[K]


def double(a: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = 2.0 * a


def shift_in_place(a: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = a[1, 0, 0]


def filled():
    field = Field(GRID, CELLS)
    field.set(VALUES)
    return field


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_arithmetic_has_the_bits_of_the_cpu(opencl, dtype):
    grid, rng = Indices.regular(Bounded(2500), Bounded(4)), np.random.default_rng(0)
    exponents = rng.choice([0, 0, 1, -1, np.finfo(dtype).minexp // 2 - 3], (3, *grid.shape))
    values = np.ldexp(rng.normal(size=exponents.shape), exponents).astype(dtype)

    def result(backend):
        fields = [Field(grid, CELLS, dtype=dtype, backend=backend) for _ in range(4)]
        for field, own in zip(fields, values, strict=False):
            field.set(own)
        stencil(arithmetic, backend, dtypes={"real": dtype})(grid, CELLS, *fields)
        return fields[-1].gather()

    a, b, c = values
    same(result("native:opencl"), np.sqrt(abs(a * b + c)) / (a - b * c), strict=True)
    assert result("native:opencl").tobytes() == result("native:cpu").tobytes()


def test_a_fields_data_is_a_whole_pyopencl_array(opencl):
    field = filled()
    assert isinstance(field.data, cl_array.Array)
    assert isinstance(field.data.data, cl.Buffer)
    field.data *= 2
    same((field.data + 1).get(), 2 * COVERING + 1)
    field["definition"][:2] = np.arange(5)
    field["definition"][2:].fill(-1)
    same(
        field["definition"].get(),
        np.where(np.arange(9)[:, None, None] < 2, 0 * VALUES + range(5), -1),
    )
    field["definition"][:, 1:] *= 3
    field["interior"] += field["interior"].copy()
    assert field.gather()[0, 1].tolist() == [0, 6, 12, 18, 12]
    for twin in (field.copy(), pickle.loads(pickle.dumps(Field(GRID, CELLS, field.data)))):
        same(twin.data.get(), field.data.get())


def test_any_slice_is_copied_as_numpy_would(opencl):
    rng, numbers = random.Random(0), np.random.default_rng(0)

    def some(shape):
        ends = (sorted(rng.choices(range(n + 1), k=2)) for n in shape)
        return tuple(slice(*own, rng.choice([1, 1, 1, 2])) for own in ends)

    for _ in range(300):
        shape = [rng.randint(1, 6) for _ in range(rng.randint(0, 5))]
        mine = numbers.integers(-99, 99, shape).astype(rng.choice(["int8", "float32", "int64"]))
        there, other = opencl.receive(mine), opencl.receive(-mine)
        index = (*some(shape), ...)
        flips = (*(slice(None, None, rng.choice([1, 1, -1])) for _ in shape), ...)
        same(there[index][flips].get(), mine[index][flips], strict=True)
        source, wanted = rng.choice(
            [
                (7, 7),
                (mine[index] // 2,) * 2,
                (other[index], -mine[index]),
                (there[index], mine[index]),
            ]
        )
        there[index][flips] = source
        mine[index][flips] = np.copy(wanted)
        same(there.get(), mine)


def test_bare_arrays_run_on_their_own_queue(opencl):
    queue = cl.CommandQueue(cl.Context([opencl.handle]))
    a, out = cl_array.to_device(queue, COVERING), cl_array.zeros(queue, COVERING.shape, float)
    stencil(double)(GRID, CELLS, a, out)
    same(out.get(), 2 * COVERING)
    with pytest.raises(ValueError, match=r"different devices.*model's own.*field's data\.queue"):
        stencil(double)(GRID, CELLS, filled(), out)
    own = Field(GRID, CELLS, a)
    stencil(double)(GRID, CELLS, own.copy(), own)
    same(own.gather(), 2 * VALUES)
    locked = cl.Buffer(queue.context, cl.mem_flags.READ_ONLY, a.nbytes)
    with pytest.raises(ValueError, match="is read-only"):
        stencil(double)(GRID, CELLS, a, cl_array.Array(queue, a.shape, float, data=locked))
    with pytest.raises(ValueError, match=r"'a' .* needs a queue"):
        stencil(double)(GRID, CELLS, a.with_queue(None), out)
    with pytest.raises(ValueError, match="runs on the CPU, but 'a' is on the wrong device"):
        stencil(double, "native:cpu")(GRID, CELLS, a, out)


def test_a_sub_buffer_is_seen_to_overlap_its_parent(opencl):
    size, step = COVERING.nbytes, opencl.handle.mem_base_addr_align
    parent = opencl.memory(size + step)
    a, out = (
        cl_array.Array(opencl.queue, COVERING.shape, float, data=own)
        for own in (parent, parent.get_sub_region(step, size))
    )
    with pytest.raises(ValueError, match="shares memory"):
        stencil(double)(GRID, CELLS, a, out)


def test_a_static_stencil_has_constant_arrays_and_a_fitted_work_group(opencl):
    with like_a_gpu():
        fixed = stencil(weigh).static(GRID, CELLS, constant_arrays={"table": np.arange(5.0)})
        source, twin, out = fixed.sources["kernel.cl"], copy.deepcopy(fixed), Field(GRID, CELLS)
        assert "reqd_work_group_size(16, 8, 2)" in source
        assert "__constant const double *restrict table_" in source
        fixed.set_constant_array("table", np.ones(5))
        for own, table in ((fixed, 1), (twin, np.arange(5))):
            own(filled(), out)
            same(out.gather(), np.roll(VALUES, -1, 0) * table)


def test_a_work_group_is_used_as_it_is_given_or_refused(opencl):
    call, out = stencil(double, block_size=(4, 3, 2)), Field(GRID, CELLS)
    call(GRID, CELLS, filled(), out)
    assert "reqd_work_group_size(4, 3, 2)" in call.sources["kernel.cl"]
    same(out.gather(), 2 * VALUES)
    most = opencl.handle.max_work_group_size
    with pytest.raises(CompilationError, match=f"at most {most} threads"):
        stencil(double, block_size=(most, 2)).wait()


def test_too_many_arguments_are_refused(opencl):
    with like_a_gpu(parameters=5), pytest.raises(CompilationError, match=r"6 arguments.*allows 5"):
        stencil(double).wait()


def test_more_reductions_and_walls_than_one_launch_reaches(opencl):
    grid = Indices.regular(*[Bounded(4, ghosts=3)] * 3)
    sides = ("west", "east", "south", "north", "bottom", "top")
    walls = {side: Dirichlet(VALUES[:4, :4, 0] + n) for n, side in enumerate(sides)}

    def results(backend):
        a, out = (Field(grid, CELLS, boundary=walls, backend=backend) for _ in "ab")
        a.set(VALUES[:4, :4, :4])
        with record() as program:
            stencil(double, backend)(grid, CELLS, a, out)
            total = sum([(out.sum, out.max)[n % 2]() * n for n in range(15)])
        program.run()
        return out._array.get() if backend == "native:opencl" else out.data, total.value

    np.testing.assert_equal(results("native:opencl"), results("native:cpu"))


def test_a_gradient_comes_back_where_its_values_were(opencl):
    a, out = filled(), Field(GRID, CELLS)
    with record() as program:
        stencil(double)(GRID, CELLS, a, out)
    f = Differentiable(program, [a], [out])
    (result,), pullback = f.vjp(a["definition"])
    same(result.get(), 2 * VALUES)
    same(pullback(result)[0].get(), 4 * VALUES)
    assert type(f(VALUES)[0]) is np.ndarray


def test_there_is_no_stencil_object(opencl):
    with pytest.raises(TypeError, match="gt4py knows no OpenCL"):
        _ = stencil(double).stencil_object


def test_a_second_process_builds_nothing(opencl, box):
    box.run(SCRIPT + "twice.wait()")
    call = "g = Indices.regular(Periodic(4)); a = Field(g, (I, J, K), backend='native:opencl'); "
    call += "a.set(3); twice(g, (I, J, K), a); print(a.sum())"
    assert box.run(SCRIPT + call, STENCIL_DSL_CACHE_ONLY="1").stdout == "24.0\n"


def test_a_forked_child_is_told_to_spawn(opencl, box):
    script = """
import os, pytest
g = Indices.regular(Periodic(4))
twice(g, (I, J, K), a := Field(g, (I, J, K), backend="native:opencl"))
if not os.fork():
    for attempt in (a.gather, a.copy, lambda: twice(g, (I, J, K), a)):
        with pytest.raises(RuntimeError, match="forked .* 'spawn'"):
            attempt()
    print("told", flush=True)
    os._exit(0)
os.wait()"""
    assert box.run(SCRIPT + script).stdout == "told\n"


def test_pyopencls_own_options_do_not_reach_the_cache(opencl, box):
    assert (
        box.run(SCRIPT + "twice.wait(); print(1)", PYOPENCL_BUILD_OPTIONS="-Dint=?").stdout == "1\n"
    )


def test_a_workspace_outlasts_its_place_in_the_cache(opencl, monkeypatch):
    """As when more threads call than the cache has room for."""
    monkeypatch.setattr(commands, "_workspace_of", commands._workspace_of.__wrapped__)
    a, fill = filled(), stencil(shift_in_place)
    with record() as program:
        fill(GRID, CELLS, a, a)
    fill(GRID, CELLS, a, a)
    program.run(2)
    same(a.gather(), np.roll(VALUES, -3, 0))


def test_a_device_without_double_precision_is_refused():
    handle = SimpleNamespace(name="Thrifty", extensions="cl_khr_int64_base_atomics")
    with pytest.raises(RuntimeError, match=r"needs double precision .* 'Thrifty' lacks"):
        opencl_devices.OpenCLDevice(SimpleNamespace(context=None, device=handle))


@pytest.mark.parametrize(
    ("prelude", "message"),
    [
        ("sys.modules['pyopencl'] = None", r"PyOpenCL, which is not installed.*\[opencl\]"),
        ("import pyopencl; pyopencl.get_platforms = list", "an OpenCL platform .* has none"),
        ("os.environ['PYOPENCL_CTX'] = '0:99'", "PYOPENCL_CTX='0:99' names none"),
    ],
)
def test_what_is_missing_is_named(opencl, box, prelude, message):
    script = f"""import os, sys, pytest; {prelude}{SCRIPT}
with pytest.raises(CompilationError, match=r"'twice'.*needs .*" + {message!r}):
    twice.wait()
with pytest.raises(RuntimeError, match={message!r}):
    Field(Indices.regular(Periodic(4)), (I,), backend="native:opencl")
print("both")"""
    assert box.run(script).stdout == "both\n"


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs oclgrind")
def test_oclgrind_finds_no_race_and_no_stray_access(opencl):
    script, environment = Path(__file__).with_name("opencl_checks.py"), dict(os.environ)
    environment.pop("PYOPENCL_CTX", None)
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = ["oclgrind", *OCLGRIND, sys.executable, script, "121", "2", "2"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "Oclgrind Simulator\n", "")
