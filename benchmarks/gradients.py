"""What derivatives cost: against the recorded program, and against JAX.

python benchmarks/gradients.py                  # about 40 minutes, mostly JAX's, and 16 GB
python benchmarks/gradients.py --parts speed --cases "shallow water 256" --no-jax
"""

import argparse
import functools
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from stencil_dsl import record
from stencil_dsl.autodiff import Differentiable
from suite import programs
from suite.report import table
from suite.timing import race, time_of

CASES = {
    "shallow water 256": functools.partial(programs.shallow_water, (256, 256)),
    "shallow water 1024": functools.partial(programs.shallow_water, (1024, 1024)),
    "tracers": programs.tracers,
}
SMALLEST, TRIAL_STEPS = "shallow water 256", 3


class Ours:
    def __init__(self, case: str, steps: int, checkpoints: int | None = None) -> None:
        self.model = model = CASES[case]()
        with record() as self.program:
            model.step()
        options = {"steps": steps, "checkpoints": checkpoints}
        self.f = Differentiable(self.program, model.state, model.state, **options)
        self.start = [np.asfortranarray(field.gather()) for field in model.state]

    def gradient(self) -> tuple[np.ndarray, ...]:
        """Of half the sum of the last state's squares."""
        outputs, pullback = self.f.vjp(*self.start)
        return pullback(*outputs)


def jax_gradients(case: str, start: list[np.ndarray], steps: int) -> dict[str, Callable]:
    """For each spelling, what compiles it and returns the call."""
    from suite import jax_steps

    state = tuple(jax_steps.jnp.asarray(each.T) for each in start)
    if case == "tracers":
        ni, nj, nk = start[0].shape
        shapes = (ni, nj, nk), (ni, nj + 1, nk), (ni, nj, nk + 1)
        winds = (np.random.default_rng(n).random(own).T for n, own in enumerate(shapes, 2))
        make = functools.partial(jax_steps.tracers, [-0.05 + 0.1 * each for each in winds])
    else:
        make = functools.partial(jax_steps.shallow_water, len(start[0]))
    return {
        name: functools.partial(jax_steps.compiled_gradient, step, steps, state)
        for name, step in jax_steps.spellings(make, may_keep_all=case == SMALLEST)
    }


def best_spelling(case: str, start: list[np.ndarray]) -> str:
    trials = jax_gradients(case, start, TRIAL_STEPS * (8 if case == SMALLEST else 1))
    calls = {name: compile_it() for name, compile_it in trials.items()}
    return min(calls, key=lambda name: min(time_of(calls[name]) for _ in range(2)))


def measure(case: str, options: argparse.Namespace) -> list[str]:
    ours, steps = Ours(case, options.steps), options.steps
    rng = np.random.default_rng(0)
    tangents = [np.asfortranarray(rng.normal(size=each.shape)) for each in ours.start]
    gradient, (outputs, changes) = ours.gradient(), ours.f.jvp(ours.start, tangents)
    str(ours.program)  # waits for its fused kernels
    ours.program.run(steps)
    assert all(map(np.array_equal, outputs, (field.gather() for field in ours.model.state)))
    sides = (sum(map(np.vdot, *pair)) for pair in ((changes, outputs), (gradient, tangents)))
    np.testing.assert_allclose(*sides, rtol=1e-9)
    calls = {
        "program": lambda: ours.program.run(steps),
        "tangent": lambda: ours.f.jvp(ours.start, tangents),
        "gradient": ours.gradient,
    }
    spelling, found = "", []
    if options.jax:
        spelling = options.spelling or best_spelling(case, ours.start)
        call = jax_gradients(case, ours.start, steps)[spelling]()
        calls["jax"] = lambda: found.append(call())
    times = race(calls, options.seconds)
    for own, theirs in zip(gradient, found[0], strict=True) if options.jax else ():
        np.testing.assert_allclose(own, theirs.T, rtol=0, atol=1e-6 * np.abs(own).max())
    cells = [
        f"{times[n]:.3g} ({times[n] / times['program']:.2f}×)" for n in ("tangent", "gradient")
    ]
    if options.jax:
        cells += [f"{times['jax']:.3g} ({times['jax'] / times['gradient']:.1f}×)", spelling]
    return [case, f"{times['program']:.3g}", *cells]


def show_speed(options: argparse.Namespace) -> None:
    header = ["s", "program", "tangent", "value and gradient"]
    header += ["JAX's, and over ours", "JAX's spelling"] * options.jax
    print(table(header, [measure(case, options) for case in options.cases]), flush=True)


def in_a_new_process(*words: object, **environment: str) -> float:
    command = [sys.executable, __file__, "--child", *map(str, words)]
    return float(subprocess.check_output(command, env=os.environ | environment))


def show_first(options: argparse.Namespace) -> None:
    """Both sides import stencil_dsl before the clock starts. JAX has its best spelling."""
    spelling = options.jax and (
        options.spelling or best_spelling(SMALLEST, Ours(SMALLEST, 1).start)
    )
    rows = []
    for who in filter(None, ["ours", spelling]):
        times = []
        for _ in range(3):
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
                words = "first", who, options.steps
                times.append(in_a_new_process(*words, STENCIL_DSL_CACHE_DIR=cache))
        rows.append([who if who == "ours" else "JAX", f"{np.median(times):.2f}"])
    print(table([f"First gradient of {SMALLEST}, with an empty cache", "s"], rows), flush=True)


def show_memory(options: argparse.Namespace) -> None:
    rows = []
    for checkpoints in (None, 20):
        few, many = (in_a_new_process("memory", checkpoints, steps) for steps in (100, 10_000))
        rows.append([f"checkpoints={checkpoints}", f"{few:.0f}", f"{many:.0f} ({many / few:.2f}×)"])
    print(table([f"Peak MiB beyond the imports, {SMALLEST}", "100 steps", "10,000"], rows))


def peak_mebibytes() -> float:
    """`getrusage` would count the parent's."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def child(what: str, choice: str, steps: str) -> float:
    if what == "memory":
        before = peak_mebibytes()
        Ours(SMALLEST, int(steps), None if choice == "None" else int(choice)).gradient()
        return peak_mebibytes() - before
    if choice == "ours":
        return time_of(lambda: Ours(SMALLEST, int(steps)).gradient())
    start = [np.full((256, 256, 1), value) for value in (1.0, 0.1, 0.2)]
    compile_it = jax_gradients(SMALLEST, start, int(steps))[choice]
    return time_of(lambda: compile_it()())


def main() -> None:
    parts = {"speed": show_speed, "first": show_first, "memory": show_memory}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--parts", nargs="+", choices=parts, default=list(parts))
    add("--cases", nargs="+", choices=CASES, default=list(CASES))
    add("--jax", action=argparse.BooleanOptionalAction, default=True, help="time JAX too")
    add("--spelling", help="JAX's, as an earlier run has printed it, in place of trials")
    add("--steps", type=int, default=100, help="in each run")
    add("--seconds", type=float, default=20.0, help="of timing for each case, at the least")
    add("--child", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(child(*options.child))
        return
    for part in options.parts:
        parts[part](options)


if __name__ == "__main__":
    main()
