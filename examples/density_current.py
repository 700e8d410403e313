"""A cold bubble falls, hits the ground, and spreads as a density current.

    python examples/density_current.py --resolution 50 --output current.nc
    mpiexec -n 4 python examples/density_current.py

This is the benchmark of Straka et al. (1993, Int. J. Numer. Methods Fluids 17, 1–22). The
compressible equations are solved on a C-grid for the wind (u, w) and for the departures of the
potential temperature (theta) and the Exner pressure (exner) from a neutral atmosphere at rest.
Advection is fifth-order upwind, and a three-stage Runge–Kutta step resolves the sound waves.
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
    Bounded,
    Dirichlet,
    Field,
    Flat,
    I,
    Indices,
    J,
    K,
    Neumann,
    build_config,
    computation,
    interval,
    record,
    stencil,
    wait_for_compilation_completion,
)

WIDTH, HEIGHT, DURATION = 25_600.0, 6_400.0, 900  # m, m, s
THETA_0, VISCOSITY, GRAVITY = 300.0, 75.0, 9.81  # K, m²/s, m/s²
CP, CV = 1004.0, 717.0  # J/(kg K)
LAPSE = GRAVITY / (CP * THETA_0)  # how fast the resting Exner pressure falls, per metre
PUBLISHED_FRONT, PUBLISHED_MINIMUM = 15_537.0, -9.77  # m and K, at 25 m resolution

CENTRES, X_FACES, Z_FACES = (I, J, K), (I - 1 / 2, J, K), (I, J, K - 1 / 2)


def upwind(speed, m3, m2, m1, here, p1, p2, p3):
    """`speed` times the slope per cell, from the values at seven points in a row."""
    centred = 45.0 * (p1 - m1) - 9.0 * (p2 - m2) + (p3 - m3)
    damping = 20.0 * here - 15.0 * (p1 + m1) + 6.0 * (p2 + m2) - (p3 + m3)
    return (speed * centred + abs(speed) * damping) * (1.0 / 60.0)


def advection(q, u, w):
    along = upwind(u, q[-3, 0, 0], q[-2, 0, 0], q[-1, 0, 0], q, q[1, 0, 0], q[2, 0, 0], q[3, 0, 0])
    up = upwind(w, q[0, 0, -3], q[0, 0, -2], q[0, 0, -1], q, q[0, 0, 1], q[0, 0, 2], q[0, 0, 3])
    return along + up


def diffusion(q, per_cell):
    return VISCOSITY * per_cell * (q[-1, 0, 0] + q[1, 0, 0] + q[0, 0, -1] + q[0, 0, 1] - 4.0 * q)


def mean_of_four(q):
    """One wind component, at the points of the other."""
    return 0.25 * (q + q[1, 0, 0] + q[0, 0, 1] + q[1, 0, 1])


# Each stage is `new = old + dt * tendency`. `per_cell` is 1 / the cell's size.


def advance_u(
    u: Field[float],
    w: Field[float],
    theta: Field[float],
    exner: Field[float],
    old: Field[float],
    new: Field[float],
    dt: float,
    per_cell: float,
):
    with computation(PARALLEL), interval(...):
        push = CP * (THETA_0 + 0.5 * (theta + theta[1, 0, 0])) * (exner[1, 0, 0] - exner)
        carried = advection(u, u, mean_of_four(w))
        new = old + dt * per_cell * (diffusion(u, per_cell) - carried - push)


def advance_w(
    u: Field[float],
    w: Field[float],
    theta: Field[float],
    exner: Field[float],
    old: Field[float],
    new: Field[float],
    dt: float,
    per_cell: float,
):
    with computation(PARALLEL), interval(...):
        warmth = 0.5 * (theta + theta[0, 0, 1])
        push = CP * (THETA_0 + warmth) * (exner[0, 0, 1] - exner)
        carried = advection(w, mean_of_four(u), w)
        buoyancy = GRAVITY / THETA_0 * warmth
        new = old + dt * (per_cell * (diffusion(w, per_cell) - carried - push) + buoyancy)


def advance_air(
    u: Field[float],
    w: Field[float],
    theta: Field[float],
    exner: Field[float],
    resting_exner: Field[K, float],
    old_theta: Field[float],
    old_exner: Field[float],
    new_theta: Field[float],
    new_exner: Field[float],
    dt: float,
    per_cell: float,
):
    with computation(PARALLEL), interval(...):
        u_mean = 0.5 * (u + u[1, 0, 0])
        w_mean = 0.5 * (w + w[0, 0, 1])
        heating = diffusion(theta, per_cell)
        new_theta = old_theta + dt * per_cell * (heating - advection(theta, u_mean, w_mean))
        squeeze = heating / (THETA_0 + theta) - (u[1, 0, 0] - u + w[0, 0, 1] - w)
        rise = (CP - CV) / CV * (resting_exner + exner) * squeeze - advection(exner, u_mean, w_mean)
        new_exner = old_exner + dt * (per_cell * rise + LAPSE * w_mean)


class State(NamedTuple):
    u: Field
    w: Field
    theta: Field
    exner: Field


def state_at_rest(grid):
    """Free slip: nothing crosses a wall, and all else is mirrored in it."""
    mirror = dict.fromkeys(("west", "east", "bottom", "top"), Neumann(0))
    return State(
        Field(grid, X_FACES, boundary=mirror | {"west": Dirichlet(0), "east": Dirichlet(0)}),
        Field(grid, Z_FACES, boundary=mirror | {"bottom": Dirichlet(0), "top": Dirichlet(0)}),
        Field(grid, CENTRES, boundary=mirror, name="theta_prime"),
        Field(grid, CENTRES, boundary=mirror),
    )


def cold_bubble(x, y, z):
    distance = np.sqrt((x / 4000) ** 2 + ((z - 3000) / 2000) ** 2)
    cooling = -15 * (1 + np.cos(np.pi * np.minimum(distance, 1))) / 2
    return cooling / (1 - LAPSE * z)  # from temperature to potential temperature


def record_step(grid, state, dt):
    """One Runge–Kutta step of `state`, as a program."""
    step_u, step_w, step_air = map(stencil, (advance_u, advance_w, advance_air))
    first, second = state_at_rest(grid), state_at_rest(grid)
    resting_exner = Field(grid, (K,))
    resting_exner.set(lambda z: 1 - LAPSE * z)
    per_cell = 1 / grid.spacing[0]
    wait_for_compilation_completion()
    with record() as step:
        for now, new, part in ((state, first, 1 / 3), (first, second, 1 / 2), (second, state, 1)):
            sizes = part * dt, per_cell
            step_u(grid, X_FACES, *now, state.u, new.u, *sizes)
            step_w(grid, Z_FACES, *now, state.w, new.w, *sizes)
            air = state.theta, state.exner, new.theta, new.exner
            step_air(grid, CENTRES, *now, resting_exner, *air, *sizes)
    return step


def simulate(resolution, comm=None, seconds=DURATION, show_progress=False):
    """The final state."""
    grid = Indices.regular(
        Bounded(round(WIDTH / resolution), ghosts=3, extent=(0, WIDTH)),
        Flat(),
        Bounded(round(HEIGHT / resolution), ghosts=3, extent=(0, HEIGHT)),
        comm=comm,
    )
    state = state_at_rest(grid)
    state.theta.set(cold_bubble)
    # Sound and wind together, under 400 m/s, may cross 0.6 cells a step.
    steps_per_second = math.ceil(400 / (0.6 * resolution))
    step = record_step(grid, state, 1 / steps_per_second)
    for _ in tqdm(range(seconds), "Model time", unit="s", disable=not show_progress):
        step.run(steps=steps_per_second)
    return state


def labelled(theta):
    """The field θ′ as a DataArray over x and z."""
    theta = theta.to_xarray().squeeze("y", drop=True)
    theta.attrs.update(units="K", long_name="potential temperature perturbation")
    theta.x.attrs["units"] = theta.z.attrs["units"] = "m"
    return theta


def front_of(theta):
    """Where θ′ last crosses −1 K at the ground."""
    ground, x = theta.isel(z=0).values, theta.x.values
    last = np.flatnonzero(ground <= -1)[-1]
    return np.interp(-1, ground[last : last + 2], x[last : last + 2])


def draw(theta, resolution, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 3.4), layout="constrained")
    axes = figure.subplots()
    data, levels = (theta.x / 1000, theta.z / 1000, theta.T), np.arange(-10.5, 0)
    shades = axes.contourf(*data, levels, cmap="Blues_r")
    axes.contour(*data, levels, colors="black", linewidths=0.4, linestyles="solid")
    axes.set(xlim=(0, 19.2), ylim=(0, 4.8), xlabel="x (km)", ylabel="z (km)", aspect="equal")
    axes.set_title(f"Density current after {DURATION:g} s, at {resolution:g} m")
    figure.colorbar(shades, label="θ′ (K)", shrink=0.85, pad=0.01)
    figure.savefig(path, dpi=150)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--resolution", type=float, default=100.0, metavar="METRES", help="default: 100")
    add(
        "--output",
        type=Path,
        default=Path("density_current.nc"),
        metavar="FILE.nc",
        help="the picture goes beside it, as FILE.png (default: density_current.nc)",
    )
    add("--backend", help="default: native:cpu")
    options = parser.parse_args()
    if not (1 <= options.resolution <= 800 and (HEIGHT / options.resolution).is_integer()):
        parser.error(
            f"--resolution must divide {HEIGHT:g} m and be from 1 to 800, as 50 and 100 do"
        )
    if options.output.suffix == ".png" or options.output.is_dir():
        parser.error(f"--output must name a NetCDF file, not {options.output}")
    if not options.output.parent.is_dir():
        parser.error(f"--output is in {options.output.parent}, which is not a folder")
    if not all(map(importlib.util.find_spec, ("xarray", "netCDF4", "matplotlib"))):
        parser.error('the file and the picture need extras: pip install ".[xarray,plot]"')
    try:
        build_config.backend = options.backend or build_config.backend
    except ValueError as error:
        parser.error(str(error))
    return options


def world():
    """All ranks, or `None` where MPI is not installed."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):  # the latter if mpi4py finds no MPI library
        return None
    return MPI.COMM_WORLD


def main():
    options, comm = parse_arguments(), world()
    leader = comm is None or comm.rank == 0
    start = time.perf_counter()
    theta = labelled(simulate(options.resolution, comm, show_progress=leader).theta)
    if not leader:
        return
    print(f"Simulated {DURATION:g} s in {time.perf_counter() - start:.1f} s.")
    for name, found, published, unit in (
        ("Front", front_of(theta), PUBLISHED_FRONT, "m"),
        ("Minimum of θ′", theta.min().item(), PUBLISHED_MINIMUM, "K"),
    ):
        error = found / published - 1
        print(f"{name}: {found:.5g} {unit} (published: {published:g} {unit}, {error:+.1%})")
    picture = options.output.with_suffix(".png")
    theta.to_netcdf(options.output)
    draw(theta, options.resolution, picture)
    print(f"Saved {options.output} and {picture}.")


if __name__ == "__main__":
    main()
