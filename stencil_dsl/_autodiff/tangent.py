"""A step that carries a tangent beside each active slot. It is a step like any other."""

from collections.abc import Sequence
from dataclasses import replace

from stencil_backends.contract.arithmetic import Evaluate
from stencil_backends.contract.reckoning import Reduce, ReduceAlong
from stencil_backends.steps.ops import Compute, Invoke, Op
from stencil_dsl._autodiff import layers, reductions, scalars, solves, stencils
from stencil_dsl._autodiff.deriving import Deriver
from stencil_dsl._autodiff.flow import flow_of
from stencil_dsl._fields.refreshes import Refresh


def with_tangents(deriver: Deriver, step: Sequence[Op]) -> list[Op]:
    """`step` is not yet lowered."""
    of_call = stencils.Tangents(deriver)

    def doubled(op: Op) -> list[Op]:
        match op:
            case _ if deriver.active.isdisjoint(flow_of(op).writes):
                return [op]
            case Compute():
                return [of_call(op)]
            case Refresh():
                return [op, layers.tangent(deriver, op)]
            case Evaluate():
                return [op, *scalars.tangent(deriver, op)]
            case Reduce():
                return [op, *reductions.tangent(deriver, op)]
            case ReduceAlong():
                return [op, *reductions.tangent_along(deriver, op)]
        assert isinstance(op, Invoke)
        return [solves.tangent(deriver, op)]

    return [replace(each, call=op.call) for op in step for each in doubled(op)]  # type: ignore[type-var]
