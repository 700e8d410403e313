"""Random stencils against the interpreter. `python -m oracle` runs the same check at length."""

from dataclasses import replace

import pytest

from oracle.arithmetic import Arithmetic
from oracle.expressions import Variable
from oracle.generator import Case, generate
from oracle.harness import Backend, find_fault, native_cpu, report, start


@pytest.mark.parametrize("seed", range(12))
def test_native_cpu_agrees_with_the_interpreter(seed):
    case = generate(seed)
    fault = find_fault(case, native_cpu(), calls=4)
    assert fault is None, report(case, fault)


def test_a_seed_always_gives_the_same_stencil():
    assert generate(7).source == generate(7).source != generate(8).source


def test_the_harness_notices_a_wrong_kernel():
    source = """
def random_0(field: Field[np.float64]):
    with computation(PARALLEL), interval(...):
        field = field + 1.0
"""
    case = Case(0, source, (Variable("field", "output", "float", "float64"),), Arithmetic(), False)
    wrong = replace(case, source=case.source.replace(" + ", " - "))
    fault = find_fault(case, Backend(lambda definition: start(wrong, native_cpu())), calls=1)
    assert fault.kind == "wrong values"
