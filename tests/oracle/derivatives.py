"""The derivatives of a random stencil, called as a model calls it.

Tangents are held against the interpreter's. Gradients pass the dot-product test, in which each
output is weighted by one over the sum of its tangent's terms, so that none hides another.
"""

import dataclasses
import warnings
from random import Random

import numpy as np

from crowding import crowded
from oracle.duals import Duals, dual
from oracle.evaluation import Storage
from oracle.generator import EXTERNALS, generate
from oracle.harness import Backend, Fault, captured, define, high_enough
from oracle.models import array_of, models_for, random_arguments, random_calls
from oracle.trials import random_alias
from random_grids import refreshed
from stencil_backends import compiler, frontend
from stencil_backends.contract.errors import StencilWarning
from stencil_dsl import IJ, IJK, Parameter, build_config, record, stencil
from stencil_dsl.autodiff import Differentiable


def native_cpu(**options):
    """For `python -m oracle --backend oracle.derivatives:native_cpu`."""

    def check(case):
        return check_derivatives(case, **options)[0]

    return Backend(None, to_the_bit=True, generate=differentiable_case, check=check)


def differentiable_case(seed, to_the_bit=True):
    """Three of four have no float32, and so are held to 1e-12."""
    is_wide = seed % 4 != 1
    for attempt in range(999):
        without = ["dtypes"] * is_wide * (seed % 20 < 19)
        case = generate(seed + 10**7 * attempt, to_the_bit, without)
        has_floats = any(p.role == "output" and p.kind == "float" for p in case.parameters)
        if has_floats and not (is_wide and _is_narrow(case)):
            if not compiler.analyse(frontend.parse(captured(case))).may_drop_writes:
                return case
    raise AssertionError


def _built(case, backend="native:cpu", **options):
    types = {"float_type": case.arithmetic.float_type, "int_type": case.arithmetic.int_type}
    with build_config.override(**types):
        return stencil(define(case), backend, externals=EXTERNALS, **case.options, **options)


def _is_narrow(case):
    return case.arithmetic.float_type == "float32" or "float32" in case.source


