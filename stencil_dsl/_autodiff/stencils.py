"""The derivatives of a stencil's call."""

import contextlib
import functools
from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import replace

import numpy as np

from stencil_backends.compiler import flat
from stencil_backends.compiler.passes import as_ops
from stencil_backends.compiler.types import typed_call
from stencil_backends.contract import ir
from stencil_backends.contract.errors import SourceError
from stencil_backends.contract.geometry import Alias, Box, Triple
from stencil_backends.contract.kernel import Kernel
from stencil_backends.contract.reckoning import Reduce, ReduceAlong, Terms
from stencil_backends.derivatives import slopes
from stencil_backends.derivatives.adjoint import adjoint_of, is_shared, spare
from stencil_backends.derivatives.single import Shape, equations_of
from stencil_backends.derivatives.tangent import tangent_of
from stencil_backends.derivatives.writing import Grown
from stencil_backends.steps.ops import Compute, Op
from stencil_dsl._autodiff.deriving import Deriver
from stencil_dsl._autodiff.flow import slot_of
from stencil_dsl._autodiff.scalars import assigned, scalar
from stencil_dsl._autodiff.workspace import Form
from stencil_dsl._programs.drafts import Draft


def keys_of(op: Compute) -> dict[str, int]:
    """The key of each parameter that the kernel uses."""
    interface = op.kernel.interface
    names = [use.name for use in interface.used_fields] + [s.name for s in interface.used_scalars]
    return dict(zip(names, (*op.slots, *(~slot for slot in op.scalars)), strict=True))


class Tangents:
    def __init__(self, deriver: Deriver) -> None:
        self._deriver = deriver
        self._kernel: Callable[..., Draft] = functools.cache(
            lambda own, names: Draft(own, tangent_of(own.stencil, names))
        )

    def __call__(self, op: Compute) -> Compute:
        """The call that computes both the results of `op` and their tangents."""
        keys = keys_of(op)
        active = frozenset(name for name, key in keys.items() if key in self._deriver.active)
        kernel = self._kernel(op.kernel, active)
        slots = {name: slot_of(key) for name, key in keys.items()}
        slots |= {slopes.of(name): self._deriver.twin(keys[name]) for name in active}
        fields = [use.name for use in kernel.interface.used_fields]

        def doubled(box: Box) -> Box:
            origins = {own: at for name, at in box.origins for own in (name, slopes.of(name))}
            return replace(box, origins=tuple((name, origins[name]) for name in fields))

        return replace(
            op,
            kernel=kernel,
            slots=tuple(slots[name] for name in fields),
            scalars=tuple(slots[use.name] for use in kernel.interface.used_scalars),
            boxes=tuple(map(doubled, op.boxes)),
        )


