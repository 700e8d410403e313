"""The `native:gpu` backend: plain CUDA, compiled by NVRTC and launched through CuPy."""
