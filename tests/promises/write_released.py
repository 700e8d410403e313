"""Writes the files in released/. It is to be run with commit bd09ff0, and no other.

With that commit installed, in tests/: `mpiexec -n 2 python -m promises.write_released`.
"""

import inspect
import lzma
import pickle

from mpi4py import MPI
from stencil_backends.build.settings import _GT4PY_OPTIONS, BACKENDS

import stencil_dsl
from promises import interface, samples
from stencil_dsl.__main__ import _parser

OPTIONS = {
    **{"name": "f", "externals": {}, "dtypes": {}, "backend_opts": {}, "block_size": (8, 8)},
    **dict.fromkeys(("rebuild", "raise_if_not_cached", "fast_math", "keep"), True),
    "compiler_options": ["-g"],
    **dict.fromkeys(sorted(_GT4PY_OPTIONS)),
}


def listing():
    for name in sorted(stencil_dsl.__all__) + interface.MEMBERS:
        thing = interface.find(name)
        is_ours = callable(thing) and thing.__module__.startswith("stencil_")
        if is_ours and name not in interface.NEVER_CALLED:
            yield f"call {name}{interface.signature(thing)}"
        else:
            yield f"name {name}"
    for name, member in vars(type(stencil_dsl.build_config)).items():
        if name in ("backend", "workers", "cache_dir"):  # their defaults depend on the machine
            yield f"name build_config.{name}"
        elif inspect.isdatadescriptor(member) and not name.startswith("_"):
            default = getattr(stencil_dsl.build_config, name)
            yield f"setting {name}={getattr(default, '__name__', default)}"
    yield from (f"backend {name}" for name in BACKENDS)
    yield from (f"option {name}={value!r}" for name, value in OPTIONS.items())
    yield from (f"command {line}" for line in interface.command_lines(_parser()))


parts = MPI.COMM_WORLD.gather(samples.pickled(samples.on_ranks(MPI.COMM_WORLD)))
if MPI.COMM_WORLD.rank == 0:
    objects = samples.objects()
    pickles = samples.pickled(samples.values() | objects) | parts[0] | parts[1]
    (samples.RELEASED / "pickles.xz").write_bytes(lzma.compress(pickle.dumps(pickles)))
    for name in ("faces", "tensor"):
        objects[name].to_xarray().to_netcdf(samples.RELEASED / f"{name}.nc")
    (samples.RELEASED / "interface.txt").write_text("".join(f"{line}\n" for line in listing()))
