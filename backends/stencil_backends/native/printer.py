"""Typed expressions as C, CUDA or OpenCL C. A dialect overrides a few methods."""

import math
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from stencil_backends.compiler.cost import calls_library
from stencil_backends.compiler.operations import OPERATIONS
from stencil_backends.contract import ir
from stencil_backends.contract.dtypes import is_float, rounded, shortest, values_of
from stencil_backends.native.text import plus

C_TYPES = {
    "bool": "bool",
    "int8": "int8_t",
    "int16": "int16_t",
    "int32": "int32_t",
    "int64": "int64_t",
    "float32": "float",
    "float64": "double",
}
SUFFIXES = dict(zip(C_TYPES, ("b", "i8", "i16", "i32", "i64", "f32", "f64"), strict=True))


def ops_header() -> str:
    """The text that defines the `op_` functions."""
    return Path(__file__).with_name("ops.h").read_text(encoding="utf-8")


def comment(text: str) -> str:
    """The user's text as a comment that it cannot end."""
    printable = "".join(c if c.isprintable() else " " for c in text[:200])
    return f"/* {printable.replace('*/', '* /').replace('/*', '/ *')} */"


class Names:
    """Distinct C identifiers for users' names. They end in `_` or `_1`, as none of ours does."""

    def __init__(self) -> None:
        self._given: dict[object, str] = {}
        self._counts: Counter[str] = Counter()

    def __call__(self, key: object, wish: str) -> str:
        if key not in self._given:
            stem = re.sub(r"[^A-Za-z0-9]+", "_", wish).strip("_")[:40]
            stem = stem if stem[:1].isalpha() else f"v{stem}"
            self._given[key] = f"{stem}_{self._counts[stem] or ''}"
            self._counts[stem] += 1
        return self._given[key]


class ComputedIndex(NamedTuple):
    """Its position along a dimension is `value`, kept within its limits, and then `shift`."""

    dimension: int
    """2 for K, and from 3 on the data dimensions."""
    value: str
    least: str
    greatest: str
    shift: str = ""

    @property
    def clamped(self) -> str:
        return f"op_clamp({self.value}, {self.least}, {self.greatest}){self.shift}"


