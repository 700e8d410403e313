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


def register_gt4py_backends(background: bool = False) -> None:
    """Make `"native:cpu"` and `"native:gpu"` known to `gtscript.stencil` and `gt4py.storage`.

    With `background`, `gtscript.stencil` returns once `field_info` is known, and a stencil's first
    call waits for its build. The latest call of this function decides.
    """
    _registered().background = bool(background)


def _registered() -> Any:
    """The class of the backends."""
    from stencil_backends.gt4py_bridge.imports import import_gt4py

    import_gt4py()
    from stencil_backends.gt4py_bridge.plugin.backend import register

    return register()


def stencil_object(
    function: Callable[..., Any], definition: "Definition", kernel: "Kernel", settings: "Settings"
) -> Any:
    """gt4py's `StencilObject` for a kernel of a native backend."""
    _registered()
    from stencil_backends.gt4py_bridge.plugin.calls import Code
    from stencil_backends.gt4py_bridge.plugin.objects import stencil_class

    options = {"name": definition.name, "module": getattr(function, "__module__", "")}
    code = Code(kernel.interface, lambda: kernel)
    return stencil_class(function, definition, code, settings, options)()
