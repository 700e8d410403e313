"""A large-eddy simulation of convection that grows from warm ground into stably stratified air.

    python examples/convection.py [--size CELLS] [--time T] [--output FILE.nc] [--restart]
    mpiexec -n 4 python examples/convection.py

It solves the Boussinesq equations for velocity and buoyancy b on a C-grid, with centred
differences, Smagorinsky's viscosity, and three Runge-Kutta stages that each end in a projection.
Lengths are in units of the height, and times in those of the first buoyancy frequency. It needs the
extras `xarray` and `plot`.
"""

import argparse
import math
from pathlib import Path

import numpy as np
import xarray as xr

import stencil_dsl as sd
from stencil_dsl import FORWARD, PARALLEL, Dirichlet, Field, I, J, K, Neumann, computation, interval
from stencil_dsl.io import Writer
from stencil_dsl.operators import average, difference
from stencil_dsl.solvers import PoissonSolver

AXES = CENTRES = (I, J, K)
SPACES = (I - 1 / 2, J, K), (I, J - 1 / 2, K), (I, J, K - 1 / 2)
GROUND, EXCHANGE = 1.5, 0.004  # the ground's buoyancy, and the speed at which it passes to the air
PRANDTL, LONGEST_STEP, BETWEEN_RECORDS = 0.4, 0.2, 5.0
F, Z = Field[float], Field[K, float]

# rx, ry and rz are the reciprocal widths of a cell, and rg is that of the gap between two centres.


def strain(velocity, m, n, rx, ry, rz, rg):
    """∂uₘ/∂xₙ + ∂uₙ/∂xₘ, which lies on centres if m = n, and on edges otherwise."""
    r = (rx, ry, rz if m == n else rg)
    return difference(velocity[m], AXES[n]) * r[n] + difference(velocity[n], AXES[m]) * r[m]


@sd.stencil
def eddy_viscosity(u: F, v: F, w: F, out: F, c: float, rx: float, ry: float, rz: Z, rg: Z):
    with computation(PARALLEL), interval(...):
        square = sum(strain((u, v, w), m, m, rx, ry, rz, rg) ** 2 for m in range(3)) / 2
        for m, n in ((0, 1), (0, 2), (1, 2)):
            shear = strain((u, v, w), m, n, rx, ry, rz, rg)
            square += average(average(shear**2, AXES[m]), AXES[n])
        out = c**2 * sd.cbrt(rx * ry * rz) ** -2 * sd.sqrt(square)


@sd.stencil
def stiffness(u: F, v: F, w: F, eddy: F, out: F, nu: float, rx: float, ry: float, rz: Z):
    with computation(PARALLEL), interval(...):
        speeds = abs(average(u, I)) * rx + abs(average(v, J)) * ry + abs(average(w, K)) * rz
        out = speeds + 2 * (nu + eddy / PRANDTL) * (rx**2 + ry**2 + rz**2)


@sd.stencil
def surface_flux(b: F, gradient: Field[sd.IJ, float], nu: float):
    with computation(FORWARD), interval(0, 1):
        gradient = -EXCHANGE * (GROUND - b) / nu


@sd.stencil
def advance_buoyancy(
    u: F, v: F, w: F, b: F, eddy: F, start: F, out: F, dt: float, nu: float,
    rx: float, ry: float, rz: Z, rg: Z,
):  # fmt: skip
    with computation(PARALLEL), interval(...):
        outflow = 0.0
        for axis, speed, cell, gap in ((I, u, rx, rx), (J, v, ry, ry), (K, w, rz, rg)):
            mixing = (nu + average(eddy, axis) / PRANDTL) * difference(b, axis) * gap
            outflow += difference(speed * average(b, axis) - mixing, axis) * cell
        out = start - dt * outflow


def advance_velocity(
    u: F, v: F, w: F, b: F, eddy: F, start: F, out: F, dt: float, nu: float,
    rx: float, ry: float, rz: Z, rg: Z,
):  # fmt: skip
    from __externals__ import M

    with computation(PARALLEL), interval(...):
        force = average(b, K) if M == 2 else 0.0
        for n, r in enumerate((rx, ry, rg if M == 2 else rz)):
            viscosity = nu + (eddy if n == M else average(average(eddy, AXES[M]), AXES[n]))
            carried = average((u, v, w)[M], AXES[n]) * average((u, v, w)[n], AXES[M])
            flux = carried - viscosity * strain((u, v, w), M, n, rx, ry, rz, rg)
            force -= difference(flux, AXES[n]) * r
        out = start + dt * force


@sd.stencil
def divergence(u: F, v: F, w: F, out: F, rx: float, ry: float, rz: Z):
    with computation(PARALLEL), interval(...):
        out = difference(u, I) * rx + difference(v, J) * ry + difference(w, K) * rz


def project(q: F, p: F, rx: float, ry: float, rg: Z):
    from __externals__ import M

    with computation(PARALLEL), interval(...):
        q -= difference(p, AXES[M]) * (rx, ry, rg)[M]


ADVANCE, PROJECT = (
    [sd.stencil(each, externals={"M": m}) for m in range(3)] for each in (advance_velocity, project)
)


