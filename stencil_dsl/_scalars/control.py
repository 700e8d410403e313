"""Loops and calls of Python within a step. They mean the same in a block and outside it."""

from collections.abc import Callable, Iterator
from typing import Any

from stencil_backends.contract.arithmetic import INT64
from stencil_dsl._recording import state
from stencil_dsl._scalars.values import Changing, plain, plain_within
from stencil_indices.sets import integer


class Iteration:
    """What `iterate` yields."""

    def __init__(self, until: Callable[[Any], None]) -> None:
        self._until = until

    def until(self, condition: Any) -> None:
        """If `condition` holds, the loop ends once this pass is finished."""
        self._until(condition)


def iterate(limit: Any) -> Iterator[Iteration]:
    """`for loop in iterate(limit): ...; loop.until(condition)` makes from one to `limit` passes.

    In a block it is recorded as a loop, for which the body's Python runs twice.
    """
    what = "The 'limit' of iterate"
    if not isinstance(limit, Changing):
        limit = min(integer(plain(limit), what, 1), INT64.stop - 1)
    if state.recorder is not None:
        return map(Iteration, state.recorder.add_loop(limit))
    return _passes(integer(plain(limit), what, INT64.start))


def _passes(limit: int) -> Iterator[Iteration]:
    held: list[bool] = []
    loop = Iteration(lambda condition: held.append(bool(plain(condition))))
    for _ in range(max(limit, 1)):
        held.clear()
        yield loop
        if any(held):
            return


def host_call(function: Callable[..., object], /, *args: Any) -> None:
    """Call Python at this place in each step, with numbers for `Scalar`s and `Parameter`s.

    It finds every field and `Parameter` as the plain calls would have left them, and may change
    them.
    """
    if not callable(function):
        raise TypeError(
            f"host_call takes a function and then its arguments, as in host_call(print, time), "
            f"not {function!r}."
        )
    if state.recorder is None:
        function(*plain_within(args))
    else:
        state.recorder.add_host_call(function, args)
