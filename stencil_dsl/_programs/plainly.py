"""A step as its plain calls, so that each is counted and logged, and a blow-up is found."""

from collections.abc import Callable, Iterator
from typing import Any

from stencil_backends.config.configuration import build_config
from stencil_backends.contract.arithmetic import evaluate
from stencil_dsl._calls.watch import check_finite, run_watched
from stencil_dsl._fields.reducing import reduce_along, reduce_whole
from stencil_dsl._programs import entries
from stencil_dsl._programs.entries import Recording
from stencil_dsl._scalars.values import plain, python_number


class PlainSteps:
    """It works on the `Parameter`s and `Scalar`s themselves."""

    def __init__(self, recording: Recording, call_host: Callable[[entries.HostCall], None]) -> None:
        self._entries, self._kinds, self._call_host = *recording, call_host
        self._steps = 0

    def __call__(self) -> None:
        self._steps += 1
        for call in self._calls():
            self._run(
                self._entries[call], f" This is call {call + 1} in step {self._steps} of the run."
            )

    def _calls(self) -> Iterator[int]:
        """In the order in which the loops make them."""
        call, starts, passes_left = 0, list[int](), list[int]()
        while call < len(self._entries):
            match self._entries[call]:
                case entries.LoopStart(limit):
                    starts.append(call)
                    passes_left.append(plain(limit))
                case entries.Until(condition, depth):
                    passes_left[depth] *= not plain(condition)
                case entries.LoopEnd() if passes_left[-1] > 1:
                    call = starts[-1]
                    passes_left[-1] -= 1
                case entries.LoopEnd():
                    del starts[-1], passes_left[-1]
                case _:
                    yield call
            call += 1

    def _run(self, entry: entries.Entry, place: str) -> None:
        match entry:
            case entries.Call(call):
                run_watched(call, place)
            case entries.Update(field):
                field._update_layers()
            case entries.Reduction(name, fields, result):
                result._value = reduce_whole(name, *fields)
            case entries.ReductionAlong(name, field, out):
                reduce_along(field, name, out.index_space, out)
                _watch(f"A {name} along axes", out, place)
            case entries.Solve(solver, rhs, out):
                solver.solve(rhs, out)
                _watch("A Poisson solve", out, place)
            case entries.Operation(name, operands, kinds, result):
                values = [kind(plain(number)) for kind, number in zip(kinds, operands, strict=True)]
                result._value = evaluate(name, values, self._kinds[result])
            case entries.Assignment(parameter, value):
                parameter._value = self._kinds[parameter](python_number(plain(value), ""))
            case entries.HostCall():
                self._call_host(entry)


def _watch(culprit: str, field: Any, place: str) -> None:
    if build_config.debug_stencil_calls:
        check_finite(culprit, field, place)
