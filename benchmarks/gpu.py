"""The kernels on a device, beside gt4py's GPU backends or hand-written OpenCL.

python benchmarks/gpu.py                            # needs a GPU, CuPy and, for gt:gpu, nvcc
python benchmarks/gpu.py --backend native:opencl --shape 256 256 80
"""

import argparse
import functools
import os
from pathlib import Path

import numpy as np
import platformdirs

from stencil_backends.contract.arrays import put
from stencil_backends.devices.choice import fleet_for
from stencil_dsl import Bounded, Field, I, Indices, J, K
from suite import gt4py_peers, overheads, report, speed
from suite.cases import HALO, KERNELS, Case, Kernel
from suite.contestants import our_stencil
from suite.timing import race

PEERS = {"native:gpu": ("gt:gpu", "dace:gpu"), "native:opencl": ("plain",)}


def queued(call, options):
    def run():
        for _ in range(options.calls):
            call()
        fleet_for(options.backend).current().wait()

    return run


def copy_bandwidth(case: Case, options) -> float:
    """Of the driver's own copy between two contiguous arrays, in bytes a second."""
    device, size = fleet_for(options.backend).current(), case.traffic(KERNELS["copy"]) // 2
    source, target = device.memory(size), device.memory(size)
    if options.backend == "native:gpu":
        call = functools.partial(target.copy_from_device_async, source, size)
    else:
        import pyopencl

        call = functools.partial(pyopencl.enqueue_copy, device.queue, target, source)
    (run := queued(call, options))()
    return 2 * size * options.calls / race({"copy": run}, options.seconds)["copy"]


def peer_call(peer: str, kernel: Kernel, case: Case, arrays, cache: Path):
    if peer == "plain":
        from suite import plain_opencl

        return plain_opencl.bind(kernel, case, arrays)
    built = gt4py_peers.build(kernel.definition, peer, np.dtype(case.dtype), cache.resolve())
    return gt4py_peers.bind(built, case.shape, arrays)


def measure(kernel: Kernel, case: Case, options) -> dict[str, float]:
    """All get the same arrays, in which I is contiguous, as each of them prefers."""
    indices = Indices.regular(*(Bounded(size, ghosts=HALO) for size in case.shape))
    dtype, ours, fields = np.dtype(case.dtype), options.backend, {}
    for name, role in kernel.roles.items():
        fields[name] = Field(indices, (I, J, K), dtype=dtype, backend=ours)
        put(fields[name]._array, case.values(role))
    built = our_stencil(kernel, dtype, backend=ours)
    calls = {ours: functools.partial(built, indices, (I, J, K), **fields)}
    arrays = {name: field.data for name, field in fields.items()}
    calls |= {peer: peer_call(peer, kernel, case, arrays, options.cache) for peer in options.peers}

    outputs, expected = [*fields.values()][-kernel.outputs :], []
    for name, call in calls.items():
        for output in outputs:
            output.set(np.nan)
        call()
        results = [output.gather() for output in outputs]
        expected = expected or results
        if not all(speed.agree(*pair, kernel) for pair in zip(results, expected, strict=True)):
            raise RuntimeError(f"'{name}' and '{ours}' differ on {kernel.name}.")
    times = race({name: queued(call, options) for name, call in calls.items()}, options.seconds)
    return {name: time / options.calls for name, time in times.items()}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    cache = os.environ.get("PEER_CACHE_DIR", platformdirs.user_cache_path("stencil-dsl-peers"))
    parser.add_argument("--backend", choices=PEERS, default="native:gpu")
    parser.add_argument("--kernels", nargs="+", choices=KERNELS, default=[*KERNELS])
    parser.add_argument("--peers", nargs="*", choices=sum(PEERS.values(), ()))
    parser.add_argument("--shape", nargs=3, type=int, default=(1024, 1024, 80))
    parser.add_argument("--dtype", choices=("float64", "float32"), default="float64")
    parser.add_argument("--seconds", type=float, default=2.0, help="of timing for each kernel")
    parser.add_argument("--calls", type=int, default=10, help="that are queued for each wait")
    parser.add_argument("--cache", type=Path, default=cache, help="for the peers' builds")
    options = parser.parse_args()
    options.peers = PEERS[options.backend][:1] if options.peers is None else options.peers
    if lacking := fleet_for(options.backend).lack():
        parser.error(f"{options.backend} needs {lacking}.")
    if not set(options.peers) <= set(PEERS[options.backend]):
        parser.error(f"The peers of {options.backend} are {', '.join(PEERS[options.backend])}.")
    return options


def main() -> None:
    options = parse_arguments()
    case, ours, peers = (
        Case("gpu", tuple(options.shape), options.dtype),
        options.backend,
        options.peers,
    )
    peak, lines = copy_bandwidth(case, options), []
    for kernel in (KERNELS[name] for name in options.kernels):
        times = measure(kernel, case, options)
        share = case.traffic(kernel) / times[ours] / peak
        ratios = [f"{times[peer] / times[ours]:.2f}×" for peer in peers]
        lines.append(
            [kernel.name, *(f"{t * 1e3:.4g}" for t in times.values()), *ratios, f"{share:.0%}"]
        )
    size = "×".join(map(str, case.shape))
    print(f"{size}, {case.dtype}; a copy moves {peak / 1e9:.0f} GB/s\n")
    print(report.table(["ms", ours, *peers, *(f"vs {peer}" for peer in peers), "of copy"], lines))
    for peer in (peer for peer in peers if peer != "plain"):
        print(overheads.build_table([KERNELS[options.kernels[0]]], ours, peer))


if __name__ == "__main__":
    main()
