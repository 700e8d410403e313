"""gt4py's `backends` under us, and ours under gt4py as a `plugin`."""
