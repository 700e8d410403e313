"""Where pickles of format 1 look for these, also before stencil_dsl is imported."""

from stencil_backends.contract.errors import CompilationError, StencilWarning

__all__ = ["CompilationError", "StencilWarning"]
