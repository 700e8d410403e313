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
    results: tuple[Any, ...] = _Steps.apply(calls, is_recorded, *values)
    return results


class _OneByOne(_Function):  # type: ignore[misc]
    """`torch.vmap` makes a call for each member of a batch."""

    @classmethod
    def vmap(cls, info: Any, dimensions: Sequence[Any], *args: Any) -> tuple[Any, int]:
        def member(n: int) -> Any:
            pairs = zip(args, dimensions, strict=True)
            return cls.apply(*(arg if at is None else arg.select(at, n) for arg, at in pairs))

        return tuple(map(torch.stack, zip(*map(member, range(info.batch_size)), strict=True))), 0


class _Steps(_OneByOne):
    @staticmethod
    def forward(calls: Calls, is_recorded: bool, *values: Any) -> tuple[Any, ...]:
        own = _plain(values)
        return _tensors(calls.vjp(own)[0] if is_recorded else calls.call(own), values)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> None:
        ctx.calls, _, *values = inputs
        ctx.numbers = [None if is_tensor(value) else value for value in values]
        tensors = [value if is_tensor(value) else None for value in values]
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.are_floats = [output.is_floating_point() for output in outputs]
        ctx.mark_non_differentiable(*(each for each in outputs if not each.is_floating_point()))
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        values = _values(ctx)
        gradients = _Derivative.apply(ctx.calls.pull_anew, len(values), *values, *cotangents)
        pairs = zip(gradients, values, strict=True)
        return None, None, *(each.to(value) if is_tensor(value) else None for each, value in pairs)

    @staticmethod
    def jvp(ctx: Any, calls: None, is_recorded: None, *tangents: Any) -> tuple[Any, ...]:
        def push(values: Sequence[Any], given: Sequence[Any]) -> Sequence[Any]:
            changes: Sequence[Any] = ctx.calls.jvp(values, given)[1]
            return changes

        changes = _Derivative.apply(push, len(tangents), *_values(ctx), *tangents)
        return tuple(n if kept else None for n, kept in zip(changes, ctx.are_floats, strict=True))


class _Derivative(_OneByOne):
    """It takes the values too, so that an attempt to differentiate it by them is noticed."""

    @staticmethod
    def forward(function: Callable[..., Sequence[Any]], count: int, *given: Any) -> tuple[Any, ...]:
        return _tensors(function(_plain(given[:count]), _plain(given[count:])), given)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> None:
        """It needs none."""

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> None:
        hint = (
            "For a tangent, use torch.func.jvp, since torch.autograd.functional's takes this way."
        )
        raise NotImplementedError(f"{SECOND_DERIVATIVE} {hint}")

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
        torch.from_dlpack(result if hasattr(result, "__dlpack__") else result.get()).to(device)
        if hasattr(result, "shape")
        else of_number(result, dtype=torch.float64 if isinstance(result, float) else None)
        for result in results
    )
