"""Tables in Markdown, and a plot."""

import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

from .cases import KERNELS
from .contestants import GT4PY, OURS
from .speed import Row


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, *rows]
    widths = [max(len(line[column]) for line in lines) for column in range(len(header))]
    lines.insert(1, ["-" * width for width in widths])
    padded = ((cell.ljust(w) for cell, w in zip(line, widths, strict=True)) for line in lines)
    return "".join(f"| {' | '.join(cells)} |\n" for cells in padded)


def speed_up(row: Row, peers: Sequence[str] = GT4PY) -> float | None:
    """The time of the fastest of these peers over ours, if both sides ran."""
    theirs = [row.times[name] for name in peers if name in row.times]
    return min(theirs) / row.times[OURS] if theirs and OURS in row.times else None


def case_table(rows: Sequence[Row], contestants: Sequence[str]) -> str:
    """Times, speed-ups, and our bandwidth as a share of the case's fastest copy."""
    case = rows[0].case
    copy = next(row for row in rows if row.kernel == "copy")
    peak = case.traffic(KERNELS["copy"]) / min(copy.times.values())
    lines = []
    for row in rows:
        times = [
            f"{row.times[name] * 1e3:.4g}" if name in row.times else "" for name in contestants
        ]
        ratios = [_ratio(speed_up(row, peers)) for peers in (GT4PY, ["numba"], ["devito"])]
        bandwidth = case.traffic(KERNELS[row.kernel]) / row.times[OURS]
        lines.append([row.kernel, *times, *ratios, f"{bandwidth / peak:.0%}"])
    header = ["ms", *contestants, "vs gt4py", "vs numba", "vs devito", "of copy"]
    return f"{case}; the fastest copy moves {peak / 1e9:.1f} GB/s\n\n{table(header, lines)}"


def summary(rows: Sequence[Row]) -> str:
    """Speed-ups over the fastest gt4py backend, with their geometric means."""
    ratios = _ratios(rows)
    cases = list(dict.fromkeys(case for case, _ in ratios))
    kernels = list(dict.fromkeys(kernel for _, kernel in ratios))

    def mean(cases, kernels):
        chosen = [ratios[c, k] for c in cases for k in kernels if (c, k) in ratios]
        return _ratio(statistics.geometric_mean(chosen) if chosen else None)

    groups = [*((kernel, [kernel]) for kernel in kernels), ("geometric mean", kernels)]
    lines = [
        [name, *(mean([c], group) for c in cases), mean(cases, group)] for name, group in groups
    ]
    case, kernel = min(ratios, key=ratios.get)
    return (
        f"{table(['vs fastest gt4py', *cases, 'geometric mean'], lines)}\n"
        f"Lowest: {_ratio(ratios[case, kernel])} for {kernel} in the case '{case}'.\n"
    )


def plot(rows: Sequence[Row], contestants: Sequence[str], path: Path) -> None:
    """A panel for each case, with everyone's speed relative to the fastest gt4py backend."""
    from matplotlib.figure import Figure

    cases = list(dict.fromkeys(row.case for row in rows))
    kernels = list(dict.fromkeys(row.kernel for row in rows))
    figure = Figure(figsize=(12, 1 + 1.7 * len(cases)), layout="constrained")
    panels = figure.subplots(len(cases), sharex=True, squeeze=False)[:, 0]
    width, bars = 0.84 / len(contestants), {}
    for row in rows:
        panel = panels[cases.index(row.case)]
        best = min(time for name, time in row.times.items() if name in GT4PY)
        for name, time in row.times.items():
            place = contestants.index(name)
            x = kernels.index(row.kernel) - 0.42 + (place + 0.5) * width
            bars[name] = panel.bar(x, best / time, width, color=f"C{place}")
            if name == OURS:
                panel.bar_label(bars[name], fmt="%.2f", fontsize=8)
    for panel, case in zip(panels, cases, strict=True):
        panel.axhline(1, color="black", linewidth=0.6)
        panel.set_title(str(case), loc="left", fontsize=10)
        panel.set_xticks(range(len(kernels)), kernels)
        panel.margins(y=0.15)
    figure.supylabel("speed / fastest gt4py backend", fontsize=10)
    figure.legend(bars.values(), bars, loc="outside upper center", ncols=len(bars), frameon=False)
    figure.savefig(path, dpi=110)


def _ratios(rows: Sequence[Row]) -> dict[tuple[str, str], float]:
    return {(row.case.name, row.kernel): ratio for row in rows if (ratio := speed_up(row))}


def _ratio(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}×"
