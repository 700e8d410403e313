"""What is in the stored files. Those name this module, and what it makes must not change."""

import lzma
import pickle
from pathlib import Path

import numpy as np

import stencil_dsl as sd
from stencil_dsl import Bounded, Dirichlet, Field, Flat, I, Indices, J, K, Neumann, Periodic

RELEASED = Path(__file__).with_name("released")
PROTOCOLS = range(6)

CHANNEL = Periodic(4, halo=1), Bounded(3, ghosts=1, extent=(1, 7)), Bounded(2, ghosts=2)
SLICE = Bounded(3, ghosts=1), Flat(), Bounded(2, ghosts=1, extent=(0, 1))
TORUS = Periodic(3, halo=2), Periodic(2, halo=1, extent=(-1, 1)), Flat()
SPLIT = Periodic(6, halo=1), Bounded(2, ghosts=1), Bounded(2, ghosts=1)


def ramp(shape):
    return np.arange(np.prod(shape)).reshape(shape) % 23


FIELDS = {
    "scalars": (CHANNEL, sd.IJK, {"south": Dirichlet(5), "top": Neumann(-2)}, {}),
    "arrays": (
        CHANNEL,
        sd.IJK,
        {"north": Neumann(ramp((4, 2))), "bottom": Dirichlet(ramp((4, 3)) / 4)},
        {"backend": "numpy"},
    ),
    "faces": (
        CHANNEL,
        (I - 1 / 2, J - 1 / 2, K),
        {"south": Dirichlet(ramp((4, 2))), "north": Neumann(1), "top": Dirichlet(-1)},
        {},
    ),
    "slice": (SLICE, sd.IJK, {"west": Neumann(3), "top": Dirichlet(ramp((3, 1)))}, {}),
    "torus": (TORUS, (I, J - 1 / 2, K), {}, {}),
    "plane": (CHANNEL, sd.IJ, {"north": Dirichlet(ramp((4,)))}, {}),
    "column": (CHANNEL, (K - 1 / 2,), {"bottom": Dirichlet(2), "top": Neumann(1)}, {}),
    "tensor": (CHANNEL, sd.IK, {"top": Dirichlet(ramp((4,)))}, {"data_dims": (2, 3)}),
    "bool": (CHANNEL, sd.IJ, {}, {"dtype": np.bool}),
    **{
        dtype: (CHANNEL, sd.IJ, {"south": Dirichlet(7), "north": Neumann(1)}, {"dtype": dtype})
        for dtype in ("int8", "int16", "int32", "int64", "float32")
    },
}
"""By name: the axes of the grid, the index space, the boundary, and other arguments."""
SPLIT_BOUNDARY = {"south": Neumann(1), "top": Dirichlet(ramp((6, 2)))}


class Tracer(Field):
    """A model's own kind of field, which adds to what is pickled."""

    def __init__(self, grid, units):
        super().__init__(grid, (K,), boundary={"top": Dirichlet(5)})
        self.units = units

    def __getstate__(self):
        return (*super().__getstate__(), self.units)

    def __setstate__(self, state):
        super().__setstate__(state[:4])
        self.units = state[4]


@sd.stencil
def double(a: Field[float], out: Field[float]):
    with sd.computation(sd.PARALLEL), sd.interval(...):
        out = 2 * a


def own_grid():
    cells = sd.ProductSet(sd.UnitRange(1, 5), sd.UnitRange(1, 2), sd.UnitRange(1, 3))
    ring = cells.translate(-1, 0, 0) | cells.translate(1, 0, 0)
    levels, gone = sd.UnitRange(1, 3), sd.RemovedDimension
    subset = {"definition": cells, "covering": ring, "periodic_layers": ring - cells}
    column = sd.IndexSpace({"definition": levels, "covering": levels})
    return Indices(
        {"cell": sd.IndexSpace(subset), "level": column},
        {"cell": {"cell": (0, 0, 0), "level": (gone, gone, 0)}},
    )


def values():
    """What is equal by value."""
    grid, box = Indices.regular(*CHANNEL), sd.ProductSet(sd.UnitRange(0, 2), sd.UnitRange(-1, 3))
    return {
        "grids": [Indices.regular(*axes) for axes in (CHANNEL, SLICE, TORUS)],
        "own grid": own_grid(),
        "own space": own_grid().index_spaces["cell"],
        "space": grid.index_spaces[I - 1 / 2, K],
        "spaces": Indices.regular(*TORUS).index_spaces,
        "subset": grid.index_spaces[sd.IJ].subset,
        "sets": [sd.UnitRange(-1, 4), box, box | box.translate(1, 1)],
        "empty sets": [sd.UnitRange(0, 0), box - box, sd.UnionCartesian()],
        "axes": [I, J - 1 / 2, K, I[0], J[-1] - 2, sd.RemovedDimension],
        "topology": [Periodic(5), Bounded(4, ghosts=1, halo=2, extent=(0, 0.5)), Flat()],
        "conditions": [Dirichlet(1.5), Neumann(-2)],
        "words": [sd.PARALLEL, sd.FORWARD, sd.BACKWARD, sd.sqrt, Field, double],
    }


def objects():
    """All the rest."""
    made = {}
    for name, (axes, space, boundary, options) in FIELDS.items():
        made[name] = Field(Indices.regular(*axes), space, boundary=boundary, name=name, **options)
    made["own"], made["subclass"] = Field(own_grid(), "cell"), Tracer(made["bool"].indices, ["kg"])
    for field in made.values():
        field.set(ramp(field["definition"].shape).astype(field.data.dtype))
    return made | {
        "view": Field(Indices.regular(*TORUS), sd.IJ, ramp((7, 8)).astype(float)[::-1, ::2]),
        "array condition": Neumann(ramp((2, 3))),
        "parameter": sd.Parameter(np.float32(0.25)),
        "error": sd.CompilationError("Stencil 'f' cannot be built."),
    }


def on_ranks(comm):
    grid = Indices.regular(*SPLIT, comm=comm)
    field = Field(grid, sd.IJK, boundary=SPLIT_BOUNDARY)
    field.set(ramp((6, 2, 2)))
    return {
        f"rank {comm.rank}": (grid, field),
        f"space of rank {comm.rank}": grid.index_spaces[sd.IJK],
    }


def pickled(things):
    """By name and protocol. In format 1, a `Parameter` needs protocol 2."""
    return {
        (name, protocol): pickle.dumps(thing, protocol)
        for name, thing in things.items()
        for protocol in PROTOCOLS
        if name != "parameter" or protocol >= 2
    }


def released():
    return pickle.loads(lzma.decompress((RELEASED / "pickles.xz").read_bytes()))
