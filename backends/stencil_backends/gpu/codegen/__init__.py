"""From flat ops to CUDA, and on to machine code. This runs in workers."""
