"""How long a model takes to start, from an empty cache and from a full one.

    python benchmarks/startup.py [FIGURE ...]

Every time is that of a whole Python process, or is measured inside one. Each figure is a ratio of
times taken in turn in this run, and every stencil's result is checked against NumPy.
"""

import argparse
import importlib.util
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HEADER = """
import numpy as np
from stencil_dsl import (BACKWARD, FORWARD, PARALLEL, Bounded, Field, I, Indices, J, K, Periodic,
                         computation, exp, interval, log, stencil, wait_for_compilation_completion)
F = Field[float]
"""

# Four kinds of stencil in turn. Each has a constant of its own, `c`, which is also its result when
# `a` and `b` are one everywhere.
KINDS = (
    """
def {name}(a: F, b: F, out: F):
    with computation(PARALLEL), interval(...):
        out = {c} * a + 0.1 * b * (a[1, 0, 0] + a[-1, 0, 0] + a[0, 1, 0] + a[0, -1, 0] - 4.0 * a)
""",
    """
def {name}(a: F, b: F, out: F):
    with computation(PARALLEL), interval(...):
        lap = 4.0 * a - (a[1, 0, 0] + a[-1, 0, 0] + a[0, 1, 0] + a[0, -1, 0])
        dx = lap[1, 0, 0] - lap
        fx = 0.0 if dx * (a[1, 0, 0] - a) > 0.0 else dx
        dy = lap[0, 1, 0] - lap
        fy = 0.0 if dy * (a[0, 1, 0] - a) > 0.0 else dy
        out = {c} * a - b * (fx - fx[-1, 0, 0] + fy - fy[0, -1, 0])
""",
    """
def {name}(a: F, b: F, out: F):
    with computation(FORWARD):
        with interval(0, 1):
            c = -b / (a + b)
            d = {c} / (a + b)
        with interval(1, None):
            scale = 1.0 / (a + 2.0 * b + b * c[0, 0, -1])
            c = -b * scale
            d = ({c} + b * d[0, 0, -1]) * scale
    with computation(BACKWARD):
        with interval(-1, None):
            out = d / (1.0 + c)
        with interval(0, -1):
            out = d - c * out[0, 0, 1]
""",
    """
def {name}(a: F, b: F, out: F):
    with computation(PARALLEL), interval(...):
        es = exp(17.5 * (a - b) / (a + 32.0))
        qs = 0.622 * es / (b - 0.378 * es)
        if 2.0 * a > qs:
            out = {c} * (2.0 * a - qs) / (1.0 + qs * log(b))
        else:
            out = qs**0.3
""",
)

CALLS = """
grid, space = Indices.regular(Periodic(16), Periodic(16), Bounded(8)), (I, J, K)
a, b, out = (Field(grid, space) for _ in range(3))
a.set(1.0), b.set(1.0)
for number, each in enumerate(stencils):
    each(grid, space, a, b, out)
    assert abs(np.asarray(out) - (number + 1.5)).max() < 1e-10, number
"""
WAIT = "wait_for_compilation_completion(progress=False)\n"

GT4PY_IMPORT = "import gt4py.cartesian.gtscript"
GT4PY = f"""
import numpy as np
from gt4py.cartesian import gtscript
from gt4py.cartesian.gtscript import PARALLEL, computation, interval
F = gtscript.Field[np.float64]

@gtscript.stencil(backend="gt:cpu_ifirst"){KINDS[0].format(name="first", c=1.5)}
"""

BUSY_MAIN_THREAD = """
import time

def rate(go_on):
    started, laps = time.perf_counter(), 0
    while go_on(time.perf_counter() - started):
        sum(range(20_000))
        laps += 1
    return laps / (time.perf_counter() - started)

meanwhile = rate(lambda seconds: not stencils[-1].ready)
wait_for_compilation_completion(progress=False)
print(meanwhile / rate(lambda seconds: seconds < 3))
"""


def definitions(count, decorator="@stencil"):
    kinds = zip(range(count), itertools.cycle(KINDS))
    text = "".join(f"\n{decorator}{kind.format(name=f's{n}', c=n + 1.5)}" for n, kind in kinds)
    return f"{HEADER}{text}\nstencils = [{', '.join(f's{n}' for n in range(count))}]\n"


class Runner:
    """Runs scripts in a temporary folder, each with an empty cache unless it names one."""

    def __init__(self, folder):
        self.folder = Path(folder)
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("STENCIL_DSL_")}
        inherited.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        self.environment = {"PYTHONPYCACHEPREFIX": str(self.folder / "bytecode")} | inherited
        self.time(GT4PY_IMPORT)
        self.time(definitions(1) + CALLS)

    def run(self, text, cache=None, **settings):
        work = Path(tempfile.mkdtemp(dir=self.folder))
        (work / "model.py").write_text(text)
        settings["cache_dir"] = self.folder / cache if cache else work / "cache"
        variables = {f"STENCIL_DSL_{name.upper()}": str(v) for name, v in settings.items()}
        return subprocess.check_output(
            [sys.executable, "model.py"], cwd=work, env=self.environment | variables, text=True
        )

    def time(self, text, **options):
        started = time.perf_counter()
        self.run(text, **options)
        return time.perf_counter() - started


