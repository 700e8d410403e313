"""Direct solvers for elliptic equations."""

import threading
from collections.abc import Mapping
from typing import Any

from numpy.typing import DTypeLike

from stencil_backends.config.configuration import check_backend
from stencil_backends.contract.arrays import computable, current
from stencil_backends.contract.kernel import Array
from stencil_dsl._fields.field import Field
from stencil_dsl._layouts.layout import Layout
from stencil_dsl._layouts.walls import Dirichlet, Neumann
from stencil_dsl._mpi.collectives import failing_together
from stencil_dsl._recording import state
from stencil_dsl._solvers import checks
from stencil_dsl._solvers.method import CENTRES, Method
from stencil_dsl._watching import counted
from stencil_indices import Indices, K

__all__ = ["PoissonSolver"]


class PoissonSolver:
    """Solves, to rounding, for the field on centres whose discrete Laplacian is given.

    That is the sum of `difference(difference(out, A) / widths(A - 1/2), A) / widths(A)` over the
    axes that are not `Flat`, of which one may be stretched. Walls are `Neumann(0)` unless
    `boundary` says `Dirichlet(0)`. `dtype` and `backend` are those of the fields.
    """

    def __init__(
        self,
        indices: Indices,
        *,
        boundary: Mapping[str, Dirichlet | Neumann] | None = None,
        dtype: DTypeLike | None = None,
        backend: str | None = None,
    ) -> None:
        grid, element = checks.checked_grid(indices), checks.checked_type(dtype)
        self._dirichlet = checks.dirichlet_sides(grid, boundary)
        self._backend = check_backend(backend)
        # The solver goes to the device to which a field goes.
        device = Field(grid, (K,), backend=self._backend)._layout.device
        self._layout = Layout(grid, CENTRES, "IJK", element, (), device, ())
        # PyOpenCL has no transforms, so its fields are solved on the host.
        solving = "native:cpu" if self._backend == "native:opencl" else self._backend
        self._method = Method(grid, self._dirichlet, element, solving)
        self._lock = threading.Lock()
        """All solves work in the same memory."""
        order = ", ".join("IJK"[axis] for axis in self._method.order)
        self._action = (
            f"a Poisson solve in the order {order} with the Dirichlet walls {list(self._dirichlet)}"
        )
        """What other ranks see of a solve."""

    def __getstate__(self) -> dict[str, Any]:
        """The constructor's arguments, with their defaults filled in."""
        return {
            "indices": self._layout.indices,
            "boundary": dict.fromkeys(self._dirichlet, Dirichlet(0)),
            "dtype": self._layout.dtype.name,
            "backend": self._backend,
        }

    def __setstate__(self, arguments: dict[str, Any]) -> None:
        PoissonSolver.__init__(self, **arguments)

    def __repr__(self) -> str:
        indices, *options = PoissonSolver.__getstate__(self).items()
        return f"PoissonSolver({indices[1]!r}, {', '.join(f'{k}={v!r}' for k, v in options)})"

    def solve(self, rhs: Field, out: Field) -> None:
        """Write the solution to `out`, which may be `rhs`, and refresh its layers.

        With no `Dirichlet` wall, the volume mean of `rhs` is dropped, and that of `out` is zero.
        """
        with failing_together(self._layout.indices, self._action) as intent:
            checks.check_field(rhs, "rhs", self._layout)
            checks.check_field(out, "out", self._layout)
            checks.check_walls(out, self._dirichlet)
            rhs._view.check_read(checks.title(rhs, "rhs"))
            out._view.check_write(checks.title(out, "out"))
            with current(self._layout.device):
                self._method.prepare()
            intent.action = f"{self._action} and {out._action}"
            intent.action += " in a recording" * (state.recorder is not None)
        if state.recorder is not None:
            state.recorder.add_solve(self, rhs, out)
            return
        device = self._layout.device
        with rhs._reading() as source, out._writing() as target, counted("solve", device):
            self._work(source, target)

    def _work(self, rhs_array: Array, out_array: Array) -> None:
        """On the fields' whole arrays. It writes only the own points, and refreshes nothing."""
        with self._lock, current(self._layout.device):
            source = computable(rhs_array)
            self._method.run(source, out_array if source is rhs_array else source)
            if source is not rhs_array:
                [own] = self._layout.owned_indices
                out_array[own] = source[own]
