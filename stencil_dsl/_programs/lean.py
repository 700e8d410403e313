"""Running all steps but the last as lean ones, once their kernels are built."""

import contextlib
import functools
from collections.abc import Sequence

from stencil_backends.config.machine import caches
from stencil_backends.contract.arithmetic import Evaluate
from stencil_backends.contract.arrays import may_overlap
from stencil_backends.contract.errors import ABANDONED, CompilationError
from stencil_backends.contract.future import Build
from stencil_backends.contract.interrupts import held_interrupts
from stencil_backends.contract.kernel import Array, Chain, Scalars
from stencil_backends.contract.reckoning import Finish, Loop
from stencil_backends.steps.binding import Binder, BoundStep
from stencil_backends.steps.ops import Compute, Op
from stencil_backends.steps.runs import Arrays

FEWEST_STEPS = 4
"""In a shorter run, more is lost by tiling the last step apart from the others."""
_MEANWHILE = 32
"""So many full steps are made before the builds are looked at again."""


def is_large(array: Array) -> bool:
    return bool(array.nbytes > caches().near)


def may_gain(step: Sequence[Op], arrays: Sequence[Array]) -> bool:
    """Whether it is worth a look for a lean step."""
    kernels = {op.kernel for op in step if isinstance(op, Compute)}
    return (
        any(map(is_large, arrays))
        and any(kernel.family is not None for kernel in kernels)
        and not any(map(_breaks_off, step))
    )


def _breaks_off(op: Op) -> bool:
    """Whether the ops after it may not run next."""
    if isinstance(op, Compute):
        return op.kernel.interface.may_drop_writes
    if isinstance(op, Finish):
        return any(each.kind is int and each.terms.name == "sum" for each in op.reductions)
    return isinstance(op, Loop) or (isinstance(op, Evaluate) and op.may_fail)


class LeanChain:
    """Stands in for the chain of a full step."""

    def __init__(
        self, full: Chain, binder: Binder, ops: Sequence[Op], within: dict[int, int], alone: bool
    ) -> None:
        """Only a rank that is `alone` can make one more step after an exception."""
        from stencil_dsl._programs.drafts import Draft

        self._full, self._binder, self._alone = full, binder, alone
        self._ops = ops
        self.within, self.sections = within, full.sections
        kernels = dict.fromkeys(op.kernel for op in ops if isinstance(op, Compute))
        # The user has asked for none of these builds, and so does not hear of their failures.
        self._builds: list[Build[bool]] = [
            kernel.build.then(lambda _: True, recover=lambda _: False)
            for kernel in kernels
            if isinstance(kernel, Draft)
        ]

    @staticmethod
    def of(full: Chain, step: Sequence[Op], arrays: Arrays, alone: bool) -> "LeanChain | None":
        """`None` if nothing is fused."""
        if not may_gain(step, arrays):
            return None
        from stencil_dsl._programs.fusing import lean_step

        aliased = may_overlap(arrays)
        fit = {
            slot
            for slot, array in enumerate(arrays)
            if slot not in aliased and (array.ndim < 3 or array.strides[0] == array.itemsize)
        }
        ops, within = lean_step(step, fit)
        return LeanChain(full, Binder(arrays), ops, within, alone) if within else None

    @functools.cached_property
    def step(self) -> BoundStep | None:
        """Waits for the builds. `None` if one has failed, as it does under `cache_only`."""
        try:
            if all(build.result() for build in self._builds):
                return self._binder.step(self._ops)
        except CompilationError:
            pass
        return None

    def __call__(self, scalars: Scalars, steps: int, until: int | None = None, /) -> int:
        if until is not None:  # any step may be the last
            return self._full(scalars, steps, until)
        left = steps
        while left > _MEANWHILE and not self._is_ready:
            left -= self._full(scalars, _MEANWHILE)
        if not (left >= FEWEST_STEPS and self._is_ready and self.step and self.step.chain):
            self._full(scalars, left)
            return steps
        with contextlib.ExitStack() as last_step:  # it must be made once, whenever Ctrl-C comes
            try:
                self.step.chain(scalars, left - 1)
                last_step.enter_context(held_interrupts())
            except BaseException as error:
                if self._alone and str(error) != ABANDONED:
                    with held_interrupts():
                        self._full(scalars, 1)
                raise
            self._full(scalars, 1)
        return steps

    @property
    def _is_ready(self) -> bool:
        return all(build.ready for build in self._builds)
