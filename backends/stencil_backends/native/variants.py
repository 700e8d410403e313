"""How a native backend finds the specialisation of a kernel that a call's arrays need."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, Protocol, Self, TypeVar

from stencil_backends.contract.aliases import Alias, find_aliases, refusal, refuse_if_split_matters
from stencil_backends.contract.definition import Definition
from stencil_backends.contract.errors import SourceError
from stencil_backends.contract.future import Build, CacheMissError
from stencil_backends.contract.geometry import Box
from stencil_backends.contract.interface import FieldUse, Interface
from stencil_backends.contract.kernel import Array


class _Variant(Protocol):
    @property
    def aliases(self) -> tuple[Alias, ...]: ...

    def more_general(self) -> Self | None:
        """A variant that gives the same results and is likelier to be in the cache."""


V = TypeVar("V", bound=_Variant)
Code = TypeVar("Code")


class Variants(Generic[V, Code]):
    """The variants of one stencil. Each is built when it is first asked for."""

    def __init__(
        self, definition: Definition, interface: Interface, start: Callable[[V], Build[Code]]
    ) -> None:
        self._definition, self._interface, self._start = definition, interface, start
        self.built: dict[V, Code] = {}

    def __getitem__(self, variant: V) -> Code:
        if variant not in self.built:
            self.built[variant] = self._build(variant)
        return self.built[variant]

    def _build(self, variant: V) -> Code:
        """Where nothing may be built, a more general variant stands in."""
        try:
            return self._start(variant).result()
        except SourceError as error:
            if not variant.aliases:
                raise self._definition.error(error.message, error.site) from error
            alias = variant.aliases[0]
            reason = "a `while` loop would then read at an offset what it writes"
            raise refusal(self._interface, alias.same_as, alias.name, reason) from error
        except CacheMissError as miss:
            if general := variant.more_general():
                return self[general]
            raise CacheMissError(
                f"Stencil '{self._definition.name}' needs code of its own for these arrays, "
                f"because {'one is passed twice' if variant.aliases else 'of their layout'}. Make "
                f"the same call once without cache_only. {miss}"
            ) from miss


def checked_aliases(
    interface: Interface, arrays: Mapping[str, Array], boxes: Sequence[Box], *, shared: str
) -> tuple[Alias, ...]:
    """The parameters that are given one array. Refuses any overlap that has no meaning."""
    aliases = find_aliases(interface, arrays, boxes)
    if aliases:
        refuse_if_split_matters(interface, arrays, boxes, shared=shared)
    return aliases


def element_strides(field: FieldUse, array: Array) -> tuple[int, ...]:
    """Along I, J, K, then the data dimensions; 0 along an axis that the field lacks."""
    strides = iter(stride // array.itemsize for stride in array.strides)
    return (*(next(strides) if axis in field.axes else 0 for axis in "IJK"), *strides)


def layout_order(interface: Interface, arrays: Mapping[str, Array], default: str) -> str:
    """The axes from the largest stride to the smallest, as most arrays have them."""
    fields = [field for field in interface.used_fields if field.axes]
    widest = max((len(field.axes) for field in fields), default=0)
    votes: Counter[str] = Counter()
    for field in fields:
        if len(field.axes) == widest:
            votes[_order_of(field, arrays[field.name], default)] += 1 + field.written
    return max(votes, key=votes.__getitem__, default=default)


def _order_of(field: FieldUse, array: Array, default: str) -> str:
    """Axes of length 1 have no say, so that thin arrays need no variant of their own."""
    strides = {
        axis: abs(stride)
        for axis, length, stride in zip(field.axes, array.shape, array.strides, strict=False)
        if length > 1 and stride
    }
    long = "".join(sorted(strides, key=strides.__getitem__, reverse=True))
    if long == "".join(axis for axis in default if axis in long) and long[-1:] in "I":
        return default
    return "".join(axis for axis in "IJK" if axis not in long) + long


def dropped_write(stencil: str, variable: str) -> IndexError:
    return IndexError(
        f"Stencil '{stencil}' computed an index that lies outside '{variable}'. That write was "
        "dropped; all others were made."
    )