class Model:
    """`drag` is the condition of u and v on both walls, and `walls` replaces those of b."""

    def __init__(self, grid, nu=1e-4, smagorinsky=0.17, drag=None, walls=None):
        def new(space, condition):
            return Field(grid, space, boundary={"bottom": condition, "top": condition})

        self.grid, self.nu, self.smagorinsky = grid, nu, smagorinsky
        self.gradient, self.profile = Field(grid, (I, J)), Field(grid, (K,))
        walls = walls or {"bottom": Neumann(self.gradient, live=True), "top": Neumann(1)}
        conditions = drag or Neumann(0), drag or Neumann(0), Dirichlet(0)
        self.states = [
            (*map(new, SPACES, conditions), Field(grid, CENTRES, boundary=walls)) for _ in range(3)
        ]
        self.fields = dict(zip("uvwb", self.states[0], strict=True))
        self.eddy, self.p = new(CENTRES, Dirichlet(0)), new(CENTRES, Neumann(0))
        self.solver, self.time, self.end = PoissonSolver(grid), sd.Parameter(0.0), sd.Parameter(0.0)
        self.r = [1 / grid.spacing[0], 1 / grid.spacing[1]]
        for location in (K, K - 1 / 2):
            self.r.append(width := sd.widths(grid, location))
            width["covering"] = 1 / width["covering"]
        with sd.record() as self.program:
            self.done = self.step()

    def step(self):
        """Returns whether it has reached `end`, or has blown up."""
        grid, now, nu, r, p, eddy = self.grid, self.states[0], self.nu, self.r, self.p, self.eddy
        for stage, share in enumerate((1 / 3, 1 / 2, 1)):
            source, target = self.states[stage], self.states[(stage + 1) % 3]
            surface_flux(grid, CENTRES, source[3], self.gradient, nu)
            sd.update_periodic_layers(grid, source[3])
            eddy_viscosity(grid, CENTRES, *source[:3], eddy, self.smagorinsky, *r)
            if stage == 0:
                stiffness(grid, CENTRES, *now[:3], eddy, p, nu, *r[:3])
                left = self.end - self.time
                dt = np.minimum(np.minimum(1 / p.max(), LONGEST_STEP), left)
            advances = zip((*ADVANCE, advance_buoyancy), now, target, strict=True)
            for advance, start, out in advances:
                advance(grid, out.index_space, *source, eddy, start, out, share * dt, nu, *r)
            divergence(grid, CENTRES, *target[:3], p, *r[:3])
            self.solver.solve(p, p)
            for each, q in zip(PROJECT, target, strict=False):
                each(grid, q.index_space, q, p, *r[:2], r[3])
        self.time.set(self.time + dt)
        now[3].mean(axis=(I, J), out=self.profile)
        return np.logical_not(dt < left)

    def run_to(self, end, progress=False):
        self.end.value = end
        self.program.run(until=self.done, progress=progress)
        if not math.isfinite(self.fields["w"].max()):
            raise FloatingPointError("The flow has blown up. Set debug_stencil_calls to see where.")


def make_grid(size, comm=None):
    levels, across = np.linspace(0, 1, size // 2 + 1), sd.Periodic(size, halo=1, extent=(0, 3))
    column = sd.Bounded(size // 2, ghosts=1, faces=levels * (1 + levels) / 2)
    return sd.Indices.regular(across, across, column, comm=comm)


def disturbed(x, y, z):
    """Stratified, with noise near the ground that is the same on any ranks."""
    return z + 0.01 * np.exp(-20 * z) * np.sin(997 * x * y + 613 * x**2 + 389 * y**2)


def save_picture(path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 4), layout="constrained")
    plan, section, profile = figure.subplots(1, 3, width_ratios=(2, 3, 1.2))
    with xr.open_dataset(path) as saved:
        last = saved.isel(time=-1)
        last.w.sel(z_face=0.1, method="nearest").plot(ax=plan, x="x", robust=True)
        last.w.isel(y=0).plot(ax=section, x="x", robust=True)
        saved.profile.plot.line(ax=profile, y="z", add_legend=False)
    figure.savefig(path.with_suffix(".png"), dpi=120)


def world():
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):  # the latter if mpi4py finds no MPI library
        return None
    return MPI.COMM_WORLD


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=96, help="cells along x and y")
    parser.add_argument("--time", type=float, default=20.0, help="when the run ends")
    parser.add_argument("--output", type=Path, default="convection.nc", help="the NetCDF file")
    parser.add_argument("--restart", action="store_true", help="go on from its last record")
    options = parser.parse_args()
    if options.size < 4 or not 0 < options.time < math.inf:
        parser.error("--size must be at least 4, and --time positive.")
    if options.output.exists() != options.restart:
        state = "does not exist" if options.restart else "exists: pass --restart, or remove it"
        parser.error(f"{options.output} {state}.")
    model = Model(make_grid(options.size, world()))
    fields = model.fields | {"profile": model.profile}
    with Writer(options.output, fields, append=options.restart) as writer:
        if options.restart:
            with xr.open_dataset(options.output) as saved:
                for name, field in model.fields.items():
                    field.set(saved[name].isel(time=-1))
                model.time.value = float(saved.time[-1])
        else:
            model.fields["b"].set(disturbed)
        while (now := model.time.value + 1e-9) < options.time:
            model.run_to(min((now // BETWEEN_RECORDS + 1) * BETWEEN_RECORDS, options.time), True)
            writer.write(model.time.value)
    if model.grid.rank == 0:
        save_picture(options.output)
        print(f"Saved {options.output} and {options.output.with_suffix('.png')}")


if __name__ == "__main__":
    main()
