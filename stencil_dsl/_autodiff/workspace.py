"""The private arrays and scalars that a function and its derivatives run on."""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from stencil_backends.contract import storage
from stencil_backends.contract.arithmetic import Registers
from stencil_backends.contract.arrays import current, device_of
from stencil_backends.contract.geometry import Points
from stencil_backends.contract.interrupts import Held
from stencil_backends.contract.kernel import Array
from stencil_backends.cpu.backend import spread
from stencil_backends.devices.choice import native_backend
from stencil_backends.devices.device import Place
from stencil_backends.steps.ops import Invoke
from stencil_backends.steps.runs import Arrays, Run


class Form(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    axes: str
    device: Place | None

    @classmethod
    def of(cls, array: Array, axes: str) -> "Form":
        return cls(array.shape, array.dtype, axes, device_of(array))

    @property
    def data_dims(self) -> tuple[int, ...]:
        return self.shape[len(self.axes) :]

    @property
    def backend(self) -> str:
        return native_backend(self.device)

    @property
    def whole(self) -> tuple[slice, ...]:
        return tuple(slice(0, length) for length in self.shape[: len(self.axes)])

    def zeros(self, aligned: Iterable[int] = ()) -> Array:
        with current(self.device):
            array = storage.zeros(self.backend, self.shape, self.dtype, self.axes, tuple(aligned))
        if self.device is None:
            spread(array)
        return array


class Workspace:
    """Slots are added as ops need them. An array gets its memory when it is first asked for."""

    def __init__(self, forms: Iterable[Form], scalars: Iterable[Any], calls: int) -> None:
        """`calls` is the first number that no op has yet."""
        self.forms, self.scalars = list(forms), Registers(scalars)
        self.firsts: dict[int, tuple[int, ...]] = {}
        """The index of an array's first own point, which is aligned."""
        self.functions: dict[int, Run] = {}
        self.call: Callable[[], int] = functools.partial(next, itertools.count(calls))
        self.interrupts: Held | None = None
        """Under MPI, they are held back for a whole call, and act between steps on all ranks."""
        self._arrays: dict[int, Array] = {}
        self._margins: dict[tuple[int, int], tuple[int, int]] = {}
        """By slot and dimension, the spare memory before and after an array."""

    def new_array(self, form: Form) -> int:
        self.forms.append(form)
        return len(self.forms) - 1

    def like(self, slot: int, dtype: str | None = None) -> int:
        form = self.forms[slot]
        new = self.new_array(form._replace(dtype=np.dtype(dtype or form.dtype)))
        self.firsts[new] = self.firsts.get(slot, ())
        return new

    def holding(self, array: Array, axes: str) -> int:
        self._arrays[slot := self.new_array(Form.of(array, axes))] = array
        return slot

    def new_scalar(self, value: Any = 0.0) -> int:
        self.scalars.append(value)
        return len(self.scalars) - 1

    def invoke(self, function: Run, touched: Iterable[Points], what: str) -> Invoke:
        self.functions[call := self.call()] = function
        return Invoke(call, tuple(touched), what)

    def make_room(self, touched: Iterable[Points]) -> None:
        """These points may lie beyond their arrays."""
        for slot, _, spans in touched:
            for n, (span, length) in enumerate(zip(spans, self.forms[slot].shape, strict=False)):
                before, after = known = self._margins.get((slot, n), (0, 0))
                wanted = (max(before, -span[0]), max(after, span[1] - length)) if span else known
                assert wanted == known or slot not in self._arrays
                self._margins[slot, n] = wanted

    def __getitem__(self, slot: int) -> Array:
        if slot not in self._arrays:
            form = self.forms[slot]
            margins = [self._margins.get((slot, n), (0, 0)) for n in range(len(form.shape))]
            sides = list(zip(margins, form.shape, strict=True))
            wide = form._replace(shape=tuple(sum(margin) + length for margin, length in sides))
            firsts = zip(self.firsts.get(slot, ()), margins, strict=False)
            memory = wide.zeros(first + before for first, (before, _) in firsts)
            self._arrays[slot] = memory[(*(slice(at, at + n) for (at, _), n in sides), ...)]
        return self._arrays[slot]

    def arrays(self, slots: Iterable[int]) -> Arrays:
        """One for each slot so far. Only these are sure to have their memory."""
        wanted = {*slots, *self._arrays}
        return tuple(self[n] if n in wanted else _NO_ARRAY for n in range(len(self.forms)))


_NO_ARRAY = np.empty(0)
