"""The pass that trims a step's refreshes."""

from dataclasses import replace

from stencil_dsl import Field, I, J, K
from stencil_dsl._fields.refreshes import Refresh
from stencil_dsl._layouts.layers import ALL_LAYERS, NO_LAYERS
from stencil_dsl._programs.narrowing import narrow
from step_ops import GRID, compute, refresh

EAST, SOUTH = ((0, 1), (0, 0), (0, 0)), ((0, 0), (2, 0), (0, 0))


def widths(ops):
    return [(op.slot, op.widths) for op in ops if isinstance(op, Refresh)]


def step():
    return [
        *(compute(0, "a[0, -2, 0]", 0, 1), refresh(0, 1)),
        *(compute(1, "a[1, 0, 0]", 1, 0), refresh(1, 0)),
    ]


def test_a_refresh_fills_what_is_read_before_the_next():
    before = step()
    narrowed = narrow(before, ())
    assert widths(narrowed.repeated) == [(1, EAST), (0, SOUTH)]
    assert narrowed.repeated[::2] == tuple(before[::2])
    assert widths(narrowed.final) == [(1, ALL_LAYERS), (0, ALL_LAYERS)]
    assert narrowed.single == tuple(before)


def test_a_single_step_fills_all_layers_only_in_a_fields_last_refresh():
    narrowed = narrow([*step(), compute(2, "a", 0, 1), refresh(2, 1)], ())
    assert widths(narrowed.single) == [(1, EAST), (0, ALL_LAYERS), (1, ALL_LAYERS)]
    assert widths(narrowed.repeated) == [(1, EAST), (0, SOUTH), (1, NO_LAYERS)]


def test_a_refresh_cannot_be_made_up_for_after_a_later_write():
    narrowed = narrow([*step(), compute(2, "a", 0, 1)], ())
    assert widths(narrowed.repeated) == [(1, ALL_LAYERS), (0, SOUTH)]
    assert widths(narrowed.final) == [(0, ALL_LAYERS)]


def test_layers_that_are_seen_in_another_way_are_all_filled():
    assert widths(narrow(step(), {1}).repeated) == [(1, ALL_LAYERS), (0, SOUTH)]
    on_faces = replace(refresh(2, 1), layout=Field(GRID, (I - 1 / 2, J, K))._layout)
    narrowed = narrow([*step(), on_faces], ())
    assert widths(narrowed.repeated) == [(1, ALL_LAYERS), (0, SOUTH), (1, ALL_LAYERS)]
