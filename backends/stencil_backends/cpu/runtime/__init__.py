"""Runs built kernels on a team of threads."""
