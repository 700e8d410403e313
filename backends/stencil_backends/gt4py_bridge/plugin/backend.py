"""What gt4py's decorators call. None of gt4py's own passes runs, and its cache is not used."""

import contextlib
import threading
import time
import warnings
from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar

from gt4py.cartesian import backend as gt4py_backends
from gt4py.cartesian.frontend.gtscript_frontend import GTScriptSyntaxError
from gt4py.cartesian.stencil_builder import StencilBuilder
from gt4py.storage.cartesian.layout import layout_maker_factory

from stencil_backends import registry
from stencil_backends.build import pool
from stencil_backends.capture import capture
from stencil_backends.config import configuration
from stencil_backends.config.settings import Settings, check_options
from stencil_backends.contract import storage
from stencil_backends.contract.definition import Definition
from stencil_backends.contract.errors import CompilationError, Site, SourceError
from stencil_backends.contract.future import Build
from stencil_backends.contract.interface import Interface
from stencil_backends.contract.syntax import deep_recursion
from stencil_backends.gt4py_bridge.plugin.calls import Code
from stencil_backends.gt4py_bridge.plugin.checks import has_fast_layout
from stencil_backends.gt4py_bridge.plugin.objects import KEYWORDS, stencil_class

_WITH_STORAGES = ("native:cpu", "native:gpu")
"""gt4py's are NumPy's and CuPy's arrays, and never OpenCL's."""
_registering = threading.Lock()


class GTScriptError(GTScriptSyntaxError, CompilationError, ValueError):  # type: ignore[misc]
    """A `CompilationError` that is also caught by what models catch around gt4py's backends."""


def register() -> type:
    with _registering:
        for name in _WITH_STORAGES:
            if name not in gt4py_backends.REGISTRY:
                attributes = {"name": name, "storage_info": _storage_info(name)}
                gt4py_backends.register(type("NativeBackend", (_PluginBackend,), attributes))
    return _PluginBackend


def _storage_info(backend: str) -> dict[str, Any]:
    on_gpu = storage.on_gpu(backend)
    return {
        "alignment": 32 if on_gpu else 8,  # in elements: a warp, or a cache line of float64
        "device": "gpu" if on_gpu else "cpu",
        "layout_map": layout_maker_factory(tuple(map(storage.axis_order(backend).index, "IJK"))),
        "is_optimal_layout": has_fast_layout,
    }


class _PluginBackend(gt4py_backends.Backend):  # type: ignore[misc]
    """Builds one stencil. gt4py makes it before it tells its builder the externals and dtypes."""

    options: ClassVar[dict[str, Any]] = {}
    languages: ClassVar[dict[str, Any]] = {"computation": "c", "bindings": ["python"]}
    background = False

    def __init__(self, builder: StencilBuilder) -> None:
        super().__init__(builder)
        builder.__class__ = _Builder

    @cached_property
    def captured(self) -> tuple[Definition, Settings]:
        builder, options = self.builder, self.builder.options
        with _as_gt4py_error(), self._timed("parse_time"):
            settings = configuration.settings_for(self.name, self._stencil_options())
            definition = capture(
                builder._definition,
                float_type=f"float{options.literal_float_precision}",
                int_type=f"int{options.literal_int_precision}",
                externals=settings.externals,
                dtypes=settings.dtypes,
                name=options.name,
                plain_gtscript=True,
                vertical_extents=settings.vertical_extents,
            )
            _refuse_reserved(definition)
        return definition, settings

    def generate(self) -> type:
        definition, settings = self.captured
        with _as_gt4py_error(), self._timed("build_time"):
            build = registry.start_build(definition, settings)
            if self.background:
                pool.look_up()
            is_awaited = build.ready or not self.background
            interface = build.result().interface if is_awaited else _analysed(definition, build)
        options = self.builder.options.as_dict()
        del options["build_info"]
        with self._timed("module_time"):
            code = Code(interface, build.result)
            return stencil_class(self.builder._definition, definition, code, settings, options)

    def load(self) -> type:
        """The cache is looked into by the same step that builds."""
        with self._timed("load_time"):
            return self.generate()

    def _stencil_options(self) -> dict[str, Any]:
        builder, options = self.builder, self.builder.options
        chosen = {"externals": builder.externals, "dtypes": builder.dtypes}
        chosen |= {
            name: True for name in ("rebuild", "raise_if_not_cached") if getattr(options, name)
        }
        for name, value in options.backend_opts.items():
            try:
                chosen |= check_options({name: value})
            except TypeError:
                message = f"Unknown option {name!r} for backend {self.name!r} is ignored."
                warnings.warn(message, RuntimeWarning, stacklevel=2)
        return chosen

    @contextlib.contextmanager
    def _timed(self, key: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        if self.builder.options.build_info is not None:
            self.builder.options.build_info[key] = time.perf_counter() - start


class _Builder(StencilBuilder):  # type: ignore[misc]
    """Turns what `lazy_stencil` asks of a builder at decoration from gt4py's passes to ours.

    gt4py has no hook for either step, so a native backend gives its builder this class.
    """

    def with_caching(self, *args: Any, **kwargs: Any) -> "_Builder":
        super().with_caching(*args, **kwargs)
        self.backend.__dict__.pop("captured", None)
        self.caching.capture_externals = lambda: self.backend.captured
        return self

    def with_backend(self, backend_name: str) -> Any:
        self.__class__ = StencilBuilder
        return self.with_backend(backend_name).with_caching(self.caching.name)

    @property
    def gtir(self) -> object:
        """`check_syntax` only asks that this can be had."""
        definition, _ = self.backend.captured
        with _as_gt4py_error():
            return _analysed(definition)


def _analysed(definition: Definition, build: Build[Any] | None = None) -> Interface:
    """Worked out in this process, since the workers may all be compiling."""
    from stencil_backends import compiler, frontend

    try:
        with deep_recursion():
            return compiler.analyse(frontend.parse(definition))
    except SourceError as error:
        if build is not None:  # it will fail likewise, which need not be told twice
            build.dismiss()
        raise definition.error(error) from error


@contextlib.contextmanager
def _as_gt4py_error() -> Iterator[None]:
    try:
        yield
    except CompilationError as error:
        raise GTScriptError(str(error)) from error.__cause__


def _refuse_reserved(definition: Definition) -> None:
    for parameter in definition.parameters:
        if parameter.name in KEYWORDS:
            message = f"'{parameter.name}' is a keyword of every call. Rename the parameter."
            raise definition.error(SourceError(message, Site()))
