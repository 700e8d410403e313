"""Fills C structures of 64-bit members. Their one declaration is in C, and is read from there."""

import ctypes
import re
from array import array as Words
from collections.abc import Iterable, Sequence
from typing import Any

_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
_DECLARATOR = re.compile(r"(\w+)(?:\[(\d+)\])?\s*(?:,|$)")


class Struct:
    def __init__(self, members: str) -> None:
        """`members` is the text in the braces: `int64_t`s, doubles, pointers and `sd_span`s."""
        self._lengths: dict[str, int | None] = {}
        for declaration in _COMMENT.sub("", members).split(";"):
            words = 2 if declaration.split()[:1] == ["sd_span"] else 1
            for name, count in _DECLARATOR.findall(declaration):
                self._lengths[name] = words * int(count or 1) if count or words > 1 else None

    def __call__(self, **members: int | Sequence[int]) -> list[int]:
        """The structure's words. Every member is given, an array or a span as a flat sequence."""
        assert members.keys() == self._lengths.keys()
        words: list[int] = []
        for name, length in self._lengths.items():
            value: Any = members[name]
            assert length is None or len(value) == length, name
            words += (value,) if length is None else value
        return words


class Tables(list["Words[int]"]):
    """Keeps alive what structures point to."""

    def address(self, words: Iterable[int]) -> int:
        self.append(Words("q", words))
        return self[-1].buffer_info()[0]


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def bits_of(number: float) -> int:
    """The word of a `double`."""
    return ctypes.c_int64.from_buffer(ctypes.c_double(number)).value


def declared(source: str, name: str) -> Struct:
    """The `typedef struct { ... } name;` in the text of a file."""
    return Struct(source[: source.index(f"\n}} {name};")].rpartition("typedef struct {")[2])
