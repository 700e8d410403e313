"""The functions that round in their own way, one call at a time, with no optimiser involved.

They are the C library's and those of math.h, whose accuracy test_math.py checks. With their very
bits, the interpreter can follow a chain of any length exactly.
"""

import ctypes
import functools
import importlib.resources
import itertools
import tempfile
from pathlib import Path

import numpy as np

from stencil_backends.build.compilers import strict_flags
from stencil_backends.build.toolchain import Toolchain
from stencil_backends.config import configuration

OURS = ("exp", "log", "log10", "tanh", "pow", "atan2", "hypot", "log1p", "expm1", "log2")
OF_TWO = ("pow", "atan2", "hypot")
LIBRARY = ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh")
LIBRARY += ("cbrt", "gamma", "erf", "erfc")
_TYPES = {"float64": ("double", "f64", ""), "float32": ("float", "f32", "f")}


@functools.cache
def _library():
    lines = [
        importlib.resources.files("stencil_backends.cpu.codegen").joinpath("math.h").read_text()
    ]
    for name, (dtype, (real, ours, theirs)) in itertools.product(OURS + LIBRARY, _TYPES.items()):
        function = f"sd_{name}_{ours}" if name in OURS else name.replace("gam", "tgam") + theirs
        lines += [f"{real} {function}({real});"] * (name in LIBRARY)
        lines += [
            f"void {name}_{dtype}(long n, {real} *x, {real} *y) {{ while (n--) x[n] = "
            f"{function}({'x[n], y[n]' if name in OF_TWO else 'x[n]'}); }}"
        ]
    toolchain = Toolchain.find(configuration.settings_for("native:cpu"))
    flags = [*strict_flags(toolchain), "-O0", "-ffp-contract=off", "-fno-builtin", "-lm"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "functions.c").write_text("\n".join(lines))
        toolchain.compile(Path(folder), ["functions.c"], "functions.so", flags)
        return ctypes.CDLL(f"{folder}/functions.so")


def evaluate(name, *args):
    """For arrays of one float type."""
    arrays = [np.array(each, order="C") for each in np.broadcast_arrays(*args)]
    x, y = (ctypes.c_void_p(arrays[n].ctypes.data) for n in (0, -1))
    _library()[f"{name}_{arrays[0].dtype}"](ctypes.c_long(arrays[0].size), x, y)
    return arrays[0]
