"""The derivatives of a random step, against differences of its plain calls."""

import contextlib
import copy
import warnings

import numpy as np

from random_models import make_step, random_model, random_step
from stencil_backends.contract.arrays import on_device
from stencil_dsl import Field, Parameter, StencilWarning, record
from stencil_dsl._mpi.collectives import holds_first_copy
from stencil_dsl.autodiff import Differentiable

STEP = 2.0**-22


def everything(model):
    return [*model.fields, *(plane for own in model.planes for plane in own), *model.parameters]


def own_part(each):
    if not isinstance(each, Field):
        return each.value
    return np.array(on_device(each._array[each._layout.owned_indices[0]], None), order="C")


def random_like(rng, each):
    """The same on any number of ranks."""
    if not isinstance(each, Field):
        return rng.uniform(-1, 1)
    plain = Field(each.indices, each.index_space)
    plain.set(rng.uniform(-1, 1, each.shape))
    return own_part(plain)


def inner(indices, ends, first, second):
    """The product of two lists of values, and that of their sizes. A repeated value counts once."""
    totals = np.zeros(2)
    for each, a, b in zip(ends, first, second, strict=True):
        axes = each._layout.axes if isinstance(each, Field) else ""
        if indices.comm is None or holds_first_copy(indices, axes, indices.rank):
            totals += np.sum(a * b), np.sum(np.abs(a * b))
    return totals if indices.comm is None else indices.comm.allreduce(totals)


def plain_run(model, step, steps, inputs, outputs, values):
    """What a `Differentiable` stands for. The ends are positions in `everything`."""
    model = copy.deepcopy(model)
    every = everything(model)
    for n, value in sorted(zip(inputs, values, strict=True), key=lambda pair: -pair[0]):
        every[n].set(value)
    for _ in range(steps):
        make_step(step, model, 0)
    return [own_part(every[n]) for n in outputs]


def check_random_derivatives(rng, indices, stencils, surroundings=contextlib.nullcontext):
    """Returns the count of tangents that are not zero, and that differences have confirmed."""
    model, numbers = random_model(rng, indices), np.random.default_rng(rng.randrange(2**32))
    step, steps, every = (
        random_step(rng, stencils, model, host=0),
        rng.choice([1, 2, 3, 6]),
        everything(model),
    )
    inputs, outputs = (
        [n for n in range(len(every)) if rng.random() < share]
        for share in rng.choices([0.3, 0.8, 1], k=2)
    )
    sources, results = [every[n] for n in inputs], [every[n] for n in outputs]
    values, tangents, weights = (
        [random_like(numbers, each) for each in own] for own in (sources, sources, results)
    )
    with record() as program:
        make_step(step, model, Parameter(0))
    gradients = []
    for checkpoints in (None, rng.choice([0, 1, 2])):
        with surroundings(), warnings.catch_warnings(action="ignore", category=StencilWarning):
            f = Differentiable(program, sources, results, steps=steps, checkpoints=checkpoints)
            if checkpoints is None:
                found, changes = f.jvp(values, tangents)
                assert _bits(f(*values)) == _bits(found), program
            again, pullback = f.vjp(*values)
            gradients.append(pullback(*weights))
    assert _bits(gradients[0]) == _bits(gradients[1]), program
    left, right = (
        inner(indices, results, changes, weights),
        inner(indices, sources, gradients[0], tangents),
    )
    assert abs(left[0] - right[0]) <= 1e-12 * max(left[1], right[1]), (left, right, program)

    def moved(by):
        own = [value + by * tangent for value, tangent in zip(values, tangents, strict=True)]
        return plain_run(model, step, steps, inputs, outputs, own)

    assert _bits(moved(0)) == _bits(found) == _bits(again), program
    confirmed = 0
    for got, below, middle, above in zip(changes, moved(-STEP), found, moved(STEP), strict=True):
        scale = 1 + np.max(np.abs(middle)) + np.max(np.abs(got))
        is_smooth = np.abs(above - 2 * middle + below) <= 1e-6 * STEP * scale
        is_close = np.abs((above - below) / (2 * STEP) - got) <= 2e-6 * scale
        assert np.all(is_close | ~is_smooth), program
        confirmed += np.count_nonzero(is_smooth & (got != 0))
    return confirmed


def _bits(values):
    return [np.asarray(each).tobytes() for each in values]
