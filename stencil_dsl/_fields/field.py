"""A field: an array over an index space, whose layers are kept fresh."""

import contextlib
import copy
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from stencil_backends.capture.annotations import field_type
from stencil_backends.config.configuration import check_backend
from stencil_backends.contract.arrays import (
    address,
    computable,
    current,
    device_of,
    on_device,
    put,
    share_memory,
)
from stencil_backends.contract.kernel import Array
from stencil_backends.contract.layers import WallValues, refresh
from stencil_backends.devices.choice import kind_of, name_of, native_backend
from stencil_backends.steps.binding import bind_call
from stencil_backends.steps.ops import WallSlots
from stencil_backends.steps.runs import Run
from stencil_dsl._fields import allocation, filling
from stencil_dsl._fields.live import LiveValues
from stencil_dsl._fields.operators import Binary, Operators
from stencil_dsl._fields.reducing import Reducing, reduce_whole
from stencil_dsl._fields.refreshes import Refresh, bind_counted, lower_refreshes
from stencil_dsl._interop.arrays import View, has_same_form, is_plain_array, shown, view
from stencil_dsl._interop.copies import note_owner
from stencil_dsl._interop.values import slices
from stencil_dsl._interop.xarray import own_points, to_data_array
from stencil_dsl._layouts.layers import first_layers
from stencil_dsl._layouts.layout import Layout, cached_unless_heavy
from stencil_dsl._layouts.walls import Condition, Wall, given_of, walls_of
from stencil_dsl._mpi import collectives
from stencil_dsl._mpi.exchange import describe, describe_refresh
from stencil_dsl._recording import refuse_while_recording, state
from stencil_dsl._scalars.values import plain
from stencil_dsl._watching import is_profiled
from stencil_indices import Indices, PointSet
from stencil_indices.sets import integer

T = TypeVar("T")

_serials = itertools.count()


class _Member(Generic[T]):
    """A property that leaves a subclass free to store an attribute of the same name."""

    def __init__(self, get: Callable[[Any], T]) -> None:
        self._get, self.__doc__ = get, get.__doc__

    def __get__(self, field: object, owner: object = None) -> T:
        return cast(T, self) if field is None else self._get(field)


