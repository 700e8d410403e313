"""Each op says which points it reads and writes, as indices into its slots' arrays."""

from stencil_backends.contract.layers import Move
from stencil_backends.steps.ops import MoveLayers
from step_ops import compute, refresh


def test_a_kernel_reads_its_box_and_its_offsets():
    assert list(compute(0, "a[-1, 0, 0] + a[0, 2, 0]", 5, 3).points()) == [
        (5, False, ((1, 8), (2, 8), (0, 3))),
        (3, True, ((2, 8), (2, 6), (0, 3))),
    ]


def test_a_computed_level_may_be_any():
    read, _ = compute(0, "a[0, 0, int(s)]", 0, 1, (0,)).points()
    assert read.spans == ((2, 8), (2, 6), None)


def test_moves_follow_the_axes_that_the_array_has():
    copy, wall = Move((0, 0, 1), (4, 0, 1), (2, 1, 3)), Move((2, 0, 0), (2, 0, 0), (1, 1, 1), 0, 7)
    assert list(MoveLayers(0, 2, "IK", ((copy,), (wall,))).points()) == [
        (2, False, ((4, 6), (1, 4))),
        (2, True, ((0, 2), (1, 4))),
        (2, True, ((2, 3), (0, 1))),
    ]


def test_a_refresh_writes_only_layers():
    written = {points.spans[:2] for points in refresh(0, 0).points() if points.writes}
    assert written == {((0, 2), (0, 8)), ((8, 10), (0, 8)), ((0, 10), (0, 2)), ((0, 10), (6, 8))}
