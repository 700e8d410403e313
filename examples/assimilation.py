"""4D-Var: find the shallow-water model's initial state from a few later observations.

    python examples/assimilation.py [--size CELLS] [--iterations N] [--output FILE.png]

The truth is a street of vortices, and the first guess is its mean along x, which has none. Stations
on 3% of the cells report h, u and v, with noise, at eight later times. L-BFGS looks for the smooth
correction to the guess whose forecast fits them best. Its gradient comes from the recorded step of
shallow_water.py, to which nothing is added.
"""

import argparse
from pathlib import Path

import numpy as np
import scipy.ndimage
import scipy.optimize
import shallow_water
from matplotlib.figure import Figure
from tqdm import tqdm

from stencil_dsl.autodiff import Differentiable

SPIN_UP, BETWEEN_REPORTS, REPORTS = 36.0, 1.5, 8
COVERAGE, NOISE = 0.03, 0.005
SPREAD = np.reshape([0.1, 1.0, 1.0], (3, 1, 1, 1))
"""Of the first guess's errors in h, u and v, before they are smoothed over this length:"""
SMOOTHING = 0.7


class Experiment:
    """A state is one array of h, u and v."""

    def __init__(self, size):
        grid = shallow_water.make_grid(size)
        state, dt = shallow_water.unstable_jets(grid), shallow_water.stable_step(grid)
        program = shallow_water.record_step(grid, state, dt)
        program.run(round(SPIN_UP / dt))
        self.forecast = Differentiable(program, state, state, steps=round(BETWEEN_REPORTS / dt))
        self.dx = grid.spacing[0]
        self.truth = np.array([field.gather() for field in state])
        self.guess = np.broadcast_to(self.truth.mean(axis=1, keepdims=True), self.truth.shape)
        rng, now = np.random.default_rng(0), self.truth
        self.stations = rng.random(state.h.shape) < COVERAGE
        self.reports = []
        for _ in range(REPORTS):
            now = np.array(self.forecast(*now))
            self.reports.append(now + rng.normal(0, NOISE, now.shape))

    def smoothed(self, values):
        """It is linear and symmetric, and so is its own adjoint."""
        cells = SMOOTHING / self.dx
        own = values.reshape(self.truth.shape)
        return SPREAD * cells * scipy.ndimage.gaussian_filter(own, cells, mode="wrap", axes=(1, 2))

    def start_for(self, control):
        return self.guess + self.smoothed(control)

    def cost_and_gradient(self, control):
        now, cost, history = self.start_for(control), control @ control / 2, []
        for report in self.reports:
            now, pullback = self.forecast.vjp(*now)
            misfit = self.stations * (now - report) / NOISE
            cost += np.sum(misfit**2) / 2
            history.append((pullback, misfit / NOISE))
        gradient = 0
        for pullback, forcing in reversed(history):
            gradient = pullback(*(gradient + forcing))
        return cost, control + self.smoothed(np.array(gradient)).ravel()

    def assimilate(self, iterations):
        """The initial state that it finds, and the cost after each iteration."""
        costs = []
        with tqdm(total=iterations, desc="Minimising", mininterval=0.5) as progress:

            def note(intermediate_result):
                costs.append(intermediate_result.fun)
                progress.update()

            result = scipy.optimize.minimize(
                self.cost_and_gradient,
                np.zeros(self.truth.size),
                method="L-BFGS-B",
                jac=True,
                callback=note,
                options={"maxiter": iterations},
            )
        return self.start_for(result.x), costs

    def wind_error(self, state):
        return np.sqrt(np.mean((state - self.truth)[1:] ** 2))


def save_picture(experiment, found, costs, path):
    figure = Figure(figsize=(13, 3.7), layout="constrained")
    *maps, curve = figure.subplots(1, 4)
    states = {"Truth": experiment.truth, "First guess, and the stations": experiment.guess}
    for axes, (title, state) in zip(maps, (states | {"4D-Var": found}).items(), strict=True):
        u, v = state[1:, ..., 0]
        vorticity = (v - np.roll(v, 1, 0) - u + np.roll(u, 1, 1)) / experiment.dx
        image = axes.imshow(
            vorticity.T, cmap="RdBu_r", clim=(-0.8, 0.8), origin="lower", interpolation="bicubic"
        )
        axes.set(title=title, xticks=[], yticks=[])
    maps[1].plot(
        *np.nonzero(experiment.stations[..., 0]), "k.", markersize=3, scalex=False, scaley=False
    )
    figure.colorbar(image, ax=maps, label="initial vorticity", shrink=0.8, pad=0.01)
    curve.semilogy(costs)
    curve.set(title="Cost", xlabel="iteration")
    figure.savefig(path, dpi=130)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=64, help="cells along each axis")
    parser.add_argument("--iterations", type=int, default=200, help="of L-BFGS")
    parser.add_argument("--output", type=Path, default="assimilation.png", help="the picture")
    arguments = parser.parse_args()
    if arguments.size < 16 or arguments.iterations < 1:
        parser.error("--size must be at least 16, and --iterations at least 1.")
    if not arguments.output.parent.is_dir():
        parser.error(f"There is no folder {arguments.output.parent} for the picture.")
    experiment = Experiment(arguments.size)
    found, costs = experiment.assimilate(arguments.iterations)
    before, after = map(experiment.wind_error, (experiment.guess, found))
    print(f"The error of the initial wind has fallen from {before:.3f} to {after:.3f}.")
    save_picture(experiment, found, costs, arguments.output)
    print(f"Saved {arguments.output}")


if __name__ == "__main__":
    main()
