"""Every math function is near the CPU's on a device, also at the special values."""

import numpy as np
import pytest

from stencil_dsl import Bounded, Field, I, Indices, J, K, function_from_source, stencil

UNARY = "cbrt exp expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh"
NEAR = [f"{name}(a)" for name in (*UNARY.split(), "atanh", "erf", "erfc", "gamma")]
NEAR += ["hypot(a, b)", "atan2(a, b)", "a ** b"]
EXACT = [
    f"{name}(a)" for name in ("floor", "ceil", "trunc", "round", "round_away_from_zero", "abs")
]
EXACT += ["a % b", "a // b", "a ** 0.5", "a ** 3", "a ** 4", "min(a, b)", "isnan(a) + 2 * isinf(b)"]
SPECIAL = [0, -0.0, 1, -1, 0.5, -2.5, 3, 1e-30, -1e30, 1e7, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_agree_with_the_cpu(device, dtype):
    formulas = [*EXACT, *NEAR]
    lines = "".join(f"\n        out[0, 0, 0][{n}] = {text}" for n, text in enumerate(formulas))
    definition = function_from_source(
        f"def every(a: Field[np.{dtype}], b: Field[np.{dtype}], "
        f"out: Field[IJK, (np.{dtype}, ({len(formulas)},))]):\n"
        f"    with computation(PARALLEL), interval(...):{lines}"
    )
    values = np.array([*SPECIAL, *np.random.default_rng(0).normal(size=20) * 3], dtype)
    grid, results = Indices.regular(Bounded(len(values)), Bounded(len(values))), []
    for backend in (device, "native:cpu"):
        a, b = (Field(grid, (I, J, K), dtype=dtype, backend=backend) for _ in "ab")
        a.set(values[:, None, None])
        b.set(values[None, :, None])
        out = Field(grid, (I, J, K), dtype=dtype, data_dims=len(formulas), backend=backend)
        stencil(definition, backend)(grid, (I, J, K), a, b, out)
        results.append(out.gather())
    for n, text in enumerate(formulas):
        tolerance = 20 * np.finfo(dtype).eps * (text in NEAR)  # OpenCL allows 16 units for some
        tiny = np.finfo(dtype).tiny * (text in NEAR)
        np.testing.assert_allclose(*(own[..., n] for own in results), tolerance, tiny, err_msg=text)
