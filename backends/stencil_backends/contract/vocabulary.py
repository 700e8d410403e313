"""GTScript's own names."""

from stencil_backends.contract.definition import Constant, Word
from stencil_backends.contract.dtypes import DTYPES

# fmt: off
UNARY_MATH = frozenset({
    "abs", "sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "asinh", "acosh",
    "atanh", "sqrt", "cbrt", "exp", "log", "log10", "gamma", "erf", "erfc", "isfinite", "isinf",
    "isnan", "floor", "ceil", "trunc", "round", "round_away_from_zero", "log1p", "expm1", "log2",
})
BINARY_MATH = frozenset({"atan2", "hypot"})
OURS_ALONE = frozenset({"log1p", "expm1", "log2", *BINARY_MATH})
"""gt4py lacks these, so its models may have helpers of the same names."""
_STRUCTURE = frozenset({
    "I", "J", "K", "computation", "interval", "horizontal", "region", "__INLINED", "compile_assert",
})
# fmt: on
CASTS = frozenset({"int", "float", *DTYPES})

BUILT_IN: dict[str, Word | Constant] = {
    **{name: Word(name) for name in (*UNARY_MATH, *BINARY_MATH, "min", "max", "mod")},
    **{name: Word(name) for name in (*CASTS, *_STRUCTURE)},
    "BACKWARD": Constant(-1),
    "PARALLEL": Constant(0),
    "FORWARD": Constant(1),
}
"""What these names mean without an import."""
