"""`record()`: from what a block does to a list of entries, with every check that needs no run."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from stencil_backends.contract.arithmetic import INT64, KINDS, OPERATIONS, Kind
from stencil_backends.contract.errors import StencilWarning
from stencil_backends.contract.future import warn
from stencil_dsl._calls.call import CheckedCall
from stencil_dsl._fields.field import Field
from stencil_dsl._programs import entries
from stencil_dsl._programs.entries import Entry, Recording
from stencil_dsl._programs.program import Program
from stencil_dsl._programs.repetition import first_difference
from stencil_dsl._recording import state
from stencil_dsl._scalars.values import (
    UNSET,
    Changing,
    Derived,
    Parameter,
    Scalar,
    plain,
    python_number,
    widest,
)

_PYTHONS: dict[str, Kind] = {"bool": bool, "int64": int, "float64": float}
_NUMPYS: dict[str, Kind] = {"bool": np.bool_, "int64": np.int64, "float64": np.float64}
_ASSIGNING = "Assigning .value"


@contextlib.contextmanager
def record() -> Iterator[Program]:
    """Check and record what this thread does with stencils and fields, without running it.

    A scalar keeps the value that it has now, unless it is a `Parameter` or a `Scalar`.
    """
    if state.recorder is not None:
        raise RuntimeError("A `with record()` block cannot be inside another. Record them in turn.")
    program = Program()
    state.recorder = recorder = _Recorder()
    try:
        yield program
    finally:
        state.recorder = None
    program._complete(recorder.finish())


class _Recorder:
    def __init__(self) -> None:
        self._entries: list[Entry] = []
        self._kinds: dict[Changing, Kind] = {}
        self._made: list[Changing] = []
        self._openings: set[Entry] = set()
        """The first assignments of `Parameter`s that are made from constants."""
        self._assigned: set[Changing] = set()
        self._used: dict[Changing, str] = {}
        self._loops: list[object] = []
        self._outdated: set[Changing] = set()
        """What the loops' first passes have made."""

    def finish(self) -> Recording:
        if self._loops:
            raise RuntimeError(
                "A loop over iterate() was left early, as by `break` or `return`, which would "
                "happen once, now, and not when the program runs. Use loop.until(condition)."
            )
        assigned = {parameter._own for parameter in self._assigned}
        for parameter, attempt in self._used.items():
            if parameter._own in assigned:
                raise RuntimeError(
                    f"{attempt} of {parameter!r} is not possible in a block that also sets it: it "
                    "would happen once, now, and not at each step. Compute with the Parameter "
                    "itself, assign it with .set(), or pass it to host_call."
                )
        kept = (
            entry
            for entry in self._entries
            if entry not in self._openings or entry.parts[0] in assigned
        )
        return Recording(tuple(kept), {n: k for n, k in self._kinds.items() if n._same is None})

    def add_call(self, call: CheckedCall) -> None:
        values = tuple(map(self._own, call.values))
        for value, convert in zip(values, call.converters, strict=True):
            if isinstance(value, Changing) and value in self._kinds and value._value is UNSET:
                convert(self._kinds[value](0))
        self._entries.append(entries.Call(call._replace(values=values)))

    def add_refresh(self, field: Field) -> None:
        self._entries.append(entries.Update(field))

    def add_reduction(self, name: str, fields: Sequence[Field]) -> Scalar:
        types = {field.dtype.kind for field in fields}
        kind: Kind = bool if types == {"b"} and name in ("min", "max") else int
        result = self._new(float if "f" in types or name in ("mean", "integral") else kind)
        self._entries.append(entries.Reduction(name, tuple(fields), result))
        return result

    def add_reduction_along(self, name: str, field: Field, out: Field) -> None:
        self._entries.append(entries.ReductionAlong(name, field, out))

    def add_solve(self, solver: Any, rhs: Field, out: Field) -> None:
        self._entries.append(entries.Solve(solver, rhs, out))

    def add_operation(self, name: str, operands: Sequence[Any], in_numpy: bool) -> Scalar:
        own = tuple(map(self._number, operands))
        kinds = tuple(map(self._kind, own))
        kinds = tuple(_NUMPYS[KINDS[kind]] for kind in kinds) if in_numpy else kinds
        samples = [k(1 if isinstance(n, Changing) else n) for n, k in zip(own, kinds, strict=True)]
        with np.errstate(all="ignore"):
            kind = type(OPERATIONS[name](*samples))
        if kind not in KINDS:
            raise TypeError(
                f"This '{name}' gives a {kind.__name__}, but a program's scalars are bool, int64 "
                "or float64. Multiply its operand by 1.0 first."
            )
        self._entries.append(entries.Operation(name, own, kinds, result := self._new(kind)))
        return result

    def add_parameter(self, parameter: Parameter, value: Any) -> None:
        self._made.append(parameter)
        if isinstance(value, Changing):
            self._kinds[parameter] = _PYTHONS[KINDS[self._kind(self._own(value))]]
            self.add_assignment(parameter, value)
        else:
            parameter._value = plain(value)
            self._entries.append(entries.Assignment(parameter, parameter._value))
            self._openings.add(self._entries[-1])

    def add_assignment(self, parameter: Parameter, value: Any) -> None:
        own, kind = self._number(value), self._kind(parameter)
        if widest(kind, given := _PYTHONS[KINDS[self._kind(own)]]) is not kind:
            raise TypeError(
                f"{parameter!r} holds {kind.__name__}s, and a program cannot set it to "
                f"{given.__name__}s. Make it as Parameter({given(0)})."
            )
        self._assigned.add(parameter)
        self._entries.append(entries.Assignment(parameter, own))

    def add_host_call(self, function: Callable[..., object], args: Sequence[Any]) -> None:
        self._entries.append(entries.HostCall(function, self._argument(tuple(args))))

    def _argument(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(self._argument, value))
        items = value.values() if isinstance(value, dict) else value
        if isinstance(value, list | dict | tuple) and any(isinstance(n, Scalar) for n in items):
            raise TypeError(
                f"A {type(value).__name__} of Scalars would reach the function of a host_call "
                "without becoming numbers. Pass them one by one, or in a plain tuple."
            )
        return self._own(value)

    def add_loop(self, limit: Any) -> Iterator[Callable[[Any], None]]:
        if self._kind(limit := self._number(limit)) not in (int, np.int64):
            raise TypeError(f"The 'limit' of iterate must be an integer, not {limit!r}.")
        self._entries.append(entries.LoopStart(limit))
        self._loops.append(loop := object())
        starts, firsts = [], []
        for _ in range(2):
            starts.append(len(self._entries))
            firsts.append(len(self._made))
            yield functools.partial(self._add_until, loop)
        bodies = self._entries[starts[0] : starts[1]], self._entries[starts[1] :]
        earlier, later = self._made[firsts[0] : firsts[1]], self._made[firsts[1] :]
        made = [n for n in earlier if n._same is None], [n for n in later if n._same is None]
        if (difference := first_difference(bodies, made)) is not None:
            raise RuntimeError(
                f"The body of this loop does not do the same in each pass: {difference}. A program "
                "repeats its first pass, so it cannot rebind a name, as in `rr = new` or "
                "`a, b = b, a`. Carry a number from pass to pass with Parameter.set, write out "
                "both halves of a swap, and make fields and arrays before the loop."
            )
        for first, second in zip(*made, strict=True):
            second._same = first
        del self._entries[starts[1] :]
        self._outdated.update(earlier)
        self._entries.append(entries.LoopEnd())
        self._loops.remove(loop)

    def note_use(self, value: Changing, attempt: str) -> None:
        if isinstance(value, Parameter) and attempt.endswith("()"):
            raise RuntimeError(
                f"{attempt} of {value!r}, as in math.sin(p), would be taken once, now, and not at "
                "each step. Compute with the Parameter itself, as in np.sin(p), or write p.value."
            )
        if isinstance(value, Parameter) and (value._value is not UNSET or attempt == _ASSIGNING):
            was_read = self._used.setdefault(value, attempt) != _ASSIGNING
            if was_read and attempt == _ASSIGNING:
                message = f"The .value of {value!r} is changed once, now, and not at each step."
                warn(StencilWarning(f"{message} Write p.set(p + x), or p += x."))
        elif value in self._kinds:
            raise RuntimeError(
                f"{attempt} of a {type(value).__name__} is not possible inside `with record()`, "
                "since it has a value only when the program runs. Compute with it, as in "
                "np.minimum(a, b) or np.sqrt(a); give a condition to loop.until, run(until=) or a "
                "stencil; set a Parameter to it, for a wall; pass it to host_call; or read its "
                ".value after the run."
            )

    def _add_until(self, loop: object, condition: Any) -> None:
        if state.recorder is not self or loop not in self._loops:
            raise RuntimeError("loop.until was called after its loop had ended.")
        if not isinstance(own := self._own(condition), Changing):
            raise TypeError(
                f"The condition of loop.until is {condition!r}, which is fixed at recording. Make "
                "it from a Scalar or a Parameter, as in loop.until(dot(r, r) < 1e-12)."
            )
        self._kind(own)
        self._entries.append(entries.Until(own, self._loops.index(loop)))

    def _new(self, kind: Kind) -> Scalar:
        self._made.append(scalar := Scalar())
        self._kinds[scalar] = kind
        return scalar

    def _own(self, value: Any) -> Any:
        if isinstance(value, Scalar) and value._own not in self._kinds:
            raise ValueError(
                f"{value!r} belongs to another program. Pass its .value, or let that program set "
                "a Parameter to it."
            )
        if isinstance(value, Changing):
            if value in self._outdated:
                raise RuntimeError(
                    f"This {type(value).__name__} is from an earlier pass of its loop than the "
                    "last, and a program keeps only the last. Carry it with Parameter.set."
                )
            return value._own
        return plain(value) if isinstance(value, Derived) else value

    def _number(self, value: Any) -> Any:
        """One that a program can compute with."""
        own = self._own(value)
        own = own[()] if type(own) is np.ndarray and not own.ndim else own
        if isinstance(own, np.number) and type(own) not in KINDS:
            raise TypeError(
                f"The constant {own!r} is narrower than a program's scalars, which are bool, int64 "
                f"or float64. Write {type(own.item()).__name__}(x) for it."
            )
        if not isinstance(own, Changing) and type(own) not in KINDS:
            own = python_number(own, "What a program computes with")
        if type(own) is int and own not in INT64:
            raise OverflowError(f"The constant {own} is out of range for int64. Make it a float.")
        return own

    def _kind(self, number: Any) -> Kind:
        if not isinstance(number, Changing):
            return type(number)
        if number not in self._kinds:
            self._kinds[number] = type(python_number(number._value, "The value of a Parameter"))
        return self._kinds[number]
