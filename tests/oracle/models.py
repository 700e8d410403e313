"""A random stencil as a model calls it: on fields with layers and walls, plain or recorded."""

import contextlib
from dataclasses import dataclass
from random import Random

import numpy as np

from oracle.generator import CONSTANTS
from oracle.interpreter import Storage, interpret
from oracle.trials import values
from random_grids import AXES, SIDES, lines_of, refreshed
from stencil_backends.contract.geometry import Box
from stencil_dsl import IJK, Bounded, Dirichlet, Field, Indices, Neumann, Periodic, record


@dataclass(frozen=True)
class Model:
    seed: int
    domain: tuple[int, int, int]
    steps: int
    recorded: bool
    static: bool
    special_values: bool


def model_for(case):
    random = Random(f"model {case.seed}")
    return Model(
        seed=random.getrandbits(32),
        domain=tuple(map(random.choice, [(2, 7, 18, 37), (1, 4, 9), (1, 3, 6, 8)])),
        steps=random.choice([1, 2, 3]),
        recorded=random.random() < 0.75,
        static=random.random() < 0.08,
        special_values=random.random() < 0.1,
    )


def run_model(case, built, interface, model):
    """Each field's name, its array after the model's steps, and what it should hold."""
    random = Random(model.seed)
    topology = _topology(random, interface, model.domain)
    grid = Indices.regular(*topology)
    arrays = [p for p in case.parameters if p.role != "scalar"]
    scalars = {p.name: values(model, p, ())[()] for p in case.parameters if p.role == "scalar"}
    fields, expected, places = {}, {}, {}
    for p in arrays:
        space = tuple(AXES["IJK".index(axis)] for axis in p.axes)
        lines = lines_of(topology, space)
        places[p.name] = lines, _walls(random, p, lines)
        if p.axes:
            options = {"dtype": p.dtype, "data_dims": p.dims, "boundary": places[p.name][1]}
            fields[p.name] = Field(grid, space, **options)
        else:
            fields[p.name] = np.empty(p.dims, p.dtype)
        # Layers start out stale, so that a refresh too many shows as well as one too few.
        expected[p.name] = values(model, p, _array(fields[p.name]).shape)
        _array(fields[p.name])[...] = expected[p.name]

    calls, dropped = _calls(random, arrays), False
    for given in calls * model.steps:
        storages = {
            p.name: Storage(expected[name], p.axes, tuple(line.layers for line in places[name][0]))
            for p in arrays
            for name in [given[p.name]]
        }
        dropped |= bool(
            interpret(case.source, storages, scalars, model.domain, case.arithmetic, CONSTANTS)
        )
        for name in (given[use.name] for use in interface.used_fields if use.written):
            with np.errstate(all="ignore"):
                expected[name] = refreshed(expected[name], *places[name])

    run = built.static(grid, IJK) if model.static else lambda **args: built(grid, IJK, **args)

    def step():
        for given in calls:
            with contextlib.suppress(*[IndexError] * dropped):
                run(**{parameter: fields[name] for parameter, name in given.items()}, **scalars)

    if model.recorded and not dropped:  # a dropped write would leave a program's step unfinished
        with record() as program:
            step()
        program.run(model.steps)
    else:
        for _ in range(model.steps):
            step()
    return [(p, _array(fields[p.name]), expected[p.name]) for p in arrays]


def _array(field):
    return field.data if isinstance(field, Field) else field


def _topology(random, interface, domain):
    """Axes with the layers that the stencil needs, and at most one more."""
    needed = [0, 0, 0]
    touched = interface.touched(Box(domain, ()))
    for use in interface.used_fields:
        for spans in filter(None, touched[use.name][:2]):
            for n in map("IJK".index, use.axes):
                needed[n] = max(needed[n], -spans[n][0], spans[n][1] - domain[n])
    return [
        random.choice([Periodic(n, halo=layers), Bounded(n, ghosts=layers)])
        for n, least in zip(domain, needed, strict=True)
        for layers in [least + random.randint(0, 1)]
    ]


def _walls(random, parameter, lines):
    """Small whole numbers, which every type holds."""
    walls = {}
    for n, line in enumerate(lines):
        possible = line.kind is Bounded and line.layers <= line.count and parameter.kind != "bool"
        for side in SIDES[line.name] if possible else ():
            shape = random.choice([(), [other.count for other in lines[:n] + lines[n + 1 :]]])
            if kind := random.choice([Dirichlet, Neumann, None]):
                rng = np.random.default_rng(random.getrandbits(32))
                walls[side] = kind(rng.integers(-3, 4, shape))
    return walls


def _calls(random, arrays):
    """The field for each parameter, in each call of a step. The second reads what was made."""
    first = {p.name: p.name for p in arrays}
    second = dict(first)
    for output in (p for p in arrays if p.role == "output"):
        alike = [
            p.name
            for p in arrays
            if p.role == "input"
            and second[p.name] == p.name
            and (p.dtype, p.axes, p.dims) == (output.dtype, output.axes, output.dims)
        ]
        if alike:
            other = random.choice(alike)
            second[output.name], second[other] = other, output.name
    return [first] if second == first else [first, second]
