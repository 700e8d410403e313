"""Run every test and benchmark of this machine's devices, and write a report to send us.

python benchmarks/device_report.py

It takes about a quarter of an hour, and 12 GB of a GPU's memory. The report holds versions, the
devices' names, times, and the output of what failed, in which paths may appear.
"""

import argparse
import importlib.metadata
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from stencil_backends.devices import gpu, opencl
from stencil_backends.gpu.targets import architecture_of

ROOT = Path(__file__).parents[1]
PACKAGES = (
    "stencil",
    "cupy",
    "cuda",
    "nvidia",
    "pyopencl",
    "pocl",
    "gt4py",
    "numpy",
    "torch",
    "mpi",
)
PYTEST = ("-m", "pytest", "-q", "--tb=short", "-ra", "-p", "no:cacheprovider")
LAST_LINES = 150


def machine() -> Iterator[str]:
    found = {f"{own.name} {own.version}" for own in importlib.metadata.distributions()}
    yield f"Python {platform.python_version()} on {platform.platform()}"
    yield ", ".join(sorted(name for name in found if name.lower().startswith(PACKAGES)))
    if lacking := gpu.lack():
        yield f"native:gpu was left out. It needs {lacking}."
    for number in range(0 if lacking else gpu.count()):
        runtime = gpu.cupy().cuda.runtime
        name, target = runtime.getDeviceProperties(number)["name"], architecture_of(gpu.Gpu(number))
        yield f"GPU {number}: {name.decode()}, {target}, driver {runtime.driverGetVersion()}"
    if lacking := opencl.lack():
        yield f"native:opencl was left out. It needs {lacking}."
    else:
        device = opencl.current().handle
        yield f"{opencl.current()} of {opencl.count()}: {device.name}, {device.platform.version}"


def steps(shape: list[str]) -> Iterator[tuple[str, list[str]]]:
    benchmark = ["benchmarks/gpu.py", *(["--shape", *shape] if shape else [])]
    if not gpu.lack():
        yield "Tests of native:gpu", [*PYTEST, "-m", "gpu", "tests/gpu"]
        yield "Speed of native:gpu", [*benchmark, "--peers"]
        if shutil.which("nvcc"):
            yield "Speed beside gt:gpu", benchmark
    if not opencl.lack():
        yield "Tests of native:opencl", [*PYTEST, "-k", "opencl", "tests/gpu"]
        smaller = [] if shape else ["--shape", "512", "512", "80"]  # the device may be a CPU
        yield "Speed of native:opencl", [*benchmark, *smaller, "--backend", "native:opencl"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default="device-report.md")
    parser.add_argument("--shape", nargs=3, default=[], help="of the benchmark, to save memory")
    options, failures = parser.parse_args(), 0
    with options.output.open("w", encoding="utf-8") as file:

        def say(text: str) -> None:
            for stream in (sys.stdout, file):
                print(text, end="\n\n", file=stream, flush=True)

        say("# stencil-dsl on devices\n\n" + "\n".join(f"- {line}" for line in machine()))
        chosen, environment = [*steps(options.shape)], {**os.environ, "PYTHONUTF8": "1"}
        for title, arguments in chosen:
            say(f"## {title}\n\n`python {' '.join(arguments)}`")
            done = subprocess.run(
                [sys.executable, *arguments],
                cwd=ROOT,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
            )
            failures += done.returncode != 0
            say("\n".join(["```", *done.stdout.splitlines()[-LAST_LINES:], "```"]))
        say(
            f"{failures} of {len(chosen)} steps failed." if chosen else "There is no device to try."
        )
    print(f"This is also in {options.output}.")
    return int(failures > 0 or not chosen)


if __name__ == "__main__":
    sys.exit(main())
