"""Random steps with reductions, scalars, loops, live walls and calls of Python."""

import contextlib
import copy
import functools
import operator
import zlib
from types import SimpleNamespace

import numpy as np

from random_grids import AXES, SIDES, lines_of, random_boundary, random_space
from random_programs import make_calls, random_calls
from stencil_backends.contract.arrays import on_device, put
from stencil_dsl import (
    Dirichlet,
    Field,
    Neumann,
    Parameter,
    Robin,
    dot,
    host_call,
    iterate,
    record,
)

REDUCTIONS = ("sum", "min", "max", "mean", "integral")
FORMULAS = (
    *(operator.add, operator.sub, np.minimum, np.maximum),
    lambda a, b: a * small(b),
    lambda a, b: np.sqrt(abs(a)) - 2,
    lambda a, b: ((a > b) | (a < 0.5)) * 1.5,
    lambda a, b: a % 0.7 + b // 3,
)


def small(x):
    """Unlike a division, this cannot fail."""
    return np.minimum(np.maximum(x, -0.9), 0.9)


def random_model(rng, indices):
    """`planes` has a field for each axis of each of `fields`, on its other two."""
    values = np.random.default_rng(rng.randrange(2**32))
    model = SimpleNamespace(fields=[], planes=[], seen=[], count=Parameter(0))
    model.parameters = [Parameter(rng.random()) for _ in range(3)]
    common = random_space(rng, 3)
    for _ in range(4):
        space = rng.choice([common, common, random_space(rng, 3)])
        planes = [Field(indices, space[:n] + space[n + 1 :]) for n in range(3)]
        for plane in planes:
            plane.set(values.random(plane.shape))
        boundary = random_boundary(rng, lines_of(indices.topology, space))
        for plane, sides in zip(planes, SIDES.values(), strict=True):
            for side in (side for side in sides if side in boundary and rng.random() < 0.6):
                kind = rng.choice([Dirichlet, Neumann, functools.partial(Robin, 1e-3, 2)])
                boundary[side] = kind(rng.choice([plane, *model.parameters[:2]]), live=True)
        model.fields.append(field := Field(indices, space, boundary=boundary))
        model.planes.append(planes)
        own = np.random.default_rng([rng.randrange(2**32), indices.rank])
        put(field._array, own.random(field._array.shape))
    return model


def random_step(rng, stencils, model, host=0.5):
    weights = {"call": 8, "reduce": 3, "formula": 3, "set": 2, "along": 1, "loop": 1, "host": host}
    weights = {
        kind: weight * (kind == "call" or rng.random() < 0.7) for kind, weight in weights.items()
    }
    calls = [call for _ in range(3) for call in random_calls(rng, stencils, model.fields, 8)]

    def statements(count, depth):
        for kind in rng.choices(list(weights), list(weights.values()), k=count):
            picks = [rng.choice([-1, -1, -2, rng.randrange(99)]) for _ in "ab"]
            if kind == "call" and calls:
                yield kind, rng.choice(calls), rng.choice([None, picks[0]]), rng.random() < 0.2
            elif kind == "loop" and depth < 2:
                body = list(statements(rng.randint(0, 5), depth + 1))
                for _ in range(rng.choice([0, 1, 1, 2])):
                    until = "until", rng.randrange(depth + 1), rng.randrange(99), rng.random() < 0.5
                    body.insert(rng.randint(0, len(body)), until)
                yield kind, rng.randint(1, 4), body, None
            elif kind not in ("call", "loop"):
                yield kind, rng.randrange(10**6), *picks

    return list(statements(rng.choice([3, 6, 16]), 0))


def make_step(step, model, last):
    """Returns whether the step has the number `last`, or a later one."""
    _make(step, model, [*model.parameters], [])
    model.count.set(model.count + 1)
    return model.count >= last


def _make(statements, model, numbers, loops):
    """What is computed joins `numbers`."""

    def number(pick):
        return numbers[pick % len(numbers)]

    for kind, choice, a, b in statements:
        if kind == "call":
            c = choice[3] if a is None else number(a)
            c = c / (1 + abs(c)) if b else small(c)
            make_calls([(*choice[:3], c, choice[4])], model.fields)
        elif kind == "reduce":
            field = [*model.fields, *model.planes[0]][choice % 7]
            name = (*REDUCTIONS, "dot")[choice % 6]
            numbers.append(dot(field, field) if name == "dot" else getattr(field, name)())
        elif kind == "formula":
            numbers.append(FORMULAS[choice % len(FORMULAS)](number(a), number(b)))
        elif kind == "set":
            model.parameters[choice % 3].set(small(number(a)))
        elif kind == "along":
            reduce = getattr(model.fields[choice % 4], REDUCTIONS[choice % 5])
            reduce(axis=AXES[choice % 3], out=model.planes[choice % 4][choice % 3])
        elif kind == "host":
            host_call(_look_and_change, model, choice, number(a))
        elif kind == "until":
            loops[choice].until((number(a) > number(-1)) if b else (number(a) < 0.3))
        else:
            for loop in iterate(choice):
                _make(a, model, inside := [*numbers], [*loops, loop])
            numbers[:] = inside


def _look_and_change(model, choice, number):
    model.seen.append((float(number), hash_of(model)))
    if choice % 3 == 0:
        array = model.fields[choice % 4]._array
        put(array, on_device(array, None) * 0.5)
    elif choice % 3 == 1:
        model.parameters[choice % 2].value = 0.25


def hash_of(model):
    fields = [*model.fields, *(plane for planes in model.planes for plane in planes)]
    numbers = [float(each.value).hex() for each in (*model.parameters, model.count)]
    return [zlib.crc32(on_device(field._array, None).tobytes()) for field in fields], numbers


def check_random_model(rng, indices, stencils, surroundings=contextlib.nullcontext, clone=None):
    """Holds a program to the plain calls, and returns its listing."""
    plain = random_model(rng, indices)
    step, last, ours = random_step(rng, stencils, plain), Parameter(0), copy.deepcopy(plain)
    with surroundings(), record() as program:
        done = make_step(step, ours, last)
    for steps, ends_after in [(rng.randint(2, 9), None), (1, None), (rng.choice([None, 4]), 5)]:
        if clone:
            program, done, ours, last = clone((program, done, ours, last))
        last.value = ours.count.value + (ends_after or 0)
        with surroundings():
            made, listing = program.run(steps, until=ends_after and done), str(program)
        assert made == (steps or ends_after), listing
        for _ in range(made):
            make_step(step, plain, last)
        assert (hash_of(ours), ours.seen) == (hash_of(plain), plain.seen), listing
    return listing
