"""A program with its inputs and outputs, checked, and lowered over private slots."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import replace
from typing import Any, NamedTuple

from stencil_backends.contract.arrays import may_overlap, share_memory
from stencil_backends.contract.errors import StencilWarning
from stencil_backends.contract.future import warn
from stencil_backends.contract.geometry import Points
from stencil_backends.contract.reckoning import Repeat
from stencil_backends.native.kernel import NativeKernel
from stencil_backends.steps.ops import Compute, Op
from stencil_backends.steps.runs import Arrays
from stencil_dsl._autodiff.flow import active_keys, flow_of
from stencil_dsl._autodiff.workspace import Form, Workspace
from stencil_dsl._calls.operands import array_identity
from stencil_dsl._fields.allocation import refuse_on_devices
from stencil_dsl._fields.field import Field
from stencil_dsl._layouts.layout import Layout
from stencil_dsl._programs import entries
from stencil_dsl._programs.entries import Entry, Recording
from stencil_dsl._programs.listing import labels_of
from stencil_dsl._programs.lowering import lower
from stencil_dsl._programs.passes import sources_of
from stencil_dsl._programs.slots import Slots
from stencil_dsl._scalars.values import Changing, Parameter, Scalar, python_number


class Port(NamedTuple):
    """An input or an output."""

    title: str
    layout: Layout | None
    """`None` for a number."""
    slots: tuple[int, ...]
    """A `Parameter` that is an input has one for each use."""
    converters: tuple[Callable[[Any], Any], ...] = ()

    @property
    def keys(self) -> tuple[int, ...]:
        return self.slots if self.layout else tuple(~slot for slot in self.slots)


class Original:
    """Making it is not collective."""

    def __init__(self, recording: Recording, inputs: Any, outputs: Any) -> None:
        inputs = _listed(inputs, "inputs", (Field, Parameter))
        outputs = _listed(outputs, "outputs", (Field, Parameter, Scalar))
        for number, entry in enumerate(recording.entries, 1):
            _check_entry(entry, f"Call {number} of the program, as it is printed,")
        self.entries = recording.entries
        # A wall's values have fewer axes than the field that they bound.
        given = sorted(
            (n for n in inputs if isinstance(n, Field)), key=lambda n: len(n._layout.axes)
        )
        updates = tuple(map(entries.Update, given))
        results = tuple(entries.Update(each) for each in outputs if isinstance(each, Field))
        every = (*self.entries, *updates, *results)
        for grid in filter(None, (entry.indices for entry in every)):
            refuse_on_devices(grid, "A Differentiable", "Use one device, or MPI.")
        self.slots = slots = Slots(Recording(every, _kinds(recording, inputs, outputs)))
        labels = {key: f"the field '{label}'" for key, label in labels_of(every).items()}
        labels |= {
            it._serial: f"input {n}" for n, it in enumerate(inputs, 1) if isinstance(it, Field)
        }
        _unify(slots, list(labels.values()), given)
        ops = [_general(op) for op in lower(Recording((*self.entries, *updates), {}), slots)]
        self.step = [op for op in ops if op.call < len(self.entries)]
        self.setup = [op for op in ops if op.call >= len(self.entries)]
        """It follows the writing of the inputs."""
        self._warn_of_strangers(Input=inputs, Output=outputs)
        self.outputs = [self._port(f"Output {n}", each) for n, each in enumerate(outputs, 1)]
        self.inputs = [self._port(f"Input {n}", each, True) for n, each in enumerate(inputs, 1)]
        _check_distinct(inputs, self.inputs)
        grids = dict.fromkeys(entry.indices for entry in every)
        self.split = [grid for grid in grids if grid is not None and grid.comm is not None]
        """The grids that are split over ranks."""
        if any(grid.comm != self.split[0].comm for grid in self.split):
            raise ValueError("The grids of a Differentiable must be split over one communicator.")
        self.space = _workspace(slots, every, ops)
        for call, entry in enumerate(self.entries):
            if isinstance(entry, entries.Solve):
                rhs, out = (slots.of_array[field._serial] for field in (entry.rhs, entry.out))
                self.space.functions[call] = functools.partial(_solve, entry.solver, rhs, out)
        ends = [
            [key for port in ports for key in port.keys] for ports in (self.inputs, self.outputs)
        ]
        self.active = active_keys(ops, ends[0], ends[1], self.is_float)

    def is_float(self, key: int) -> bool:
        if key < 0:
            return isinstance(self.space.scalars[~key], float)
        return self.space.forms[key].dtype.kind == "f"

    @property
    def summary(self) -> str:
        """What ranks must agree on, or they would wait for each other for ever."""
        ends = {op.until for op in self.step if isinstance(op, Repeat)}
        given = {slot for port in self.inputs if port.layout is None for slot in port.slots}
        steering = [slot for slot in sources_of(ends, self.step) if slot not in given]
        return (
            f"the active arrays {sorted(key for key in self.active if key >= 0)}, and loops that "
            f"the numbers {self.slots.given(steering, self.space.scalars)} steer"
        )

    @property
    def results(self) -> list[Points]:
        return [Points(p.slots[0], False, p.layout.owned_spans) for p in self.outputs if p.layout]

    def _warn_of_strangers(self, **ends: Sequence[Any]) -> None:
        slots, used = self.slots, {*flow_of(*self.step).keys}
        for reads, writes in map(flow_of, self.setup):
            used |= reads - writes  # the values of walls
        for role, own in ends.items():
            for number, each in enumerate(own, 1):
                if isinstance(each, Field):
                    is_known = slots.of_array[each._serial] in used
                else:
                    is_known = any(~slot in used for slot, _ in slots.loaded_from(each))
                if not is_known:
                    message = (
                        f"{role} {number} of this Differentiable appears nowhere in its program, "
                        "so its derivatives are zero. A copy of a program has its own fields and "
                        "Parameters, and p.value is recorded as a constant."
                    )
                    warn(StencilWarning(message))

    def _port(self, title: str, given: Any, is_input: bool = False) -> Port:
        if isinstance(given, Field):
            title += "" if given.name is None else f" ({given._title})"
            if is_input and given.dtype.kind != "f":
                raise TypeError(
                    f"{title} holds {given.dtype}, and only floats have derivatives. Leave it out "
                    "of the inputs, where it keeps the values that it has now."
                )
            return Port(title, given._layout, (self.slots.of_array[given._serial],))
        if not is_input:
            return Port(title, None, (self.slots.holding(given),))
        loads = self.slots.loaded_from(given)
        try:
            for _, convert in loads:
                convert(0.0)
        except TypeError as error:
            raise TypeError(
                f"{title} is a Parameter that the program uses as an integer or a truth, and only "
                "floats have derivatives. If it is meant as a float, make it as Parameter(1.0)."
            ) from error
        return Port(title, None, tuple(n for n, _ in loads), tuple(each for _, each in loads))


def _listed(given: Any, role: str, kinds: tuple[type, ...]) -> list[Any]:
    names = " or ".join(kind.__name__ for kind in kinds)
    if isinstance(given, Field | Changing | Set) or not isinstance(given, Iterable):
        raise TypeError(f"The '{role}' must be a sequence, as in [u, v], even of one {names}.")
    listed = list(given)
    for number, each in enumerate(listed, 1):
        if not isinstance(each, kinds):
            raise TypeError(
                f"{role[:-1].capitalize()} {number} is of type {type(each).__name__!r}, not a "
                f"{names}. Name the objects that the program was recorded with. Values come later, "
                "in the call."
            )
    return [each._own if isinstance(each, Changing) else each for each in listed]


def _check_entry(entry: Entry, which: str) -> None:
    if isinstance(entry, entries.HostCall):
        name = getattr(entry.function, "__name__", type(entry.function).__name__)
        raise ValueError(
            f"{which} is a host_call of '{name}', and Python code cannot be differentiated. Record "
            "the step without it."
        )
    if isinstance(entry, entries.Call):
        kernel, stencil = entry.call.binding.plan.kernel, entry.call.stencil
        if not isinstance(kernel.general, NativeKernel):
            raise ValueError(
                f"{which} is of the stencil '{stencil}' on one of gt4py's backends. Derivatives "
                "need a native backend, such as 'native:cpu'."
            )
        if kernel.interface.may_drop_writes:
            raise ValueError(
                f"{which} is of the stencil '{stencil}', which writes at a computed index, and so "
                "cannot be differentiated. Write under a condition instead, as in `if K == n`."
            )


def _kinds(recording: Recording, inputs: Sequence[Any], outputs: Sequence[Any]) -> dict[Any, Any]:
    kinds = {each: float for each in inputs if isinstance(each, Parameter)} | recording.kinds
    for number, each in enumerate(outputs, 1):
        if isinstance(each, Scalar) and each not in kinds:
            raise ValueError(
                f"Output {number} is a Scalar of another program. Compute it inside the block."
            )
        if isinstance(each, Parameter) and each not in kinds:
            kinds[each] = type(python_number(each._value, f"The value of output {number}"))
    return kinds


def _unify(slots: Slots, labels: Sequence[str], inputs: Sequence[Field]) -> None:
    """A field and its `data` get one slot. Private copies could not follow any other overlap."""
    firsts: dict[Any, int] = {}
    same = [firsts.setdefault(array_identity(array), n) for n, array in enumerate(slots.arrays)]
    slots.of_array = {identity: same[slot] for identity, slot in slots.of_array.items()}
    changing = {*(same[n] for n in slots.written), *(slots.of_array[n._serial] for n in inputs)}
    suspects = sorted(may_overlap(slots.arrays).intersection(same))
    for pair in itertools.combinations(suspects, 2):
        if changing.intersection(pair) and share_memory(*(slots.arrays[n] for n in pair)):
            raise ValueError(
                f"The arrays of {labels[pair[0]]} and {labels[pair[1]]} overlap in memory, and one "
                "is an input or is written. Give each an array of its own."
            )


def _check_distinct(given: Sequence[Any], ports: Sequence[Port]) -> None:
    seen: dict[Any, Port] = {}
    for each, port in zip(given, ports, strict=True):
        if (first := seen.setdefault(port.slots if port.layout else each, port)) is not port:
            raise ValueError(f"{first.title} and {port.title.lower()} overlap. Name each once.")


def _general(op: Op) -> Op:
    """A static stencil's code is for other strides than those of the private arrays."""
    return replace(op, kernel=op.kernel.general) if isinstance(op, Compute) else op


def _workspace(slots: Slots, every: Sequence[Entry], ops: Sequence[Op]) -> Workspace:
    fields = (use.operand.field for entry in every for use in entry.uses())
    layouts = {slots.of_array[each._serial]: each._layout for each in fields if each is not None}
    axes = {
        slot: use.axes
        for op in ops
        if isinstance(op, Compute)
        for use, slot in zip(op.kernel.interface.used_fields, op.slots, strict=True)
    } | {slot: layout.axes for slot, layout in layouts.items()}
    forms = (Form.of(array, axes.get(slot, "")) for slot, array in enumerate(slots.arrays))
    space = Workspace(forms, slots.scalars(), len(every))
    space.firsts |= {n: tuple(start for start, _ in it.owned_spans) for n, it in layouts.items()}
    return space


def _solve(solver: Any, rhs: int, out: int, arrays: Arrays, scalars: Any) -> None:
    solver._work(arrays[rhs], arrays[out])
