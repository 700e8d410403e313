"""Random stencils on `native:gpu` against the interpreter."""

import pytest

from host_gpu import native_gpu
from oracle.generator import generate
from oracle.harness import find_fault, report
from stencil_backends.gpu.limits import Limits


@pytest.mark.parametrize("seed", range(100, 110))
def test_native_gpu_agrees_with_the_interpreter(cupy, seed):
    case = generate(seed, to_the_bit=False)
    fault = find_fault(case, native_gpu(), calls=3)
    assert fault is None, report(case, fault)


@pytest.mark.parametrize("seed", range(110, 114))
def test_so_it_does_when_the_domain_is_folded_onto_a_tiny_grid(host, seed):
    host.limits = Limits(threads=8, block=(4, 2, 2), grid=(2, 2, 1))
    case = generate(seed, to_the_bit=False)
    fault = find_fault(case, native_gpu(), calls=3)
    assert fault is None, report(case, fault)
