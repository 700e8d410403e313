"""Random stencils and programs on `native:opencl`, which test_opencl.py runs under Oclgrind.

The arguments are the first seed, the count of stencils, and the count of programs.
"""

import random
import sys

from oracle.devices import like_a_gpu, native_opencl
from oracle.generator import generate
from oracle.harness import find_fault, report
from random_grids import random_topology
from random_models import check_random_model
from random_programs import PROGRAM_STENCILS
from stencil_backends.devices import opencl
from stencil_dsl import Indices, build_config, stencil

if __name__ == "__main__":
    first, stencils, programs = map(int, sys.argv[1:])
    print(opencl.current().handle.name)
    with like_a_gpu(warp=4), build_config.override(backend="native:opencl"):
        for seed in range(first, first + stencils):
            fault = find_fault(case := generate(seed, to_the_bit=False), native_opencl(), calls=2)
            assert fault is None, report(case, fault)
        rng, own = random.Random(first), [stencil(each) for each in PROGRAM_STENCILS[1:4]]
        for _ in range(programs):
            check_random_model(rng, Indices.regular(*random_topology(rng)), own)
