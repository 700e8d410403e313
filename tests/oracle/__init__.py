"""What a stencil means, stated a second time, and random stencils to hold a backend against it.

`interpreter` runs a stencil's Python source with NumPy, one statement at a time. It works out no
extents or dependences, and shares only the math `functions` with the product. `generator` writes
random valid stencils, `trials` and `models` make up calls for them, and `harness` compares a
backend with the interpreter. `differential` holds our frontend against gt4py's on such stencils.

For a long run: `cd tests && python -m oracle --help`.
"""
