"""The `native:gpu` backend: plain CUDA, compiled by NVRTC and launched through CuPy."""

from stencil_backends.gpu.backend import start_build

__all__ = ["start_build"]