class Field(Operators, Reducing):
    """Values on one of a grid's index spaces, with its periodic, halo and ghost layers.

    Without a `buffer` it holds zeros, aligned and laid out for `backend`. With one, which must
    have the space's shape, it is a view of that buffer and never a copy. `boundary` maps sides to
    the conditions that fill their ghosts at each refresh, as in `{"top": Neumann(0)}`.

    In a stencil's signature, `Field[float]`, `Field[IJ, np.float32]` and
    `Field[IJK, (float, (3,))]` annotate a parameter.
    """

    __slots__ = (
        *("_view", "_array", "_data", "_layout", "_refresh", "_serial", "_backend", "_action"),
        *("_has_layers", "_wall_values", "_live", "name", "__weakref__"),
    )
    __iter__ = None  # `__getitem__` takes subdomains, not positions

    def __init__(
        self,
        indices: Indices,
        index_space: Hashable,
        buffer: object = None,
        *,
        dtype: DTypeLike | None = None,
        data_dims: Sequence[int] = (),
        backend: str | None = None,
        boundary: Mapping[str, Condition] | None = None,
        name: str | None = None,
    ) -> None:
        self.name = name
        if not isinstance(indices, Indices):
            raise TypeError(f"The first argument of Field must be Indices, not {indices!r}.")
        axes = indices.axes(index_space)
        data_dims = tuple(integer(size, "A data dimension", 1) for size in np.ravel(data_dims))
        walls = walls_of(indices, index_space, boundary, self._title)
        if buffer is None:
            backend = check_backend(backend)
            seen = View(allocation.zeros(indices, index_space, data_dims, dtype, backend))
        else:
            fix = "Leave it out, and copy the values in with field.set(values)."
            allocation.refuse_on_devices(indices, f"A buffer for {self._title}", fix)
            what = f"The buffer of {self._title}"
            seen = view(buffer, what, own_points(indices, index_space))
            shape = indices.space(index_space).shape + data_dims
            allocation.check_buffer(seen.array, shape, dtype, backend, what)
        device = device_of(seen.array)
        layout = Layout(indices, index_space, axes, seen.array.dtype, data_dims, device, walls)
        self._adopt(seen, layout, backend, boundary or {})
        if buffer is None:
            note_owner(self, self._data)
            if (layers := first_layers(layout)) and indices.devices:
                self._refresh((self._array,), ())
            elif layers:
                with current(device):
                    refresh(self._array, axes, layers, WallValues(scalars=self._live.scalars()))

    def _adopt(
        self, seen: View, layout: Layout, backend: str | None, boundary: Mapping[str, Condition]
    ) -> None:
        self._view, self._array, self._backend = seen, seen.array, backend
        self._data = seen.shown  # both are at hand for the shortcut
        self._layout = layout
        self._wall_values = tuple(given_of(boundary[wall.side]) for wall in layout.live_walls)
        """A `Parameter` or a field for each live wall."""
        self._live = LiveValues(1, 0)
        refresh, self._has_layers = _refresh_of(layout, self._live.add(layout, self._wall_values))
        self._refresh = self._live.around(refresh)
        self._action = "" if layout.indices.comm is None else describe_refresh([layout])
        """What other ranks see of a write."""
        self._serial = next(_serials)  # unlike an id, it never comes to mean another field

    def __class_getitem__(cls, spec: object) -> Any:
        return field_type(spec)

    def __getstate__(self) -> tuple[Any, ...]:
        """Format 2. It has four entries like format 1, since a subclass may append its own."""
        layout = self._layout
        live = dict(zip(layout.live_walls, self._wall_values, strict=True))
        form = {
            "format": 2,
            "indices": layout.indices,
            "rank": layout.indices.rank,
            "index_space": layout.space,
            "on_gpu": kind_of(layout.device) == "gpu",
            "boundary": {wall.side: wall.saved(live.get(wall)) for wall in layout.walls},
        }
        with self._reading() as array:
            backend = "native:opencl" if kind_of(layout.device) == "opencl" else self._backend
            return self.name, form, backend, on_device(array, None)

    def __setstate__(self, saved: tuple[Any, ...]) -> None:
        """A copy has memory of its own, even if the original is a view."""
        self.name, form, backend, values = saved
        indices, key = form["indices"].on_rank(form["rank"]), form["index_space"]
        axes = indices.axes(key)
        data_dims = values.shape[len(axes) :]
        walls = tuple(Wall.from_saved(side, it, len(axes)) for side, it in form["boundary"].items())
        backend = backend or ("native:gpu" if form["on_gpu"] else "native:cpu")
        array = allocation.zeros(indices, key, data_dims, values.dtype.name, backend)
        put(array, values)
        layout = Layout(indices, key, axes, array.dtype, data_dims, device_of(array), walls)
        self._adopt(View(array), layout, backend, form["boundary"])
        note_owner(self, self._data)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Field":
        """Loading copies the values, so only live walls and a subclass's state need a copy."""
        twin = memo[id(self)] = object.__new__(type(self))
        saved = self.__getstate__()
        is_plain, device = type(self) is Field and not self._wall_values, self._layout.device
        # CuPy's current device is the model's to choose. It has no such choice of an OpenCL queue.
        with current(device if kind_of(device) == "opencl" else None):
            twin.__setstate__(saved if is_plain else copy.deepcopy(saved, memo))
        return twin

    def __repr__(self) -> str:
        layout = self._layout
        lines = [
            f"{'Field' if self.name is None else self._title} on {layout.space!r}",
            f"grid: {layout.indices}",
            f"data: {layout.dtype}, shape {self._array.shape}, on {name_of(layout.device)}",
            *(f"{wall.side}: {wall.kind.__name__}" for wall in layout.walls),
        ]
        return "\n├─ ".join(lines[:-1]) + "\n└─ " + lines[-1]

    @property
    def indices(self) -> Indices:
        return self._layout.indices

    @property
    def index_space(self) -> Any:
        """The key of the field's space."""
        return self._layout.space

    @_Member
    def shape(self) -> tuple[int, ...]:
        """That of `gather()`."""
        return self._subdomain(...)[0].bounds.shape + self._layout.data_dims

    @_Member
    def dtype(self) -> np.dtype[Any]:
        return self._layout.dtype

    @property
    def data(self) -> Array:
        """The array over "covering". After writing to it, call `update_periodic_layers`."""
        fix = "Use field.parts for those, or gather() and set() for the values."
        allocation.refuse_on_devices(self.indices, f"Using the data of {self._title}", fix)
        self._check_access("Using the data")
        unchanged = has_same_form(self._data, self._array)  # it may have been reshaped in place
        return self._data if unchanged else shown(self._array.view())

    @data.setter
    def data(self, array: Array) -> None:
        # `field.data += 1` assigns the same array again.
        is_alike = is_plain_array(array) and has_same_form(array, self._array)
        if not (array is self._data or (is_alike and address(array) == address(self._array))):
            raise AttributeError(
                f"The data of {self._title} cannot be replaced, since calls and programs keep its "
                "address. Write into it, with field.set(values) or field.data[...] = values."
            )

    @_Member
    def parts(self) -> tuple[Array, ...]:
        """The array of each of the grid's `devices`, with its layers. Without those, `(data,)`."""
        if self.indices.devices is None:
            return (self.data,)
        self._check_access("Using the parts")
        return tuple(shown(part.view()) for part in self._array.parts)

    def __getitem__(self, subdomain: Any) -> Array:
        """A view of this rank's part of a box."""
        fix = "Slice field.gather(), or use field.parts."
        allocation.refuse_on_devices(self.indices, f"A view of {self._title}", fix)
        self._check_access("Reading the values")
        return self._box_of(self.data, subdomain)

    def _box_of(self, array: Array, subdomain: Any) -> Array:
        whole, part = self._subdomain(subdomain)
        if len(whole.boxes) > 1:
            raise ValueError(
                f"The subdomain {subdomain!r} of {self._title} is a union of {len(whole.boxes)} "
                "boxes, so it cannot be one view. Take a view of each of its boxes, `.args`."
            )
        return array[self._layout.index(part)]

    def __setitem__(self, subdomain: Any, values: Any) -> None:
        """Write a subdomain, then refresh the layers. `values` broadcast to its bounds."""
        with self._before_writing():
            whole, part = self._subdomain(subdomain)
            values = self._unwrapped(values, subdomain)
            what = f"What is assigned to {self._title}"
            new = filling.for_assignment(self._layout, values, whole, part, what)
        self._write(*new)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if self.indices.comm is not None:
            raise ValueError(
                f"The values of {self._title} are split over {self.indices.comm.size} ranks. Use "
                "field.gather() for all of them, or field['definition'] for this rank's part."
            )
        if copy is False and self._layout.device is not None:
            raise ValueError(f"The values of {self._title} cannot leave its device without a copy.")
        with self._reading() as array:
            own = self["definition"] if self._layout.device is None else self._box_of(array, ...)
            return np.array(on_device(own, None), dtype, copy=copy)

    def set(self, value: Any) -> None:
        """Fill the definition, then refresh the layers.

        `value` is a scalar, an array over the whole definition, a `DataArray`, or a function of
        one coordinate array per axis, whose result is broadcast. Arrays and functions may leave
        out all `Flat` axes.
        """
        with self._before_writing():
            value = self._unwrapped(value, "definition")
            new = filling.for_set(self._layout, value, f"The value for {self._title}")
        self._write(*new)

    def _update(self, operation: Binary, operand: Any) -> None:
        """`field += operand` and the like."""
        with self._before_writing():
            operand = self._unwrapped(operand, "definition")
            with self._reading() as array:
                new = filling.for_update(self._layout, array, operation, operand, self._title)
        self._write(*new)

    def copy(self) -> "Field":
        """A field with memory of its own, and the same values, layers, walls and name.

        A live wall follows the same `Parameter` or field.
        """
        return copy.deepcopy(self, {id(value): value for value in self._wall_values})

    def gather(self, root: int | None = None) -> Any:
        """The whole definition as a new NumPy array, on every rank or, if given, on `root`."""
        layout, comm = self._layout, self.indices.comm
        ranks = 1 if comm is None else comm.size
        self._agree_to_read(f"a gather, on {'all ranks' if root is None else f'rank {root}'},")
        if root is not None and integer(root, "The 'root'", 0) >= ranks:
            raise ValueError(f"The 'root' is {root}, but the grid has only {ranks} rank(s).")
        owned = layout.index_space.owned
        own = np.zeros(owned.bounds.shape + layout.data_dims, layout.dtype)
        with self._reading() as array:
            for box in owned.boxes:
                own[within(box, owned)] = on_device(array[self._layout.index(box)], None)
        return own if comm is None else collectives.gather(layout.indices, layout.space, own, root)

    def to_xarray(self) -> Any:
        """The whole definition, on every rank, as a `DataArray` with coordinates."""
        return to_data_array(self.indices, self.index_space, self.gather(), self.name)

    def _new(self, index_space: Hashable, dtype: DTypeLike) -> "Field":
        """Zeros on the same grid and device."""
        layout = self._layout
        backend = self._backend or native_backend(layout.device)
        with current(layout.device):
            return Field(
                self.indices, index_space, dtype=dtype, data_dims=layout.data_dims, backend=backend
            )

    @property
    def _description(self) -> str:
        return describe(self._layout)

    @property
    def _title(self) -> str:
        return "the field" if self.name is None else f"Field {self.name!r}"

    def _subdomain(self, subdomain: Any) -> tuple[PointSet, PointSet]:
        """Its points on all ranks, and on this one."""
        name = "definition" if subdomain is ... else subdomain
        key = self.index_space
        return self.indices.points(key, name), self.indices.share(key, name)

    def _check_access(self, attempt: str) -> None:
        if state.recorder is not None or self._view.holders:
            refuse_while_recording(f"{attempt} of {self._title}")
            self._view.check_place(f"The buffer of {self._title}")

    def _agree_to_read(self, action: str) -> None:
        """Before a collective read, which would mix up the messages of ranks that disagree."""
        with collectives.failing_together(self.indices, f"{action} of {self._description}"):
            self._check_access("Reading the values")

    def _reading(self) -> contextlib.AbstractContextManager[Array]:
        self._check_access("Reading the values")
        if self._view.tensor is None and self._layout.device is None:
            return contextlib.nullcontext(self._array)  # generators take as long as a small sum
        return self._borrowed()

    @contextlib.contextmanager
    def _borrowed(self) -> Iterator[Array]:
        with self._view.borrowed(written=False) as array, current(self._layout.device):
            yield array

    @contextlib.contextmanager
    def _before_writing(self) -> Iterator[None]:
        """A block of checks, which all ranks pass or fail together."""
        refuse_while_recording(f"Setting the values of {self._title}")
        with collectives.failing_together(self.indices, self._action):
            self._check_write()
            yield

    def _check_write(self) -> None:
        self._view.check_write(f"The data of {self._title}")
        if state.recorder is None:
            self._live.scalars()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[Array]:
        """A block that writes own points of the array. The layers follow."""
        layout = self._layout
        with self._view.borrowed(written=True) as array, current(layout.device):
            yield array
            run = self._refresh
            if is_profiled():
                op = Refresh(0, 0, layout, walls=LiveValues(1, 0).add(layout, self._wall_values))
                run = self._live.around(bind_counted([op], (), layout.device))
            run((array,), ())

    def _update_layers(self) -> None:
        with self._writing():
            pass

    def _unwrapped(self, values: Any, subdomain: Any) -> Any:
        """Another field stands for its values at the same points."""
        if not isinstance(values, Field):
            return plain(values)
        _check_same_space(self, values, "Copying one field to another")
        values._view.check_read(f"The buffer of {values._title}")
        with values._reading() as array:
            own = array[self._layout.index(self._subdomain(subdomain)[1])]
            return own if self.indices.devices is None else own.get()

    def _write(self, part: PointSet, values: Array) -> None:
        """`values` lie over the bounds of `part`."""
        with self._writing() as array:
            if len(part.boxes) > 1 and share_memory(array, values):
                values = computable(values).copy()  # one box must not read what another has written
            for box in part.boxes:
                put(array, values[within(box, part)], self._layout.index(box))


