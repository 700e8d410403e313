"""Two opposing jets roll up into vortices, in rotating shallow water on a doubly periodic C-grid.

    python examples/shallow_water.py [--size CELLS] [--time T] [--output FILE.png]

The equations are in vector-invariant form, with depth h, velocity (u, v) and vorticity ζ:

    ∂h/∂t = -∂(hu)/∂x - ∂(hv)/∂y
    ∂u/∂t = +(f + ζ) v - ∂B/∂x        B = g h + (u² + v²) / 2
    ∂v/∂t = -(f + ζ) u - ∂B/∂y

Differences are centred and of second order. Only ζ is interpolated with an upwind bias, which
damps what the grid cannot resolve. Time steps are three-stage Runge-Kutta. To use another backend,
set STENCIL_DSL_BACKEND.
"""

import argparse
import importlib.util
import math
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from stencil_dsl import (
    PARALLEL,
    Field,
    I,
    Indices,
    J,
    K,
    Periodic,
    computation,
    interval,
    record,
    stencil,
    wait_for_compilation_completion,
)
from stencil_dsl.operators import average, difference

GRAVITY, CORIOLIS, DEPTH = 6.0, 0.5, 1.0
LENGTH = 8 * math.pi
CENTRES, X_FACES, Y_FACES = (I, J, K), (I - 1 / 2, J, K), (I, J - 1 / 2, K)

F = Field[float]


def upwind_flux(speed, q, axis):
    """`speed` times `q` at this point, to fifth order, from three values on either side."""
    a, b, c, d, e, f = (q[axis + n / 2] for n in (-5, -3, -1, 1, 3, 5))
    centred = 37.0 * (c + d) - 8.0 * (b + e) + (a + f)
    damping = 10.0 * (d - c) - 5.0 * (e - b) + (f - a)
    return (speed * centred - abs(speed) * damping) * (1.0 / 60.0)


def bernoulli(h, u, v):
    return GRAVITY * h + 0.5 * (average(u**2, I) + average(v**2, J))


def absolute_vorticity(u, v, per_dx):
    return CORIOLIS + (difference(v, I) - difference(u, J)) * per_dx


# Each stencil runs on the space of the field that it advances. Its offsets are true distances, so
# a call with a field that lies in another place is refused.


@stencil
def advance_h(h: F, u: F, v: F, start: F, out: F, dt: float, per_dx: float):
    with computation(PARALLEL), interval(...):
        outflow = difference(u * average(h, I), I) + difference(v * average(h, J), J)
        out = start - dt * per_dx * outflow


@stencil
def advance_u(h: F, u: F, v: F, start: F, out: F, dt: float, per_dx: float):
    with computation(PARALLEL), interval(...):
        across = average(average(v, I), J)
        turning = upwind_flux(across, absolute_vorticity(u, v, per_dx), J)
        out = start + dt * (turning - difference(bernoulli(h, u, v), I) * per_dx)


@stencil
def advance_v(h: F, u: F, v: F, start: F, out: F, dt: float, per_dx: float):
    with computation(PARALLEL), interval(...):
        across = average(average(u, J), I)
        turning = upwind_flux(across, absolute_vorticity(u, v, per_dx), I)
        out = start - dt * (turning + difference(bernoulli(h, u, v), J) * per_dx)


class State(NamedTuple):
    h: Field
    u: Field
    v: Field

    @classmethod
    def zeros(cls, indices, suffix=""):
        spaces = zip("huv", (CENTRES, X_FACES, Y_FACES), strict=True)
        return cls(*(Field(indices, space, name=name + suffix) for name, space in spaces))


def make_grid(size):
    axis = Periodic(size, extent=(0, LENGTH))
    return Indices.regular(axis, axis)


def stable_step(indices):
    """Short enough for gravity waves on a flow of speed 1."""
    return 0.5 * indices.spacing[0] / (math.sqrt(GRAVITY * DEPTH) + 1)


def make_step(indices, now, dt):
    """A function that advances `now` by `dt`."""
    first, second = State.zeros(indices, "1"), State.zeros(indices, "2")
    stages = (now, first, dt / 3), (first, second, dt / 2), (second, now, dt)
    per_dx = 1 / indices.spacing[0]
    # Static stencils have the grid's sizes compiled in, which pays most on small grids.
    step_h = advance_h.static(indices, CENTRES)
    step_u = advance_u.static(indices, X_FACES)
    step_v = advance_v.static(indices, Y_FACES)

    def step():
        for source, target, span in stages:
            step_h(*source, now.h, target.h, span, per_dx)
            step_u(*source, now.u, target.u, span, per_dx)
            step_v(*source, now.v, target.v, span, per_dx)

    return step


