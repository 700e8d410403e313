"""Small runs of stencils on a periodic grid, for tests of helpers and of capture."""

import importlib.util

import numpy as np

from stencil_backends import frontend
from stencil_backends.capture import capture
from stencil_backends.contract.errors import SourceError
from stencil_dsl import (
    PARALLEL,
    Field,
    I,
    Indices,
    J,
    K,
    Periodic,
    computation,
    interval,
    stencil,
)

CENTRES = (I, J, K)
GRID = Indices.regular(Periodic(6), Periodic(3), Periodic(4))
X = np.random.default_rng(0).uniform(-2, 2, GRID.shape)


def run(built, *values, **scalars):
    """What the stencil writes to the field that follows these inputs. The default input is X."""
    fields = [Field(GRID, CENTRES) for _ in range(len(values or [X]) + 1)]
    for field, value in zip(fields, values or [X], strict=False):
        field.set(value)
    built(GRID, CENTRES, *fields, **scalars)
    return np.array(fields[-1])


def applying(helper):
    def apply(a: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            out = helper(a)

    return apply


def through(helper, backend=None):
    return run(stencil(applying(helper), backend))


def shifted(values, i=0, j=0, k=0):
    return np.roll(values, (-i, -j, -k), (0, 1, 2))


def captured(function, **options):
    return capture(function, **{"float_type": "float64", "int_type": "int64"} | options)


def refusal(function, **options):
    """The message with which the frontend refuses a definition."""
    definition = captured(function, **options)
    try:
        frontend.parse(definition)
    except SourceError as error:
        return str(definition.error(error))
    raise AssertionError("The definition was accepted.")


def module_from(path, text):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module
