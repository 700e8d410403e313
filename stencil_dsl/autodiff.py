"""Derivatives of recorded programs."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from stencil_backends.contract.autograd import is_tensor
from stencil_dsl._autodiff.calling import Calls
from stencil_dsl._autodiff.function import Function
from stencil_dsl._autodiff.original import Original
from stencil_dsl._fields.field import Field
from stencil_dsl._interop.arrays import is_instance
from stencil_dsl._mpi.collectives import failing_together
from stencil_dsl._programs.passes import describe_messages
from stencil_dsl._programs.program import Program
from stencil_dsl._programs.replay import MOST_STEPS
from stencil_dsl._recording import refuse_while_recording
from stencil_dsl._scalars.values import Parameter, Scalar, plain
from stencil_indices.sets import integer

__all__ = ["Differentiable"]


class Differentiable:
    """`steps` steps of a program, as a pure function from `inputs` to `outputs`.

    It works on private copies, taken now, of all that the program reads. `checkpoints` bounds the
    states between steps that a gradient stores. Under MPI, making and calling it are collective.
    """

    def __init__(
        self,
        program: Program,
        inputs: Iterable[Field | Parameter],
        outputs: Iterable[Field | Parameter | Scalar],
        *,
        steps: int = 1,
        checkpoints: int | None = None,
    ) -> None:
        refuse_while_recording("Making a Differentiable")
        if not isinstance(program, Program):
            raise TypeError(
                f"Differentiable takes a Program, not {type(program).__name__!r}. Record the step "
                "in a block `with record() as program:`."
            )
        recording = (program._runner or program._loaded()).recording
        with contextlib.ExitStack() as ranks:
            grids = describe_messages(recording.entries)
            intents = [ranks.enter_context(failing_together(grid)) for grid in grids]
            steps = integer(plain(steps), "The 'steps' of a Differentiable", 1)
            if steps > MOST_STEPS:
                raise ValueError(f"The 'steps' of a Differentiable are at most {MOST_STEPS}.")
            if checkpoints is not None:
                checkpoints = integer(checkpoints, "The 'checkpoints' of a Differentiable", 0)
            original = Original(recording, inputs, outputs)
            self._text = (
                f"Differentiable of {steps} step(s), from {len(original.inputs)} input(s) to "
                f"{len(original.outputs)} output(s)"
            ) + f", with {checkpoints} checkpoint(s)" * (checkpoints is not None)
            for intent in intents:
                intent.action = f"a {self._text}, with {original.summary}"
        self._calls = Calls(Function(original, steps, checkpoints))

    def __call__(self, *values: Any) -> tuple[Any, ...]:
        """The outputs, from an array of `field.shape` or a number for each input.

        Given tensors it is an operation of PyTorch's autograd, and given JAX's arrays a function
        that `jax.grad`, `jax.vjp` and `jax.jit` can take.
        """
        if any(map(is_tensor, values)):
            from stencil_dsl._autodiff import torch

            return torch.call(self._calls, values)
        if any(is_instance(value, "jax", "Array") for value in values):
            return self._in_jax(*values)
        return self._calls.call(values)

    def vjp(self, *values: Any) -> tuple[tuple[Any, ...], Callable[..., tuple[Any, ...]]]:
        """The outputs, and a function from a cotangent for each to a gradient for each input."""
        return self._calls.vjp(values)

    def jvp(
        self, values: Sequence[Any], tangents: Sequence[Any]
    ) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The outputs and their tangents, from a value and a tangent for each input."""
        if not (isinstance(values, Sequence) and isinstance(tangents, Sequence)):
            raise TypeError("jvp takes two tuples or lists, as in f.jvp((u, v), (du, dv)).")
        return self._calls.jvp(values, tangents)

    def __repr__(self) -> str:
        return f"<{self._text}>"

    def __deepcopy__(self, memo: dict[int, Any]) -> "Differentiable":
        """It never changes."""
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Differentiable cannot be pickled. Pickle its program, and make it anew.")

    @functools.cached_property
    def _in_jax(self) -> Callable[..., tuple[Any, ...]]:
        from stencil_dsl._autodiff import jax

        return jax.function_of(self._calls)
