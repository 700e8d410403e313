"""Two of the programs in JAX, each in several spellings. Arrays have the axes K, J, I."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp

jax.config.update("jax_enable_x64", True)

State = tuple[jax.Array, ...]
Step = Callable[[State], State]


def rolled(array: jax.Array) -> Callable[..., jax.Array]:
    """A reader of periodic neighbours."""
    return lambda i=0, j=0: jnp.roll(array, (-j, -i), (-2, -1))


def padded(array: jax.Array) -> Callable[..., jax.Array]:
    wide, (nj, ni) = jnp.pad(array, ((0, 0), (4, 4), (4, 4)), "wrap"), array.shape[1:]
    return lambda i=0, j=0: wide[:, 4 + j : 4 + j + nj, 4 + i : 4 + i + ni]


def shallow_water(size: int, reader: Callable, part: Callable) -> Step:
    """`part` may mark each stage to be computed again."""
    per_dx = size / (8 * math.pi)
    dt = 0.5 / per_dx / (math.sqrt(6) + 1)

    def upwind(speed, a, b, c, d, e, f):
        centred = 37.0 * (c + d) - 8.0 * (b + e) + (a + f)
        damping = 10.0 * (d - c) - 5.0 * (e - b) + (f - a)
        return (speed * centred - speed * jnp.sign(speed) * damping) * (1.0 / 60.0)

    @part
    def stage(state, start, span):
        h, u, v = map(reader, state)
        east, north = reader(u() * (h() + h(-1)) / 2), reader(v() * (h() + h(0, -1)) / 2)
        q = reader(0.5 + ((v() - v(-1)) - (u() - u(0, -1))) * per_dx)
        energy = reader(6.0 * h() + (u() ** 2 + u(1) ** 2 + v() ** 2 + v(0, 1) ** 2) / 4)
        across_u = (v() + v(-1) + v(0, 1) + v(-1, 1)) / 4
        across_v = (u() + u(1) + u(0, -1) + u(1, -1)) / 4
        turning_u = upwind(across_u, *(q(0, n) for n in range(-2, 4)))
        turning_v = upwind(across_v, *(q(n) for n in range(-2, 4)))
        return (
            start[0] - span * per_dx * (east(1) - east() + north(0, 1) - north()),
            start[1] + span * (turning_u - (energy() - energy(-1)) * per_dx),
            start[2] - span * (turning_v + (energy() - energy(0, -1)) * per_dx),
        )

    return lambda now: stage(stage(stage(now, now, dt / 3), now, dt / 2), now, dt)


def tracers(winds: State, reader: Callable, part: Callable) -> Step:
    u, v, w = winds

    def with_ends(inner):
        return jnp.pad(inner, ((1, 1), (0, 0), (0, 0)))

    def down(carry, level):
        (upper, rest), (q, below, above) = carry, level
        scale = 1.0 / (1.0 + below + above - below * upper)
        return (both := (above * scale, (q + below * rest) * scale)), both

    def up(above, level):
        return (q := level[1] + level[0] * above), q

    @part
    def advance(q, kappa):
        west, rows = reader(q)(-1), jnp.pad(q, ((0, 0), (1, 1), (0, 0)), "edge")
        south, north = rows[:, :-1], rows[:, 1:]
        fx = u * jnp.where(u > 0, west, q) - 0.05 * (q - west)
        fy = v * jnp.where(v > 0, south, north) - 0.05 * (north - south)
        fz = with_ends(0.5 * w[1:-1] * (q[:-1] + q[1:]))
        q = q + 0.01 * (fx - reader(fx)(1) + fy[:, :-1] - fy[:, 1:] + fz[:-1] - fz[1:])
        zero = jnp.zeros_like(q[0])
        levels = jax.lax.scan(part(down), (zero, zero), (q, kappa[:-1], kappa[1:]))[1]
        return jax.lax.scan(up, zero, levels, reverse=True)[1]

    def step(state):
        t, s = state
        rise = jnp.diff(1.0 - 0.2 * t - 0.01 * t * t + 0.7 * s, axis=0)
        kappa = with_ends(jnp.where(rise > 0, 0.5, 0.01 / jnp.sqrt(1.0 - rise)))
        return advance(t, kappa), advance(s, kappa)

    return step


def spellings(make_step: Callable[..., Step], may_keep_all: bool) -> Iterator[tuple[str, Step]]:
    """Those that differ in how they read neighbours, and in what they compute again."""
    again = functools.partial(jax.checkpoint, prevent_cse=False)

    def kept(function):
        return function

    marks = {"steps": (again, kept), "steps and parts": (again, jax.checkpoint)}
    marks |= {"parts": (kept, jax.checkpoint), "nothing": (kept, kept)} if may_keep_all else {}
    for reader, (name, (whole, part)) in itertools.product((rolled, padded), marks.items()):
        yield f"{reader.__name__}, checkpoints on {name}", whole(make_step(reader, part))


def compiled_gradient(step: Step, steps: int, start: State) -> Callable[[], State]:
    """That of half the sum of the last state's squares. It computes that value too."""

    def cost(state):
        last = jax.lax.scan(lambda now, _: (step(now), None), state, length=steps)[0]
        return sum(jnp.vdot(each, each) for each in last) / 2

    compiled = jax.jit(jax.value_and_grad(cost)).lower(start).compile()
    return lambda: jax.block_until_ready(compiled(start))[1]
