"""Time and memory of our passes on generated stencils of 200, 2,000 and 20,000 statements.

    python benchmarks/scaling.py
    python benchmarks/scaling.py --sizes 200 2000 --shapes physics

Figures are per statement, so linear growth shows as a constant. Times are the processor's. Memory
is how far the peak of a fresh process has risen by the end. "frontend" ends with typed IR, and
"passes" with the text of C. The C compiler is not run.
"""

import argparse
import gc
import multiprocessing
import resource
import sys
import time

from stencil_backends import frontend
from stencil_backends.capture import capture, function_from_source
from stencil_backends.cpu.codegen.generate import generate
from stencil_backends.native.variant import Variant


def physics(count):
    """One sweep with many temporaries and branches, as in a parametrisation."""
    yield "with computation(FORWARD), interval(1, None):"
    yield "    t0 = a + out[0, 0, -1]"
    last = (count - 2) // 4
    for n in range(1, last + 1):
        yield f"    t{n} = t{n - 1} * 0.5 + t{n // 2} * b"
        yield f"    if t{n} > {n % 7}.0:"
        yield f"        t{n} = sqrt(t{n}) - a"
        yield f"        out += t{n}"
    yield f"    out += t{last}"


def dynamics(count):
    """One parallel block whose temporaries are read at offsets, as in a dynamical core."""
    yield "with computation(PARALLEL), interval(...):"
    for n in range(count // 4):
        yield f"    e{n} = a * {n}.0 + b"
        yield f"    f{n} = e{n}[1, 0, 0] - e{n}"
        yield f"    g{n} = e{n}[0, 1, 0] / e{n}"
        yield f"    out += f{n} - f{n}[-1, 0, 0] + g{n} - g{n}[0, -1, 0]"


def computations(count):
    """Many small computations in all orders, each of which reads the one before."""
    yield "with computation(PARALLEL), interval(...):"
    yield "    t0 = a"
    for n in range(1, count // 4):
        order, by = [("FORWARD", -1), ("BACKWARD", 1), ("PARALLEL", 0)][n % 3]
        yield f"with computation({order}), interval(...):"
        yield f"    t{n} = t{n - 1} + b"
        yield f"    t{n} += t{n - 1}[0, 0, {by}]"
        yield f"    out += t{n}"


SHAPES = {shape.__name__: shape for shape in (physics, dynamics, computations)}


def captured(text):
    return capture(function_from_source(text), float_type="float64", int_type="int64")


STEPS = {
    "capture": captured,
    "frontend": frontend.parse,
    "passes": lambda s: generate(s, Variant()),
}


def timed_steps(shape, count):
    head = "def generated(a: Field[float], b: Field[float], out: Field[float]):"
    value = "\n    ".join([head, *SHAPES[shape](count)])
    seconds = []
    for step in STEPS.values():
        start = time.process_time()
        value = step(value)
        seconds.append(time.process_time() - start)
    return seconds


def peak_bytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def measure(shape, count):
    gc.set_threshold(100_000)  # as in a worker
    timed_steps(shape, 12)  # pays for the imports
    before = peak_bytes()
    return timed_steps(shape, count), peak_bytes() - before


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--sizes", type=int, nargs="+", default=[200, 2_000, 20_000])
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    arguments = parser.parse_args()
    columns = ["statements", *(f"{step}, µs" for step in STEPS), "memory, KiB", "all, s"]
    print(f"{'shape':<13}" + "".join(f"{column:>14}" for column in columns))
    for shape in arguments.shapes:
        for count in arguments.sizes:
            with multiprocessing.get_context("spawn").Pool(1) as fresh:
                seconds, memory = fresh.apply(measure, (shape, count))
            each = [*(1e6 * step / count for step in seconds), memory / 1024 / count]
            figures = "".join(f"{figure:>14,.0f}" for figure in (count, *each))
            print(f"{shape:<13}{figures}{sum(seconds):>14.2f}", flush=True)


if __name__ == "__main__":
    main()
