"""A `Differentiable` as an operation of PyTorch's autograd. Only its users import this."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from stencil_backends.contract.autograd import is_tensor
from stencil_dsl._autodiff.calling import SECOND_DERIVATIVE, Calls

_Function: Any = torch.autograd.Function


def call(calls: Calls, values: Sequence[Any]) -> tuple[Any, ...]:
    is_recorded = torch.is_grad_enabled() and any(is_tensor(v) and v.requires_grad for v in values)
    results: tuple[Any, ...] = _Steps.apply(_Run(calls, is_recorded), *values)
    return results


class _Run:
    """One call. PyTorch's transforms let `forward` keep nothing in its context."""

    def __init__(self, calls: Calls, is_recorded: bool) -> None:
        self.calls, self.is_recorded = calls, is_recorded
        self.pullback: Callable[..., tuple[Any, ...]] | None = None


class _Steps(_Function):  # type: ignore[misc]
    @staticmethod
    def forward(run: _Run, *values: Any) -> tuple[Any, ...]:
        if run.is_recorded:
            outputs, run.pullback = run.calls.vjp(_plain(values))
        else:
            outputs = run.calls.call(_plain(values))
        return _tensors(outputs, values)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> None:
        ctx.run, *values = inputs
        ctx.numbers = [None if is_tensor(value) else value for value in values]
        tensors = [value if is_tensor(value) else None for value in values]
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.are_floats = [output.is_floating_point() for output in outputs]
        ctx.mark_non_differentiable(*(each for each in outputs if not each.is_floating_point()))
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        def pull(values: Sequence[Any], given: Sequence[Any]) -> Sequence[Any]:
            pullback = ctx.run.pullback or ctx.run.calls.vjp(values)[1]
            gradients: Sequence[Any] = pullback(*given)
            return gradients

        values = _values(ctx)
        pairs = zip(_Derivative.apply(pull, len(values), *values, *cotangents), values, strict=True)
        return None, *(each.to(value) if is_tensor(value) else None for each, value in pairs)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        def push(values: Sequence[Any], given: Sequence[Any]) -> Sequence[Any]:
            changes: Sequence[Any] = ctx.run.calls.jvp(values, given)[1]
            return changes

        changes = _Derivative.apply(push, len(tangents), *_values(ctx), *tangents)
        return tuple(n if kept else None for n, kept in zip(changes, ctx.are_floats, strict=True))


class _Derivative(_Function):  # type: ignore[misc]
    """It takes the values too, so that an attempt to differentiate it by them is noticed."""

    @staticmethod
    def forward(function: Callable[..., Sequence[Any]], count: int, *given: Any) -> tuple[Any, ...]:
        return _tensors(function(_plain(given[:count]), _plain(given[count:])), given)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> None:
        """It needs none."""

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> None:
        raise NotImplementedError(SECOND_DERIVATIVE)

    jvp = backward


def _values(ctx: Any) -> list[Any]:
    pairs = zip(ctx.saved_tensors, ctx.numbers, strict=True)
    return [number if tensor is None else tensor for tensor, number in pairs]


def _plain(values: Sequence[Any]) -> list[Any]:
    return [value.detach().resolve_neg() if is_tensor(value) else value for value in values]


def _tensors(results: Sequence[Any], given: Sequence[Any]) -> tuple[Any, ...]:
    """On the device of the largest tensor, since numbers may stay on the host."""
    device = max(filter(is_tensor, given), key=torch.numel).device
    of_number = functools.partial(torch.tensor, device=device)
    return tuple(
        torch.from_dlpack(result).to(device)
        if hasattr(result, "shape")
        else of_number(result, dtype=torch.float64 if isinstance(result, float) else None)
        for result in results
    )
