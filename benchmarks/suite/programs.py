"""Five time steps in the style of real models: many small calls on large fields."""

import runpy
import types
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stencil_dsl import (
    BACKWARD,
    FORWARD,
    IJK,
    PARALLEL,
    Bounded,
    Dirichlet,
    Field,
    I,
    Indices,
    J,
    K,
    Neumann,
    Periodic,
    computation,
    interval,
    sqrt,
    stencil,
)

EXAMPLE = Path(__file__).parents[2] / "examples" / "shallow_water.py"
F, F32 = Field[float], Field[np.float32]
X, Y, Z = (I - 1 / 2, J, K), (I, J - 1 / 2, K), (I, J, K - 1 / 2)
SOUND_WEIGHTS = np.float32([-7.5, 4 / 3, -1 / 12])


class Model(NamedTuple):
    step: Callable[[], None]
    """Makes the plain calls, so it can be recorded."""
    state: Sequence[Field]
    """What the next step reads."""

    @property
    def cells(self) -> int:
        return int(np.prod(self.state[0].indices.shape))


def noise(grid: Indices, space: tuple, seed: int, mean: float = 0.0, **options: object) -> Field:
    field = Field(grid, space, **options)
    field.set(mean + 0.1 * np.random.default_rng(seed).random(field["definition"].shape))
    return field


def heat(shape: tuple[int, ...] = (256, 256, 256)) -> Model:
    """Two Jacobi sweeps of seven points, triply periodic."""

    @stencil
    def diffuse(a: F, out: F):
        with computation(PARALLEL), interval(...):
            around = a[-1, 0, 0] + a[1, 0, 0] + a[0, -1, 0] + a[0, 1, 0] + a[0, 0, -1] + a[0, 0, 1]
            out = 0.4 * a + 0.1 * around

    grid = Indices.regular(*(Periodic(n, halo=1) for n in shape))
    a, b = noise(grid, IJK, 0, 1.0), Field(grid, IJK)

    def step() -> None:
        diffuse(grid, IJK, a, b)
        diffuse(grid, IJK, b, a)

    return Model(step, [a])


def sound(shape: tuple[int, ...] = (320, 320, 256)) -> Model:
    """Two leapfrog steps of the wave equation, fourth order in space, float32, between walls."""

    @stencil
    def leap(
        now: F32, other: F32, speed: F32, centre: np.float32, near: np.float32, far: np.float32
    ):
        with computation(PARALLEL), interval(...):
            one = (
                now[-1, 0, 0]
                + now[1, 0, 0]
                + now[0, -1, 0]
                + now[0, 1, 0]
                + now[0, 0, -1]
                + now[0, 0, 1]
            )
            two = (
                now[-2, 0, 0]
                + now[2, 0, 0]
                + now[0, -2, 0]
                + now[0, 2, 0]
                + now[0, 0, -2]
                + now[0, 0, 2]
            )
            other = now + now - other + speed * (centre * now + near * one + far * two)

    grid = Indices.regular(*(Bounded(n, ghosts=2) for n in shape))
    walls = dict.fromkeys(("west", "east", "south", "north", "bottom", "top"), Dirichlet(0))
    a, b = (noise(grid, IJK, 0, dtype=np.float32, boundary=walls) for _ in range(2))
    speed = noise(grid, IJK, 1, 0.05, dtype=np.float32)

    def step() -> None:
        leap(grid, IJK, a, b, speed, *SOUND_WEIGHTS)
        leap(grid, IJK, b, a, speed, *SOUND_WEIGHTS)

    return Model(step, [a, b, speed])


def maxwell(shape: tuple[int, ...] = (2048, 4096)) -> Model:
    """Yee's scheme in two dimensions, in place, doubly periodic."""

    @stencil
    def push_x(h: F, e: F):
        with computation(PARALLEL), interval(...):
            e += 0.5 * (h[0, 1, 0] - h)

    @stencil
    def push_y(h: F, e: F):
        with computation(PARALLEL), interval(...):
            e -= 0.5 * (h[1, 0, 0] - h)

    @stencil
    def curl(ex: F, ey: F, h: F):
        with computation(PARALLEL), interval(...):
            h += 0.5 * (ex[0, 1, 0] - ex - ey[1, 0, 0] + ey)

    grid = Indices.regular(*(Periodic(n, halo=1) for n in shape))
    h, ex, ey = noise(grid, IJK, 0), Field(grid, Y), Field(grid, X)

    def step() -> None:
        push_x(grid, Y, h, ex)
        push_y(grid, X, h, ey)
        curl(grid, IJK, ex, ey, h)

    return Model(step, [h, ex, ey])


