"""What calls remember of earlier ones, in bounded memory."""

from collections.abc import Callable, Hashable
from typing import TypeVar

T = TypeVar("T")


class Memo(dict[Hashable, T]):
    """A cache that any thread may use, and that starts afresh when it is full."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity

    def put(self, key: Hashable, value: T) -> T:
        if len(self) >= self._capacity:
            self.clear()
        self[key] = value
        return value

    def get_or_make(self, key: Hashable, make: Callable[[], T]) -> T:
        found = self.get(key)
        return self.put(key, make()) if found is None else found

    def forget(self, part: Hashable) -> None:
        """Drop the entries whose keys, which are tuples, have this part."""
        for key in list(self):
            if isinstance(key, tuple) and any(type(n) is type(part) and n == part for n in key):
                self.pop(key, None)
