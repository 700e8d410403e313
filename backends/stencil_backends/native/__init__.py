"""What the CPU and the GPU share: variants, the job that builds one, and the printer of C."""
