"""From flat ops to C. This runs in workers."""
