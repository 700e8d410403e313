"""`cupyx.scipy.fft` for the stand-in of CuPy: no `workers`, and only the types 2 and 3."""

import numpy as np
import scipy.fft

from host_gpu import stand_in


def _on_device(values):
    """CuPy promises no layout, and some of its results are views with gaps."""
    return stand_in.asarray(np.stack([values, values], axis=-1))[..., 0]


def _fourier(name):
    def transform(x, n=None, axis=-1, norm=None, overwrite_x=False):
        return _on_device(getattr(scipy.fft, name)(x.get(), n, axis, norm))

    return transform


def _real(name):
    def transform(x, type=2, n=None, axis=-1, norm=None, overwrite_x=False):
        if type not in (2, 3):
            raise NotImplementedError(type)
        return _on_device(getattr(scipy.fft, name)(x.get(), type, n, axis, norm))

    return transform


fft, ifft, rfft, irfft = map(_fourier, ("fft", "ifft", "rfft", "irfft"))
dct, dst = map(_real, ("dct", "dst"))
