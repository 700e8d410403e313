"""GTScript's own names."""

from stencil_backends.contract.definition import Constant, Word
from stencil_backends.contract.dtypes import DTYPES

# fmt: off
UNARY_MATH = frozenset({
    "abs", "sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "asinh", "acosh",
    "atanh", "sqrt", "cbrt", "exp", "log", "log10", "gamma", "erf", "erfc", "isfinite", "isinf",
    "isnan", "floor", "ceil", "trunc", "round", "round_away_from_zero",
})
_STRUCTURE = frozenset({
    "I", "J", "K", "computation", "interval", "horizontal", "region", "__INLINED", "compile_assert",
})
# fmt: on
CASTS = frozenset({"int", "float", *DTYPES})

BUILT_IN: dict[str, Word | Constant] = {
    **{name: Word(name) for name in (*UNARY_MATH, *CASTS, *_STRUCTURE, "min", "max", "mod")},
    "BACKWARD": Constant(-1),
    "PARALLEL": Constant(0),
    "FORWARD": Constant(1),
}
"""What these names mean without an import."""
