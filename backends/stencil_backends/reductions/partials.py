"""Reductions of parts of a field. They are exact, so they can be added in any order."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

Allreduce: TypeAlias = Callable[[NDArray[Any], str], NDArray[Any]]
"""Gives the "SUM" or the "MAX" of an array over all ranks."""

UNIT_BITS = 1074
"""Every finite double is a whole multiple of 2 ** -UNIT_BITS."""
_ONE = 1 << UNIT_BITS
LIMBS = 68
"""Words of 32 bits that hold any sum of doubles in those units, as in reductions.c."""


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

    def across(self, allreduce: Allreduce) -> "FloatTotal":
        # As doubles, the limbs of two million ranks still add exactly.
        both = b"".join(
            n.to_bytes(4 * LIMBS, "little", signed=True) for n in (self.units, self.doubt)
        )
        sums = allreduce(np.append(np.frombuffer(both, "<u4"), self.special), "SUM").tolist()
        units, doubt = (
            sum(int(limb) << 32 * n for n, limb in enumerate(limbs) if limb)
            for limbs in (sums[:LIMBS], sums[LIMBS:-1])
        )
        return FloatTotal(_wrapped(units, 32 * LIMBS), sums[-1], doubt)

    @property
    def in_doubt(self) -> bool:
        """Whether the true sum might round to another double than `sum`."""
        if self.special or not self.doubt:
            return False
        return _rounded(self.units - self.doubt) != _rounded(self.units + self.doubt)

    @property
    def sum(self) -> float:
        return _canonical(self.special) if self.special else _rounded(self.units)


@dataclass(frozen=True)
class IntegerTotal:
    total: int = 0
    in_doubt: ClassVar[bool] = False

    def __add__(self, other: "IntegerTotal") -> "IntegerTotal":
        return IntegerTotal(self.total + other.total)

    def across(self, allreduce: Allreduce) -> "IntegerTotal":
        return IntegerTotal(int(allreduce(np.array(self.total % 2**64, np.uint64), "SUM")))

    @property
    def sum(self) -> int:
        """It wraps at 64 bits, as integers in a stencil do."""
        return _wrapped(self.total, 64)


@dataclass(frozen=True)
class Extremes:
    least: Any
    greatest: Any

    def __add__(self, other: "Extremes") -> "Extremes":
        if self.has_nan or other.has_nan:
            return Extremes(math.nan, math.nan)
        return Extremes(min(self.least, other.least), max(self.greatest, other.greatest))

    def across(self, allreduce: Allreduce) -> "Extremes":
        kind = type(self.least)
        if kind is not float:
            flipped, greatest = allreduce(np.array([~int(self.least), self.greatest]), "MAX")
            return Extremes(kind(~flipped), kind(greatest))
        # What MPI makes of a NaN is not defined.
        own = [0.0, 0.0, 1.0] if self.has_nan else [-self.least, self.greatest, 0.0]
        negated, greatest, has_nan = allreduce(np.array(own), "MAX").tolist()
        return Extremes(math.nan, math.nan) if has_nan else Extremes(-negated, greatest)

    @property
    def has_nan(self) -> bool:
        return math.isnan(self.least) or math.isnan(self.greatest)

    @property
    def min(self) -> float:
        return math.nan if self.has_nan else _canonical(self.least)

    @property
    def max(self) -> float:
        return math.nan if self.has_nan else _canonical(self.greatest)


def _rounded(units: int) -> float:
    try:
        return units / _ONE  # Python rounds this correctly
    except OverflowError:
        return math.inf if units > 0 else -math.inf


def _wrapped(value: int, bits: int) -> int:
    half = 1 << bits - 1
    return (value + half) % (2 * half) - half


def _canonical(value: float) -> float:
    """One NaN and one zero, since which of several is met first depends on the order."""
    return math.nan if math.isnan(value) else value or type(value)()
