"""Ops for tests of passes and of binding, on a grid of 6 × 4 × 3 with two layers in I and J."""

from stencil_backends.contract.geometry import Box
from stencil_backends.steps.ops import Compute
from stencil_dsl import IJK, Bounded, Field, Indices, Periodic, function_from_source, stencil
from stencil_dsl._fields.refreshes import Refresh

GRID = Indices.regular(Periodic(6, halo=2), Periodic(4, halo=2), Bounded(3))
LAYOUT = Field(GRID, IJK)._layout


def compute(call, value, source, target, scalars=(), backend=None):
    """Slot `target` becomes `value`, an expression of slot `source` as `a`, on the definition."""
    text = f"""
        def f(a: Field[float], out: Field[float], s: float):
            with computation(PARALLEL), interval(...):
                out = {value}
        """
    kernel = stencil(function_from_source(text), backend)._kernel()
    box = Box(GRID.shape, (("a", (2, 2, 0)), ("out", (2, 2, 0))))
    return Compute(call, kernel, (source, target), scalars, (box,))


def refresh(call, slot):
    return Refresh(call, slot, LAYOUT)