@cached_unless_heavy
def _refresh_of(layout: Layout, walls: WallSlots) -> tuple[Run, bool]:
    """And whether it has anything to do."""
    ops = lower_refreshes([Refresh(0, 0, layout, walls=walls)])
    return bind_call(ops, ()), bool(ops)


def update_periodic_layers(indices: Indices, field: Field) -> None:
    """Refresh a field's layers after writing to its `.data` by hand.

    That is its periodic images, its halos toward other ranks and its boundary conditions, with
    their edges and corners.
    """
    if not isinstance(field, Field):
        raise TypeError(
            f"update_periodic_layers takes a Field, not {type(field).__name__!r}. To refresh an "
            "array, view it as Field(indices, index_space, array)."
        )
    if indices != field.indices:
        raise ValueError(
            f"update_periodic_layers was given the grid {indices!r}, but {field._title} is on "
            f"{field.indices!r}."
        )
    action = field._action + " in a recording" * (state.recorder is not None)
    with collectives.failing_together(indices, action):
        if field._has_layers:
            field._check_write()
    if state.recorder is not None:
        state.recorder.add_refresh(field)
        return
    field._update_layers()


def dot(a: Field, b: Field) -> Any:
    """The sum of `a * b` over the definition on all ranks. Only the products are rounded first."""
    for each in (a, b):
        if not isinstance(each, Field):
            raise TypeError(f"dot takes two Fields, not {type(each).__name__!r}.")
    _check_same_space(a, b, "dot")
    if a._layout.device != b._layout.device:
        raise ValueError(f"dot needs two fields on one device, not\n{a!r}\nand\n{b!r}")
    return reduce_whole("dot", a, b)


def _check_same_space(a: Field, b: Field, action: str) -> None:
    first, second = ((each.indices, each.index_space, each._layout.data_dims) for each in (a, b))
    if first != second:
        raise ValueError(
            f"{action} needs the same grid, index space and data dimensions, not\n{a!r}\nand\n{b!r}"
        )


def within(box: PointSet, points: PointSet) -> tuple[slice, ...]:
    """Where a box of `points` lies in an array over their bounds."""
    return slices(box.translate(*(-at for at in points.bounds.start)).bounds)
