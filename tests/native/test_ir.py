"""A kernel keeps its IR, and a build can start from IR."""

from dataclasses import replace

import numpy as np
import pytest

from kernel_runs import captured
from sandbox import STENCILS
from stencil_backends import frontend, registry
from stencil_backends.config.configuration import settings_for
from stencil_backends.contract import ir
from stencil_backends.contract.geometry import Box
from stencil_backends.contract.kernel import Workload
from stencil_backends.contract.stored import StoredStencil, pack, unpack
from stencil_dsl import PARALLEL, CompilationError, Field, computation, interval


def slope(a: Field[np.float32], out: Field[float], scale: float):
    with computation(PARALLEL), interval(...):
        out = scale * (a[1, 0, 0] - a) ** 2


def built(source, backend="native:cpu"):
    return registry.start_build(source, settings_for(backend)).result()


def with_body(stencil, change):
    blocks = tuple(replace(block, body=ir.map_body(block.body, change)) for block in stencil.blocks)
    return replace(stencil, blocks=blocks)


@pytest.mark.parametrize("backend", ["native:cpu", "numpy"])
def test_a_kernel_has_the_typed_ir_of_its_definition(backend):
    definition = captured(slope)
    stencil = built(definition, backend).stencil
    assert stencil == frontend.parse(definition)
    assert stencil.blocks[0].body[0].value.dtype == "float64"


@pytest.mark.parametrize("order", ["F", "C"])
def test_a_pass_over_a_kernels_ir_gives_another_kernel(order):
    doubled = with_body(
        built(captured(slope)).stencil, lambda ref: replace(ref, offset=(2 * ref.offset[0], 0, 0))
    )
    kernel = built(StoredStencil(doubled))
    assert kernel.stencil == doubled
    a = np.random.default_rng(0).uniform(size=(7, 3, 2)).astype(np.float32, order=order)
    out = np.zeros((5, 3, 2), order=order)
    box = Box(out.shape, (("a", (0, 0, 0)), ("out", (0, 0, 0))))
    assert kernel.interface.touched(box)["a"].read[0] == (0, 7)
    kernel.bind(Workload({"a": a, "out": out}, [box]))((a, out), (3.0,))
    np.testing.assert_array_equal(out, 3.0 * np.square(a[2:] - a[:-2]).astype(float))


def test_ir_is_known_by_its_value():
    stencil = frontend.parse(captured(slope))
    digest = StoredStencil(stencil).digest
    assert StoredStencil(unpack(pack(stencil))).digest == digest
    assert StoredStencil(with_body(stencil, lambda ref: replace(ref))).digest == digest
    moved = with_body(stencil, lambda ref: replace(ref, offset=ir.CENTRE))
    assert StoredStencil(moved).digest != digest


def test_ir_that_has_no_meaning_is_refused_with_its_statement():
    stencil = frontend.parse(captured(slope))
    in_place = with_body(stencil, lambda ref: replace(ref, name="out", dtype="float64"))
    with pytest.raises(CompilationError, match=r"(?s)read beyond the box.*out = scale"):
        built(StoredStencil(in_place))
    with pytest.raises(CompilationError, match="Only the native backends"):
        built(StoredStencil(stencil), "numpy")


def test_the_cache_has_the_ir(box):
    box.run(STENCILS, "times(2.0).wait()")
    script = """
        build_config.cache_only = True
        print(times(2.0)._kernel().stencil.blocks[0].body[0].value.args[0].value)
        print("stencil_backends.frontend" in sys.modules)
        """
    assert box.run(STENCILS, script).stdout == "2.0\nFalse\n"


def test_a_native_build_imports_neither_gt4py_nor_numpy(box):
    """Workers take the program's `sys.path`, which from here on hides both."""
    for name in ("gt4py", "numpy"):
        (box.root / "hidden" / name).mkdir(parents=True)
        (box.root / "hidden" / name / "__init__.py").write_text("raise ImportError(__name__)")
    hide = f"sys.path.insert(0, {str(box.root / 'hidden')!r})"
    assert box.run(STENCILS, hide, "print(result(times(2.0)))").stdout == "2.0\n"
