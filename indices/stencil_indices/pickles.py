"""A regular grid's spaces have no public class, so they are pickled as items of their grid."""

import copyreg
from typing import Any

from stencil_indices import regular
from stencil_indices.decomposition import rank_at
from stencil_indices.grid import RegularIndices
from stencil_indices.regular import Places, RegularSpace, RegularSpaces
from stencil_indices.topology import Flat


def _grid(places: Places) -> RegularIndices:
    topology, ranks, at = zip(*(places.get(axis, (Flat(), 1, 0)) for axis in "IJK"), strict=True)
    return RegularIndices(topology, None, ranks, rank_at(at[0], at[1], ranks))


def _reduce_space(space: RegularSpace) -> tuple[Any, ...]:
    places = {line.axis.name: (line.topology, line.parts, line.position) for line in space.lines}
    return _grid(places).index_spaces.__getitem__, (tuple(line.axis for line in space.lines),)


copyreg.pickle(RegularSpace, _reduce_space)
copyreg.pickle(RegularSpaces, lambda spaces: (getattr, (_grid(spaces._places), "index_spaces")))

# Format 1 looks for these here, also in a process that has not imported stencil_dsl.
vars(regular).update(RegularIndices=RegularIndices, _Spaces=RegularSpaces)
