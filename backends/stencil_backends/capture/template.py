"""A stencil as it was when it was decorated, in which externals and callables can be bound."""

import copy
import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Self

import numpy as np

from stencil_backends.capture.freezer import Freezer, Held
from stencil_backends.capture.hints import Types
from stencil_backends.capture.signature import BadSignature, read_parameters, unwrap
from stencil_backends.capture.snapshot import Snapshot
from stencil_backends.capture.sources import NoSource, source_of
from stencil_backends.contract.definition import Definition, compilation_error, show

DEFAULT = object()
"""Stands for a callable parameter's default."""


class Template:
    """Raises `CompilationError` if the function's own source or signature is at fault.

    With `plain_gtscript`, scalar annotations and GTScript's names mean what they do to gt4py.
    """

    definition: Definition
    externals: frozenset[str]
    """The names that the stencil and its helpers import from `__externals__`."""
    missing_externals: frozenset[str]

    def __init__(
        self,
        function: Any,
        *,
        float_type: str,
        int_type: str,
        externals: Mapping[str, Any] | None = None,
        dtypes: Mapping[Any, Any] | None = None,
        name: str | None = None,
        callables: Mapping[str, Any] | None = None,
        plain_gtscript: bool = False,
        vertical_extents: bool = False,
    ) -> None:
        function, bound = unwrap(function)
        self._root = Held(function, snapshot := Snapshot())
        self._name = name or function.__name__
        self._plain, self._vertical_extents = plain_gtscript, vertical_extents
        dtypes = dict(dtypes or {})
        float_type = np.dtype(dtypes.get(float, float_type)).name
        self._types = Types(float_type, np.dtype(dtypes.get(int, int_type)).name, dtypes)
        try:
            origin = source_of(function).origin
            parameters = read_parameters(function, bound, snapshot, self._types, plain_gtscript)
            self._parameters = tuple(parameters)
        except NoSource as error:
            raise compilation_error(self._name, f"Its function {error}", "") from error
        except BadSignature as error:
            name_at = re.compile(rf"(?<!def )\b{error.name}\b")
            lines = enumerate(origin.lines, origin.first_line)
            line = next((n for n, text in lines if name_at.search(text)), origin.first_line)
            where = show(origin, line, line)
            raise compilation_error(self._name, str(error), where) from error
        self._bound = {key: Held(value, snapshot) for key, value in bound.items()}
        self._externals: dict[str, Held] = {}
        self._capture(externals, callables)

    def bind(
        self, externals: Mapping[str, Any] | None = None, callables: Mapping[str, Any] | None = None
    ) -> Self:
        """The same stencil with these values, as they are now, and all others as they were."""
        template = copy.copy(self)
        template._capture(externals, callables)
        return template

    def key(self, callables: Mapping[str, Any]) -> Hashable:
        """Equal for callables that would bind to the same definition. Far cheaper than `bind`."""
        freezer = self._freezer(self._attributes)
        values = [(name, freezer.freeze(*held)) for name, held in self._hold(callables).items()]
        return repr((values, freezer.finish()))

    @property
    def callable_defaults(self) -> frozenset[str]:
        """The callable parameters that can be bound to `DEFAULT`."""
        parameters = self.definition.parameters
        return frozenset(p.name for p in parameters if p.kind == "callable" and p.default is None)

    def _capture(
        self, externals: Mapping[str, Any] | None, callables: Mapping[str, Any] | None
    ) -> None:
        self._externals = self._externals | self._hold(externals or {})
        self._bound = self._bound | self._hold(callables or {})
        freezer = self._freezer()
        freezer.freeze(*self._root)
        bound = tuple((name, freezer.freeze(*self._bound[name])) for name in sorted(self._bound))
        functions, records = freezer.finish()
        self._attributes = freezer.attributes
        self.externals = frozenset(freezer.imported)
        self.missing_externals = self.externals - self._externals.keys()
        self.definition = Definition(
            name=self._name,
            parameters=tuple(p for p in self._parameters if p.name not in self._bound),
            float_type=self._types.float_type,
            int_type=self._types.int_type,
            functions=functions,
            records=records,
            bound=bound,
            origins=freezer.origins(functions),
            vertical_extents=self._vertical_extents,
        )

    def _hold(self, values: Mapping[str, Any]) -> dict[str, Held]:
        function, at_decoration = self._root
        now = Snapshot()
        return {
            name: Held(at_decoration.defaults(function)[name], at_decoration)
            if values[name] is DEFAULT
            else Held(values[name], now)
            for name in sorted(values)
        }

    def _freezer(self, attributes: Iterable[str] = ()) -> Freezer:
        return Freezer(self._types, self._externals, self._plain, attributes)


class SealedTemplate(Template):
    """All that a pickle keeps of one."""

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.externals = self.missing_externals = frozenset()

    def bind(
        self, externals: Mapping[str, Any] | None = None, callables: Mapping[str, Any] | None = None
    ) -> Self:
        if externals or callables:
            raise TypeError(
                f"Stencil '{self.definition.name}' is loaded from a pickle, which has fixed its "
                "externals. Specialize it before pickling, or define it at the top of a module."
            )
        return self


def capture(function: Any, **options: Any) -> Definition:
    """The definition of `Template(function, **options)`."""
    return Template(function, **options).definition
