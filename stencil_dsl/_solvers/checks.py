"""What a solver refuses: of its own arguments, and of the fields that it is given."""

from collections.abc import Collection
from typing import Any

import numpy as np

from stencil_backends.config.configuration import build_config
from stencil_backends.devices.choice import kind_of, name_of
from stencil_dsl._fields.allocation import refuse_on_devices
from stencil_dsl._fields.field import Field
from stencil_dsl._layouts.layout import Layout
from stencil_dsl._layouts.walls import Dirichlet, Neumann, Wall, walls_of
from stencil_dsl._solvers.method import CENTRES
from stencil_indices.grid import RegularIndices


def fits(wall: Wall, dirichlet: Collection[str]) -> bool:
    """Whether it is the condition of a solver whose `Dirichlet` walls are these sides."""
    wanted = Dirichlet if wall.side in dirichlet else Neumann
    return wall.kind is wanted and wall.live is None and not wall.values.any()


def checked_grid(indices: object) -> RegularIndices:
    if not isinstance(indices, RegularIndices):
        raise TypeError(f"PoissonSolver needs a grid from Indices.regular, not {indices!r}.")
    refuse_on_devices(indices, "A PoissonSolver", "Use one device or MPI, or solve iteratively.")
    stretched = [axis for axis, d in zip("IJK", indices.spacing, strict=True) if d is None]
    if len(stretched) > 1:
        raise ValueError(
            f"PoissonSolver takes at most one stretched axis, but the grid has "
            f"{' and '.join(stretched)}. Give the others an 'extent' in place of 'faces', or solve "
            "iteratively, with stencils and dot."
        )
    return indices


def checked_type(dtype: Any) -> np.dtype[Any]:
    element = np.dtype(build_config.float_type if dtype is None or dtype is float else dtype)
    if element not in (np.float32, np.float64):
        raise TypeError(f"PoissonSolver cannot have dtype {element}. Use float32 or float64.")
    return element


def dirichlet_sides(indices: RegularIndices, boundary: Any) -> tuple[str, ...]:
    walls = walls_of(indices, CENTRES, boundary, "PoissonSolver")
    sides = tuple(wall.side for wall in walls if wall.kind is Dirichlet)
    for wall in walls:
        # Of an array, each rank would judge only its own part.
        if not (fits(wall, sides) and wall.is_scalar):
            raise ValueError(
                f"The {wall.side!r} condition of PoissonSolver must be Dirichlet(0) or Neumann(0). "
                "Move another value into 'rhs': in the cells along the wall, subtract what the "
                "operator gives for a field of zeros with that condition."
            )
    return sides


def check_field(field: Any, role: str, wanted: Layout) -> None:
    """`role` is the name of the parameter."""
    if not isinstance(field, Field):
        raise TypeError(
            f"The {role!r} of a solve must be a Field, not {type(field).__name__!r}. View an array "
            "as Field(indices, (I, J, K), array)."
        )
    layout, what = field._layout, title(field, role)
    if layout.indices != wanted.indices:
        raise ValueError(
            f"{what} is on {layout.indices!r}, but the solver is for {wanted.indices!r}. Make both "
            "on one grid."
        )
    if layout.space != wanted.space:
        raise ValueError(
            f"{what} is on {layout.space!r}, but the solver works on centres. Use a field on "
            f"{wanted.space!r}."
        )
    if layout.data_dims:
        raise ValueError(
            f"{what} has the data_dims {layout.data_dims}, but the solver takes one value at each "
            "point. Solve for each component, as Field(indices, (I, J, K), field.data[..., n])."
        )
    if layout.dtype != wanted.dtype:
        raise TypeError(
            f"{what} has dtype {layout.dtype}, but the solver has {wanted.dtype}. Give both the "
            "same 'dtype', float32 or float64."
        )
    through_host = kind_of(layout.device) == kind_of(wanted.device) == "opencl"
    if layout.device != wanted.device and not through_host:
        raise ValueError(
            f"{what} is on {_place(layout)}, but the solver is on {_place(wanted)}. Make both with "
            "the same 'backend', and on the same device."
        )


def check_walls(out: Field, dirichlet: Collection[str]) -> None:
    for wall in out._layout.walls:
        if not fits(wall, dirichlet):
            wanted = "Dirichlet(0)" if wall.side in dirichlet else "Neumann(0)"
            raise ValueError(
                f"{title(out, 'out')} has another condition at {wall.side!r} than the solver, "
                f"which has {wanted} there. Give the field that one, or give both the same "
                "'boundary' of Dirichlet(0) and Neumann(0)."
            )


def title(field: Field, role: str) -> str:
    return f"The {role!r} of a solve" + ("" if field.name is None else f", {field._title},")


def _place(layout: Layout) -> str:
    return name_of(layout.device)
