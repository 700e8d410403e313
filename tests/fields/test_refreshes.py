"""The pass that turns refreshes into moves and messages. No message is sent here."""

from dataclasses import replace

from stencil_backends.steps.ops import MoveLayers, Send, Wait
from stencil_dsl import IJK, Bounded, Dirichlet, Field, I, Indices, J, K, Periodic
from stencil_dsl._fields.refreshes import Refresh, lower_refreshes
from stencil_dsl._layouts.layers import NO_LAYERS
from step_ops import compute, refresh


class FirstOfTwo:
    size, rank = 2, 0

    def Get_size(self):
        return self.size

    def Get_rank(self):
        return self.rank


def split_layout(monkeypatch, along_i, space=IJK, **options):
    monkeypatch.setattr("stencil_indices.grid.abort_job_on_uncaught_error", lambda: None)
    grid = Indices.regular(along_i, Periodic(4, halo=1), comm=FirstOfTwo(), ranks=(2, 1))
    return Field(grid, space, **options)._layout


def kinds(ops):
    return [(type(op), op.call) for op in ops]


def test_on_one_rank_a_refresh_is_its_moves():
    first = compute(0, "a", 0, 1)
    east = replace(refresh(0, 1), widths=((0, 1), (0, 0), (0, 0)))
    kept, moves = lower_refreshes([first, east, replace(refresh(1, 0), widths=NO_LAYERS)])
    assert kept is first
    assert list(moves.points()) == [
        (1, False, ((2, 3), (2, 6), (0, 3))),
        (1, True, ((8, 9), (2, 6), (0, 3))),
    ]


def test_the_fields_of_a_call_share_their_messages(monkeypatch):
    layout = split_layout(monkeypatch, Bounded(8, halo=1))
    ops = lower_refreshes([Refresh(0, 7, layout), Refresh(0, 4, layout), Refresh(1, 7, layout)])
    assert kinds(ops) == [
        *((MoveLayers, 0), (MoveLayers, 0), (Send, 0), (Wait, 0)),
        *((MoveLayers, 1), (Send, 1), (Wait, 1)),
    ]
    last, halo = (((at, at + 1), (0, 6), (0, 1)) for at in (3, 4))
    assert list(ops[2].points()) == [(7, False, last), (4, False, last)]
    assert list(ops[3].points()) == [(7, True, halo), (4, True, halo)]


def test_a_ghost_that_mirrors_a_halo_takes_a_second_round(monkeypatch):
    walled = Bounded(4, ghosts=2, halo=2), (I - 1 / 2, J, K)
    layout = split_layout(monkeypatch, *walled, boundary={"west": Dirichlet(1)})
    ops = lower_refreshes([Refresh(0, 0, layout)])
    assert [type(op) for op in ops] == [MoveLayers, Send, Wait] * 2