def report(figure, measured, result):
    print(f"{figure:<12}{measured:<70}{result:>7.2f}")


def first(runner):
    pairs = [(runner.time(definitions(1) + CALLS), runner.time(GT4PY_IMPORT)) for _ in range(7)]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    measured = f"one stencil, to its result, {ours:.3f} s / import of gt4py {theirs:.3f} s"
    report("first", measured, ours / theirs)


def cold(runner):
    ours, theirs = runner.time(definitions(40) + WAIT + CALLS), runner.time(GT4PY)
    measured = f"40 stencils {ours:.2f} s / one on gt:cpu_ifirst {theirs:.2f} s"
    report("cold", measured, ours / theirs)


def warm(runner):
    script = definitions(40) + WAIT + CALLS
    runner.run(script, cache="warm")
    pairs = [(runner.time(script, cache="warm"), runner.time(GT4PY_IMPORT)) for _ in range(7)]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    measured = f"40 stencils with first calls {ours:.3f} s / import of gt4py {theirs:.3f} s"
    report("warm", measured, ours / theirs)


def decorate(runner):
    timed = """
import time
started = time.perf_counter()
stencils = [stencil(definition) for definition in stencils]
print((time.perf_counter() - started) / len(stencils) * 1e3)
"""
    script = definitions(100, "") + timed
    each = statistics.median(float(runner.run(script, workers=1)) for _ in range(3))
    measured = "milliseconds a stencil, of 100, while one worker builds"
    report("decorate", measured, each)


def workers(runner, count=40, backend="native:cpu"):
    script = definitions(count) + WAIT
    one, two = (
        runner.time(script, workers=n, backend=backend, cache=f"{count}-{n}") for n in (1, 2)
    )
    runner.run(script + CALLS, backend=backend, cache=f"{count}-2")
    measured = f"{count} on {backend}: one worker {one:.2f} s / two {two:.2f} s"
    report("workers", measured, one / two)


def workers_gt(runner):
    workers(runner, 2, "gt:cpu_ifirst")


def background(runner):
    header = """
import time, stencil_dsl
from gt4py.cartesian import gtscript
stencil_dsl.register_gt4py_backends(background={})
started = time.perf_counter()
"""
    in_background(runner, "gt4py", header, "@gtscript.stencil('native:cpu')", ", **where")


def ndsl(runner):
    header = """
import time, stencil_dsl.ndsl
stencil_dsl.ndsl.register()
stencil_dsl.register_gt4py_backends(background={})
from ndsl.boilerplate import get_factories_single_tile
from ndsl.config import Backend
factory, _ = get_factories_single_tile(4, 4, 8, 2, Backend("st:native:cpu:KJI"))
def make(function):
    return factory.from_origin_domain(function, (2, 2, 0), (4, 4, 8))
started = time.perf_counter()
"""
    in_background(runner, "NDSL", header, "@make", "")


def in_background(runner, name, header, decorator, where, count=150):
    script = definitions(count, decorator) + WAIT
    script += f"""
print("seconds:", time.perf_counter() - started)
a, out = np.ones((8, 8, 8), order="F"), np.zeros((8, 8, 8), order="F")
where = dict(origin=(2, 2, 0), domain=(4, 4, 8))
for number, each in enumerate(stencils):
    each(a, a, out{where})
    assert abs(out[2:6, 2:6] - (number + 1.5)).max() < 1e-10, number
"""
    outputs = (runner.run(header.format(on) + script, workers=2) for on in (True, False))
    times = [float(output.partition("seconds:")[2].split()[0]) for output in outputs]  # NDSL logs
    measured = "{} through {}: in the background {:.2f} s / in turn {:.2f} s"
    report("background", measured.format(count, name, *times), times[0] / times[1])


def main_thread(runner):
    share = float(runner.run(definitions(40) + BUSY_MAIN_THREAD, workers=1))
    measured = "a Python loop's speed while one worker builds / afterwards"
    report("main thread", measured, share)


def scaling(runner):
    few, many = (runner.time(definitions(count) + WAIT + CALLS) for count in (40, 400))
    measured = f"400 stencils {many:.2f} s / 40 stencils {few:.2f} s"
    report("scaling", measured, many / few)


FIGURES = {
    f.__name__: f
    for f in (first, cold, warm, decorate, workers, workers_gt, background, main_thread, scaling)
}
FIGURES |= {"ndsl": ndsl} if importlib.util.find_spec("ndsl") else {}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("figures", nargs="*", metavar="FIGURE", help=f"of {', '.join(FIGURES)}")
    names = parser.parse_args().figures or list(FIGURES)
    if unknown := [name for name in names if name not in FIGURES]:
        parser.error(f"there is no figure {unknown[0]!r}")
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory(prefix="stencil-dsl-startup-") as folder:
        runner = Runner(folder)
        print(f"{'figure':<12}{'measured':<70}{'result':>7}")
        for name in names:
            FIGURES[name](runner)


if __name__ == "__main__":
    main()
