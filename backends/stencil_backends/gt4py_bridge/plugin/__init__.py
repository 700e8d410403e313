"""The native backends as backends of gt4py, so that a model switches by changing one name.

`backend` is what gt4py's decorators call, `objects` the `StencilObject` that they return, and
`calls` and `checks` lead from its arguments to a launch. Importing this package does not import
gt4py.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stencil_backends.config.settings import Settings
    from stencil_backends.contract.definition import Definition
    from stencil_backends.contract.kernel import Kernel


def register_gt4py_backends() -> None:
    """Make `"native:cpu"` and `"native:gpu"` known to `gtscript.stencil` and `gt4py.storage`.

    Calling it again does nothing.
    """
    from stencil_backends.gt4py_bridge.imports import import_gt4py

    import_gt4py()
    from stencil_backends.gt4py_bridge.plugin.backend import register

    register()


def stencil_object(
    function: Callable[..., Any], definition: "Definition", kernel: "Kernel", settings: "Settings"
) -> Any:
    """gt4py's `StencilObject` for a kernel of a native backend."""
    register_gt4py_backends()
    from stencil_backends.gt4py_bridge.plugin.objects import stencil_class

    options = {"name": definition.name, "module": getattr(function, "__module__", "")}
    return stencil_class(function, definition, kernel, settings, options)()
