"""The passes that every native backend shares: types, extents, dependences."""

from stencil_backends.compiler.passes import analyse, lower

__all__ = ["analyse", "lower"]
