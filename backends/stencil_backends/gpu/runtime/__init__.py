"""Queues built kernels on a device."""
