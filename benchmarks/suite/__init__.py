"""The kernels, cases and peers that the kernel benchmarks share."""
