"""Plain GTScript stencils on `native:cpu`, called as gt4py's users call them."""

import numpy as np
from gt4py.cartesian import gtscript

from stencil_backends.gt4py_bridge.plugin import register_gt4py_backends

SHAPE = (5, 4, 6)
Real = gtscript.Field[np.float64]
Single = gtscript.Field[np.float32]
Whole = gtscript.Field[np.int64]
Plane = gtscript.Field[gtscript.IJ, np.float64]


def native(definition=None, **options):
    register_gt4py_backends()
    return gtscript.stencil("native:cpu", definition, **options)


def laid_out(values, dtype=None):
    """With I as the fastest axis, which needs no further variant of a stencil."""
    return np.array(values, dtype, order="F")


def zeros(shape=SHAPE, dtype=np.float64):
    return laid_out(np.zeros(shape, dtype))


def noise(seed=0, shape=SHAPE, dtype=np.float64):
    return laid_out(np.random.default_rng(seed).uniform(1, 9, shape), dtype)


def integers(low, high, seed=0, shape=SHAPE, dtype=np.int64):
    return laid_out(np.random.default_rng(seed).integers(low, high, shape), dtype)


def row(values, dtype=np.float64):
    """A field of one row along I."""
    return laid_out(np.reshape(np.array(values, dtype), (-1, 1, 1)))
