"""What callers and backends exchange: definitions, the IR, interfaces, kernels and errors."""
