"""What a Writer's files hold, and what it refuses."""

import copy
import os
import random
import subprocess
import sys
import tracemalloc
from datetime import datetime
from fractions import Fraction

import netCDF4
import numpy as np
import pytest
import xarray as xr

import host_gpu
from noisy_fields import assert_holds_noise, noise, random_fields, write_noise
from random_grids import random_topology
from stencil_dsl import (
    IJ,
    IJK,
    Bounded,
    Field,
    I,
    IndexSpace,
    Indices,
    J,
    K,
    Periodic,
    ProductSet,
    UnionCartesian,
    UnitRange,
    record,
)
from stencil_dsl._output import slabs
from stencil_dsl.io import Writer

GRID = Indices.regular(Periodic(4), Bounded(3), Bounded(2, faces=[0, 1, 3]))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.nc"


@pytest.fixture
def fields():
    return {"u": Field(GRID, (I - 1 / 2, J, K)), "wet": Field(GRID, IJ, dtype=bool)}


@pytest.mark.parametrize("seed", range(25))
def test_a_record_is_what_to_xarray_gives_and_restores_every_bit(seed, path, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(slabs, "MOST_BYTES", rng.choice([1, 20, 100, 1000]))
    topology = random_topology(rng)
    if seed % 3 == 0:
        topology = (*topology[:2], Bounded(3, faces=[0, 0.1, 0.5, 2]))
    fields = random_fields(rng, Indices.regular(*topology))
    with Writer(path, fields) as writer:
        write_noise(writer, fields, range(3))
    assert_holds_noise(path, fields, range(3))
    with xr.open_dataset(path) as saved:
        for name, field in fields.items():
            xr.testing.assert_equal(saved[name].isel(time=-1, drop=True), field.to_xarray())
            before = field.data.tobytes()
            field.set(0)
            field.set(saved[name].isel(time=-1))
            assert field.data.tobytes() == before


def test_the_file_is_cdf5_with_the_attributes(path, fields):
    attrs = {
        "u": {"units": "m s⁻¹", "valid_range": [-1.5, np.nan], "count": 2**40, "note": ""},
        "z": {"units": "m", "positive": "up"},
        "time": {"units": "hours since 2000-01-01"},
    }
    for append in (False, True):
        with Writer(path, fields, attrs=attrs, append=append) as writer:
            writer.write(36 * append)
    with netCDF4.Dataset(path) as raw:
        assert raw.data_model == "NETCDF3_64BIT_DATA" and raw.Conventions.startswith("CF-")
        assert [raw[name].axis for name in ("x_face", "y", "z", "time")] == list("XYZT")
    saved = xr.load_dataset(path)
    np.testing.assert_equal(saved.u.attrs, attrs["u"])
    assert saved.z.attrs == {"axis": "Z", **attrs["z"]}
    assert saved.time[-1] == np.datetime64("2000-01-02T12")


@pytest.mark.parametrize("name", ["mój plik [1].nc", "a\\b#mode=c?.nc", "n" * 255, b"\xff.nc"])
def test_any_path_and_names_beyond_ascii(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fields = {"θ é": Field(GRID, IJK)}
    for time in range(2):
        with Writer(name, fields, append=True) as writer:
            write_noise(writer, fields, [time])
    assert os.listdir() == [os.fsdecode(name)]
    os.rename(name, "plain.nc")
    assert_holds_noise(tmp_path / "plain.nc", fields, range(2))


def test_time_is_anything_that_float_takes(path, fields):
    with Writer(path, fields) as writer:
        for time in (1, np.float32(1.5), np.array(2), Fraction(5, 2), "3"):
            writer.write(time)
        for time in (None, "noon", datetime(2000, 1, 1)):
            with pytest.raises(TypeError, match="must be a number"):
                writer.write(time)
    assert xr.load_dataset(path).time.values.tolist() == [1, 1.5, 2, 2.5, 3]


def test_a_grid_of_the_models_own_with_a_hole(path, monkeypatch):
    monkeypatch.setattr(slabs, "MOST_BYTES", 16)
    covering = ProductSet(UnitRange(-1, 4), UnitRange(1, 5))
    corner = UnionCartesian(
        ProductSet(UnitRange(0, 3), UnitRange(2, 3)), ProductSet(UnitRange(0, 1), UnitRange(3, 5))
    )
    indices = Indices({"p": IndexSpace({"definition": corner, "covering": covering})}, {})
    field = Field(indices, "p", np.arange(1.0, 21).reshape(5, 4))
    with Writer(path, {"p": field}) as writer:
        writer.write(0)
    xr.testing.assert_equal(xr.load_dataset(path).p.isel(time=0, drop=True), field.to_xarray())


def test_fields_on_a_gpu(path):
    with host_gpu.installed():
        fields = {
            dtype: Field(GRID, IJK, dtype=dtype, backend="native:gpu") for dtype in ("f4", "bool")
        }
        with Writer(path, fields) as writer:
            write_noise(writer, fields, range(2))
    assert_holds_noise(path, fields, range(2))


def test_a_field_on_a_tensor_and_one_that_has_moved(path):
    torch = pytest.importorskip("torch")
    tensor = torch.zeros(GRID.index_spaces[IJK].shape[::-1]).permute(2, 1, 0)
    fields = {"first": Field(GRID, IJ), "t": Field(GRID, IJK, tensor)}
    with Writer(path, fields) as writer:
        write_noise(writer, fields, [0])
        tensor.data = tensor.clone()
        with pytest.raises(ValueError, match="has moved"):
            writer.write(1)
    assert_holds_noise(path, fields, [0])


def test_a_write_takes_little_memory_even_for_one_large_plane(path):
    field = Field(Indices.regular(Bounded(1), Bounded(2048), Bounded(2048)), IJK)
    field.set(lambda x, y, z: y + z / 4096)
    with Writer(path, {"q": field}) as writer:
        tracemalloc.start()
        writer.write(0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 3 * slabs.MOST_BYTES < field.data.nbytes / 2
    assert np.array_equal(xr.load_dataset(path).q[0], field)


def test_the_file_can_be_read_while_it_is_written(path, fields):
    with Writer(path, fields) as writer:
        assert_holds_noise(path, fields, [])
        write_noise(writer, fields, [0])
        with xr.open_dataset(path) as early:
            write_noise(writer, fields, [1])
            assert early.u.values.tobytes() == noise(fields["u"], 0).tobytes()
        assert_holds_noise(path, fields, [0, 1])


def test_appending_gives_the_bytes_of_one_run(tmp_path, path, fields):
    with Writer(tmp_path / "whole.nc", fields, attrs={"u": {"units": "m"}}) as writer:
        write_noise(writer, fields, range(3))
    path.touch()
    with Writer(path, fields, append=True, attrs={"u": {"units": "m"}}) as writer:
        write_noise(writer, fields, [0])
    with Writer(path, dict(reversed(fields.items())), append=True) as writer:
        write_noise(writer, fields, [1, 2])
    assert path.read_bytes() == (tmp_path / "whole.nc").read_bytes()


def test_appending_to_a_file_whose_header_has_been_edited(path, fields):
    with Writer(path, fields) as writer:
        write_noise(writer, fields, [0])
    with netCDF4.Dataset(path, "a") as raw:
        raw.history = "edited " * 99
        raw.createVariable("area", "i2", ("y",))[:] = 7
    with Writer(path, fields, append=True) as writer:
        write_noise(writer, fields, [1])
    with xr.open_dataset(path) as saved:
        assert saved.area.values.tolist() == [7] * 3
        assert saved.u.values.tobytes() == b"".join(noise(fields["u"], n).tobytes() for n in (0, 1))


def on_grid(*topology):
    return {"q": Field(Indices.regular(*topology), IJK, dtype="int8")}


SAME = on_grid(*GRID.topology)


@pytest.mark.parametrize(
    ("other", "attrs", "message"),
    [
        ({"p": SAME["q"]}, None, r"has the fields \['q'\], not \['p'\]"),
        (SAME | {"p": SAME["q"]}, None, r"not \['q', 'p'\]"),
        ({"q": Field(GRID, IJK, dtype=bool)}, None, "'q' is int8 over .* not bool"),
        ({"q": Field(GRID, IJ, dtype="int8")}, None, r"not int8 over \(time, x: 4, y: 3\)"),
        ({"q": Field(GRID, (I - 1 / 2, J, K), dtype="int8")}, None, "no 'x_face'"),
        (on_grid(Periodic(5), *GRID.topology[1:]), None, r"\(x: 4\), not .*\(x: 5\)"),
        (on_grid(*GRID.topology[:2], Bounded(2)), None, "its 'z' has 2 points"),
        (SAME, {"q": {"units": "km"}}, "'units' 'm', not 'km'"),
        (SAME, {"q": {"units": 1}}, "'units' 'm', not 1"),
        (SAME, {"time": {"units": "s"}}, "no attribute 'units'"),
    ],
)
def test_appending_something_else_leaves_the_file_alone(other, attrs, message, path):
    with Writer(path, SAME, attrs={"q": {"units": "m"}}) as writer:
        writer.write(0)
    path.write_bytes(before := path.read_bytes() + b"an unfinished record")
    with pytest.raises(ValueError, match=f"Cannot append to .*{message}"):
        Writer(path, other, append=True, attrs=attrs)
    assert path.read_bytes() == before


def test_appending_to_another_kind_of_file_leaves_it_alone(path, fields):
    with Writer(path, fields) as writer:
        writer.write(0)
    whole = path.read_bytes()
    fields["u"].to_xarray().to_netcdf(path)
    for content, message in [
        (path.read_bytes(), "not a NetCDF file in the format CDF-5"),
        (b"notes", "not a NetCDF file"),
        (whole[:-1], "too short for its 1 record"),
        (whole[:100], "cut short"),
        (whole[:16] + b"\xff" * 999, "damaged"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            Writer(path, fields, append=True)
        assert path.read_bytes() == content


def test_a_file_has_one_writer_and_is_never_replaced(path, fields):
    with Writer(path, fields) as writer:
        write_noise(writer, fields, [0])
        with pytest.raises(OSError, match="Another Writer"):
            Writer(path, fields, append=True)
        with pytest.raises(TypeError, match="one writer"):
            copy.deepcopy(writer)
    with pytest.raises(FileExistsError, match=r"out\.nc.*append=True"):
        Writer(path, fields)
    writer.close()
    with pytest.raises(ValueError, match="is closed"):
        writer.write(1)
    assert_holds_noise(path, fields, [0])


@pytest.mark.parametrize("append", [False, True])
def test_a_missing_folder_and_a_folder_in_the_way(append, tmp_path, fields):
    with pytest.raises(FileNotFoundError, match=r"no folder '.*runs'"):
        Writer(tmp_path / "runs" / "out.nc", fields, append=append)
    with pytest.raises(IsADirectoryError, match="Cannot"):
        Writer(tmp_path, fields, append=append)


Q = SAME["q"]


@pytest.mark.parametrize(
    ("given", "attrs", "kind", "message"),
    [
        ({}, None, ValueError, "must map names to Fields"),
        ([Q], None, TypeError, "must map names to Fields"),
        ({"q": Q, "a": np.zeros(3)}, None, TypeError, "not 'a' to 'ndarray'"),
        ({1: Q}, None, TypeError, "not 1 to 'Field'"),
        ({"time": Q}, None, ValueError, "cannot be named 'time'"),
        ({"z": Q}, None, ValueError, "cannot be named 'z'"),
        ({"": Q}, None, ValueError, "variable named ''"),
        ({"q ": Q}, None, ValueError, "variable named 'q '"),
        ({"q" * 300: Q}, None, ValueError, "variable named 'qq"),
        ({"/q": Q}, None, ValueError, "neither '/'"),
        ({"e\u0301": Q}, None, ValueError, "composed form"),
        ({"p": Q, **on_grid(Periodic(5))}, None, ValueError, "one coordinate 'x'"),
        (SAME, {"units": "m"}, TypeError, "'attrs' must map"),
        (SAME, {"x_face": {"units": "m"}}, ValueError, "'attrs' names 'x_face'"),
        (SAME, {"q": {"scale_factor": 2}}, ValueError, "a restart would differ"),
        (SAME, {"q": {"flag": None}}, TypeError, "attribute 'flag' of 'q'"),
        (SAME, {"q": {"flags": ["a", "b"]}}, TypeError, "attribute 'flags' of 'q'"),
        (SAME, {"q": {"table": [[1], [2]]}}, ValueError, "attribute 'table' of 'q'"),
        (SAME, {"q": {"": 1}}, ValueError, "attribute '' of 'q'"),
    ],
)
def test_mistakes_make_no_file(given, attrs, kind, message, path):
    with pytest.raises(kind, match=message):
        Writer(path, given, attrs=attrs)
    assert os.listdir(path.parent) == []


def test_a_write_in_a_recording_names_host_call(path, fields):
    refusal = pytest.raises(RuntimeError, match=r"host_call\(writer\.write, time\)")
    with Writer(path, fields) as writer, refusal, record():
        writer.write(0)
    assert_holds_noise(path, fields, [])


def test_without_netcdf4_the_error_names_the_extra(path, fields, monkeypatch):
    monkeypatch.setitem(sys.modules, "netCDF4", None)
    with pytest.raises(ImportError, match=r"stencil-dsl\[xarray\]"):
        Writer(path, fields)


def test_the_module_is_imported_on_first_use_and_shadows_nothing():
    script = """
import io, sys, stencil_dsl
from stencil_dsl import *
assert "stencil_dsl.io" not in sys.modules
assert stencil_dsl.io.Writer and "netCDF4" not in sys.modules
from stencil_dsl import *
assert io.StringIO
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
