"""Five whole time steps: recorded, as plain calls, on gt4py's backends and in Devito.

    python benchmarks/steps.py
    python benchmarks/steps.py --programs heat sound --peers devito
    python benchmarks/steps.py --parts traffic     # needs Valgrind

The first run builds the stencils for gt4py, which takes a few minutes for each backend.
"""

import argparse
import importlib.util
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from stencil_dsl import build_config, record
from suite import live_walls, traffic
from suite.contestants import GT4PY, OURS
from suite.programs import PROGRAMS, Model
from suite.report import table
from suite.timing import race

PROGRAM, SINGLY, PLAIN = "program", "run(1)", "plain calls"
Times = Mapping[str, float]


def made(name: str, backend: str) -> tuple[Model, Callable[[int], None]]:
    best = {} if backend == OURS else {"extra_opt_flags": "-march=native -ffp-contract=fast"}
    with build_config.override(backend=backend, backend_opts=best):
        model = PROGRAMS[name]()
        with record() as program:
            model.step()
    str(program)  # waits for its fused kernels
    return model, program.run


def measure(name: str, peers: Sequence[str], steps: int, seconds: float) -> Times:
    """Seconds for each step. Everyone's first run is checked against the plain calls."""
    model, run = made(name, OURS)
    calls = {
        PROGRAM: lambda: run(steps),
        SINGLY: lambda: [run(1) for _ in range(steps)],
        PLAIN: lambda: [model.step() for _ in range(steps)],
    }
    devito = None
    if "devito" in peers:
        from suite import devito_steps

        if name in devito_steps.UPDATES:
            devito = devito_steps.steps_like(name, model, steps)
    start, wanted = [field.data.copy() for field in model.state], None
    for call in reversed(calls.values()):
        for field, values in zip(model.state, start, strict=True):
            field.data[...] = values
        call()
        wanted = wanted or [field.data.tobytes() for field in model.state]
        assert wanted == [field.data.tobytes() for field in model.state], "The bits differ."
    first = model.state[0].gather()
    if devito:
        inside = (slice(devito.reach, -devito.reach),) * 3
        np.testing.assert_allclose(devito.first_result[inside], first[inside], atol=1e-4)
        calls["devito"] = devito.run
    for backend in (each for each in peers if each in GT4PY):
        theirs, run_theirs = made(name, backend)
        run_theirs(steps)
        np.testing.assert_allclose(theirs.state[0].gather(), first, atol=1e-4)
        calls[backend] = lambda run=run_theirs: run(steps)
    return {who: time / steps for who, time in race(calls, seconds).items()}


def show_speed(options: argparse.Namespace) -> None:
    results = {
        name: measure(name, options.peers, options.steps, options.seconds)
        for name in options.programs
    }
    others = [PLAIN, SINGLY, *options.peers]

    def cell(times: Times, who: str) -> str:
        return (
            f"{times[who] * 1e3:.3g} ({times[who] / times[PROGRAM]:.2f}×)" if who in times else ""
        )

    rows = [
        [name, f"{times[PROGRAM] * 1e3:.3g}", *(cell(times, who) for who in others)]
        for name, times in results.items()
    ]
    print(f"Milliseconds a step, in runs of {options.steps}, and the program's speed-up\n")
    print(table(["", PROGRAM, *others], rows))
    mean = statistics.geometric_mean(times[PLAIN] / times[PROGRAM] for times in results.values())
    print(f"Over the plain calls, the geometric mean is {mean:.2f}×.")
    plot(results, [PROGRAM, *others], options.plot)
    print(f"Saved the plot as {options.plot}.\n", flush=True)


def plot(results: Mapping[str, Times], contestants: Sequence[str], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    panel, width = figure.subplots(), 0.84 / len(contestants)
    for place, who in enumerate(contestants):
        own = {n: t[PLAIN] / t[who] for n, t in enumerate(results.values()) if who in t}
        x = [n - 0.42 + (place + 0.5) * width for n in own]
        panel.bar_label(panel.bar(x, own.values(), width, label=who), fmt="%.1f", fontsize=8)
    panel.axhline(1, color="black", linewidth=0.6)
    panel.set_xticks(range(len(results)), results)
    panel.set_ylabel("speed / plain calls")
    panel.margins(y=0.1)
    figure.legend(loc="outside upper center", ncols=len(contestants), frameon=False)
    figure.savefig(path, dpi=110)


def show_walls(options: argparse.Namespace) -> None:
    rows = []
    for shape in ((32, 32, 32), (256, 256, 80)):
        speeds = live_walls.measure(shape, options.steps, options.seconds)
        rows.append(["×".join(map(str, shape)), *(f"{each:.2f}×" for each in speeds.values())])
    print(table(["live walls over fixed", *speeds], rows))


def show_traffic(options: argparse.Namespace) -> None:
    rows = []
    for name in options.programs:
        plain, program = traffic.bytes_per_cell(name, options.steps)
        rows.append([name, f"{plain:.1f}", f"{program:.1f}", f"{program / plain:.0%}"])
    print(f"Bytes for each cell and step that miss a cache of {traffic.LAST_CACHE >> 20} MiB\n")
    print(table(["", PLAIN, PROGRAM, "share"], rows))


def main() -> None:
    parts = {"speed": show_speed, "walls": show_walls, "traffic": show_traffic}
    devito = ["devito"] if importlib.util.find_spec("devito") else []
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--parts", nargs="+", choices=parts, default=["speed"])
    add("--programs", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    add("--peers", nargs="*", choices=[*devito, *GT4PY], default=[*devito, "gt:cpu_ifirst"])
    add("--steps", type=int, default=20, help="in each run")
    add("--seconds", type=float, default=10.0, help="of timing for each program")
    add("--plot", type=Path, default=Path("steps.png"), help="where to save the plot")
    options = parser.parse_args()
    for part in options.parts:
        parts[part](options)


if __name__ == "__main__":
    main()
