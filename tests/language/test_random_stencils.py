"""Random stencils against the interpreter. `python -m oracle` runs the same check at length."""

import itertools
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

from oracle.arithmetic import Arithmetic
from oracle.evaluation import Storage
from oracle.generator import Case, generate
from oracle.harness import Backend, find_fault, native_cpu, report, start
from oracle.places import Variable


def has_a_chain_of_mixed_widths(seed):
    source = generate(seed).source
    calls = re.findall(r"= (sin|cos|atan|erf|asinh|cbrt)\(", source)
    return len(calls) >= 3 and "float32" in source and "float64" in source and len(source) < 4000


SOURCE_AND_TARGET = (
    Variable("src", "input", "float", "float64"),
    Variable("dst", "output", "float", "float64"),
)
CHAINS = list(itertools.islice(filter(has_a_chain_of_mixed_widths, itertools.count(60)), 8))
CONSTRUCTS = """
a for loop; a for loop around a computation; a loop in a helper; a loop over fields
a loop's variable as an offset; a loop's variable as a data index; enumerate; zip; sum
a local constant as an offset; a local constant as a half offset
a local constant as a computed index
// of ints; // of floats; << of ints; >> of ints; & of ints; | of ints; ^ of ints; ~ of ints
& of bools; | of bools; ^ of bools; ~ of bools
atan2; hypot; log1p; expm1; log2; a function of math; a function of np
a branch on K; an elif on K; a conditional expression on K; a condition on K beside another
a flag on K; a K offset under a condition on K
a branch on constants; a conditional expression on constants
a helper that returns in one branch only
a helper's result at an offset; a helper's result at a K offset in a sweep
a helper's result at an offset in a branch
a counter in a moved argument; a uniform temporary in a moved argument
a single temporary read beyond the box; a shared temporary read beyond the box
a temporary read at a K offset in its own interval
difference or average; a read of a temporary on half points; a located field that lacks an axis
a read of a temporary that does not vary; a name that is reused on other points
a loop that assigns its own items; no field with K
"""
# With one base pointer for rows of all types, gcc 12 drops a stage of this. Few random chains
# show that, and which ones changes with the generator.
MISCOMPILED = Case(
    14,
    """
def random_14(
    dst: Field[IJK, np.float32],
    line: Field[I, np.float64],
    src: Field[IJK, np.float32],
    plane: Field[IJ, np.float64],
    other: Field[IJK, np.float32],
):
    with computation(PARALLEL), interval(...):
        tmp4 = line
    with computation(FORWARD), interval(...):
        tmp6: float32 = src
        tmp7 = tmp6[0, 0, 1]
        tmp8 = tmp7
        tmp9 = tmp8
        tmp10 = tmp9
        tmp12: float32 = tmp10
        tmp13 = tmp12
        tmp14 = tmp13
        tmp15 = tmp14
        tmp16 = tmp15
        tmp17 = tmp16
        tmp18 = tmp17 * tmp8[0, 0, -1]
        tmp19 = cos(tmp18)
        tmp20 = tmp19 * tmp7.at(K=K - 1)
        tmp21: float32 = log(tmp20)
    with computation(FORWARD), interval(...):
        tmp23: float32 = tanh(tmp21) - (tmp18 + src[0, 0, -1])
        tmp25 = src[0, 0, 1] - other
        tmp26: float32 = asinh(tmp25)
        tmp27 = tmp26 * tmp4
        tmp28 = cbrt(tmp27)
        tmp29 = tmp28 * tmp27
        tmp31: float32 = line - other
        tmp32 = abs(tmp31) ** plane
        tmp33 = tmp32 * tmp32
        tmp34 = log(abs(tmp33) + 1)
        tmp35 = tmp34 * line
        tmp36: float64 = asinh(tmp35)
    with computation(PARALLEL), interval(...):
        tmp37: float64 = tmp29 - tmp21
        tmp38: float32 = tanh(tmp37)
        tmp39 = tmp38 - tmp23
        tmp40 = acosh(tmp39)
        tmp41 = tmp40 * tmp36[-1, -1, -2]
        tmp42: float32 = cos(float32(tmp41))
        tmp43: float64 = tmp42 + tmp16
        tmp44 = cbrt(tmp43)
        tmp45 = tmp44 * tmp36
        tmp46 = sinh(tmp45)
        tmp47 = tmp46 * tmp31[0, 0, -2]
        tmp48 = erf(tmp47)
    with computation(PARALLEL), interval(...):
        dst = tmp48
""",
    (
        Variable("dst", "output", "float", "float32"),
        Variable("line", "input", "float", "float64", "I"),
        Variable("src", "input", "float", "float32"),
        Variable("plane", "input", "float", "float64", "IJ"),
        Variable("other", "input", "float", "float32"),
    ),
    Arithmetic("float32", "int32", to_the_bit=True),
    False,
)


