"""A stencil's source and everything that it uses, frozen at decoration.

A `Definition` is the cache key and the message to a worker. It holds no object of the user's.
"""

import ast
import hashlib
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Literal, TypeAlias

from stencil_backends.contract.errors import CompilationError, Site, SourceError
from stencil_backends.contract.syntax import statements

_SHOWN_LINES = 8
_SHOWN_CALLS = 12


@dataclass(frozen=True)
class Constant:
    value: bool | int | float | str | None
    dtype: str = ""
    """Empty unless it was a NumPy scalar."""


@dataclass(frozen=True)
class Word:
    """One of GTScript's own names, such as `exp`, `interval`, `K` or `float32`."""

    name: str


@dataclass(frozen=True)
class Edge:
    """A position counted from an end of an axis: `I[0] + 1`, `J[-1]`."""

    axis: str
    from_end: bool
    offset: int
    """From the first point, or from one past the last."""


@dataclass(frozen=True)
class Helper:
    """An entry of `Definition.functions`."""

    index: int


@dataclass(frozen=True)
class Record:
    """An entry of `Definition.records`: an object that is handed around for its attributes."""

    index: int


@dataclass(frozen=True)
class Partial:
    """A `functools.partial` or a bound method."""

    function: "Value"
    args: "tuple[Value, ...]"
    keywords: "Names" = ()


@dataclass(frozen=True)
class Unusable:
    """A value that no stencil can use. It is an error only where code that runs refers to it."""

    reason: str
    """Completes a sentence that starts with the value's name."""


UNDEFINED = Unusable("is not defined.")

Value: TypeAlias = (
    Constant | Word | Edge | Helper | Record | Partial | Unusable | tuple["Value", ...]
)
Names: TypeAlias = tuple[tuple[str, Value], ...]


@dataclass(frozen=True)
class FieldType:
    dtype: str
    """One of `DTYPES`; "float" or "int" for the configured type; or a key of a stencil's dtypes."""
    axes: str = "IJK"
    """Empty for a table."""
    data_dims: tuple[int, ...] = ()
    faces: str = ""
    """The axes that it names as faces. If there are any, it names an index space."""

    def __repr__(self) -> str:
        element = f"({self.dtype}, {self.data_dims})" if self.data_dims else self.dtype
        return f"Field[{self.axes}, {element}]" if self.axes else f"GlobalTable[{element}]"

    def __or__(self, other: None) -> "FieldType":
        """`Field[float] | None` annotates a field that may be left out."""
        return self if other is None else NotImplemented

    __ror__ = __or__


@dataclass(frozen=True)
class Function:
    source: str
    """A `def`, without comments, docstrings, decorators, defaults or annotated parameters."""
    names: Names
    """The value of each name that it does not assign, with its attributes: "c", "np.pi"."""
    defaults: Names
    types: tuple[tuple[str, "FieldType | Unusable"], ...]
    """The meaning of each annotation in its body, by the annotation's text."""
    shared: tuple[str, ...]
    """The parameters through which it changes its caller's variables. As in gt4py, these are the
    ones that a function marked as GTScript updates, as in `x *= 2`, but never assigns with `=`."""


@dataclass(frozen=True)
class Origin:
    """Where a function was written."""

    name: str
    file: str
    first_line: int
    lines: tuple[str, ...]
    spans: tuple[tuple[int, int], ...]
    """The first and last line of each statement, less any body, in the order of `statements`."""
    alike: tuple[str, ...] = ()
    """Names around it that are spelt like those that it uses and that are not defined."""


class Required(Enum):
    """The default of a parameter that has none."""

    REQUIRED = 0


REQUIRED = Required.REQUIRED


@dataclass(frozen=True)
class Formal:
    """A parameter in a stencil's signature."""

    name: str
    kind: Literal["field", "scalar", "callable"]
    """A table is a field without axes."""
    dtype: str = ""
    axes: str = ""
    data_dims: tuple[int, ...] = ()
    keyword_only: bool = False
    default: bool | int | float | Required | None = REQUIRED
    """For a callable, `None` says that the function has a default for it."""
    faces: str = ""
    """As in a `FieldType`."""


@dataclass(frozen=True, eq=False)
class Definition:
    name: str
    parameters: tuple[Formal, ...]
    """What a call passes. While one of them is a callable, the definition cannot be built."""
    float_type: str
    int_type: str
    functions: tuple[Function, ...]
    """The stencil's own function, then its helpers."""
    records: tuple[Names, ...]
    bound: Names
    """The function's other parameters: callables that were given, or a method's `self`."""
    origins: tuple[Origin, ...] = field(repr=False)
    """One per function. They play no part in the digest."""
    vertical_extents: bool = False

    @cached_property
    def digest(self) -> str:
        # Unlike `==`, `repr` tells 1 from 1.0 and 0.0 from -0.0.
        return hashlib.sha256(repr(self).encode()).hexdigest()

    def locate(self, site: Site) -> str:
        """The calls that lead to a statement and the statement itself, as in a traceback."""
        chain = site.chain or ((0, 1),)
        if len(chain) > _SHOWN_CALLS:
            chain = chain[: _SHOWN_CALLS // 2] + chain[-_SHOWN_CALLS // 2 :]
        return "\n".join(self._show(function, line) for function, line in chain)

    def position(self, site: Site) -> tuple[str, int]:
        """The file and line of a statement."""
        function, line = site.chain[-1] if site.chain else (0, 1)
        return self.origins[function].file, self._span(function, line)[0]

    def error(self, mistake: SourceError) -> CompilationError:
        return compilation_error(self.name, mistake.message, mistake.where(self.locate))

    def _show(self, function: int, line: int) -> str:
        return show(self.origins[function], *self._span(function, line))

    def _span(self, function: int, line: int) -> tuple[int, int]:
        if function not in self._spans:
            nodes = statements(ast.parse(self.functions[function].source).body[0])
            spans = zip(nodes, self.origins[function].spans, strict=True)
            self._spans[function] = {node.lineno: span for node, span in spans}
        return self._spans[function][line]

    @cached_property
    def _spans(self) -> dict[int, dict[int, tuple[int, int]]]:
        return {}


def show(origin: Origin, first: int, last: int) -> str:
    lines = origin.lines[first - origin.first_line : last - origin.first_line + 1][:_SHOWN_LINES]
    margin = lines[0][: len(lines[0]) - len(lines[0].lstrip())]
    text = "".join(f"\n    {line.removeprefix(margin).rstrip()}" for line in lines)
    return f'  File "{origin.file}", line {first}, in {origin.name}{text}'


def compilation_error(stencil: str, message: str, where: str) -> CompilationError:
    return CompilationError(f"Stencil '{stencil}' cannot be built. {message}\n{where}".rstrip())