def check_derivatives(case, surroundings=crowded, **options):
    """Their first fault, and how many tangents that are not zero were checked."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", StencilWarning)
        built = _built(case, **options)
        model = dataclasses.replace(models_for(case)[0], special_values=False)
        model = high_enough(model, case, built._kernel().interface)
        with surroundings(Random(model.seed)):
            return _Trial(case, built, model).check()


class _Trial:
    def __init__(self, case, built, model):
        self.case, self.model, self.interface = case, model, built._kernel().interface
        self.random, self.rng = Random(model.seed), np.random.default_rng(model.seed)
        arguments = random_arguments(self.random, case, self.interface, model)
        grid, self.fields, self.places, self.scalars = arguments
        self.arrays = [p for p in case.parameters if p.role != "scalar"]
        floats = [p.name for p in case.parameters if p.kind == "float"]
        self.given = {**self.fields, **{n: Parameter(v.item()) for n, v in self.scalars.items()}}
        self.outputs = [name for name in floats if self.places.get(name, [()])[0]]
        self.inputs = self.outputs + [name for name in floats if name in self.scalars]
        self.calls = random_calls(self.random, self.arrays)
        halves = {p.name: p.half for p in self.arrays}
        alias = random_alias(case, self.random) if self.random.random() < 0.4 else None
        if alias and not halves[alias[1]]:
            self.calls.append({**self.calls[0], alias[1]: alias[0]})
        space = IJ if "no field with K" in case.shows else IJK
        with record() as self.program:
            for call in list(self.calls):
                own = {name: self.given[call.get(name, name)] for name in self.given}
                try:
                    built(grid, space, **own)
                except ValueError as error:
                    assert "shares memory" in str(error)
                    self.calls.remove(call)

    def differentiable(self):
        """By most of the inputs, or by fewer if that is refused."""
        for share in (self.random.choice([1, 0.7]), 0.5, 0.2, 0):
            self.inputs = [name for name in self.inputs if self.random.random() < share]
            ends = ([self.given[name] for name in names] for names in (self.inputs, self.outputs))
            options = {"steps": self.model.steps, "checkpoints": self.random.choice([None, 0, 1])}
            try:
                return Differentiable(self.program, *ends, **options)
            except ValueError as error:
                if "scatter across columns" not in str(error):
                    raise
        raise AssertionError

    def check(self):
        f = self.differentiable()
        values = [
            self.scalars[n] if n in self.scalars else self.fields[n].gather() for n in self.inputs
        ]
        tangents = [self.rng.uniform(-1, 1, np.shape(v)).astype(v.dtype) for v in values]
        expected, scales = (self.interpret(tangents, bounds) for bounds in (False, True))
        outputs, changes = f.jvp(values, tangents)
        tolerance, limit = (1e-4, 1e12) if _is_narrow(self.case) else (1e-12, 1e100)
        weights, checked = [], 0
        for name, got, want, scale in zip(self.outputs, changes, expected, scales, strict=True):
            scale = scale.imag.astype(float)
            counts = (scale == 0) | (1 / limit < scale) & (scale < limit)
            counts &= np.isfinite(want.real)
            if np.any(wrong := counts & ~(abs(got - want.imag) <= tolerance * scale)):
                at = tuple(np.argwhere(wrong)[0].tolist())
                detail = f"'{name}' has {got[at]!r} at {at}, not {want.imag[at]!r} of {scale[at]}."
                return Fault("wrong tangent", detail, self.model), checked
            random = self.rng.uniform(-1, 1, scale.shape) / np.where(scale == 0, 1, scale)
            weights.append(np.where(counts, random, 0).astype(got.dtype))
            checked += np.count_nonzero(counts & (scale > 0))
        again, pullback = f.vjp(*values)
        if not all(
            np.array_equal(*pair, equal_nan=True) for pair in zip(outputs, again, strict=True)
        ):
            return Fault("other outputs", "jvp and vjp differ.", self.model), checked
        sides = _dot(changes, weights), _dot(pullback(*weights), tangents)
        if not abs(sides[0] - sides[1]) <= tolerance * np.sqrt(checked):
            return Fault("wrong gradient", f"The products are {sides}.", self.model), checked
        return None, checked

    def interpret(self, tangents, bounds):
        """The outputs' definitions, as duals."""
        arithmetic = Duals(*dataclasses.astuple(self.case.arithmetic), bounds)
        case = dataclasses.replace(self.case, arithmetic=arithmetic)
        arrays = {name: array_of(field) for name, field in self.fields.items()}
        arrays = {name: a.astype(arithmetic.stored(a.dtype)) for name, a in arrays.items()}
        scalars = dict(self.scalars)

        def definition(name):
            return tuple(slice(n.layers, n.layers + n.count) for n in self.places[name][0])

        def refresh(name):
            own, (lines, walls) = arrays[name], self.places[name]
            values = refreshed(own.real, lines, walls)
            if np.iscomplexobj(own):
                change = refreshed(own.imag, lines, {s: type(w)(0) for s, w in walls.items()})
                values = dual(values, abs(change) if bounds else change)
            arrays[name] = values

        for name, tangent in zip(self.inputs, tangents, strict=True):
            tangent = abs(tangent) if bounds else tangent
            if name in scalars:
                scalars[name] = dual(scalars[name], tangent)
            else:
                arrays[name].imag[definition(name)] = tangent
                refresh(name)
        for call in self.calls * self.model.steps:
            storages = {
                p.name: Storage(arrays[name], p.axes, tuple(n.layers for n in self.places[name][0]))
                for p in self.arrays
                for name in [call[p.name]]
            }
            case.interpret(storages, scalars, self.model.domain)
            for name in {call[use.name] for use in self.interface.used_fields if use.written}:
                refresh(name)
        return [arrays[name][definition(name)] for name in self.outputs]


def _dot(values, weights):
    pairs = zip(values, weights, strict=True)
    return sum(np.where(w == 0, 0, np.float64(1) * v * np.float64(w)).sum() for v, w in pairs)
