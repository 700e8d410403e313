"""Reductions of parts of a field. They are exact, so they can be added in any order.

Between ranks they travel as the records of `records.h`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

from stencil_backends.contract.kernel import Array

UNIT_BITS = 1074
"""Every finite double is a whole multiple of 2 ** -UNIT_BITS."""
_ONE = 1 << UNIT_BITS
LIMBS = 68
"""Words of 32 bits that hold any sum of doubles in those units."""
RECORD = 2 * LIMBS + 3
_HIGHEST = 2**63 - 1


@dataclass(slots=True)
class FloatTotal:
    units: int = 0
    """The sum of the finite terms, in multiples of 2 ** -UNIT_BITS."""
    special: float = 0.0
    """The sum of the others: 0, an infinity, or NaN."""
    doubt: int = 0
    """By how many units at most the true sum differs."""

    def __add__(self, other: "FloatTotal") -> "FloatTotal":
        special, doubt = self.special + other.special, self.doubt + other.doubt
        return FloatTotal(self.units + other.units, special, doubt)

    def record(self) -> list[int]:
        specials = math.isnan(self.special), self.special > 0, self.special < 0
        return [*_limbs(self.units), *_limbs(self.doubt), *specials]

    def joined(self, record: Sequence[int]) -> "FloatTotal":
        units, doubt = (
            sum(limb << 32 * n for n, limb in enumerate(limbs) if limb)
            for limbs in (record[:LIMBS], record[LIMBS:-3])
        )
        counts = zip((math.nan, math.inf, -math.inf), record[-3:], strict=True)
        return FloatTotal(units, sum(special for special, count in counts if count), doubt)

    @property
    def in_doubt(self) -> bool:
        """Whether the true sum might round to another double than `value`."""
        if self.special or not self.doubt:
            return False
        return _rounded(self.units - self.doubt) != _rounded(self.units + self.doubt)

    @property
    def value(self) -> float:
        return _canonical(self.special) if self.special else _rounded(self.units)


@dataclass(frozen=True)
class IntegerTotal:
    total: int = 0
    in_doubt: ClassVar[bool] = False

    def __add__(self, other: "IntegerTotal") -> "IntegerTotal":
        return IntegerTotal(self.total + other.total)

    def record(self) -> list[int]:
        return [self.value]

    def joined(self, record: Sequence[int]) -> "IntegerTotal":
        return IntegerTotal(record[0])

    @property
    def value(self) -> int:
        """It wraps at 64 bits, as integers in a stencil do."""
        return (self.total + 2**63) % 2**64 - 2**63


@dataclass(slots=True)
class Extreme:
    name: str
    best: Any
    in_doubt: ClassVar[bool] = False

    def __add__(self, other: "Extreme") -> "Extreme":
        return max(self, other, key=Extreme.record)

    def record(self) -> list[int]:
        keys: list[int] = keys_of(self.name, np.array([self.best])).tolist()
        return keys

    def joined(self, record: Sequence[int]) -> "Extreme":
        best = from_keys(self.name, np.array(record), np.dtype(type(self.best)))
        return Extreme(self.name, best.item())

    @property
    def value(self) -> float:
        return _canonical(self.best)


Partial: TypeAlias = FloatTotal | IntegerTotal | Extreme


def keys_of(name: str, values: Array) -> Array:
    """Integers whose greatest is that of the "min" or "max" of a NumPy or CuPy array."""
    if values.dtype.kind != "f":
        return values.astype(np.int64) ^ -(name == "min")
    bits = (values.astype(np.float64) + 0.0).view(np.int64)
    return np.where(np.isnan(values), _HIGHEST, bits ^ (bits >> 63 & _HIGHEST) ^ -(name == "min"))


def from_keys(name: str, keys: Array, dtype: np.dtype[Any]) -> Array:
    bits = keys ^ -(name == "min")
    if dtype.kind == "f":
        bits = np.where(keys == _HIGHEST, np.nan, (bits ^ (bits >> 63 & _HIGHEST)).view(np.float64))
    return bits.astype(dtype)


def _limbs(units: int) -> list[int]:
    limbs: list[int] = np.frombuffer(
        units.to_bytes(4 * LIMBS, "little", signed=True), "<u4"
    ).tolist()
    return [*limbs[:-1], units >> 32 * (LIMBS - 1)]


def _rounded(units: int) -> float:
    try:
        return units / _ONE  # Python rounds this correctly
    except OverflowError:
        return math.inf if units > 0 else -math.inf


def _canonical(value: float) -> float:
    """One NaN and one zero, since which of several is met first depends on the order."""
    return math.nan if math.isnan(value) else value or type(value)()
