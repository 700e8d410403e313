"""Tangent and adjoint stencils, as IR made from IR."""
