"""For `mpiexec`: random models and their derivatives, with each rank's part on a device."""

import random
import sys

from mpi4py import MPI

from random_derivatives import check_random_derivatives
from random_grids import random_topology
from random_models import check_random_model
from random_programs import PROGRAM_STENCILS
from stencil_backends.devices.choice import fleet_for
from stencil_dsl import Indices, build_config, stencil

if __name__ == "__main__":
    build_config.backend, comm, rng = sys.argv[1], MPI.COMM_WORLD, random.Random(0)
    fleet, stencils = fleet_for(sys.argv[1]), [stencil(each) for each in PROGRAM_STENCILS[1:3]]
    for check in [check_random_model] * 6 + [check_random_derivatives]:
        check(rng, Indices.regular(*random_topology(rng, (4, 4, 1), 2), comm=comm), stencils)
    used = set(comm.allgather(str(fleet.current())))
    if comm.rank == 0:
        print(f"{len(used)} device(s)")
