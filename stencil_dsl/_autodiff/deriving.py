"""What the tangent and the reverse step are both made with: twin slots, and small kernels."""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from stencil_backends import registry
from stencil_backends.compiler.types import cast
from stencil_backends.config.configuration import settings_for
from stencil_backends.contract import ir
from stencil_backends.contract.errors import Site
from stencil_backends.contract.geometry import BOTTOM, TOP, Box, Triple
from stencil_backends.contract.kernel import Kernel
from stencil_backends.contract.reckoning import Index
from stencil_backends.contract.stored import StoredStencil
from stencil_backends.contract.syntax import deep_recursion
from stencil_backends.derivatives.haste import hasty
from stencil_backends.derivatives.slopes import zero
from stencil_backends.devices.choice import kind_of
from stencil_backends.steps.ops import Compute, Op
from stencil_backends.steps.runs import Run
from stencil_dsl._autodiff.original import Original
from stencil_dsl._autodiff.workspace import Form
from stencil_dsl._programs.drafts import Builder, Draft

Formula = Callable[..., Iterable[tuple[ir.Expr, ir.Expr]]]
"""From a leaf for each array and then each scalar, to targets and their values."""


class Area(NamedTuple):
    """A box of array indices, with 0 and size 1 along the axes that its arrays lack."""

    start: Triple
    size: Triple

    @classmethod
    def of(cls, axes: str, index: Index) -> "Area":
        along = dict(zip(axes, index, strict=True))
        i, j, k = (along.get(axis, slice(0, 1)) for axis in "IJK")
        return cls(
            (i.start, j.start, k.start), (i.stop - i.start, j.stop - j.start, k.stop - k.start)
        )

    def slices(self, axes: str) -> Index:
        return tuple(
            slice(self.start[n], self.start[n] + self.size[n]) for n in map("IJK".index, axes)
        )


class Deriver:
    def __init__(self, original: Original) -> None:
        self.original, self.space, self.active = original, original.space, original.active
        self.twins: dict[int, int] = {}
        """By key, the slot of its tangent or its cotangent."""
        self.functions: dict[int, Run] = {}
        """They stand in for those of the original's calls."""
        kernels = (op.kernel for op in original.step if isinstance(op, Compute))
        self._parents: dict[str, Kernel] = {kernel.device: kernel for kernel in kernels}
        self._drafts: dict[ir.Stencil, Draft] = {}
        self.is_hasty = True
        """Whether kernels take plain products. A result with a NaN ends that."""
        self._hasty: dict[Draft, Draft] = {}

    def twin(self, key: int) -> int:
        if key not in self.twins:
            self.twins[key] = self.space.like(key) if key >= 0 else self.space.new_scalar()
        return self.twins[key]

    def started(self, kernel: Kernel) -> Kernel:
        """The one that runs in its place."""
        if not isinstance(kernel, Draft):
            return kernel
        if self.is_hasty and kernel not in self._hasty:
            with deep_recursion():
                stencil = hasty(kernel.stencil)
                self._hasty[kernel] = kernel if stencil is None else Draft(kernel, stencil)
        return (self._hasty[kernel] if self.is_hasty else kernel).start()

    def pointwise(
        self,
        name: str,
        formula: Formula,
        boxes: Sequence[Index],
        arrays: Sequence[int],
        scalars: Sequence[int] = (),
        starts: Mapping[int, Triple] = {},
    ) -> list[Op]:
        """A kernel for each component on `boxes` of the first array, which has the most axes.

        The others have the same indices, but for those with `starts` of their own.
        """
        forms = {slot: self.space.forms[slot] for slot in arrays}
        names = {slot: f"array{n}" for n, slot in enumerate(forms)}
        stencil = _stencil(name, formula, [(names[n], forms[n]) for n in arrays], len(scalars))
        if stencil not in self._drafts:
            self._drafts[stencil] = Draft(self._parent(forms[arrays[0]]), stencil)
        kernel, slots = self._drafts[stencil], {name: slot for slot, name in names.items()}
        uses = kernel.interface.used_fields

        def origin(slot: int, area: Area) -> Triple:
            along = zip("IJK", starts.get(slot, area.start), strict=True)
            i, j, k = (at * (axis in forms[slot].axes) for axis, at in along)
            return i, j, k

        areas = (Area.of(forms[arrays[0]].axes, box) for box in boxes)
        own = tuple(
            Box(area.size, tuple((use.name, origin(slots[use.name], area)) for use in uses))
            for area in areas
            if all(area.size)
        )
        used = (
            slot for slot, use in zip(scalars, kernel.interface.scalars, strict=True) if use.used
        )
        op = Compute(
            self.space.call(), kernel, tuple(slots[u.name] for u in uses), tuple(used), own
        )
        return [op] if own else []

    def copy(self, source: int, target: int) -> list[Op]:
        whole = [self.space.forms[source].whole]
        return self.pointwise("copy", lambda a, b: [(b, a)], whole, (source, target))

    def clear(self, slot: int, boxes: Sequence[Index]) -> list[Op]:
        return self.pointwise("clear", lambda a: [(a, zero(a.dtype))], boxes, (slot,))

    def _parent(self, form: Form) -> Kernel | Builder:
        """Small kernels are built with the settings of the user's, if there are any."""
        if parent := self._parents.get(kind := kind_of(form.device)):
            return parent
        start = functools.partial(registry.start_build, settings=settings_for(form.backend))
        return Builder(kind, None, lambda stencil: start(StoredStencil(stencil)))


def _stencil(
    name: str, formula: Formula, arrays: Sequence[tuple[str, Form]], count: int
) -> ir.Stencil:
    fields = [ir.Variable(own, f.dtype.name, f.axes, f.data_dims) for own, f in arrays]
    scalars = tuple(ir.Scalar(f"scalar{n}", "float64") for n in range(count))
    body = []
    for component in itertools.product(*map(range, fields[0].data_dims)):
        index = tuple(ir.Literal(at, "int64") for at in component)
        refs = (ir.Ref(f.name, index=index * bool(f.data_dims), dtype=f.dtype) for f in fields)
        for target, value in formula(*refs, *scalars):
            assert isinstance(target, ir.Ref)
            body.append(ir.Assign(target, cast(value, target.dtype), Site()))
    written = ir.written(tuple(body))
    is_sweep = any(field.name in written and "K" not in field.axes for field in fields)
    block = ir.Block(ir.Order(is_sweep), BOTTOM, TOP, tuple(body), Site())
    return ir.Stencil(name, (*dict.fromkeys(fields),), scalars, (), (block,), "float64", "int64")
