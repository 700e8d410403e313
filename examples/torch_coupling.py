"""A PyTorch network and a stencil take turns to update the same tensor, with no copy.

    python examples/torch_coupling.py

The stencil diffuses heat. The network supplies the reaction u - u³, which it first learns from
samples, as a learned parameterisation would. Together they solve the Allen-Cahn equation, and the
result is checked against a run in which a stencil computes the reaction exactly.
"""

import numpy as np
import torch

from stencil_dsl import (
    IJK,
    PARALLEL,
    Field,
    Indices,
    Periodic,
    computation,
    interval,
    stencil,
    update_periodic_layers,
)

DT = 0.1


@stencil
def laplacian(u: Field[np.float32], out: Field[np.float32]):
    with computation(PARALLEL), interval(...):
        out = u[1, 0, 0] + u[-1, 0, 0] + u[0, 1, 0] + u[0, -1, 0] - 4 * u


@stencil
def add(u: Field[np.float32], rate: Field[np.float32], dt: np.float32):
    with computation(PARALLEL), interval(...):
        u = u + dt * rate


@stencil
def react(u: Field[np.float32], dt: np.float32):
    with computation(PARALLEL), interval(...):
        u = u + dt * (u - u**3)


def learn_reaction():
    network = torch.nn.Sequential(torch.nn.Linear(1, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
    samples = torch.linspace(-1.2, 1.2, 101)[:, None]
    optimiser = torch.optim.LBFGS(network.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        error = (network(samples) - (samples - samples**3)).square().sum()
        error.backward()
        return error

    optimiser.step(loss)
    return network


def run(size=64, steps=100):
    """The coupled and the exact solution."""
    torch.manual_seed(0)
    network = learn_reaction()
    indices = Indices.regular(Periodic(size, halo=1), Periodic(size, halo=1))
    tensor = torch.zeros(indices.index_spaces[IJK].shape)
    rate = torch.zeros_like(tensor)  # a bare tensor will do, where a field is expected
    u, exact = Field(indices, IJK, tensor), Field(indices, IJK, dtype=np.float32)
    for field in (u, exact):
        field.set(lambda x, y, z: np.sin(6 * np.pi * x / size) * np.cos(2 * np.pi * y / size) + 0.3)

    for _ in range(steps):
        for field in (u, exact):
            laplacian(indices, IJK, field, rate)
            add(indices, IJK, field, rate, DT)
        react(indices, IJK, exact, DT)
        with torch.no_grad():  # a stencil cannot pass gradients on
            inside = tensor[1:-1, 1:-1]
            inside += DT * network(inside)
        update_periodic_layers(indices, u)
    return tensor[1:-1, 1:-1].numpy(), exact.gather()


if __name__ == "__main__":
    coupled, exact = run()
    print(f"The coupled run lies between {coupled.min():.3f} and {coupled.max():.3f}.")
    print(f"It differs from the exact reaction's by {abs(coupled - exact).mean():.1e} on average.")
