"""Makes `native:cpu` treat a small grid like a large one, and shows up what it leaves unwritten."""

import contextlib
from unittest import mock

from stencil_backends.config import configuration
from stencil_backends.config.machine import Caches
from stencil_backends.cpu import backend, tiling
from stencil_backends.cpu.groups import shapes
from stencil_backends.cpu.runtime import launch
from stencil_dsl._programs import drafts, fusing, lean

TEAMS = (1, 2, 3, 5, 7)


def poison_scratch():
    """For stencils made from now on, each tile finds its scratch memory full of nonsense."""
    backend._RUNTIME_FLAGS = (*backend._RUNTIME_FLAGS, "-DSD_POISON")


@contextlib.contextmanager
def team_of(threads):
    """OpenMP starts that many threads for this one's calls, however few cores there are."""
    runtime = backend.start_runtime(configuration.settings_for("native:cpu")).result().library
    allow = runtime.omp_set_num_threads if runtime.sd_has_openmp() else lambda count: None
    before = runtime.sd_max_threads()
    allow(threads)
    try:
        with mock.patch.object(launch.CpuRuntime, "team", threads):
            yield
    finally:
        allow(before)


@contextlib.contextmanager
def eager_to_fuse():
    """Programs that are recorded in this block fuse all that they may, whether it pays or not."""
    with (
        mock.patch.object(lean, "is_large", lambda array: True),
        mock.patch.multiple(fusing, MOST_LEFT=1, ROW_END=0),
        mock.patch.object(drafts, "WORTH", 10**6),
    ):
        yield


def run_lean(program, steps):
    """Leaves out the last step, which would hide what the lean ones got wrong in most fields.

    Returns the calls that were fused into others, whose outputs are stale.
    """
    chain = program._runner._repeated.chain
    if not isinstance(chain, lean.LeanChain):
        program.run(steps)
        return set()
    assert chain.step
    with mock.patch.object(lean, "FEWEST_STEPS", 2), mock.patch.object(chain, "_full"):
        program.run(steps + 1)
    return set(chain.within)


@contextlib.contextmanager
def crowded(random, threads=None):
    """Calls that are first made in this block get many tiles, a team, any hints, and at times the
    code for thin boxes.

    Programs that first run in it get groups of any length, with tiny tiles.
    """

    def any_shape(tally, extents, steps, threads, caches):
        runs = random.choice(list(shapes.sharings(extents, threads)))
        bands = [
            random.choice([1, 2, 3, 5, 99, *[None, None] * (count == 1 and not own.has_frame)])
            if own.can_cut
            else None
            for own, count in zip(extents, runs, strict=True)
        ]
        waste = random.choice([1, 1, 1, 9]) / tally.parts if tally.parts else 1
        return shapes.Shape(runs, bands, waste, pays=any(bands))

    def cut_anywhere(cutter, threads):
        for axis, most in enumerate(cutter.most):
            count = min(most, random.choice([1, 1, 2, 3, 5, 99]))
            cutter.counts[axis] = max(cutter.counts[axis], count)

    is_thin = random.random() < 0.2
    constants = {
        "is_thin": lambda footprint, _: is_thin and footprint.overlap[1] > 0,
        "WORK_PER_THREAD": 1,
        "ROW_GRAIN": random.choice([1, 4, tiling.ROW_GRAIN]),
        "hints_for": lambda *_: tiling.HintChoice(*random.choice([(0, 0), (1, 3), (2, 3), (3, 3)])),
    }
    with (
        mock.patch.multiple(tiling, **constants),
        mock.patch.object(tiling._Cutter, "feed", cut_anywhere),
        mock.patch.multiple(shapes, best_shape=any_shape, fits=lambda *_: False),
        mock.patch.object(launch, "caches", lambda: Caches(*[random.choice([0, 0, 1 << 20])] * 2)),
        team_of(threads or random.choice(TEAMS)),
    ):
        yield
