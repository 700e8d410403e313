"""A field's reductions, as users call them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stencil_backends.contract.arrays import share_memory
from stencil_dsl._fields import reductions
from stencil_dsl._mpi.collectives import failing_together
from stencil_dsl._recording import state
from stencil_dsl._watching import counted
from stencil_indices import Axis


class Reducing:
    """Each covers the definition on all ranks, and gives a number or, in a block, a `Scalar`.

    With `axis=K` or `axis=(I, J)`, it gives a field on the other axes: a new one, or `out`.
    """

    __slots__ = ()

    def sum(self, axis: Any = None, **options: Any) -> Any:
        """The sum, rounded once."""
        return _reduce(self, "sum", axis, options)

    def min(self, axis: Any = None, **options: Any) -> Any:
        """The least value, or NaN if there is one."""
        return _reduce(self, "min", axis, options)

    def max(self, axis: Any = None, **options: Any) -> Any:
        """The greatest value, or NaN if there is one."""
        return _reduce(self, "max", axis, options)

    def mean(self, axis: Any = None, **options: Any) -> Any:
        """The sum over the count of points."""
        return _reduce(self, "mean", axis, options)

    def integral(self, axis: Any = None, *, out: Any = None) -> Any:
        """The sum weighted by `widths`, which are halved on a wall's own faces."""
        return _reduce(self, "integral", axis, {"out": out})


def reduce_whole(name: str, *fields: Any) -> Any:
    field = fields[0]
    is_recorded = state.recorder is not None
    if field.indices.comm is not None or is_recorded:
        action = f"the {name} of {field._description}" + " in a recording" * is_recorded
        with failing_together(field.indices, action):
            for each in fields:
                each._view.check_place(f"The buffer of {each._title}")
    if state.recorder is not None:
        return state.recorder.add_reduction(name, fields)
    with (
        field._reading() as first,
        fields[-1]._reading() as last,
        counted("reduction", field._layout.device),
    ):
        return reductions.whole(name, field._layout, *(first, last)[: len(fields)])


def _reduce(field: Any, name: str, axis: Any, options: Mapping[str, Any]) -> Any:
    if axis is None and not options:
        return reduce_whole(name, field)
    given = {key: value for key, value in options.items() if value is not None}
    out = given.pop("out", None)
    axes = tuple(axis) if isinstance(axis, tuple | list) else (axis,)
    is_ours = any(isinstance(each, Axis | str) for each in axes) or isinstance(out, Reducing)
    has_options = bool(given) or axis is not None or out is not None
    # `np.sum(field, axis=0)` and the like arrive here. `np.mean` always passes a `dtype`.
    if (
        not is_ours
        and name != "integral"
        and (has_options or (name == "mean" and "dtype" in options and state.recorder is None))
    ):
        return getattr(np.asarray(field), name)(axis=axis, **options)
    if given:
        raise TypeError(f"With I, J or K as its axis, {name} takes no {next(iter(given))!r}.")
    if field.indices.topology is None and (has_options or name == "integral"):
        raise ValueError(f"This {name} of {field._title} needs a grid from Indices.regular.")
    kept = _kept(field, name, axes) if axis is not None else ()
    if kept:
        return reduce_along(field, name, kept, out)
    if out is not None or (axis is not None and field._layout.data_dims):
        raise ValueError(
            f"The {name} of {field._title} over all its axes is one number, which no field can "
            "hold. Name fewer axes, as in axis=K, or leave out 'axis' and 'out'."
        )
    return reduce_whole(name, field)


def _kept(field: Any, name: str, axes: tuple[Any, ...]) -> tuple[Axis, ...]:
    space, names = field.index_space, [getattr(each, "name", None) for each in axes]
    for axis, own in zip(axes, names, strict=True):
        if not isinstance(axis, Axis):
            raise TypeError(f"The 'axis' of this {name} must be among I, J and K, not {axis!r}.")
        if own not in field._layout.axes or (axis.on_faces and axis not in space):
            raise ValueError(f"The {name} is along {axis}, but {field._title} lies on {space!r}.")
        if names.count(own) > 1:
            raise ValueError(f"The 'axis' of the {name} names {own} twice.")
    return tuple(each for each in space if each.name not in names)


def reduce_along(field: Any, name: str, kept: tuple[Axis, ...], out: Any) -> Any:
    layout, recorder = field._layout, state.recorder
    dtype = reductions.dtype_along(name, layout.dtype)
    with failing_together(field.indices) as intent:
        field._view.check_place(f"The buffer of {field._title}")
        if out is None and recorder is None:
            out = field._new(kept, dtype)
        _check_result(field, name, kept, dtype, out)
        if field.indices.comm is not None:
            intent.action = f"the {name} of {field._description}, with {out._action}"
            intent.action += " in a recording" * (recorder is not None)
    if recorder is not None:
        recorder.add_reduction_along(name, field, out)
        return out
    op = reductions.along(0, name, layout, out._layout.axes, (0, 1))
    with field._reading() as array, out._writing() as result, counted("reduction", layout.device):
        reductions.run_along(op, array, result)
    return out


def _check_result(field: Any, name: str, kept: tuple[Axis, ...], dtype: Any, out: Any) -> None:
    layout = field._layout

    def fix() -> str:
        data_dims = f", data_dims={layout.data_dims}" * bool(layout.data_dims)
        return f"Make it as Field(indices, {kept!r}, dtype=np.{dtype}{data_dims})"

    if out is None:
        raise TypeError(
            f"In a program, the {name} along axes needs an 'out'. {fix()}, before the block."
        )
    if not isinstance(out, Reducing):
        raise TypeError(
            f"The 'out' of the {name} is a {type(out).__name__!r}, not a Field. {fix()}."
        )
    result: Any = out
    found = result._layout
    if (found.indices, found.space, found.dtype, found.data_dims, found.device) != (
        *(layout.indices, kept, dtype, layout.data_dims, layout.device),
    ):
        raise ValueError(
            f"The 'out' of the {name} of {field._title} does not fit it:\n{out!r}\n{fix()}, on the "
            "same grid and device."
        )
    if share_memory(field._array, result._array):
        raise ValueError(f"The 'out' of the {name} shares memory with {field._title}. {fix()}.")
    result._check_write()
