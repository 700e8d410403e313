"""Python fills C's structures by name, as a compiler lays them out."""

import ctypes

import pytest

from stencil_backends.build.libraries import build_library
from stencil_backends.config.configuration import settings_for
from stencil_backends.native.structs import declared

SOURCE = """
#include <stdint.h>
typedef struct { int64_t start, stop; } sd_span;
typedef struct {
  const char *const *names, *other; /* a comment; with words, in it */
  int64_t count, size[3];
  sd_span levels;
  sd_span frame[2];
} sample;
int64_t size(void) { return sizeof(sample); }
int64_t digits(const sample *s) {
  return 1000 * s->count + 100 * s->size[2] + 10 * s->levels.stop + s->frame[1].start;
}
"""
MEMBERS = {"frame": (0, 0, 4, 0), "levels": (0, 3), "size": (0, 0, 2), "count": 1, "other": 9}


def test_members_land_where_c_reads_them():
    library = build_library("sample", {"a.c": SOURCE}, [], settings_for("native:cpu")).result()
    words = declared(SOURCE, "sample")(names=9, **MEMBERS)
    assert 8 * len(words) == library.size()
    assert library.digits((ctypes.c_int64 * len(words))(*words)) == 1234


@pytest.mark.parametrize("change", [{}, {"names": 0, "more": 0}, {"names": 0, "size": (1, 2)}])
def test_python_and_c_cannot_drift_apart(change):
    with pytest.raises(AssertionError):
        declared(SOURCE, "sample")(**MEMBERS | change)
