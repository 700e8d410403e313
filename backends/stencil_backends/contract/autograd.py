"""What is owed to PyTorch when a plain call, which it cannot differentiate, touches a tensor."""

import sys
from typing import Any

ADVICE = "For derivatives, record a program and call a stencil_dsl.autodiff.Differentiable of it."


def is_tensor(value: object) -> bool:
    """Nobody holds a tensor without having imported PyTorch."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def refuse_lost_gradient(value: Any, what: str) -> None:
    """`what` is the subject of the error. Anything but a tensor passes."""
    if not is_tensor(value):
        return
    torch = sys.modules["torch"]
    if value.requires_grad and torch.is_grad_enabled():
        raise ValueError(
            f"{what} is a tensor that requires grad while autograd is recording, so its gradient "
            f"would silently be lost. {ADVICE} Otherwise pass tensor.detach(), or work under "
            "torch.no_grad()."
        )
    if torch.autograd.forward_ad.unpack_dual(value).tangent is not None:
        raise ValueError(
            f"{what} is a tensor with a forward-mode tangent, which would silently be lost or "
            f"left stale. {ADVICE} Otherwise pass tensor.detach()."
        )


def note_write(tensor: Any) -> None:
    """A backward pass that has saved the tensor's old values then raises."""
    sys.modules["torch"].autograd.graph.increment_version(tensor)
