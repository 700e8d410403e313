"""The tiles of a group, by the thread that runs them and the phase in which it does.

Along an axis, each thread has a *run*, which it sweeps in bands. The run shrinks at both ends as
the parts go by, and so needs nothing of its neighbours. The seams between runs follow:

    later parts   \\  ends \\ \\ \\ \\ \\  /  seam  \\ \\ \\ \\ \\  /  ends
    first parts    \\_______\\_\\_\\_\\_\\/__________\\_\\_\\_\\_\\/______

A tile is one such stretch along each axis. Its phase is the count of those that are seams. A frame
runs part by part, and the tiles of phase 0 fill the time for which its messages travel.
"""

import itertools
from typing import NamedTuple

from stencil_backends.contract.geometry import Span
from stencil_backends.cpu.groups.grouping import Group
from stencil_backends.cpu.groups.lags import Extent

_FAR = 1 << 60


class Stretch(NamedTuple):
    """Of each part, the points from the later of two cuts to the earlier of two others."""

    from_lag: int = -_FAR
    from_lead: int = -_FAR
    to_lag: int = _FAR
    to_lead: int = _FAR
    wraps: bool = False
    """For the ends: all points from the start on, and all before the stop."""


class Jobs(NamedTuple):
    stretches: list[Stretch]
    phases: list[list[tuple[Span, ...]]]
    """A job is a span of the stretches for each of I, J and K. Threads take a phase's in turn."""
    hole: list[Span]
    """Along each axis, the cuts at which the frame ends."""


def jobs_of(group: Group) -> Jobs:
    stretches: list[Stretch] = []

    def span(own: list[Stretch]) -> Span:
        stretches.extend(own)
        return len(stretches) - len(own), len(stretches)

    lanes = [
        [[span(lane) for lane in kind] for kind in _lanes(*along)]
        for along in zip(group.extents, group.shape.runs, group.shape.bands, strict=True)
    ]
    phases: list[list[tuple[Span, ...]]] = [[] for _ in range(4)]
    for kinds in itertools.product((0, 1), repeat=3):
        jobs = [
            tuple(dict(zip(group.order, job, strict=True))[axis] for axis in range(3))
            for job in itertools.product(*(lanes[axis][kinds[axis]] for axis in group.order))
        ]
        if any(all(start < stop for start, stop in job) for job in jobs):
            phases[sum(kinds)] += jobs
    hole = [(e.start, e.stop) if e.has_frame else (-_FAR, _FAR) for e in group.extents]
    return Jobs(stretches, [phase for phase in phases if phase], hole)


def _lanes(extent: Extent, runs: int, band: int | None) -> tuple[list[list[Stretch]], ...]:
    """For each thread along the axis its bands, and for each the seam before them."""
    if band is None:
        return [[Stretch()]], [[]]
    start, stop = extent.start, extent.stop
    cuts = [start + (stop - start) * n // runs for n in range(runs + 1)]
    seams = [[Stretch(from_lag=cut, to_lead=cut)] for cut in cuts[1:-1]]
    ends = [Stretch(from_lag=stop, to_lead=start, wraps=True)] if extent.has_ends else []
    if extent.has_frame:
        ends = [Stretch(from_lag=cut, to_lead=cut) for cut in (start, stop)]
    bands = []
    for low, high in itertools.pairwise(cuts):
        first = low if ends or low > start else -_FAR
        last = high if ends or high < stop else _FAR
        inner = range(low + band, min(last, high + extent.lag), band)
        limits = itertools.pairwise((-_FAR, *inner, last))
        bands.append([Stretch(after, first, before) for after, before in limits])
    return bands, [ends, *seams]
