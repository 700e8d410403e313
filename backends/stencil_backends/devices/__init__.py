"""Where arrays lie, other than on the host: one GPU, one OpenCL device, or several of either."""
