"""A time step as data, and how it is bound to arrays. Every call runs this way."""
