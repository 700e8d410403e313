"""The derivatives of a Poisson solve `S`. With the volumes `W`, its transpose is `W S / W`."""

from typing import Any

from stencil_backends.contract.arrays import computable, current
from stencil_backends.steps.ops import Invoke, Op
from stencil_backends.steps.runs import Arrays
from stencil_dsl._autodiff.deriving import Deriver
from stencil_dsl._fields.reductions import weights_of
from stencil_dsl._programs.entries import Solve


def tangent(deriver: Deriver, op: Invoke) -> Invoke:
    """One op that solves for both the result and its tangent."""
    solver = _solver(deriver, op)
    twins = [points._replace(slot=deriver.twin(points.slot)) for points in op.touched]

    def solve(arrays: Arrays, scalars: Any) -> None:
        for pair in (op.touched, twins):
            solver._work(*(arrays[points.slot] for points in pair))

    deriver.functions[op.call] = solve
    return Invoke(op.call, (*op.touched, *twins), op.what)


def adjoint(deriver: Deriver, op: Invoke) -> list[Op]:
    solver, (rhs, out) = _solver(deriver, op), op.touched
    layout, cotangent = solver._layout, deriver.twin(out.slot)
    if rhs.slot not in deriver.active:
        return deriver.clear(cotangent, layout.owned_indices)
    [own], result, work = layout.owned_indices, deriver.twin(rhs.slot), deriver.space.like(out.slot)
    volumes = computable(weights_of(layout, "IJK")[own])

    def solve(arrays: Arrays, scalars: Any) -> None:
        with current(layout.device):
            arrays[work][own] = computable(arrays[cotangent][own]) / volumes
            arrays[cotangent][own] = 0
            solver._work(arrays[work], arrays[work])
            before, solved = (computable(arrays[slot][own]) for slot in (result, work))
            arrays[result][own] = before + solved * volumes

    touched = (out._replace(slot=slot) for slot in (cotangent, result, work))
    return [deriver.space.invoke(solve, touched, op.what)]


def _solver(deriver: Deriver, op: Invoke) -> Any:
    entry = deriver.original.entries[op.call]
    assert isinstance(entry, Solve)
    return entry.solver
