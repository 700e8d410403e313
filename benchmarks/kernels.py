"""Eight kernels on `native:cpu` beside gt4py's backends, Numba and Devito.

    python benchmarks/kernels.py
    python benchmarks/kernels.py --parts speed --cases large --kernels tridiagonal --peers numba

The first run builds the peers, which takes about 20 minutes; later runs find them in `--cache`.
"""

import argparse
import importlib.util
import itertools
import os
import platform
from pathlib import Path

import platformdirs

from suite import overheads, report, speed
from suite.cases import BASIC, CASES, KERNELS
from suite.contestants import GT4PY, OURS, PEERS

PARTS = ("speed", "layers", "build")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    installed = [name for name in PEERS if name in GT4PY or importlib.util.find_spec(name)]
    cache = platformdirs.user_cache_path("stencil-dsl-peers")
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--kernels", nargs="+", choices=KERNELS, default=list(KERNELS))
    add("--cases", nargs="+", choices=CASES, default=list(CASES))
    add("--peers", nargs="*", choices=installed, default=installed)
    add("--seconds", type=float, default=1.0, help="of timing for each kernel in each case")
    add("--plot", type=Path, default=Path("kernels.png"), help="where to save the plot")
    add(
        "--cache",
        type=Path,
        default=os.environ.get("PEER_CACHE_DIR", cache),
        help="the folder for the peers' builds (default: $PEER_CACHE_DIR, or the user's cache)",
    )
    add("--build-only", action="store_true", help="fill the caches and measure nothing")
    return parser.parse_args()


def build_all(plan: speed.Plan, cases) -> None:
    dtypes = dict.fromkeys(case.dtype for case in cases)
    kernels = dict.fromkeys(("copy", *plan.kernels))
    for dtype, kernel, name in itertools.product(dtypes, kernels, plan.contestants):
        print(f"Building {kernel} in {dtype} for {name}", flush=True)
        speed.build(name, kernel, dtype, plan.cache)


def show_speed(plan: speed.Plan, cases, plot: Path) -> None:
    rows = []
    for case_rows in speed.measure(plan, cases):
        print(report.case_table(case_rows, plan.contestants), flush=True)
        rows += case_rows
    if set(plan.contestants) & set(GT4PY):
        print(report.summary(rows))
        report.plot(rows, plan.contestants, plot)
        print(f"Saved the plot as {plot}.\n", flush=True)


def show_layers(plan: speed.Plan) -> None:
    lines = []
    for name in plan.kernels:
        times = overheads.layer_times(KERNELS[name], CASES["large"], plan.seconds)
        cells = [f"{times[each] * 1e3:.4g}" for each in ("without", "with")]
        lines.append([name, *cells, f"{times['with'] / times['without'] - 1:+.1%}"])
    print(f"Periodic layers in I and J; {CASES['large']}\n")
    print(report.table(["ms", "without layers", "with layers", "cost"], lines), flush=True)


def main() -> None:
    options = parse_arguments()
    contestants = (OURS, *options.peers)
    plan = speed.Plan(tuple(options.kernels), contestants, options.cache.resolve(), options.seconds)
    cases = [CASES[name] for name in options.cases]
    if options.build_only:
        build_all(plan, cases)
        return
    print(f"{platform.platform()}, {os.cpu_count()} cores\n")
    if "speed" in options.parts:
        show_speed(plan, cases, options.plot)
    if "layers" in options.parts:
        show_layers(plan)
    if "build" in options.parts:
        names = [name for name in plan.kernels if name in BASIC] or plan.kernels
        print(overheads.build_table([KERNELS[name] for name in names], OURS, "gt:cpu_ifirst"))


if __name__ == "__main__":
    main()
