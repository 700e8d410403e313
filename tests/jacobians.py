"""Whole Jacobians of small functions, in both modes and by differences."""

import numpy as np


def _flat(values):
    return np.concatenate([np.ravel(each) for each in values]).astype(float)


def _like(vector, values):
    parts = np.split(vector, np.cumsum([np.size(each) for each in values])[:-1])
    return [part.reshape(np.shape(each)) for part, each in zip(parts, values, strict=True)]


def jacobian(f, *values, smooth=True):
    """A row for each output. Unless the point is a kink, differences must confirm it."""
    outputs, pullback = f.vjp(*values)
    units = np.eye(_flat(values).size)
    forwards = np.array([_flat(f.jvp(values, _like(unit, values))[1]) for unit in units]).T
    backwards = [_flat(pullback(*_like(unit, outputs))) for unit in np.eye(len(forwards))]
    scale = np.abs(forwards).max()
    np.testing.assert_allclose(backwards, forwards, rtol=0, atol=1e-13 * scale)
    if smooth:
        above, below = (
            np.array([_flat(f(*_like(_flat(values) + by * unit, values))) for unit in units]).T
            for by in (1e-6, -1e-6)
        )
        np.testing.assert_allclose(forwards, (above - below) / 2e-6, rtol=0, atol=1e-7 * scale)
        assert scale > 0
    return forwards
