"""Python's operators on a field."""

import operator
from collections.abc import Callable
from numbers import Number
from typing import Any

import numpy as np

from stencil_backends.contract.future import warn

Binary = Callable[[Any, Any], Any]


def _unary(operation: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda field: operation(np.asarray(field))


def _forward(operation: Binary) -> Binary:
    return lambda field, other: operation(np.asarray(field), other)


def _binary(operation: Binary) -> tuple[Binary, Binary, Binary]:
    """The field on the left, on the right, and updated in place."""

    def in_place(field: Any, other: Any) -> Any:
        field._update(operation, other)
        return field

    return _forward(operation), lambda field, other: operation(other, np.asarray(field)), in_place


def _identity(symbol: str, function: str) -> Binary:
    def compare(field: Any, other: Any) -> Any:
        # NumPy's scalars compare the values themselves.
        if isinstance(other, Number) and not isinstance(other, np.generic):
            message = (
                f"`field {symbol} {other}` asks whether the two are one object, and not about the "
                f"field's values. For those, write {function}."
            )
            warn(UserWarning(message))
        return NotImplemented

    return compare


class Operators:
    """Arithmetic and ordering give arrays. In place, the field is written and stays a field."""

    __slots__ = ()

    __add__, __radd__, __iadd__ = _binary(operator.add)
    __sub__, __rsub__, __isub__ = _binary(operator.sub)
    __mul__, __rmul__, __imul__ = _binary(operator.mul)
    __truediv__, __rtruediv__, __itruediv__ = _binary(operator.truediv)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary(operator.floordiv)
    __mod__, __rmod__, __imod__ = _binary(operator.mod)
    __pow__, __rpow__, __ipow__ = _binary(operator.pow)
    __and__, __rand__, __iand__ = _binary(operator.and_)
    __or__, __ror__, __ior__ = _binary(operator.or_)
    __xor__, __rxor__, __ixor__ = _binary(operator.xor)
    __lshift__, __rlshift__, __ilshift__ = _binary(operator.lshift)
    __rshift__, __rrshift__, __irshift__ = _binary(operator.rshift)
    __neg__, __pos__ = _unary(operator.neg), _unary(operator.pos)
    __abs__, __invert__ = _unary(abs), _unary(operator.invert)
    __lt__, __le__ = _forward(operator.lt), _forward(operator.le)
    __gt__, __ge__ = _forward(operator.gt), _forward(operator.ge)

    # Fields are keys of dicts and members of lists, so these go by identity.
    __eq__ = _identity("==", "np.equal(field, value)")
    __ne__ = _identity("!=", "np.not_equal(field, value), the opposite of np.equal")
    __hash__ = object.__hash__
