"""Random stencils on devices against the interpreter."""

import pytest

from oracle.devices import like_a_gpu, on_device
from oracle.generator import generate
from oracle.harness import find_fault, report
from stencil_backends.gpu.limits import Limits

TINY = {"threads": 8, "block": (4, 2, 2), "grid": (2, 2, 1)}


def check(seed, backend, calls):
    case = generate(seed, to_the_bit=False)
    fault = find_fault(case, on_device(backend), calls=calls)
    assert fault is None, report(case, fault)


@pytest.mark.parametrize("seed", range(100, 108))
def test_a_device_agrees_with_the_interpreter(device, seed):
    check(seed, device, 2)


@pytest.mark.parametrize("seed", range(110, 114))
def test_so_it_does_when_the_domain_is_folded_onto_a_tiny_grid(host, seed):
    host.limits = Limits(**TINY)
    check(seed, "native:gpu", 3)


@pytest.mark.parametrize(("seed", "limits"), [(114, {}), (115, TINY)])
def test_and_in_the_work_groups_of_a_gpu(opencl, seed, limits):
    with like_a_gpu(**limits):
        check(seed, "native:opencl", 2)
