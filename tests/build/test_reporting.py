"""How failures, warnings and timings reach the user."""

import contextlib
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from stencil_backends.contract.errors import CompilationError, StencilWarning
from stencil_dsl import (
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
    exec_info_table,
    function_from_source,
    interval,
    stencil,
    wait_for_compilation_completion,
)

GRID, SPACE = Indices.regular(Periodic(4), Periodic(5), Bounded(2)), (I, J, K)


@pytest.fixture(autouse=True)
def no_old_news():
    with contextlib.suppress(CompilationError), warnings.catch_warnings(action="ignore"):
        wait_for_compilation_completion()


def double(a: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = 2.0 * a


def racing(a: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = a
        a = out[1, 0, 0]


def undefined(a: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = a + nowhere  # noqa: F821


def test_one_error_lists_every_failure_once_and_each_call_raises_its_own():
    first, second, sound = stencil(racing), stencil(undefined), stencil(double)
    with pytest.raises(CompilationError) as raised:
        wait_for_compilation_completion()
    assert "a = out[1, 0, 0]" in str(raised.value)
    assert "out = a + nowhere" in str(raised.value)
    assert len(raised.value.__cause__.exceptions) == 2
    wait_for_compilation_completion()
    a, out = Field(GRID, SPACE), Field(GRID, SPACE)
    for broken in (first, second, first):
        with pytest.raises(CompilationError, match=broken.__name__) as raised:
            broken(GRID, SPACE, a, out)
        assert raised.value.__cause__ is not None
    a.set(1.5)
    sound(GRID, SPACE, a, out)
    assert (np.asarray(out) == 3.0).all()


def test_a_failure_that_its_own_wait_raised_is_not_reported_again():
    with pytest.raises(CompilationError, match="nowhere"):
        stencil(undefined).wait()
    wait_for_compilation_completion()


def test_without_parallel_compilation_the_decorator_builds_and_raises():
    with build_config.override(parallel_compilation=False):
        assert stencil(double, name="serial").ready
        with pytest.raises(CompilationError, match="nowhere"):
            stencil(undefined)
    wait_for_compilation_completion()


def test_equal_definitions_share_a_build_but_report_their_own_lines():
    text = "def same(a: F):\n  with computation(PARALLEL), interval(...):\n    a = a[1, 0, 0]\n"
    names = {"F": Field[float], "computation": computation, "interval": interval}
    shifted = text.replace("\n", "\n\n\n", 1)
    pair = [stencil(function_from_source(t, PARALLEL=PARALLEL, **names)) for t in (text, shifted)]
    for each, line in zip(pair, (3, 5), strict=True):
        with pytest.raises(CompilationError, match=f"line {line},"):
            each.wait()


def test_a_warning_is_issued_once_for_each_stencil_also_on_a_hit():
    def misspelt(a: Field[float], out: Field[float], result: Field[float]):
        with computation(PARALLEL), interval(...):
            out = a

    for first_wait in (lambda s: s.wait(), lambda s: wait_for_compilation_completion()):
        built = stencil(misspelt)
        with pytest.warns(StencilWarning, match="'result'") as issued:
            first_wait(built)
            built.wait()
            wait_for_compilation_completion()
        assert [warning.filename for warning in issued] == [__file__]


def test_threads_decorate_and_call_at_once():
    def work(factor):
        @stencil
        def scale(a: Field[float], out: Field[float]):
            with computation(PARALLEL), interval(...):
                out = factor * a

        a, out = Field(GRID, SPACE), Field(GRID, SPACE)
        a.set(1.0)
        scale(GRID, SPACE, a, out)
        return np.asarray(out).max()

    factors = [1.0, 2.0, 3.0, 4.0] * 4
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(work, factors)) == factors


def test_the_table_ranks_stencils_with_their_shares_and_bandwidths():
    info = {
        "call_end_time": 12.0,
        "fast": {"ncalls": 2000, "total_call_time": 1.0, "total_run_time": 0.5, "total_bytes": 4e9},
        "slow": {"ncalls": 10, "total_call_time": 3.0, "total_run_time": 2.5, "total_bytes": 5e9},
    }
    assert [line.split() for line in exec_info_table(info).splitlines()[1:]] == [
        ["slow", "10", "3.0000", "300,000.0", "75.0%", "2.00"],
        ["fast", "2,000", "1.0000", "500.0", "25.0%", "8.00"],
        ["all", "2,010", "4.0000", "1,990.0", "100.0%", "3.00"],
    ]


def test_the_table_is_made_from_recorded_calls():
    with pytest.raises(ValueError, match="exec_info"):
        exec_info_table()
    doubling, a, out = stencil(double), Field(GRID, SPACE), Field(GRID, SPACE)
    with build_config.override(exec_info={}):
        for _ in range(3):
            doubling(GRID, SPACE, a, out)
        assert build_config.exec_info["double"]["total_bytes"] == 3 * 2 * 40 * 8
        assert exec_info_table().splitlines()[1].split()[:2] == ["double", "3"]
