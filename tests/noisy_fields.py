"""Fields that hold any bits, and what a file must hold of them."""

import numpy as np
import xarray as xr

from random_grids import random_space
from stencil_dsl import Field

DTYPES = ("bool", "int8", "int16", "int32", "int64", "float32", "float64")


def noise(field, seed):
    """Values for `field`, with NaNs of any payload among them."""
    rng = np.random.default_rng(seed)
    if field.dtype == bool:
        return rng.random(field.shape) < 0.5
    count = int(np.prod(field.shape)) * field.dtype.itemsize
    often_nan = rng.integers(0, 320, count).clip(0, 255).astype(np.uint8)
    return often_nan.view(field.dtype).reshape(field.shape)


def random_fields(rng, indices):
    return {
        dtype: Field(
            indices, random_space(rng), dtype=dtype, data_dims=rng.choice([(), (), (3,), (2, 1)])
        )
        for dtype in rng.sample(DTYPES, rng.randint(1, len(DTYPES)))
    }


def write_noise(writer, fields, times):
    for time in times:
        for field in fields.values():
            field.set(noise(field, time))
        writer.write(time)


def assert_holds_noise(path, fields, times):
    saved = xr.load_dataset(path)
    assert saved.time.values.tolist() == list(times)
    assert set(saved.data_vars) == set(fields)
    for name, field in fields.items():
        assert (saved[name].dtype, saved[name].shape[1:]) == (field.dtype, field.shape)
        for values, time in zip(saved[name].values, times, strict=True):
            assert values.tobytes() == noise(field, time).tobytes(), (name, time)
