"""The `native:cpu` backend: plain C with SIMD inner loops, run by a team of OpenMP threads."""

from stencil_backends.cpu.backend import spread, start_build

__all__ = ["spread", "start_build"]
