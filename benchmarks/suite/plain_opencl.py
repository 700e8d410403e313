"""The hand-written kernels of plain_kernels.cl, with all sizes compiled in."""

import functools
from pathlib import Path

import pyopencl

from .cases import HALO, Case, Kernel
from .timing import race


@functools.cache
def _program(context, case: Case):
    row, rows, _ = case.covering
    real = {"float64": "double", "float32": "float"}[case.dtype]
    sizes = {"real": real, "NK": case.shape[2], "HALO": HALO, "SJ": row, "SK": f"{row * rows}L"}
    source = Path(__file__).with_name("plain_kernels.cl").read_text()
    return pyopencl.Program(context, source).build([f"-D{n}={v}" for n, v in sizes.items()])


def bind(kernel: Kernel, case: Case, arrays):
    """A launch with the fastest of some work-groups, among them the driver's own choice."""
    queue = next(iter(arrays.values())).queue
    compiled = pyopencl.Kernel(_program(queue.context, case), kernel.name)
    compiled.set_args(*(array.data for array in arrays.values()))
    size = case.shape if kernel.levels == 1 else (*case.shape[:2], 1)
    launch = functools.partial(pyopencl.enqueue_nd_range_kernel, queue, compiled, size)
    groups = [
        None,
        *(n for n in ((64, 4, 1), (256, 1, 1)) if not (size[0] % n[0] or size[1] % n[1])),
    ]
    trials = {group: lambda group=group: launch(group).wait() for group in groups}
    for trial in trials.values():
        trial()
    times = race(trials, 0.3)
    return functools.partial(launch, min(times, key=times.get))
