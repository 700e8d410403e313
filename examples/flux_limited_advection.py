"""One advection scheme, built by a factory for several flux limiters.

    python examples/flux_limited_advection.py

A square pulse and a smooth hump go once around a periodic line. The limiters are a lambda, a plain
function, a partial, a callable object, text, and a formula from SymPy. Each is inlined into a
stencil of its own, and they are all built at the same time.
"""

import argparse
import functools
import math
from dataclasses import dataclass

import numpy as np
import sympy

from stencil_dsl import (
    PARALLEL,
    Field,
    I,
    Indices,
    J,
    K,
    Periodic,
    computation,
    function_from_source,
    interval,
    stencil,
    wait_for_compilation_completion,
)

CENTRES = (I, J, K)


def van_leer(r):
    return (r + abs(r)) / (1.0 + abs(r))


def sweby(r, beta):
    """From minmod, at beta = 1, to superbee, at beta = 2."""
    return max(0.0, min(beta * r, 1.0), min(r, beta))


@dataclass
class Clipped:
    """Any slope, cut to the range in which the scheme makes no new extremes."""

    slope: object

    def __call__(self, r):
        return max(0.0, min(2.0 * r, self.slope(r), 2.0))


def van_albada():
    """The mean of the two slopes, each weighted by the square of the other, relative to one."""
    upwind, local, r = sympy.symbols("upwind local r", real=True)
    mean = (upwind * local**2 + local * upwind**2) / (upwind**2 + local**2)
    formula = sympy.factor(mean.subs(upwind, r * local) / local)
    return sympy.lambdify(r, sympy.Piecewise((formula, r > 0), (0, True)))


LIMITERS = {
    "upwind": lambda r: 0.0,
    "Lax-Wendroff": lambda r: 1.0,
    "minmod": functools.partial(sweby, beta=1.0),
    "superbee": functools.partial(sweby, beta=2.0),
    "van Leer": van_leer,
    "monotonized central": Clipped(lambda r: (1.0 + r) / 2.0),
    "Koren": Clipped(function_from_source("lambda r: (2.0 + r) / 3.0")),
    "van Albada (SymPy)": van_albada(),
}


def make_advection(limiter):
    """A step of the flux-limited Lax-Wendroff scheme, for a Courant number from -1 to 1."""

    def on_face(behind, upwind, downwind, courant):
        jump = downwind - upwind
        # Where the jump is negligible the ratio would overflow, and the correction is nothing.
        ratio = (upwind - behind) / jump if abs(jump) > 1e-15 else 0.0
        return upwind + 0.5 * (1.0 - abs(courant)) * limiter(ratio) * jump

    @stencil
    def advect(q: Field[float], new: Field[float], courant: float):
        with computation(PARALLEL), interval(...):
            if courant >= 0.0:
                lower = on_face(q[-2, 0, 0], q[-1, 0, 0], q, courant)
            else:
                lower = on_face(q[1, 0, 0], q, q[-1, 0, 0], courant)
            new = q - courant * (lower[1, 0, 0] - lower)

    return advect


def pulse_and_hump(x, y, z):
    return 1.0 * (abs(x - 0.25) < 0.1) + np.exp(-(((x - 0.7) / 0.07) ** 2))


def go_around(advect, size, courant=0.6):
    """The profile before and after one revolution, at about this Courant number."""
    grid = Indices.regular(Periodic(size, extent=(0, 1)))
    q, new = Field(grid, CENTRES), Field(grid, CENTRES)
    q.set(pulse_and_hump)
    before = q.gather().ravel()
    steps = math.ceil(size / abs(courant))
    for _ in range(steps):
        advect(grid, CENTRES, q, new, math.copysign(size / steps, courant))
        q, new = new, q
    return before, q.gather().ravel()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=200, help="cells along the line")
    size = parser.parse_args().size
    if size < 1:
        parser.error("--size must be positive.")
    schemes = {name: make_advection(limiter) for name, limiter in LIMITERS.items()}
    wait_for_compilation_completion()
    print(f"{'limiter':<22}{'mean error':>12}{'least':>10}{'greatest':>10}{'mass drift':>12}")
    for name, advect in schemes.items():
        before, after = go_around(advect, size)
        error, drift = abs(after - before).mean(), (after - before).mean()
        print(f"{name:<22}{error:>12.4f}{after.min():>10.4f}{after.max():>10.4f}{drift:>12.1e}")


if __name__ == "__main__":
    main()
