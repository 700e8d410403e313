"""`Parameter`, `Scalar`, and what is computed from a `Parameter` outside a block."""

import contextlib
import numbers
import operator
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from stencil_backends.contract.arithmetic import KINDS
from stencil_backends.contract.scalars import real_number
from stencil_dsl._recording import state
from stencil_dsl._scalars.operators import Operators, in_place

UNSET: Any = object()


class _Numeric(Operators):
    __slots__ = ()

    def _number(self, attempt: str) -> Any:
        """What it is to plain Python."""
        raise AssertionError

    def __float__(self) -> float:
        return float(self._number("float()"))

    def __int__(self) -> int:
        return int(self._number("int()"))

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._number("round()"), digits)

    def __format__(self, spec: str) -> str:
        return format(self._number("Formatting the value"), spec) if spec else str(self)

    def _at_once(self, function: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
        found: list[_Numeric] = []

        def unwrapped(value: Any) -> Any:
            if isinstance(value, _Numeric):
                found.append(value)
                return value._number("")
            if type(value) is dict:
                return {name: unwrapped(each) for name, each in value.items()}
            return type(value)(map(unwrapped, value)) if type(value) in (tuple, list) else value

        result = function(*map(unwrapped, operands))
        if type(result) in KINDS and any(isinstance(n, Parameter | Derived) for n in found):
            return (_DerivedFloat if isinstance(result, float) else _DerivedInteger)(result)
        return result

    def _compares_with(self, other: object) -> bool:
        return isinstance(other, _Numeric | numbers.Number | np.bool_)


class Changing(_Numeric):
    """A number that a program reads or computes when it runs."""

    __slots__ = ("_same", "_value")

    def __init__(self) -> None:
        self._value: Any = UNSET
        self._same: Self | None = None
        """The body of a loop makes each of its scalars twice. The second stands for the first."""

    @property
    def _own(self) -> Self:
        return self if self._same is None else self._same._own

    def __getstate__(self) -> tuple[dict[str, Any] | None, dict[str, Any]]:
        own = {} if self._value is UNSET else {"value": self._value}
        return getattr(self, "__dict__", None), own if self._same is None else {"same": self._same}

    def __setstate__(self, saved: tuple[dict[str, Any] | None, dict[str, Any]]) -> None:
        attributes, own = saved[0] or {}, dict(saved[1])
        self._value, self._same = own.pop("value", UNSET), own.pop("same", None)
        for name, value in (attributes | own).items():
            setattr(self, name, value)

    def __repr__(self) -> str:
        value = self._own._value
        return f"{type(self).__name__}({'not yet computed' if value is UNSET else repr(value)})"

    def _get(self, attempt: str) -> Any:
        if state.recorder is not None:
            state.recorder.note_use(self._own, attempt)
        if (value := self._own._value) is UNSET:
            raise RuntimeError(
                f"The {type(self).__name__} has no value until its program has run. To compute "
                "with it in each step, as for `until`, do so inside its block."
            )
        return value

    def _number(self, attempt: str) -> Any:
        return python_number(self._get(attempt), f"The value of a {type(self).__name__}")


class Parameter(Changing):
    """A number whose `value` can change between the runs of a program, and by `set` within them."""

    __slots__ = ()

    __iadd__, __isub__, __imul__ = map(in_place, ("add", "sub", "mul"))
    __itruediv__, __ifloordiv__, __imod__ = map(in_place, ("truediv", "floordiv", "mod"))
    __ipow__, __iand__, __ior__, __ixor__ = map(in_place, ("pow", "and_", "or_", "xor"))

    def __init__(self, value: Any) -> None:
        super().__init__()
        if state.recorder is None:
            self.value = value
        else:
            state.recorder.add_parameter(self, value)

    @property
    def value(self) -> Any:
        return self._get("Using .value")

    @value.setter
    def value(self, value: Any) -> None:
        if state.recorder is not None:
            state.recorder.note_use(self._own, "Assigning .value")
        self._own._value = plain(value)

    def set(self, value: Any) -> None:
        """Assign at this place in the step. A float stays a float, and an integer no `bool`."""
        if state.recorder is not None:
            state.recorder.add_assignment(self._own, value)
            return
        number = python_number(plain(value), "The value for a Parameter")
        with contextlib.suppress(TypeError):  # it may have held anything
            number = widest(type(python_number(self._own._value, "")), type(number))(number)
        self._own._value = number

    def _compares_with(self, other: object) -> bool:
        return super()._compares_with(other) and not isinstance(other, Parameter)


class Scalar(Changing):
    """A number that a program computes in each step, by a reduction or from other numbers."""

    __slots__ = ()

    @property
    def value(self) -> Any:
        """Its last value."""
        return self._get("Using .value")

    def __bool__(self) -> bool:
        return bool(self._get("A branch on the truth"))


class Derived(_Numeric):
    """It acts as its `value`. A block refuses it, since it would not follow the `Parameter`."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __repr__(self) -> str:
        return repr(self.value)

    def __str__(self) -> str:
        return str(self.value)

    def __hash__(self) -> int:
        return hash(self.value)

    def __bool__(self) -> bool:
        return bool(self._number(""))

    def __format__(self, spec: str) -> str:
        return format(self.value, spec)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "value":
            raise AttributeError(name)
        return getattr(self.value, name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._number(""), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self.value), (python_number(self.value, ""),)

    def _number(self, attempt: str) -> Any:
        if state.recorder is not None and attempt not in ("float()", "int()"):
            raise RuntimeError(
                f"The number {self.value} was computed from a Parameter outside `with record()`, "
                "so it would not follow that Parameter. Compute it inside the block or, to keep "
                "it as it is, write float(x) or int(x)."
            )
        return self.value


class _DerivedFloat(Derived, float):  # type: ignore[misc]
    pass


@numbers.Integral.register
class _DerivedInteger(Derived):
    """It is no `int`, since `0.5 * n` would then not ask it. It may be a truth."""

    def __index__(self) -> int:
        return int(self._number(""))

    def __lshift__(self, other: Any) -> Any:
        return self._at_once(operator.lshift, (self, other))

    def __rshift__(self, other: Any) -> Any:
        return self._at_once(operator.rshift, (self, other))

    def __rlshift__(self, other: Any) -> Any:
        return self._at_once(operator.lshift, (other, self))

    def __rrshift__(self, other: Any) -> Any:
        return self._at_once(operator.rshift, (other, self))

    __trunc__ = __floor__ = __ceil__ = __index__


def plain(value: Any) -> Any:
    """The number that `value` stands for, if it stands for one. Otherwise `value` itself."""
    if isinstance(value, Derived):
        return python_number(value._number(""), "")
    return value._get("Using the number") if isinstance(value, Changing) else value


def plain_within(value: Any) -> Any:
    """The same, and also for the items of tuples."""
    return tuple(map(plain_within, value)) if type(value) is tuple else plain(value)


def python_number(value: Any, what: str) -> bool | int | float:
    if type(value) in (float, int, bool):
        number: float = value
        return number
    number = real_number(value, "float64", what)
    return number if isinstance(number, int) else float(number)


def widest(*kinds: type) -> type:
    return max(kinds, key=(bool, int, float).index)