class Printer(ABC):
    def __init__(self, variables: Mapping[str, ir.Variable], faults: list[str]) -> None:
        """`faults` gains each variable that is written at a computed index."""
        self.variables, self.faults = variables, faults

    @abstractmethod
    def level_limits(self, name: str) -> Iterable[str]:
        """The first level of a variable to which a computed index may go, and one past the last."""

    @abstractmethod
    def keeps_inside(self, name: str) -> bool:
        """Whether a guarded read of a variable could leave it. A temporary has room for any."""

    @abstractmethod
    def report(self, fault: int) -> str:
        """A statement that tells the caller of a dropped write."""

    @abstractmethod
    def ref(self, ref: ir.Ref) -> str:
        """The value of an element."""

    @abstractmethod
    def scalar(self, scalar: ir.Scalar) -> str: ...

    @abstractmethod
    def libm(self, name: str) -> str:
        """How a function of <math.h>, such as `sinf`, is spelt."""

    def computed_indices(self, ref: ir.Ref) -> list[ComputedIndex]:
        found = []
        if ref.level is not None:
            start, stop = self.level_limits(ref.name)
            base = plus("0" if ref.absolute else "k", ref.offset[2])
            shift = plus("" if ref.absolute else " + k", ref.offset[2])
            limits = f"{start} - ({base})", f"{stop} - 1 - ({base})"
            found.append(ComputedIndex(2, self(ref.level), *limits, shift))
        if ir.constant_index(ref) is None:
            pairs = enumerate(zip(ref.index, self.variables[ref.name].data_dims, strict=True), 3)
            found += (ComputedIndex(n, self(at), "0", str(size - 1)) for n, (at, size) in pairs)
        return found

    def nearest_level(self, ref: ir.Ref) -> str | None:
        """The level of a read that may miss its field, kept inside the array."""
        if not ref.may_miss or not self.keeps_inside(ref.name):
            return None
        start, stop = self.level_limits(ref.name)
        return f"op_clamp({plus('k', ref.offset[2])}, {start}, {stop} - 1)"

    def guarded(self, target: ir.Ref, store: str) -> list[str]:
        """`store`, which is dropped if a computed index of its `target` lies outside."""
        if not (indices := self.computed_indices(target)):
            return [store]
        if (shown := self.variables[target.name].shown) not in self.faults:
            self.faults.append(shown)
        inside = " && ".join(
            f"{i.least} <= {i.value} && {i.value} <= {i.greatest}" for i in indices
        )
        return [f"if ({inside}) {store}", f"else {self.report(self.faults.index(shown) + 1)}"]

    def level(self, dtype: str) -> str:
        return f"({C_TYPES[dtype]})k"

    def function(self, op: str, dtype: str) -> str:
        """The function that computes a math function of floats."""
        return self.libm(OPERATIONS[op].spelling + ("f" if dtype == "float32" else ""))

    def __call__(self, expr: ir.Expr) -> str:
        """`expr`, safe to use as an operand."""
        match expr:
            case ir.Literal():
                return self.literal(expr)
            case ir.Scalar():
                return self.scalar(expr)
            case ir.Level(dtype):
                return self.level(dtype)
            case ir.Ref():
                return self.ref(expr)
            case ir.Call("cast", (arg,), dtype):
                return self.cast(arg, dtype)
            case ir.Call():
                return self.call(expr)

    def literal(self, literal: ir.Literal) -> str:
        value, dtype = literal.value, literal.dtype
        if dtype == "bool":
            return "true" if value else "false"
        if not is_float(dtype):
            if value == values_of("int64").start:
                return f"({value + 1} - 1)"
            return f"({value})" if value < 0 else str(value)
        if math.isfinite(value := rounded(value, dtype)):
            text = shortest(value, dtype) + ("f" if dtype == "float32" else "")
            return f"({text})" if text[0] == "-" else text
        special = "OP_NAN" if math.isnan(value) else "OP_INF" if value > 0 else "-OP_INF"
        return f"({C_TYPES[dtype]})({special})"

    def cast(self, arg: ir.Expr, dtype: str) -> str:
        if dtype == "bool":
            return f"({self(arg)} != 0)"
        if arg.dtype == "bool":
            return f"op_select_{SUFFIXES[dtype]}({self(arg)}, 1, 0)"
        if is_float(arg.dtype) and not is_float(dtype):
            return f"op_to_{SUFFIXES[dtype]}({self(arg)})"
        return f"({C_TYPES[dtype]}){self(arg)}"

    def call(self, call: ir.Call) -> str:
        op, dtype = call.op, call.args[-1].dtype
        args = [self(arg) for arg in call.args]
        if op in ("and", "or"):
            return self.logical(op, dtype, *args)
        if op == "select" and calls_library(*call.args[1:]):
            return f"({args[0]} ? {args[1]} : {args[2]})"
        spelling = OPERATIONS[op].spelling
        # gcc's parser takes `0.0 - fabs(x)` and `0.0 - (double)n` for negations, and gets -0.0.
        if not is_float(dtype) or (op in ("+", "-") and ir.Literal(0, dtype) in call.args):
            spelling = OPERATIONS[op].for_integers or spelling
        if spelling.startswith("op_"):
            return f"{spelling}_{SUFFIXES[dtype]}({', '.join(args)})"
        if spelling.isidentifier():
            return f"{self.function(op, dtype)}({', '.join(args)})"
        return f"({args[0]} {spelling} {args[1]})" if args[1:] else f"({spelling}{args[0]})"

    def logical(self, op: str, dtype: str, first: str, second: str) -> str:
        """Both operands are always evaluated. Numbers give one of them, as in Python."""
        if dtype == "bool":
            return f"({first} {'&' if op == 'and' else '|'} {second})"
        chosen = f"{second}, {first}" if op == "and" else f"{first}, {second}"
        return f"op_select_{SUFFIXES[dtype]}({first} != 0, {chosen})"