def tracers(shape: tuple[int, ...] = (256, 256, 80)) -> Model:
    """Two tracers in a channel: fluxes, a tendency, an update and implicit mixing, in 14 calls."""

    @stencil
    def density(t: F, s: F, rho: F):
        with computation(PARALLEL), interval(...):
            rho = 1.0 - 0.2 * t - 0.01 * t * t + 0.7 * s

    @stencil
    def mixing(rho: F, kappa: F):
        with computation(PARALLEL), interval(...):
            rise = rho[0, 0, 1] - rho
            kappa = 0.5 if rise > 0.0 else 0.01 / sqrt(1.0 - rise)

    @stencil
    def flux_x(q: F, u: F, flux: F):
        with computation(PARALLEL), interval(...):
            flux = u * (q if u > 0.0 else q[1, 0, 0]) - 0.05 * (q[1, 0, 0] - q)

    @stencil
    def flux_y(q: F, v: F, flux: F):
        with computation(PARALLEL), interval(...):
            flux = v * (q if v > 0.0 else q[0, 1, 0]) - 0.05 * (q[0, 1, 0] - q)

    @stencil
    def flux_z(q: F, w: F, flux: F):
        with computation(PARALLEL), interval(...):
            flux = 0.5 * w * (q + q[0, 0, 1])

    @stencil
    def converge(fx: F, fy: F, fz: F, rate: F):
        with computation(PARALLEL), interval(...):
            rate = fx - fx[1, 0, 0] + fy - fy[0, 1, 0] + fz - fz[0, 0, 1]

    @stencil
    def update(q: F, rate: F, dt: float):
        with computation(PARALLEL), interval(...):
            q += dt * rate

    @stencil
    def mix(q: F, kappa: F):
        with computation(FORWARD):
            with interval(0, 1):
                scale = 1.0 / (1.0 + kappa[0, 0, 1])
                upper, rest = kappa[0, 0, 1] * scale, q * scale
            with interval(1, None):
                scale = 1.0 / (1.0 + kappa + kappa[0, 0, 1] - kappa * upper[0, 0, -1])
                upper, rest = kappa[0, 0, 1] * scale, (q + kappa * rest[0, 0, -1]) * scale
        with computation(BACKWARD):
            with interval(-1, None):
                q = rest
            with interval(0, -1):
                q = rest + upper * q[0, 0, 1]

    grid = Indices.regular(
        Periodic(shape[0]), Bounded(shape[1], ghosts=1), Bounded(shape[2], ghosts=1)
    )
    walls = dict.fromkeys(("south", "north", "bottom", "top"), Neumann(0))
    t, s = (noise(grid, IJK, seed, 1.0, boundary=walls) for seed in (0, 1))
    u, v, w = (noise(grid, space, seed, -0.05) for seed, space in enumerate((X, Y, Z), 2))
    rho, rate, kappa, fx, fy, fz = (Field(grid, space) for space in (IJK, IJK, Z, X, Y, Z))
    inner_faces = ("interior", (0, 0, 1))

    def step() -> None:
        density(grid, IJK, t, s, rho)
        mixing(grid, Z, rho, kappa, subdomain=inner_faces)
        for q in (t, s):
            flux_x(grid, X, q, u, fx)
            flux_y(grid, Y, q, v, fy)
            flux_z(grid, Z, q, w, fz, subdomain=inner_faces)
            converge(grid, IJK, fx, fy, fz, rate)
            update(grid, IJK, q, rate, 0.01)
            mix(grid, IJK, q, kappa)

    return Model(step, [t, s])


def shallow_water(shape: tuple[int, ...] = (2048, 2048)) -> Model:
    """The example: three Runge-Kutta stages of three calls."""
    example = types.SimpleNamespace(**runpy.run_path(str(EXAMPLE)))
    grid = example.make_grid(shape[0])
    now = example.unstable_jets(grid)
    return Model(example.make_step(grid, now, example.stable_step(grid)), now)


PROGRAMS = {each.__name__: each for each in (heat, sound, maxwell, tracers, shallow_water)}
