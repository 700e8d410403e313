"""Where the records of a CDF-5 file lie, which the netCDF4 library does not tell.

    "CDF" 5 | count of records | dimensions | attributes | variables | coordinates | record | ...

A record has the values of each variable along time, in C order, padded to four bytes.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import BinaryIO

MAGIC = b"CDF\x05"
COUNT_AT, COUNT_BYTES = len(MAGIC), 8
_TYPE_BYTES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), start=1))
_LONGEST_NAME = 256


@dataclass(frozen=True)
class Offsets:
    starts: Mapping[str, int]
    """Of each variable's values in the first record."""
    record_bytes: int

    def end(self, count: int) -> int:
        """The length of a file with that many records."""
        return min(self.starts.values(), default=0) + count * self.record_bytes


def read_offsets(file: BinaryIO) -> Offsets:
    """A `ValueError` if the header is of another format, or is damaged."""

    def number(size: int = 8) -> int:
        if len(found := file.read(size)) < size:
            raise ValueError("its header is cut short")
        return int.from_bytes(found)

    def entries() -> range:
        number(4)  # says what kind of list follows
        return range(number())

    def name() -> str:
        if not 0 < (size := number()) <= _LONGEST_NAME:
            raise ValueError("its header is damaged")
        return file.read(size + -size % 4)[:size].decode(errors="replace")

    def skip_attributes() -> None:
        for _ in entries():
            name()
            size = _TYPE_BYTES.get(number(4), 0) * number()
            file.seek(size + -size % 4, os.SEEK_CUR)

    file.seek(0)
    if file.read(len(MAGIC)) != MAGIC:
        raise ValueError("it is not a NetCDF file in the format CDF-5, which Writer makes")
    number(COUNT_BYTES)
    lengths = [(name(), number())[1] for _ in entries()]
    unlimited = [n for n, length in enumerate(lengths) if length == 0]
    skip_attributes()
    starts, record_bytes = {}, 0
    for _ in entries():
        variable, dims = name(), [number() for _ in range(number())]
        skip_attributes()
        _, size, start = number(4), number(), number()
        if dims and dims[0] in unlimited:
            starts[variable] = start
            record_bytes += size
    return Offsets(starts, record_bytes)
