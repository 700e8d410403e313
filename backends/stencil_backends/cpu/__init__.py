"""The `native:cpu` backend: plain C with SIMD inner loops, run by a team of OpenMP threads."""
