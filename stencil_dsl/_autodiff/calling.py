"""The calls of a `Differentiable` on plain arrays: checked on all ranks, and one at a time."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from stencil_backends.contract.arrays import computable, device_of, on_device
from stencil_backends.contract.interrupts import held_interrupts
from stencil_backends.devices.device import Place
from stencil_dsl._autodiff import ports
from stencil_dsl._autodiff.function import Function, Values
from stencil_dsl._interop.arrays import shown
from stencil_dsl._recording import refuse_while_recording

SECOND_DERIVATIVE = (
    "A Differentiable has first derivatives only, so its gradient or its tangent cannot be "
    "differentiated again. For a product with the Hessian, take a difference of two gradients."
)
Results = tuple[Any, ...]


class Calls:
    def __init__(self, function: Function) -> None:
        self.function, self._original = function, function.original
        self._lock = threading.Lock()

    def call(self, given: Sequence[Any]) -> Results:
        with self._turn("a call", value=given) as [values]:
            return _placed(self.function(values), _device_among(values))

    def vjp(self, given: Sequence[Any]) -> tuple[Results, Callable[..., Results]]:
        with self._turn("a vjp", value=given) as [values]:
            kept = [n if isinstance(n, float) else computable(n).copy("K") for n in values]
            device = _device_among(values)
            outputs = _placed(self.function.remembering(kept), device)

        def pullback(*cotangents: Any) -> Results:
            """A gradient for each input, from a cotangent for each output. `None` is zero."""
            with self._turn("a pullback", cotangent=cotangents) as [seeds]:
                return _placed(self.function.pull(kept, seeds), device)

        return outputs, pullback

    def pull_anew(self, given: Sequence[Any], cotangents: Sequence[Any]) -> Results:
        """It takes up the checkpoints of the last `vjp`, if that had the same values."""
        with self._turn("a pullback", value=given, cotangent=cotangents) as [values, seeds]:
            with ports.on_all_ranks(self._original, "a look for checkpoints") as differ:
                known = self.function.remembered
                differ.wish = known is None or not all(map(_have_same_bits, known, values))
            own = values if known is None or differ.wish else known
            return _placed(self.function.pull(own, seeds), _device_among(values))

    def jvp(self, given: Sequence[Any], tangents: Sequence[Any]) -> tuple[Results, Results]:
        with self._turn("a jvp", value=given, tangent=tangents) as [values, seeds]:
            outputs, changes = self.function.push(values, seeds)
            device = _device_among(values)
            return _placed(outputs, device), _placed(changes, device)

    @contextlib.contextmanager
    def _turn(self, what: str, **given: Sequence[Any]) -> Iterator[list[Values]]:
        refuse_while_recording("Calling a Differentiable")
        inputs, outputs = self._original.inputs, self._original.outputs
        holding = held_interrupts(True) if self._original.split else contextlib.nullcontext()
        with self._lock, holding as self._original.space.interrupts:
            with ports.on_all_ranks(self._original, "a call of a Differentiable") as intent:
                checked: list[Values] = [
                    ports.checked(outputs if role == "cotangent" else inputs, own, role)
                    for role, own in given.items()
                ]
                values = checked[0] if "value" in given else ()
                numbers = [each for each in values if isinstance(each, float)]
                intent.action = f"{what} of a Differentiable at the numbers {numbers}"
            yield checked


def _device_among(values: Values) -> Place | None:
    """Results are on the host, unless a value has come from a device."""
    devices = (device_of(each) for each in values if not isinstance(each, float))
    return next(filter(None, devices), None)


def _placed(results: Values, device: Place | None) -> Results:
    return tuple(shown(on_device(n, device)) if hasattr(n, "shape") else n for n in results)


def _have_same_bits(one: Any, other: Any) -> bool:
    if isinstance(one, float):
        return one.hex() == float(other).hex()
    return bool(one.dtype == other.dtype and one.tobytes("F") == computable(other).tobytes("F"))
