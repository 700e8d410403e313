"""The kernels on `native:gpu` beside gt4py's GPU backends. Needs an NVIDIA GPU, CuPy and nvcc.

python benchmarks/gpu.py
"""

import argparse
import functools
import os
from pathlib import Path

import cupy
import numpy as np
import platformdirs

from stencil_dsl import Bounded, Field, I, Indices, J, K
from suite import gt4py_peers, overheads, report, speed
from suite.cases import BASIC, HALO, KERNELS, Case, Kernel
from suite.contestants import our_stencil
from suite.timing import race

OURS, PEERS = "native:gpu", ("gt:gpu", "dace:gpu")
CALLS = 20
"""Are queued for each wait, so that the time is the GPU's and not the launch's."""


def queued(call):
    def run():
        for _ in range(CALLS):
            call()
        cupy.cuda.Device().synchronize()

    return run


def copy_bandwidth(case: Case, seconds: float) -> float:
    """Of CUDA's own copy between two contiguous arrays, in bytes a second."""
    source, target = (cupy.ones(case.points, case.dtype) for _ in range(2))
    call = queued(functools.partial(target.data.copy_from_device_async, source.data, source.nbytes))
    call()
    return 2 * source.nbytes * CALLS / race({"copy": call}, seconds)["copy"]


def measure(kernel: Kernel, case: Case, peers, cache: Path, seconds: float) -> dict[str, float]:
    """All get the same arrays: I is contiguous and rows are aligned, as each of them prefers."""
    indices = Indices.regular(*(Bounded(size, ghosts=HALO) for size in case.shape))
    dtype, fields = np.dtype(case.dtype), {}
    for name, role in kernel.roles.items():
        fields[name] = Field(indices, (I, J, K), dtype=dtype, backend=OURS)
        fields[name].data[...] = cupy.asarray(case.values(role))
    ours = our_stencil(kernel, dtype, backend=OURS)
    calls = {OURS: functools.partial(ours, indices, (I, J, K), **fields)}
    arrays = {name: field.data for name, field in fields.items()}
    for peer in peers:
        built = gt4py_peers.build(kernel.definition, peer, dtype, cache)
        calls[peer] = gt4py_peers.bind(built, case.shape, arrays)

    outputs, expected = [field["definition"] for field in fields.values()][-kernel.outputs :], []
    for name, call in calls.items():
        for output in outputs:
            output[...] = np.nan
        call()
        results = [output.get() for output in outputs]
        expected = expected or results
        if not all(speed.agree(*pair, kernel) for pair in zip(results, expected, strict=True)):
            raise RuntimeError(f"'{name}' and '{OURS}' differ on {kernel.name}.")
    times = race({name: queued(call) for name, call in calls.items()}, seconds)
    return {name: time / CALLS for name, time in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    cache = os.environ.get("PEER_CACHE_DIR", platformdirs.user_cache_path("stencil-dsl-peers"))
    parser.add_argument("--kernels", nargs="+", choices=KERNELS, default=BASIC)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=["gt:gpu"])
    parser.add_argument("--shape", nargs=3, type=int, default=(1024, 1024, 80))
    parser.add_argument("--dtype", choices=("float64", "float32"), default="float64")
    parser.add_argument("--seconds", type=float, default=2.0, help="of timing for each kernel")
    parser.add_argument("--cache", type=Path, default=cache, help="for the peers' builds")
    options = parser.parse_args()
    case, peers = Case("gpu", tuple(options.shape), options.dtype), options.peers

    peak, lines = copy_bandwidth(case, options.seconds), []
    for kernel in (KERNELS[name] for name in options.kernels):
        times = measure(kernel, case, peers, options.cache.resolve(), options.seconds)
        share = case.traffic(kernel) / times[OURS] / peak
        ratios = [f"{times[peer] / times[OURS]:.2f}×" for peer in peers]
        lines.append(
            [kernel.name, *(f"{t * 1e3:.4g}" for t in times.values()), *ratios, f"{share:.0%}"]
        )
    size = "×".join(map(str, case.shape))
    print(f"{size}, {case.dtype}; a copy moves {peak / 1e9:.0f} GB/s\n")
    print(report.table(["ms", OURS, *peers, *(f"vs {peer}" for peer in peers), "of copy"], lines))
    for peer in peers:
        print(overheads.build_table([KERNELS[name] for name in options.kernels], OURS, peer))


if __name__ == "__main__":
    main()
