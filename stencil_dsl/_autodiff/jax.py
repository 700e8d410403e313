"""A `Differentiable` as a JAX function with its own reverse rule. Only its users import this.

Both directions are callbacks. All that passes between them is the inputs, since JAX may run them
any number of times, in any order.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
import numpy as np

from stencil_dsl._autodiff import ports
from stencil_dsl._autodiff.calling import SECOND_DERIVATIVE, Calls


def function_of(calls: Calls) -> Callable[..., tuple[Any, ...]]:
    original = calls.function.original
    dtypes = [
        port.layout.dtype if port.layout else np.dtype(type(original.space.scalars[port.slots[0]]))
        for port in original.outputs
    ]

    def outputs_by(function: Callable[..., Sequence[Any]], *values: Any) -> tuple[Any, ...]:
        forms = zip(map(ports.shape_of, original.outputs), dtypes, strict=True)
        return _callback(function, [*forms], values)

    def plainly(*values: Any) -> tuple[Any, ...]:
        return outputs_by(lambda *own: calls.call(own), *values)

    def forwards(*values: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        remembering = functools.partial(outputs_by, lambda *own: calls.vjp(own)[0])
        return _once(remembering)(*values), values

    def backwards(values: tuple[Any, ...], cotangents: tuple[Any, ...]) -> tuple[Any, ...]:
        floats = {n: each for n, each in enumerate(cotangents) if dtypes[n].kind == "f"}

        def pull(own: Sequence[Any], given: dict[int, Any]) -> Sequence[Any]:
            return calls.pull_anew(own, [given.get(n) for n in range(len(dtypes))])

        forms = [(value.shape, value.dtype) for value in values]
        return _once(lambda *both: _callback(pull, forms, both))(values, floats)

    steps = jax.custom_vjp(plainly)
    steps.defvjp(forwards, backwards)

    def call(*values: Any) -> tuple[Any, ...]:
        ports.check_count(original.inputs, values, "value")
        arrays = [jax.numpy.asarray(value) for value in values]
        for port, array in zip(original.inputs, arrays, strict=True):
            ports.check_shape(port, array.shape, "value")
        results: tuple[Any, ...] = steps(*(n.astype(jax.numpy.result_type(n, 1.0)) for n in arrays))
        return results

    return call


def _callback(
    function: Callable[..., Sequence[Any]], forms: Sequence[tuple[Any, Any]], args: Sequence[Any]
) -> tuple[Any, ...]:
    """Without `jax_enable_x64`, results are narrowed like all else in JAX."""
    wanted = [jax.ShapeDtypeStruct(n, jax.dtypes.canonicalize_dtype(dtype)) for n, dtype in forms]

    def on_host(*given: Any) -> list[Any]:
        results = function(*jax.tree.map(np.asarray, given))
        return [np.asarray(each, form.dtype) for each, form in zip(results, wanted, strict=True)]

    return tuple(jax.pure_callback(on_host, wanted, *args, vmap_method="sequential"))


def _once(function: Callable[..., tuple[Any, ...]]) -> Callable[..., tuple[Any, ...]]:
    """`function`, which says why it cannot be differentiated in turn."""

    def refuse(*_: Any) -> NoReturn:
        raise NotImplementedError(SECOND_DERIVATIVE)

    guarded = jax.custom_jvp(lambda *args: function(*args))
    guarded.defjvp(refuse)
    own: Callable[..., tuple[Any, ...]] = guarded
    return own
