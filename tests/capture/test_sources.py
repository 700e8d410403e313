"""Finding the text of a function: in odd files, in notebooks, and after an edit."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kernel_runs import X, applying, captured, module_from, refusal, run
from stencil_backends.gt4py_bridge.backends.gtscript import write_gtscript
from stencil_dsl import CompilationError, function_from_source, stencil

MODEL = """\
from stencil_dsl import *

def helper(x):
    return x * 2.0

def step(a: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = helper(a)
"""


def flat(definition):
    return write_gtscript(captured(definition)).source


def test_comments_layout_and_place_are_not_in_the_digest(tmp_path):
    edited = "# moved\n\x0c\n" + MODEL.replace("x * 2.0", "(x  # doubled\n  *2.)").replace(
        "(x):\n", '(x: float):\n    """Twice\nx."""\n'
    )
    texts = [MODEL, edited, MODEL.replace("\n", "\r\n").replace("    ", "\t"), "\ufeff" + MODEL]
    modules = [module_from(tmp_path / f"a model {n}.py", text) for n, text in enumerate(texts)]
    assert len({captured(module.step).digest for module in modules}) == 1


@pytest.mark.parametrize("backend", ["native:cpu", "numpy"])
def test_names_that_are_not_ascii(tmp_path, backend):
    text = (
        "# coding: latin-1\nfrom stencil_dsl import *\n"
        "größer, µ = lambda é: é + 1.0, lambda é: é * 3.0\n"
        "def schritt(ä: Field[float], ö: Field[float]):\n"
        "    with computation(PARALLEL), interval(...):\n"
        "        double = größer(ä)\n"
        "        ü = µ(double)\n"
        "        ö = ü\n"
    )
    module = module_from(tmp_path / "modèle.py", text.encode("latin-1"))
    assert_array_equal(run(stencil(module.schritt, backend)), (X + 1) * 3)


def test_lambdas_that_share_a_line():
    helpers = [lambda x: x + 1, lambda x: x + 1.0, (lambda c: lambda x: x + c)(2), lambda x: 3]
    lines = [flat(applying(helper)).splitlines()[-1].strip() for helper in helpers]
    assert lines == ["out = a + 1", "out = a + 1.0", "out = a + 2", "out = 3"]


@pytest.mark.parametrize("edit", [("2.0", "3.0"), ("x * ", "x / "), ("return", "return return")])
def test_a_file_that_changed_after_its_import_is_not_built(tmp_path, edit):
    module = module_from(tmp_path / "model.py", MODEL)
    (tmp_path / "model.py").write_text(MODEL.replace(*edit))
    with pytest.raises(CompilationError, match="changed after it was imported"):
        captured(module.helper)


def test_an_edit_elsewhere_in_the_file_does_no_harm(tmp_path):
    module = module_from(tmp_path / "model.py", MODEL)
    (tmp_path / "model.py").write_text("import math\n\n\n" + MODEL)
    assert "out = a * 2.0" in flat(module.step)


def test_a_reloaded_module_gives_the_new_text(tmp_path):
    typed = MODEL.replace("out = ", "t: float32 = a\n        out = t + ")
    assert "t_: np.float32" in flat(module_from(tmp_path / "model.py", typed).step)
    wider = typed.replace("float32", "float64") + "\n"
    assert "t_: np.float64" in flat(module_from(tmp_path / "model.py", wider).step)


def test_without_source_the_error_names_the_way_out():
    namespace = {}
    exec(MODEL, namespace)
    with pytest.raises(CompilationError, match=r"no source .* function_from_source"):
        captured(namespace["step"])
    assert "function_from_source" in refusal(applying(namespace["helper"]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def f(x):\n    return x +", r"line 2\n    return x \+"),
        ("x + 1", "one lambda"),
        ("", "def"),
    ],
)
def test_text_that_is_no_function(text, message):
    with pytest.raises(CompilationError, match=message):
        function_from_source(text)


CELL = """\
import math
from stencil_dsl import *
scale = lambda x: {factor} * math.fabs(x)

@stencil
def step(a: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = scale(a)
%time pass
grid = Indices.regular(Periodic(2))
a, out = Field(grid, (I, J, K)), Field(grid, (I, J, K))
a.set(-1.0)
step(grid, (I, J, K), a, out)
float(out.sum())
"""


def test_a_cell_that_is_edited_and_run_again(tmp_path, monkeypatch):
    manager = pytest.importorskip("jupyter_client.manager")
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    results = []

    def keep(message):
        if message["msg_type"] == "execute_result":
            results.append(message["content"]["data"]["text/plain"])

    with manager.run_kernel(cwd=tmp_path) as client:
        timed = (("%%time\n\n", factor) for factor in (3.0, 4.0, 3.0))
        for magic, factor in (("", 2.0), ("", 5.0), *timed):
            cell = magic + CELL.format(factor=factor)
            reply = client.execute_interactive(cell, output_hook=keep, timeout=120)["content"]
            assert reply["status"] == "ok", reply["evalue"]
    assert np.array(results, float).tolist() == [4.0, 10.0, 6.0, 8.0, 6.0]