def record_step(indices, now, dt):
    """The same as a program, which runs many steps at a time from the cache."""
    step = make_step(indices, now, dt)
    with record() as program:
        step()
    return program


def unstable_jets(indices):
    """An eastward and a westward jet in geostrophic balance, with a slight meander."""
    south, north = LENGTH / 4, 3 * LENGTH / 4

    def jet(distance):
        return np.cosh(distance) ** -2.0

    def meander(x, y, z):
        x = 2 * np.pi * x / LENGTH
        lower = np.sin(4 * x) + 0.3 * np.sin(x + 1) + 0.3 * np.sin(3 * x)
        upper = np.cos(3 * x) + 0.3 * np.sin(2 * x + 2) + 0.3 * np.cos(5 * x)
        return 0.03 * (lower * jet(y - south) + upper * jet(y - north))

    state = State.zeros(indices)
    slope = CORIOLIS / GRAVITY
    state.h.set(lambda x, y, z: DEPTH + slope * (1 - np.tanh(y - south) + np.tanh(y - north)))
    state.u.set(lambda x, y, z: jet(y - south) - jet(y - north))
    state.v.set(meander)
    return state


def save_picture(indices, state, elapsed, path):
    from matplotlib.colors import LinearSegmentedColormap
    from matplotlib.figure import Figure

    u, v = state.u.gather()[..., 0], state.v.gather()[..., 0]
    vorticity = (v - np.roll(v, 1, 0) - u + np.roll(u, 1, 1)) / indices.spacing[0]
    night = "#0a0d1a"
    shades = ["#e8fdff", "#3cc3e8", "#1c4e9c", night, "#9c1f45", "#f5783b", "#fff3c4"]
    figure = Figure(figsize=(9, 8.2), facecolor=night, layout="constrained")
    figure.get_layout_engine().set(w_pad=0.15, h_pad=0.15)
    axes = figure.subplots()
    image = axes.imshow(
        vorticity.T,
        cmap=LinearSegmentedColormap.from_list("vorticity", shades, 1024),
        clim=(-0.9, 0.9),
        origin="lower",
        interpolation="bicubic",
    )
    axes.set_axis_off()
    size = indices.shape[0]
    title = f"Two unstable jets in rotating shallow water: t = {elapsed:g}, {size} × {size} cells"
    axes.set_title(title, color="white", loc="left", pad=10)
    bar = figure.colorbar(image, shrink=0.6, aspect=35, pad=0.02)
    bar.set_label("relative vorticity", color="white")
    bar.ax.tick_params(colors="white")
    figure.savefig(path, dpi=130)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=256, help="cells along each axis")
    parser.add_argument("--time", type=float, default=48.0, help="how long the flow evolves")
    parser.add_argument("--output", type=Path, default="shallow_water.png", help="the picture")
    arguments = parser.parse_args()
    if arguments.size < 1 or not 0 < arguments.time < math.inf:
        parser.error("--size and --time must be positive.")
    if not arguments.output.parent.is_dir():
        parser.error(f"There is no folder {arguments.output.parent} for the picture.")
    if not importlib.util.find_spec("matplotlib"):
        parser.error("The picture needs Matplotlib. Install stencil-dsl[plot].")
    return arguments


def main():
    arguments = parse_arguments()
    indices = make_grid(arguments.size)
    state = unstable_jets(indices)
    steps = math.ceil(arguments.time / stable_step(indices))
    wait_for_compilation_completion()
    program = record_step(indices, state, arguments.time / steps)
    mass = state.h.sum()

    started = time.perf_counter()
    with tqdm(total=steps, desc="Stepping", unit="step", mininterval=0.5) as progress:
        for done in range(0, steps, 50):
            batch = min(50, steps - done)
            program.run(steps=batch)
            progress.update(batch)
    drift = (state.h.sum() - mass) / mass  # on a device, this waits for the steps
    seconds = time.perf_counter() - started

    rate = steps * arguments.size**2 / seconds / 1e6
    print(f"Speed: {steps} steps in {seconds:.2f} s, {rate:.1f} million cell updates per second")
    print(f"Relative mass drift: {drift:.1e}")
    save_picture(indices, state, arguments.time, arguments.output)
    print(f"Saved {arguments.output}")


if __name__ == "__main__":
    main()
