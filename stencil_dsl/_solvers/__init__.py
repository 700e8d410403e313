"""The direct Poisson solver. `method.py` puts the other modules together."""
