"""Reductions of parts of a field. They are exact, so they can be added in any order."""

import math
from dataclasses import dataclass

UNIT_BITS = 1074
"""Every finite double is a whole multiple of 2 ** -UNIT_BITS."""


@dataclass(frozen=True)
class FloatTotal:
    units: int = 0
    """The sum of the finite terms, in multiples of 2 ** -UNIT_BITS."""
    special: float = 0.0
    """The sum of the others: 0, an infinity, or NaN."""

    def __add__(self, other: "FloatTotal") -> "FloatTotal":
        return FloatTotal(self.units + other.units, self.special + other.special)

    @property
    def sum(self) -> float:
        if self.special:
            return _canonical(self.special)
        try:
            return self.units / (1 << UNIT_BITS)  # Python rounds this correctly
        except OverflowError:
            return math.inf if self.units > 0 else -math.inf


@dataclass(frozen=True)
class IntegerTotal:
    total: int = 0

    def __add__(self, other: "IntegerTotal") -> "IntegerTotal":
        return IntegerTotal(self.total + other.total)

    @property
    def sum(self) -> int:
        """It wraps at 64 bits, as integers in a stencil do."""
        return (self.total + 2**63) % 2**64 - 2**63


@dataclass(frozen=True)
class Extremes:
    least: float
    greatest: float

    def __add__(self, other: "Extremes") -> "Extremes":
        if self.has_nan or other.has_nan:
            return Extremes(math.nan, math.nan)
        return Extremes(min(self.least, other.least), max(self.greatest, other.greatest))

    @property
    def has_nan(self) -> bool:
        return math.isnan(self.least) or math.isnan(self.greatest)

    @property
    def min(self) -> float:
        return math.nan if self.has_nan else _canonical(self.least)

    @property
    def max(self) -> float:
        return math.nan if self.has_nan else _canonical(self.greatest)


def _canonical(value: float) -> float:
    """One NaN and one zero, since which of several is met first depends on the order."""
    return math.nan if math.isnan(value) else value or type(value)()
