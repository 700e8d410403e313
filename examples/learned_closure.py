"""A PyTorch network learns what a coarse grid leaves out, by gradients through the model.

    python examples/learned_closure.py [--epochs N] [--output FILE.png]

The model is Burgers' equation, ∂u/∂t + ∂(u²/2)/∂x = ∂(ν ∂u/∂x)/∂x. Its shocks are too thin for the
coarse grid, which rings around them. A small network gives the viscosity on each face from the
four nearest cells. It never sees a right viscosity: it is trained only to keep a whole coarse run
close to a fine one. Each row along J is another initial state.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from tqdm import trange

from stencil_dsl import (
    IJK,
    PARALLEL,
    Bounded,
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
)
from stencil_dsl.autodiff import Differentiable
from stencil_dsl.operators import average, difference

CELLS, FINER, ROWS = 48, 8, 16
VISCOSITY, SPAN, SPANS = 0.008, 0.05, 30
"""The network is asked anew after each span of time."""

F = Field[float]


@stencil
def advance(u: F, viscosity: F, start: F, out: F, dt: float, dx: float):
    with computation(PARALLEL), interval(...):
        flux = (average(u**2, I) + 2 * average(u, I) ** 2) / 6 - viscosity * difference(u, I) / dx
        out = start - dt * difference(flux, I) / dx


def make_model(cells, steps):
    """A function from u and the viscosity to u after one span."""
    grid = Indices.regular(Periodic(cells, extent=(0, 2 * np.pi)), Bounded(ROWS))
    u, half, viscosity = Field(grid, IJK), Field(grid, IJK), Field(grid, (I - 1 / 2, J, K))
    with record() as program:
        advance(grid, IJK, u, viscosity, u, half, SPAN / steps / 2, grid.spacing[0])
        advance(grid, IJK, half, viscosity, u, u, SPAN / steps, grid.spacing[0])
    return Differentiable(program, [u, viscosity], [u], steps=steps)


def run(model, u, closure):
    """u at the start and after each span."""
    history = [u]
    for _ in range(SPANS):
        history += model(history[-1], VISCOSITY + closure(history[-1]))
    return torch.stack(history)


def fine_run(seed):
    """From random waves, averaged onto the coarse grid."""
    rng, cells = np.random.default_rng(seed), CELLS * FINER
    x = 2 * np.pi * (np.arange(cells).reshape(-1, 1, 1) + 0.5) / cells
    waves = (np.sin(n * x + 7 * rng.random((ROWS, 1))) * rng.random((ROWS, 1)) for n in (1, 2, 3))
    history = run(make_model(cells, 32), torch.tensor(0.7 * sum(waves)), torch.zeros_like)
    return history.unflatten(1, (CELLS, FINER)).mean(2)


class Closure(torch.nn.Sequential):
    def __init__(self):
        layers = torch.nn.Linear(3, 24), torch.nn.Tanh(), torch.nn.Linear(24, 1)
        super().__init__(*layers, torch.nn.Softplus())
        self.double()

    def forward(self, u):
        """Face i lies between the cells i - 1 and i. It sees the rises across three faces."""
        rise = u - u.roll(1, 0)
        return 0.02 * super().forward(3 * torch.cat([rise.roll(n, 0) for n in (1, 0, -1)], -1))


def train(model, truth, epochs):
    torch.manual_seed(0)
    closure, errors = Closure(), []
    optimiser = torch.optim.Adam(closure.parameters(), lr=0.03)
    for _ in trange(epochs, desc="Training", mininterval=0.5):
        optimiser.zero_grad()
        error = error_of(run(model, truth[0], closure), truth)
        error.backward()
        optimiser.step()
        errors.append(error.item())
    return closure, errors


def error_of(history, truth):
    return (history - truth).square().mean().sqrt()


@torch.no_grad()
def compare(model, truth, closure):
    """Runs by their names. The constant viscosity is the best one for this very truth."""
    constants = (run(model, truth[0], lambda u, c=c: 0 * u + c) for c in np.arange(1, 13) / 200)
    return {
        "no closure": run(model, truth[0], torch.zeros_like),
        "best constant viscosity": min(constants, key=lambda each: error_of(each, truth)),
        "learned closure": run(model, truth[0], closure),
    }


def save_picture(truth, runs, errors, path):
    figure = Figure(figsize=(11, 4), layout="constrained")
    profile, curve = figure.subplots(1, 2, width_ratios=(2, 1))
    x = 2 * np.pi * (np.arange(CELLS) + 0.5) / CELLS
    for (name, history), colour in zip(runs.items(), ("0.75", "C1", "C0"), strict=True):
        profile.plot(x, history[-1, :, 0, 0], color=colour, label=name)
    profile.plot(x, truth[-1, :, 0, 0], "k.", label="fine run")
    profile.set(title="A state that the network has not seen, at the end", xlabel="x", ylabel="u")
    profile.legend(frameon=False)
    curve.semilogy(errors)
    curve.set(title="Error in training", xlabel="epoch")
    figure.savefig(path, dpi=130)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=200, help="of training")
    parser.add_argument("--output", type=Path, default="learned_closure.png", help="the picture")
    arguments = parser.parse_args()
    if arguments.epochs < 1:
        parser.error("--epochs must be positive.")
    if not arguments.output.parent.is_dir():
        parser.error(f"There is no folder {arguments.output.parent} for the picture.")
    model, unseen = make_model(CELLS, 4), fine_run(seed=1)
    closure, errors = train(model, fine_run(seed=0), arguments.epochs)
    runs = compare(model, unseen, closure)
    for name, history in runs.items():
        print(f"Error on new states, {name}: {error_of(history, unseen):.4f}")
    save_picture(unseen, runs, errors, arguments.output)
    print(f"Saved {arguments.output}")


if __name__ == "__main__":
    main()
