"""Room for the recursion that a long sum or a long `elif` chain causes in code that walks it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

_LIMIT = 20_000


@contextmanager
def deep_recursion() -> Iterator[None]:
    usual = sys.getrecursionlimit()
    if usual >= _LIMIT:
        yield
        return
    sys.setrecursionlimit(_LIMIT)
    try:
        yield
    finally:
        sys.setrecursionlimit(usual)