@pytest.mark.parametrize("seed", [*range(12), 19])
def test_native_cpu_agrees_with_the_interpreter(seed):
    case = generate(seed)
    fault = find_fault(case, native_cpu(), calls=4)
    assert fault is None, report(case, fault)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("seed", CHAINS)
def test_so_it_does_on_long_chains_of_math_calls_with_either_compiler(seed, compiler, monkeypatch):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    monkeypatch.setenv("CC", compiler)
    case = generate(seed)
    fault = find_fault(case, native_cpu(), calls=1)
    assert fault is None, report(case, fault)


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_so_it_does_on_a_chain_that_tempts_gcc_to_drop_a_stage(monkeypatch):
    monkeypatch.setenv("CC", "gcc")
    fault = find_fault(MISCOMPILED, native_cpu(), calls=1)
    assert fault is None, report(MISCOMPILED, fault)


def test_the_harness_notices_a_lost_stage_whose_answer_is_zero(tmp_path, monkeypatch):
    source = """
def random_0(src: Field[np.float64], dst: Field[np.float64]):
    with computation(PARALLEL), interval(...):
        tmp = sin(abs(0.0 * src))
        dst = tmp + src
"""
    case = Case(0, source, SOURCE_AND_TARGET, Arithmetic(), False)
    assert find_fault(case, native_cpu(), calls=1) is None
    forgetful = tmp_path / "cc"
    forgetful.write_text(
        '#!/bin/sh\n[ -e kernel.c ] && sed -i "/= sin(/d" kernel.c\nexec cc "$@"\n'
    )
    forgetful.chmod(0o755)
    monkeypatch.setenv("CC", str(forgetful))
    assert find_fault(case, native_cpu(), calls=1).kind == "wrong values"


def test_regions_that_feed_each_other_in_a_sweep_are_not_taken_for_a_growing_halo():
    source = """
def random_0(src: Field[np.float64], dst: Field[np.float64]):
    with computation(BACKWARD), interval(2, -1):
        with horizontal(region[I[0] + 2:I[-1], :], region[I[0]:I[0] + 2, J[0]]):
            first = src
            second = first + 1.0
            third = second * first[0, 0, 2]
            fourth = third - first
            fifth = fourth * third * second * first
            first += third if fifth else first + fifth
        with horizontal(region[I[0]:I[-1], J[0] + 1:J[-1] + 2], region[:, :]):
            dst = fourth[0, 0, 1] - fifth
"""
    case = Case(0, source, SOURCE_AND_TARGET, Arithmetic(), False)
    fault = find_fault(case, native_cpu(), calls=2)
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


def test_a_write_that_constants_rule_out_does_not_keep_a_loop_inside_the_box():
    source = """
def random_0(src: Field[np.float64], dst: Field[np.float64]):
    from __externals__ import OFF
    with computation(PARALLEL), interval(...):
        count, total = 0, 0.0
        while count < 2:
            if OFF:
                dst = 1.0
            total += src
            count += 1
        dst = total[-1, 0, 0]
"""
    case = Case(0, source, SOURCE_AND_TARGET, Arithmetic(), False)
    src, dst = np.arange(1.0, 4.0).reshape(3, 1, 1), np.zeros((2, 1, 1))
    fields = {"src": Storage(src, "IJK", (1, 0, 0)), "dst": Storage(dst, "IJK", (0, 0, 0))}
    case.interpret(fields, {}, dst.shape)
    assert dst.ravel().tolist() == [2, 4]
    fault = find_fault(case, native_cpu(), calls=1)
    assert fault is None, report(case, fault)


def test_the_generator_writes_all_that_the_language_has_beyond_gtscript():
    shown = set().union(*(generate(seed).shows for seed in range(600)))
    assert shown >= set(CONSTRUCTS.replace("\n", "; ").strip("; ").split("; "))
