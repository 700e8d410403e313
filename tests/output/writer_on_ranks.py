"""What every rank checks of a Writer. The argument is an empty folder."""

import contextlib
import errno
import os
import random
import sys
import tracemalloc
from pathlib import Path
from unittest import mock

import pytest
import xarray as xr
from mpi4py import MPI

from mpi.field_checks import random_grid
from noisy_fields import noise, random_fields, write_noise
from stencil_dsl import IJK, Bounded, Field, Indices, Periodic, record
from stencil_dsl._output import slabs
from stencil_dsl.io import Writer

WORLD, FOLDER = MPI.COMM_WORLD, Path(sys.argv[1])
IS_LAST = WORLD.rank == WORLD.size - 1
GRID = Indices.regular(Periodic(96), Bounded(96), Bounded(32), comm=WORLD)


def unsplit(field):
    indices = Indices.regular(*field.indices.topology)
    data_dims = field.shape[len(field.index_space) :]
    return Field(indices, field.index_space, dtype=field.dtype, data_dims=data_dims)


def check_the_bytes_are_those_of_one_rank():
    for seed in range(12):
        rng, path = random.Random(seed), FOLDER / f"{seed}.nc"
        fields = random_fields(rng, random_grid(rng))
        with mock.patch.object(slabs, "MOST_BYTES", rng.choice([100, 500, 5000])):
            for time in range(2):
                with Writer(path, fields, append=True) as writer:
                    write_noise(writer, fields, [time])
        alone = {name: unsplit(field) for name, field in fields.items()}
        with Writer(own := FOLDER / f"{seed}-{WORLD.rank}.nc", alone) as writer:
            write_noise(writer, alone, range(2))
        assert path.read_bytes() == own.read_bytes()
        with xr.open_dataset(path) as saved:
            for name, field in fields.items():
                field.set(saved[name].isel(time=0))
                assert field.gather().tobytes() == noise(field, 0).tobytes()


def check_no_rank_takes_more_memory_than_its_share():
    field = Field(GRID, IJK)
    with Writer(FOLDER / "large.nc", {"q": field}) as writer:
        tracemalloc.start()
        writer.write(0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < field[...].nbytes, peak


def check_all_fail_together():
    fields, path = {"q": Field(GRID, IJK)}, FOLDER / "failing.nc"
    with pytest.raises(FileNotFoundError, match="no folder"):
        Writer(FOLDER / "missing" / "out.nc", fields)
    with pytest.raises(ValueError, match="ranks disagree"):
        Writer(FOLDER / f"rank{WORLD.rank}.nc", fields)
    with pytest.raises(ValueError, match="ranks disagree"):
        Writer(path, {"q": Field(GRID, IJK, dtype=int if IS_LAST else float)})
    with pytest.raises(TypeError, match="must map names"):
        Writer(path, fields | {"p": None if IS_LAST else fields["q"]})
    with pytest.raises(ValueError, match="same communicator"):
        Writer(path, {"p": unsplit(fields["q"]), **fields})
    with Writer(path, fields) as writer:
        writer.write(0)
        with pytest.raises(TypeError, match="must be a number"):
            writer.write(None if IS_LAST else 1)
        block = record() if IS_LAST else contextlib.nullcontext()
        with pytest.raises(RuntimeError, match="host_call"), block:
            writer.write(1)
        full = [mock.DEFAULT] * 2 + [OSError(errno.ENOSPC, "No space")]
        with (
            mock.patch("os.pwrite", wraps=os.pwrite, side_effect=full),
            pytest.raises(OSError, match="No space") as caught,
        ):
            writer.write(1)
        assert caught.value.errno == errno.ENOSPC
        writer.write(2)
        if IS_LAST:
            writer.close()
        with pytest.raises(ValueError, match="is closed"):
            writer.write(3)
    with pytest.raises(FileExistsError, match="append=True"):
        Writer(path, fields)
    with pytest.raises(ValueError, match="has the fields"):
        Writer(path, {"p": fields["q"]}, append=True)
    assert xr.load_dataset(path).time.values.tolist() == [0, 2]


if __name__ == "__main__":
    check_the_bytes_are_those_of_one_rank()
    check_no_rank_takes_more_memory_than_its_share()
    check_all_fail_together()
    if WORLD.rank == 0:
        print("passed")
