"""The shape of the generated loops, and how boxes are cut. No test here runs a compiler."""

import math

import numpy as np
import pytest

from kernel_runs import captured
from stencil_backends import frontend
from stencil_backends.config.machine import Caches
from stencil_backends.cpu import tiling
from stencil_backends.cpu.codegen.blueprint import Blueprint
from stencil_backends.cpu.codegen.generate import generate
from stencil_backends.native.variant import Variant
from stencil_dsl import (
    FORWARD,
    PARALLEL,
    Field,
    I,
    J,
    computation,
    exp,
    function_from_source,
    horizontal,
    interval,
    region,
)
from suite import definitions

KERNELS = ("copy", "seven_point", "horizontal_diffusion", "tridiagonal", "momentum", "warm_rain")


def parsed(function):
    function = getattr(definitions, function) if isinstance(function, str) else function
    return frontend.parse(captured(function, dtypes={"real": np.float64}))


def plan_of(function, order="KJI"):
    return Blueprint(parsed(function), Variant(order))


def rings(plan):
    """For each temporary in memory, how many planes and rows it keeps; None for all."""
    return {
        plan.stencil.variables[name].shown: tuple(window.ring for window in buffer.windows[:2])
        for name, buffer in plan.memory.buffers.items()
    }


def test_diffusion_keeps_rolling_rows_in_one_pass():
    plan = plan_of("horizontal_diffusion")
    assert len(plan.schedule.passes) == 1
    assert rings(plan) == {"lap": (1, 2), "fx": (1, 1), "fy": (1, 2)}
    assert plan.traffic.streamed == ("out",)


def test_loops_follow_the_arrays_but_never_vectorise_a_sweep_along_k():
    assert plan_of("horizontal_diffusion", "IJK").order == "IJK"
    assert plan_of("tridiagonal", "IJK").order == "KIJ"


def test_the_code_for_an_elif_chain_grows_linearly():
    def size(branches):
        text = "def f(a: Field[float], out: Field[float]):\n"
        text += " with computation(PARALLEL), interval(...):\n  if a < 0: out = 0\n"
        text += "".join(f"  elif a < {n}: out = {n}\n" for n in range(1, branches))
        return len(generate(parsed(function_from_source(text)), Variant()).sources["kernel.c"])

    assert size(100) < 2.5 * size(50)


def test_a_long_chain_of_temporaries_may_be_read_at_an_offset():
    text = "def f(a: Field[float], out: Field[float]):\n"
    text += " with computation(PARALLEL), interval(...):\n  t = a\n"
    text += "  t = t * a\n" * 400 + "  out = t[1, 0, 0]\n"
    assert len(plan_of(function_from_source(text)).schedule.passes) == 1


def test_a_solver_keeps_only_what_the_second_sweep_needs():
    plan = plan_of("tridiagonal")
    assert [one.direction for one in plan.schedule.passes] == [1, -1]
    assert rings(plan) == {"c": (None, None), "d": (None, None), "out": (2, None)}
    assert plan.traffic.streamed == ("out",)


def test_a_temporary_read_on_the_next_level_runs_one_plane_ahead():
    def divergence(a: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            flux = exp(a)
        with computation(PARALLEL), interval(0, -1):
            out = flux[0, 0, 1] - flux

    plan = plan_of(divergence)
    assert [stage.placement.lead for stage in plan.stages] == [(1, 0), (0, 0)]
    assert rings(plan) == {"flux": (2, None)}


def test_a_cheap_temporary_is_computed_again_instead_of_stored():
    def slope(a: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            energy = a * a
            out = energy[0, 1, 0] - energy

    plan = plan_of(slope)
    assert len(plan.stages) == 1 and not rings(plan)


def test_a_sweep_that_carries_nothing_may_be_cut_along_k():
    def twice(a: Field[float], out: Field[float]):
        with computation(FORWARD), interval(...):
            out = 2 * a[0, 0, -1]

    assert plan_of(twice).coupled == ""
    assert plan_of("tridiagonal").coupled == "K"


def test_an_output_that_a_region_reads_sideways_is_not_cut_along_that_axis():
    def edge(a: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...), horizontal(region[I[0], :]):
            out = a[1, 0, 0]
        with computation(PARALLEL), interval(...):
            a = 0.0

    assert plan_of(edge).coupled == "I"


def test_a_corner_has_loops_of_its_own_unless_a_temporary_would_outlive_them():
    def corners(a: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            out = 2 * a
            with horizontal(region[I[0], J[0]]):
                out = a[1, 1, 0]
            with horizontal(region[:, J[-1] :]):
                out = a[0, -1, 0]

    def inside(a: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            t = exp(a)
            with horizontal(region[I[0], J[0]]):
                t = a[1, 1, 0]
            out = t

    plan = plan_of(corners)
    assert len(plan.schedule.passes) == 3 and plan.traffic.streamed == ("out",)
    assert len(plan_of(inside).schedule.passes) == 1


def test_the_code_quotes_each_statement_and_mangles_names():
    def clash(double: Field[float], größe: Field[float], i: float):
        with computation(PARALLEL), interval(...):
            größe = double * i

    text = generate(parsed(clash), Variant()).sources["kernel.c"]
    assert "/* größe = double * i */" in text and "#pragma omp simd" in text
    assert all(line.isascii() or line.lstrip().startswith("/*") for line in text.splitlines())


@pytest.mark.parametrize("order", ["KJI", "IJK"])
@pytest.mark.parametrize("name", KERNELS)
def test_tiles_keep_64_threads_busy_in_scratch_that_follows_the_tile(name, order, monkeypatch):
    monkeypatch.setattr(tiling, "caches", lambda: Caches(near=1 << 20))
    footprint = plan_of(name, order).footprint()
    for domain in [(256, 256, 80), (1024, 640, 80), (8192, 1, 80), (1024, 1024, 1)]:
        cut = tiling.cut(footprint, domain, 64)
        tiles = math.prod(cut.counts)
        assert tiles / (64 * math.ceil(tiles / 64)) > 0.9, (domain, cut)
    for domain in [(256, 256, 80), (4096, 4096, 80)]:
        cut = tiling.cut(footprint, domain, 1)
        assert footprint.scratch_bytes(*cut.largest) < 2 * (1 << 20), (domain, cut)


def test_a_small_domain_starts_no_threads():
    assert tiling.threads_for(8**3 * plan_of("horizontal_diffusion").footprint().cost, 64) == 1
