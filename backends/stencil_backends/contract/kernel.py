"""What every backend gives its callers: a kernel, and launches of it on particular arrays."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

from stencil_backends.contract.errors import Site
from stencil_backends.contract.future import Build
from stencil_backends.contract.geometry import Box, Points
from stencil_backends.contract.interface import Interface
from stencil_backends.contract.layers import Layers, WallValues
from stencil_backends.devices.device import DeviceKind

if TYPE_CHECKING:
    from stencil_backends.contract import ir
    from stencil_backends.contract.reckoning import Finish, Loop, Reckoning, Reduce, ReduceAlong

Array: TypeAlias = Any
"""NumPy's, CuPy's or a `RemoteArray`: the field's own axes in I, J, K order, then its data
dimensions."""
Scalars: TypeAlias = Sequence[Any]
"""For a launch, a value for each of `interface.used_scalars`. For a step, one for each slot: a
tuple, or `Registers` if the step computes any."""


class Source(Protocol):
    """What a build starts from: a `Definition`, or a `StoredStencil`."""

    @property
    def name(self) -> str: ...

    @property
    def digest(self) -> str: ...

    def locate(self, site: Site) -> str:
        """Where a statement stands, as text for a message."""


class Workload(NamedTuple):
    """What a kernel is bound to."""

    arrays: Mapping[str, Array]
    """By parameter, for each of the interface's `used_fields`."""
    boxes: Sequence[Box]
    """None is empty, but there may be none."""
    layers: Mapping[str, Layers] = {}
    """By parameter, the moves that follow the boxes."""
    shared: str = ""
    """The axes along which other ranks compute more of the same subdomain."""
    further_bytes: int = 0
    """Those that pass through the caches before its results are read, if that is known."""


class Launch(Protocol):
    """A kernel bound to boxes and to arrays at certain addresses. Any thread may call it.

    It does not keep the arrays alive. It stays valid for any arrays that have the addresses,
    shapes and strides of those that it was bound to.
    """

    @property
    def engine(self) -> "Engine | None":
        """What can chain this launch with others, if anything can."""

    def __call__(self, arrays: tuple[Array, ...], scalars: Scalars, /) -> None:
        """Run every box, then refresh the layers. `arrays` follows `interface.used_fields`.

        Raises `IndexError` afterwards if a write to a computed index was dropped.
        """


class Transfer(Protocol):
    """Messages that are under way."""

    def poll(self) -> bool:
        """Let them advance. Whether they have all arrived."""

    def finish(self) -> None:
        """Wait for them, and fill the halos."""


class Halos(NamedTuple):
    """An exchange between ranks, bound to its arrays."""

    start: Callable[[], Transfer]
    axes: tuple[str, ...]
    """Those of each array."""
    boxes: tuple[Points, ...]
    """Those that it reads or fills. Their slots are positions among its own arrays."""


class Section(NamedTuple):
    """Some launches of a chain, and how they run, for people to read."""

    launches: range
    manner: str


class Member(NamedTuple):
    """A part of a chain."""

    work: "Launch | Reckoning"
    arrays: Sequence[Array] = ()
    scalars: tuple[int, ...] = ()
    """The slots of those that a launch takes."""


class Chain(Protocol):
    """Launches that run in order, with no Python between them."""

    def __call__(self, scalars: Scalars, steps: int, until: int | None = None, /) -> int:
        """Run all members `steps` times, or until that slot holds. Returns the steps made.

        Ctrl-C acts between steps.
        """

    def sections(self, steps: int, /) -> Sequence[Section]:
        """How it would run so many steps. Empty if there is nothing to choose."""


class Engine(Protocol):
    """Runs the launches of one native backend."""

    def refresh(self, array: Array, axes: str, layers: Layers, walls: WallValues) -> Launch:
        """A launch that only refreshes the layers of one array. It takes the walls' scalars."""

    def exchange(self, halos: Halos) -> Launch | None:
        """A launch that makes the whole exchange, if a chain can hold one and compute meanwhile."""

    def reckons(self, op: "Finish | Loop | None" = None) -> bool:
        """Whether its chains can compute scalars, and can hold this op."""

    def reduction(self, op: "Reduce | ReduceAlong", arrays: Sequence[Array]) -> Launch | None:
        """A launch for one chain, if it can hold the op."""

    def chain(self, members: Sequence[Member]) -> Chain:
        """Join launches whose `engine` is this one. It may keep the arrays of each."""


class Kernel(Protocol):
    """A stencil that is built and loaded."""

    @property
    def interface(self) -> Interface: ...

    @property
    def stencil(self) -> "ir.Stencil":
        """The typed IR that it was built from."""

    @property
    def device(self) -> DeviceKind: ...

    @property
    def sources(self) -> Mapping[str, str]:
        """The generated code by file name. Empty on gt4py's backends."""

    @property
    def family(self) -> Hashable | None:
        """Statements may move between kernels of one family, and keep their bits."""

    @property
    def general(self) -> "Kernel":
        """Itself, or the kernel whose `static` it is, which serves any boxes."""

    def derive(self, stencil: "ir.Stencil") -> "Build[Kernel]":
        """Start to build another stencil with the same settings. It must have a family."""

    def bind(self, work: Workload) -> Launch:
        """Prepare a call, and wait for the variant of the code that these arrays need.

        The caller has checked each used field's device, dtype, shape, alignment and writability,
        and that `interface.touched` stays inside it.

        Raises `ValueError`, with both names, for arrays that overlap in a way that has no meaning.
        """

    def static(self, likely: Workload, constants: Collection[str] = ()) -> "Build[Kernel]":
        """Start to build a kernel that has these boxes, strides and layers compiled in.

        Only the shapes and strides of the `likely` arrays are looked at. The new kernel's `bind`
        builds a further variant for whatever differs from them. `constants` names the fields that
        are bound for good, which a GPU may keep in its constant memory.
        """
