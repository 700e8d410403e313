import pytest

from ir_text import flattened, levels, lines, zone
from stencil_backends.compiler.extents import checked_zones
from stencil_backends.compiler.summary import refuse_reads_beyond_box, summarise
from stencil_backends.contract.errors import SourceError


def summary(text, **parameters):
    ops = checked_zones(flattened(text, **parameters))
    refuse_reads_beyond_box(ops)
    return summarise(ops, [])


def reaches(interface):
    return "\n".join(
        f"{'writes' if reach.writes else 'reads'} {field.name} on "
        f"{zone(reach.zone, interface.clips)}, {levels(reach.start, reach.stop)} "
        + ("at any level" if reach.k_offset is None else f"at K{reach.k_offset:+}")
        for field in interface.fields
        for reach in field.reaches
    )


def test_a_field_s_reach_includes_reads_through_temporaries():
    interface = summary("""
        PARALLEL[1:]:
            t = a[1, 0, 0] + a[0, -1, 0] + a[0, 0, -1]
            out = t[1, 0, 0] + b[0, 0, n]
    """)
    assert sorted(reaches(interface).splitlines()) == [
        "reads a on box(0, 1, 0, 0), [1:] at K-1",
        "reads a on box(0, 2, -1, 0), [1:] at K+0",
        "reads b on box, [1:] at any level",
        "writes out on box, [1:] at K+0",
    ]


def test_a_region_reaches_only_from_its_own_points():
    interface = summary("with horizontal(region[I[0], :]): out = a[-1, 0, 0]")
    assert reaches(interface) == lines("""
        reads a on (box & region[I[0]:I[0]+1, :])(-1, -1, 0, 0), [:] at K+0
        writes out on (box & region[I[0]:I[0]+1, :]), [:] at K+0
    """)
    assert interface.uses_regions
    assert not summary("out = a[-1, 0, 0]").uses_regions


def test_a_parameter_is_used_if_any_statement_names_it():
    interface = summary("idle = a * x\nout = 0", b="Field[np.float64]", n="np.int64")
    assert {field.name for field in interface.used_fields} == {"a", "out"}
    assert {scalar.name: scalar.used for scalar in interface.scalars} == {"x": True, "n": False}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("out = a[0, 0, 1]", False),
        ("out = K", True),
        ("out = a.at(K=0)", True),
        ("PARALLEL[1:]:\n    out = a", True),
        ("FORWARD[:]:\n    out = out[0, 0, -1]", True),
    ],
)
def test_whether_the_ends_of_the_box_in_k_matter(text, expected):
    assert summary(text).uses_levels == expected


def test_a_region_may_read_a_written_field_inwards():
    interface = summary("""
        PARALLEL[:]:
            with horizontal(region[I[0] + 1, :]):
                b = a
        PARALLEL[:]:
            with horizontal(region[I[0], :]):
                out = b[1, 0, 0] + a[1, 0, 0] + out
    """)
    assert interface.reread == ("b",)


REFUSED = {
    "read beyond the box here": (
        """
        PARALLEL[:]:
            b = a
        PARALLEL[:]:
            out = b[1, 0, 0]
        """,
        "out = b[1, 0, 0]",
    ),
    "read beyond the box through this statement's result": (
        """
        t = b
        b = t[0, 1, 0]
        """,
        "t = b",
    ),
    "written in a loop whose temporaries are needed beyond the box": (
        """
        t = a
        while t < x:
            t = t + 1
            b = t
        out = t[1, 0, 0]
        """,
        "b = t",
    ),
}


@pytest.mark.parametrize("problem", REFUSED)
def test_a_written_field_may_not_be_reached_beyond_the_box(problem):
    text, culprit = REFUSED[problem]
    with pytest.raises(SourceError, match=f"'b' is .*{problem}") as refusal:
        summary(text)
    assert refusal.value.site.text == culprit