class Adjoints:
    def __init__(self, deriver: Deriver) -> None:
        self._deriver, self._space = deriver, deriver.space
        self._flat: Callable[..., flat.Flat] = functools.cache(
            lambda kernel, aliases: as_ops(kernel.stencil, aliases)
        )
        self._kernels: Callable[..., list[tuple[Grown, Draft]]] = functools.cache(self._derived)
        self._seeds = functools.cache(self._space.like)
        """A copy of a cotangent lives for one call, so all calls share the array."""
        self._sinks: dict[Hashable, int] = {}
        """So does a sink, but only one kernel is sure to write the same points of it."""

    def __call__(self, op: Compute, before: Callable[[int], int]) -> list[Op]:
        return [each for box in reversed(op.boxes) for each in self._of_box(op, box, before)]

    def _of_box(self, op: Compute, box: Box, before: Callable[[int], int]) -> Iterator[Op]:
        keys, origins = keys_of(op), dict(box.origins)
        aliases = tuple(_aliases(op, origins))
        for alias in aliases:
            del keys[alias.name]
        levels = (
            (use.name, (-first, self._space.forms[slot].shape[use.axes.index("K")] - first))
            for use, slot in zip(op.kernel.interface.used_fields, op.slots, strict=True)
            if "K" in use.axes
            for first in [origins[use.name][2]]
        )
        active = tuple(name for name, key in keys.items() if key in self._deriver.active)
        shape = Shape(box.domain, box.frame, tuple(levels))
        stencil = op.kernel.stencil
        parameters: list[ir.Variable | ir.Scalar] = [*stencil.fields, *stencil.scalars]
        shared = {each.name: getattr(each, "axes", "") for each in parameters if is_shared(each)}
        owners = {own: n for n in keys for own in (n, slopes.of(n), spare(n))}
        for grown, kernel in self._kernels(op.kernel, aliases, active, shape):
            slots, places, sinks = [], [], []
            for use in kernel.interface.used_fields:
                key, origin = keys[name := owners[use.name]], origins.get(name, ir.CENTRE)
                if use.name == name:
                    slots.append(before(key))
                elif use.name == slopes.of(name):
                    slots.append(self._deriver.twin(key))
                elif name in shared:
                    form, origin = self._sink(key, origin, shared[name], op, grown, box)
                    if (sink := (kernel, name, form, origin, box.domain)) not in self._sinks:
                        self._sinks[sink] = self._space.new_array(form)
                    slots.append(slot := self._sinks[sink])
                    sinks.append((slot, key, shared[name]))
                else:
                    slots.append(self._seeds(key))
                places.append((use.name, use.axes, origin))
            scalars = tuple(before(keys[use.name]) for use in kernel.interface.used_scalars)
            own = Compute(
                self._space.call(), kernel, tuple(slots), scalars, (grown.box(box, places),)
            )
            self._space.make_room(own.points())
            yield own
            for each in sinks:
                yield from self._emptied(*each)

    def _derived(
        self, kernel: Kernel, aliases: tuple[Alias, ...], active: Collection[str], shape: Shape
    ) -> list[tuple[Grown, Draft]]:
        stencil = self._flat(kernel, aliases)

        def parts(unrolled: bool) -> list[Grown]:
            return adjoint_of(stencil, equations_of(stencil, shape, active, unrolled), active)

        try:
            whole = parts(unrolled=False)
            with contextlib.suppress(SourceError):  # a sweep's columns may feed each other
                return [(part, Draft(kernel, part.stencil)) for part in whole]
            return [(part, Draft(kernel, part.stencil)) for part in parts(unrolled=True)]
        except SourceError as error:
            raise ValueError(
                f"The stencil '{stencil.name}' cannot be differentiated. {error}\n"
                f"    {error.site.text}"
            ) from None

    def _sink(
        self, key: int, origin: Triple, axes: str, op: Compute, grown: Grown, box: Box
    ) -> tuple[Form, Triple]:
        """Its form and origin: those of a parameter with `axes`, and the grown box's elsewhere."""
        device = self._space.forms[op.slots[0]].device
        form = (
            self._space.forms[key]._replace(axes=axes)
            if key >= 0
            else Form((), np.dtype(float), "", device)
        )
        lengths = dict(zip("IJ", grown.box(box, ()).domain, strict=False))
        lengths |= zip(form.axes, form.shape, strict=False)
        own = "IJK" if "K" in axes else "IJ"
        shape = (*map(lengths.__getitem__, own), *form.data_dims)
        i, j = (origin[n] if "IJ"[n] in form.axes else -grown.extent[2 * n] for n in range(2))
        return form._replace(shape=shape, axes=own), (i, j, origin[2])

    def _emptied(self, sink: int, key: int, axes: str) -> list[Op]:
        """Ops that sum a sink, exactly, and add that to the cotangent of `key`."""
        space, twin, call = self._space, self._deriver.twin(key), self._space.call()
        terms = Terms("sum", space.forms[sink].axes, (space.forms[sink].whole,))
        if key < 0:
            summing = Reduce(call, terms, (sink,), space.new_scalar(), float, None)
            value = typed_call("+", scalar(twin), scalar(summing.target))
            return [summing, *assigned(space, call, twin, value)]
        form, sums = space.forms[key], space.like(key)
        adding = self._deriver.pointwise("add", _added, [form.whole], (twin, sums))
        return [ReduceAlong(call, terms, (sink, sums), axes, 0, None), *adding]


def _added(target: ir.Expr, value: ir.Expr) -> list[tuple[ir.Expr, ir.Expr]]:
    return [(target, typed_call("+", target, value))]


def _aliases(op: Compute, origins: dict[str, Triple]) -> Iterator[Alias]:
    """Those that are only read count too, since their cotangent is written."""
    uses = zip(op.kernel.interface.used_fields, op.slots, strict=True)
    firsts: dict[tuple[int, str], str] = {}
    for use, slot in sorted(uses, key=lambda pair: not pair[0].written):
        if (first := firsts.setdefault((slot, use.axes), use.name)) != use.name:
            i, j, k = (a - b for a, b in zip(origins[use.name], origins[first], strict=True))
            yield Alias(use.name, first, (i, j, k))
