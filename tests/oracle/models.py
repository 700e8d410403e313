"""A random stencil as a model calls it: on fields with layers and walls, plain or recorded."""

import contextlib
import copy
import functools
from dataclasses import dataclass, replace
from random import Random

import numpy as np

from crowding import eager_to_fuse, run_lean
from oracle.evaluation import Storage
from oracle.trials import values
from random_grids import AXES, SIDES, lines_of, refreshed
from stencil_backends.contract.geometry import Box
from stencil_dsl import (
    IJ,
    IJK,
    PARALLEL,
    Bounded,
    Dirichlet,
    Field,
    Indices,
    Neumann,
    Periodic,
    computation,
    interval,
    record,
    stencil,
)


@dataclass(frozen=True)
class Model:
    seed: int
    domain: tuple[int, int, int]
    steps: int
    recorded: bool
    static: bool
    special_values: bool
    fed: bool = False
    """Whether earlier calls copy some inputs into place, and are fused into the stencil."""


def models_for(case):
    random = Random(f"model {case.seed}")
    model = Model(
        seed=random.getrandbits(32),
        domain=tuple(map(random.choice, [(2, 7, 18, 37), (1, 4, 9), (1, 3, 6, 8, 17)])),
        steps=random.choice([1, 2, 3, 5]),
        recorded=random.random() < 0.75,
        static=random.random() < 0.08,
        special_values=random.random() < 0.1,
    )
    return [model, replace(model, domain=(19, 9, model.domain[2]), recorded=True, fed=True)]


def feed(source: Field["kind"], out: Field["kind"]):  # noqa: F821
    with computation(PARALLEL), interval(...):
        out = source


def random_arguments(random, case, interface, model):
    """A grid, and by name the fields, their lines with their walls, and the scalars."""
    topology = _topology(random, interface, model.domain)
    grid = Indices.regular(*topology)
    arrays = [p for p in case.parameters if p.role != "scalar"]
    scalars = {p.name: values(model, p, ())[()] for p in case.parameters if p.role == "scalar"}
    fields, places = {}, {}
    for p in arrays:
        space = tuple(AXES["IJK".index(axis)] - (axis in p.half) / 2 for axis in p.axes)
        lines = lines_of(topology, space)
        places[p.name] = lines, _walls(random, p, lines)
        if p.axes:
            options = {"dtype": p.dtype, "data_dims": p.dims, "boundary": places[p.name][1]}
            fields[p.name] = Field(grid, space, **options)
        else:
            fields[p.name] = np.empty(p.dims, p.dtype)
        # Layers start out stale, so that a refresh too many shows as well as one too few.
        array_of(fields[p.name])[...] = values(model, p, array_of(fields[p.name]).shape)
    return grid, fields, places, scalars


def run_model(case, built, interface, model):
    """Each field's name, its array after the model's steps, and what it should hold."""
    random = Random(model.seed)
    grid, fields, places, scalars = random_arguments(random, case, interface, model)
    arrays = [p for p in case.parameters if p.role != "scalar"]
    expected = {name: array_of(field).copy() for name, field in fields.items()}
    calls, dropped = random_calls(random, arrays)[: 2 - model.fed], False
    only_read = {use.name for use in interface.used_fields if not use.written}
    plain = [p for p in arrays if (p.axes, p.dims, p.half) == ("IJK", (), "")]
    fed = [p for p in plain if model.fed and p.name in only_read]
    feeds = {p.name: _feed(random, p, fields[p.name]) for p in fed if random.random() < 0.8}
    for given in calls * model.steps:
        storages = {
            p.name: Storage(expected[name], p.axes, tuple(line.layers for line in places[name][0]))
            for p in arrays
            for name in [given[p.name]]
        }
        dropped |= bool(case.interpret(storages, scalars, model.domain))
        for name in (given[use.name] for use in interface.used_fields if use.written):
            with np.errstate(all="ignore"):
                expected[name] = refreshed(expected[name], *places[name])

    space = IJ if "no field with K" in case.shows else IJK
    run = built.static(grid, space) if model.static else lambda **args: built(grid, space, **args)

    def step():
        for call in feeds.values():
            call()
        for given in calls:
            with contextlib.suppress(*[IndexError] * dropped):
                run(**{parameter: fields[name] for parameter, name in given.items()}, **scalars)

    if model.recorded and not dropped:  # a dropped write would leave a program's step unfinished
        with eager_to_fuse(), record() as program:
            step()
        run_lean(program, model.steps) if model.fed else program.run(model.steps)
    else:
        for _ in range(model.steps):
            step()
    return [(p, array_of(fields[p.name]), expected[p.name]) for p in arrays if p.name not in feeds]


def _feed(random, parameter, field):
    """A call that gives `field` its present values again, where they are now spoilt."""
    subdomain = random.choice(["covering", "covering", "definition", "interior"])
    copying = stencil(feed, "native:cpu", dtypes={"kind": np.dtype(parameter.dtype).type})
    call = functools.partial(copying, field.indices, IJK, subdomain=subdomain, update_pbcs=False)
    source = copy.deepcopy(field)
    call(Field(field.indices, IJK, dtype=parameter.dtype), field)
    return functools.partial(call, source, field)


def array_of(field):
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
        cells = line.count - line.on_faces
        possible = line.kind is Bounded and line.layers <= cells and parameter.kind != "bool"
        for side in SIDES[line.name] if possible else ():
            shape = random.choice([(), [other.count for other in lines[:n] + lines[n + 1 :]]])
            if kind := random.choice([Dirichlet, Neumann, None]):
                rng = np.random.default_rng(random.getrandbits(32))
                walls[side] = kind(rng.integers(-3, 4, shape))
    return walls


def random_calls(random, arrays):
    """The field for each parameter, in each call of a step. The second reads what was made."""
    first = {p.name: p.name for p in arrays}
    second = dict(first)
    for output in (p for p in arrays if p.role == "output"):
        alike = [
            p.name
            for p in arrays
            if p.role == "input"
            and second[p.name] == p.name
            and (p.dtype, p.axes, p.dims, p.half) == (output.dtype, output.axes, output.dims, "")
        ]
        if alike:
            other = random.choice(alike)
            second[output.name], second[other] = other, output.name
    return [first] if second == first else [first, second]
