"""A step of diffusion whose walls are live, beside the same with fixed walls."""

import functools

import numpy as np

from stencil_dsl import (
    IJK,
    PARALLEL,
    Bounded,
    Dirichlet,
    Field,
    I,
    Indices,
    J,
    Neumann,
    Parameter,
    Periodic,
    computation,
    interval,
    record,
    stencil,
)
from suite.timing import race


def diffuse(q: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        sides = q[-1, 0, 0] + q[1, 0, 0] + q[0, -1, 0] + q[0, 1, 0] + q[0, 0, -1] + q[0, 0, 1]
        out = 0.4 * q + 0.1 * sides


def measure(shape: tuple[int, int, int], steps: int, seconds: float) -> dict[str, float]:
    """The live walls' speed over that of the fixed ones. Both use the same memory."""
    grid = Indices.regular(*(Periodic(n, halo=1) for n in shape[:2]), Bounded(shape[2], ghosts=1))
    built, flux, arrays = stencil(diffuse), Field(grid, (I, J)), [Field(grid, IJK) for _ in "ab"]
    flux.set(np.random.default_rng(0).random(flux.shape))

    def step(a: Field, b: Field) -> None:
        built(grid, IJK, a, b)
        built(grid, IJK, b, a)

    programs, plain, results = {}, {}, set()
    for live, top in ((False, 1.0), (True, Parameter(1.0))):
        walls = {"bottom": Neumann(flux, live=live), "top": Dirichlet(top)}
        a, b = (Field(grid, IJK, each.data, boundary=walls) for each in arrays)
        with record() as program:
            step(a, b)
        a.set(0.0)
        program.run(steps)
        results.add(a.data.tobytes())
        programs[live] = functools.partial(program.run, steps)
        plain[live] = functools.partial(step, a, b)
    assert len(results) == 1
    races = {"program": race(programs, seconds), "plain calls": race(plain, seconds)}
    return {name: times[False] / times[True] for name, times in races.items()}
