"""Python's operators and NumPy's functions, for all that stands for one number."""

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from stencil_backends.contract.arithmetic import FUNCTIONS, OPERATIONS
from stencil_dsl._recording import state

_UFUNCS: dict[object, str] = {
    **{np.add: "add", np.subtract: "sub", np.multiply: "mul", np.divide: "truediv"},
    **{np.floor_divide: "floordiv", np.remainder: "mod", np.power: "pow", np.negative: "neg"},
    **{np.positive: "pos", np.absolute: "abs", np.less: "lt", np.less_equal: "le"},
    **{np.greater: "gt", np.greater_equal: "ge", np.equal: "eq", np.not_equal: "ne"},
    **{np.bitwise_and: "and_", np.bitwise_or: "or_", np.bitwise_xor: "xor"},
    **{OPERATIONS[name]: name for name in FUNCTIONS},
}


def _unary(name: str) -> Callable[[Any], Any]:
    return lambda own: own._operate(name, (own,))


def _binary(name: str) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    return (
        lambda own, other: own._operate(name, (own, other)),
        lambda own, other: own._operate(name, (other, own)),
    )


def in_place(name: str) -> Callable[[Any, Any], Any]:
    def assign(own: Any, other: Any) -> Any:
        own.set(own._operate(name, (own, other)))
        return own

    return assign


def _equality(name: str) -> Callable[[Any, Any], Any]:
    return lambda own, other: (
        own._operate(name, (own, other)) if own._compares_with(other) else NotImplemented
    )


def _not_recordable(function: Any) -> TypeError:
    return TypeError(
        f"This use of np.{function.__name__} cannot be recorded. A program computes with Python's "
        f"operators, and with np.abs, {', '.join(FUNCTIONS)}. For anything else, let a host_call "
        "set a Parameter."
    )


class Operators:
    """In a block an operation is recorded. Elsewhere it is done at once."""

    __slots__ = ()

    __add__, __radd__ = _binary("add")
    __sub__, __rsub__ = _binary("sub")
    __mul__, __rmul__ = _binary("mul")
    __truediv__, __rtruediv__ = _binary("truediv")
    __floordiv__, __rfloordiv__ = _binary("floordiv")
    __mod__, __rmod__ = _binary("mod")
    __pow__, __rpow__ = _binary("pow")
    __and__, __rand__ = _binary("and_")
    __or__, __ror__ = _binary("or_")
    __xor__, __rxor__ = _binary("xor")
    __neg__, __pos__, __abs__ = _unary("neg"), _unary("pos"), _unary("abs")
    __lt__, __le__, __gt__, __ge__ = (_binary(name)[0] for name in ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = _equality("eq"), _equality("ne")
    __hash__ = object.__hash__

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return operator.floordiv(self, other), operator.mod(self, other)

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __invert__(self) -> NoReturn:
        raise TypeError(
            "`~` is not defined here, since Python's ~True is -2. Write np.logical_not(x)."
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc is np.invert:
            self.__invert__()
        if state.recorder is None:
            return self._at_once(lambda *own: getattr(ufunc, method)(*own, **options), inputs)
        if ufunc not in _UFUNCS or method != "__call__" or options:
            raise _not_recordable(ufunc)
        return state.recorder.add_operation(_UFUNCS[ufunc], inputs, in_numpy=True)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if state.recorder is not None:
            raise _not_recordable(function)
        return self._at_once(lambda own, named: function(*own, **named), (args, options))

    def _operate(self, name: str, operands: tuple[Any, ...]) -> Any:
        if state.recorder is None:
            return self._at_once(OPERATIONS[name], operands)
        return state.recorder.add_operation(name, operands, in_numpy=False)

    def _at_once(self, function: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
        raise AssertionError

    def _compares_with(self, other: object) -> bool:
        raise AssertionError
