"""A package, or `import solvers` would find the benchmark of that name."""
