"""`@stencil`, and the object that it returns."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, SupportsIndex, overload

from stencil_backends import registry
from stencil_backends.capture import DEFAULT, SealedTemplate, Template
from stencil_backends.config import configuration
from stencil_backends.config.settings import NATIVE_BACKENDS, Settings, suggestion
from stencil_backends.contract.errors import CompilationError, StencilWarning
from stencil_backends.contract.future import Build, warn
from stencil_backends.contract.kernel import Kernel
from stencil_backends.contract.memo import Memo
from stencil_dsl._calls.caller import Caller
from stencil_dsl._calls.domain import check_grid, domain_of
from stencil_dsl._calls.shortcut import MISSES, Shortcut, no_shortcut
from stencil_dsl._calls.signature import (
    given_arguments,
    refuse_gt4py_keywords,
    refuse_reserved_names,
)
from stencil_dsl._mpi.collectives import failing_together
from stencil_dsl._recording import state
from stencil_dsl._stencils import pickles
from stencil_dsl._stencils.static import StaticStencil
from stencil_dsl._watching import is_watched
from stencil_indices import Indices

_MANY_REBUILDS = 8


class Stencil:
    """A GTScript definition that is being built in the background, or has been."""

    __name__: str

    def __init__(self, function: Any, settings: Settings, template: Template | Exception) -> None:
        """An exception as `template` is the reason why there is none."""
        functools.update_wrapper(self, function, updated=())
        self._function, self._settings = function, settings
        self._name: str = settings.name or getattr(function, "__name__", "stencil")
        self._caller: Caller | None = None
        self._shortcut: Shortcut = no_shortcut
        self._variants: Memo[Stencil] = Memo(256)
        self._rebuilds = 0
        self._callables: list[str] = []
        self._build: Build[Kernel] | None = None
        self._captured = template
        if isinstance(template, Exception):
            self._build = registry.finish_if_serial(Build.failed(template), settings)
        else:
            parameters = template.definition.parameters
            self._name = template.definition.name
            self._callables = [p.name for p in parameters if p.kind == "callable"]
            refuse_reserved_names(self._name, [parameter.name for parameter in parameters])
            if not self._callables:
                self._build = registry.start_build(template.definition, settings)
        self.__name__ = self._name

    def __repr__(self) -> str:
        return f"<Stencil {self._name!r} on {self._settings.backend!r}>"

    def __copy__(self) -> "Stencil":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "Stencil":
        return self

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """Like a function, it is pickled by name if it can be."""
        if pickles.is_found_by_name(self):
            return str(vars(self)["__qualname__"])
        return super().__reduce_ex__(protocol)

    def __getstate__(self) -> dict[str, Any]:
        if self._callables:
            raise TypeError(
                f"Stencil '{self._name}' has Callable parameters, so it can only be pickled by "
                "name. Define it at the top of a module, or bind them with specialize()."
            )
        return pickles.saved(self._template.definition, self._settings)

    def __setstate__(self, saved: dict[str, Any]) -> None:
        definition, settings = pickles.loaded(saved)
        Stencil.__init__(self, None, settings, SealedTemplate(definition))

    def __call__(
        self,
        indices: Indices,
        index_space: Any,
        /,
        *args: Any,
        subdomain: Any = "definition",
        update_pbcs: bool | None = None,
        **kwargs: Any,
    ) -> None:
        """Run on every point of `subdomain`, then refresh the layers of the written fields.

        With `update_pbcs=None` they are refreshed unless the subdomain is "covering". The call
        waits for this stencil's build only, and is checked before anything is written.
        """
        if state.recorder is None and not (configuration.calls_may_be_watched and is_watched()):
            try:
                launch, arrays, scalars = self._shortcut(
                    indices, index_space, subdomain, update_pbcs, *args, **kwargs
                )
            except MISSES:
                pass
            else:
                return launch(arrays, scalars)
        return self._call_checked((indices, index_space, subdomain, update_pbcs), args, kwargs)

    @property
    def ready(self) -> bool:
        """Whether the build is over, well or badly."""
        return all(build.ready for build in self._builds())

    def wait(self) -> None:
        """Wait for the build, and raise its `CompilationError` if it failed."""
        for build in self._builds():
            build.result()

    @property
    def sources(self) -> dict[str, str]:
        """The generated code by file name, on the native backends. Waits for the build."""
        return dict(self._concrete()._kernel().sources)

    @functools.cached_property
    def stencil_object(self) -> Any:
        """The gt4py `StencilObject`, which takes `origin=` and `domain=`. Waits for the build."""
        if self._settings.backend == "native:opencl":
            raise TypeError(
                f"Stencil '{self._name}' has no stencil_object, since gt4py knows no OpenCL "
                "arrays. Call the stencil itself, or use 'native:cpu' or 'native:gpu'."
            )
        concrete = self._concrete()
        kernel: Any = concrete._kernel()
        if self._settings.backend not in NATIVE_BACKENDS:
            return kernel.stencil_object
        from stencil_backends.gt4py_bridge.plugin import stencil_object

        return stencil_object(self._function, concrete._template.definition, kernel, self._settings)

    def specialize(self, /, **values: Any) -> "Stencil":
        """A new stencil with these externals or `Callable` parameters bound, built at once."""
        template = self._template
        callables = {name: values.pop(name) for name in self._callables if name in values}
        self._check_callables(callables)
        bound = template.bind(values, callables)
        if unknown := sorted(values.keys() - bound.externals):
            known = [*self._callables, *sorted(bound.externals)]
            raise TypeError(
                f"Stencil '{self._name}' has no external or Callable parameter '{unknown[0]}'. "
                + (suggestion(unknown[0], known) if known else "It has none at all.")
            )
        if template.missing_externals and self._build is not None:
            # It was meant to be completed like this, so its own failure is no news.
            self._build.dismiss()
        stencil = Stencil(self._function, self._settings.with_options({"externals": values}), bound)
        if callables and not values and not stencil._callables:
            self._variants.put(template.key(callables), stencil)
        return stencil

    def static(
        self,
        indices: Indices,
        index_space: Any,
        *,
        subdomain: Any = "definition",
        update_pbcs: bool | None = None,
        constant_arrays: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> StaticStencil:
        """This stencil with its sizes, origins and refresh compiled in. Its build starts now.

        `constant_arrays` gives the first values of read-only fields and tables, which then drop
        out of the call. `options` are those of `@stencil`.
        """
        refuse_gt4py_keywords(self._name, options)
        check_grid(self._name, indices, index_space)
        domain = domain_of(self._name, indices, index_space, subdomain, update_pbcs)
        constants = {} if constant_arrays is None else constant_arrays
        if not isinstance(constants, Mapping):
            raise TypeError(
                f"The 'constant_arrays' of stencil '{self._name}' must map parameters to their "
                f"values, as in {{'table': array}}, not be of type {type(constants).__name__!r}."
            )
        return StaticStencil(self._concrete()._with_options(options), domain, constants)

    @property
    def _template(self) -> Template:
        if isinstance(self._captured, Exception):
            self.wait()
            raise self._captured
        return self._captured

    def _builds(self) -> list[Build[Kernel]]:
        """A stencil with `Callable` parameters has no build of its own, only its variants'."""
        stencils = list(self._variants.values()) if self._callables else [self]
        return [stencil._started() for stencil in stencils]

    def _started(self) -> Build[Kernel]:
        if self._build is None:
            raise TypeError(
                f"Stencil '{self._name}' has no code until its Callable parameters are bound. Use "
                f"{self._name}.specialize({'=..., '.join(self._callables)}=...)."
            )
        return self._build

    def _kernel(self) -> Kernel:
        return self._started().result()

    def _concrete(self) -> "Stencil":
        """This stencil, with its `Callable` parameters at their defaults if they all have one."""
        if self._callables and self._template.callable_defaults == set(self._callables):
            return self._variant(dict.fromkeys(self._callables, DEFAULT))
        return self

    def _with_options(self, options: Mapping[str, Any]) -> "Stencil":
        if not options:
            return self
        for name in ("backend", "dtypes", "name", "vertical_extents"):
            if name in options:
                raise TypeError(
                    f"The {name!r} of stencil '{self._name}' was fixed when it was decorated. Give "
                    "that option to @stencil."
                )
        settings = self._settings.with_options(options)
        return Stencil(self._function, settings, self._template.bind(options.get("externals")))

    def _call_checked(
        self, where: tuple[Any, ...], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        refuse_gt4py_keywords(self._name, kwargs)
        indices, space, subdomain, update_pbcs = where
        check_grid(self._name, indices, space)
        if self._callables:
            with failing_together(indices):
                variant, rest = self._choose_variant(args, kwargs)
            variant(indices, space, subdomain=subdomain, update_pbcs=update_pbcs, **rest)
            return
        with failing_together(indices) as intent:
            caller = self._caller or self._load()
            call = caller.check(self, domain_of(self._name, *where), args, kwargs)
            intent.action = call.action
        caller.perform(call, *where)
        self._shortcut = caller.shortcut

    def _load(self) -> Caller:
        kernel = self._kernel()
        self._caller = Caller(self._name, self._template.definition.parameters, kernel, {})
        return self._caller

    def _choose_variant(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple["Stencil", dict[str, Any]]:
        """The stencil in which this call's helpers are bound, and the arguments that are left."""
        given = given_arguments(self._name, self._template.definition.parameters, args, kwargs)
        callables = {name: given.pop(name, DEFAULT) for name in self._callables}
        self._check_callables(callables)
        return self._variant(callables), given

    def _variant(self, callables: Mapping[str, Any]) -> "Stencil":
        key: Hashable = self._template.key(callables)
        if (known := self._variants.get(key)) is not None:
            return known
        self._rebuilds += 1
        if self._rebuilds == _MANY_REBUILDS + 1:
            warn(
                StencilWarning(
                    f"Stencil '{self._name}' keeps being rebuilt: its calls have passed "
                    f"{self._rebuilds} different helpers. A value that a helper captures is "
                    "compiled in, so pass one that changes as a scalar argument. If the helpers "
                    "do differ, build them early with specialize()."
                )
            )
        template = self._template.bind(callables=callables)
        return self._variants.put(key, Stencil(self._function, self._settings, template))

    def _check_callables(self, callables: Mapping[str, Any]) -> None:
        for name, value in callables.items():
            if value is not DEFAULT and not callable(value):
                raise TypeError(
                    f"The argument '{name}' of stencil '{self._name}' is of type "
                    f"{type(value).__name__!r}, but the parameter is Callable. Pass a function."
                )


@overload
def stencil(
    definition: Callable[..., Any], /, backend: str | None = None, **options: Any
) -> Stencil: ...
@overload
def stencil(
    backend: str | None = None, **options: Any
) -> Callable[[Callable[..., Any]], Stencil]: ...
def stencil(*args: Any, **options: Any) -> Any:
    """Make a `Stencil` of a GTScript definition, and start to build it in the background.

    Write `@stencil`, `@stencil(backend, **options)` or `stencil(definition, backend, **options)`.
    The backend defaults to `build_config.backend`. The options are gt4py's (`externals`, `dtypes`,
    `name`, `rebuild` and its backends' own), and `vertical_extents`, `fast_math`,
    `compiler_options`, `keep` and `block_size`.
    """
    if "definition" in options:
        args += (options.pop("definition"),)
    backends = [each for each in args if each is None or isinstance(each, str)]
    if definitions := [each for each in args if each is not None and not isinstance(each, str)]:
        return _make_stencil(*definitions, *backends, **options)
    return lambda definition: _make_stencil(definition, *backends, **options)


def _make_stencil(function: Any, /, backend: str | None = None, **options: Any) -> Stencil:
    if isinstance(function, Stencil):
        raise TypeError(
            f"'{function.__name__}' is a stencil already. Pass its definition, "
            f"{function.__name__}.__wrapped__."
        )
    settings = configuration.settings_for(backend, options)
    template: Template | Exception
    try:
        template = Template(
            function,
            float_type=settings.float_type,
            int_type=settings.int_type,
            externals=settings.externals,
            dtypes=settings.dtypes,
            name=settings.name,
            vertical_extents=settings.vertical_extents,
        )
    except CompilationError as error:
        template = error
    return Stencil(function, settings, template)
