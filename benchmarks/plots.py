"""Disk and latency against turns, with a panel for each workload."""

import math
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from benchmarks.backends import PRODUCTS
from benchmarks.results import Row

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_PALETTE = ["#D55E00", "#0072B2", "#56B4E9", "#777777", "#009E73", "#CC79A7", "#000000"]
_COLOURS = dict(zip(PRODUCTS, _PALETTE, strict=True))


def draw(rows: Sequence[Row], directory: Path) -> None:
    _plot(
        rows, "turn_disk_bytes", _megabytes, "disk while open, MB", directory / "disk.png", log=True
    )
    _plot(rows, "turn_seconds", _smooth_ms, "one turn, ms", directory / "latency.png", log=False)


def _megabytes(sizes: list[float]) -> list[float]:
    return [size / 1e6 for size in sizes]


def _smooth_ms(times: list[float]) -> list[float]:
    """A running median over a tenth of the run. Outliers are in the table's p99 columns."""
    reach = len(times) // 20
    return [
        1e3 * statistics.median(times[max(0, turn - reach) : turn + reach + 1])
        for turn in range(len(times))
    ]


def _plot(
    rows: Sequence[Row],
    series: str,
    convert: Callable[[list[float]], list[float]],
    label: str,
    path: Path,
    *,
    log: bool,
) -> None:
    rows = [row for row in rows if series in row.medians]
    cases = list(dict.fromkeys(row.case for row in rows))
    if not cases:
        return
    across = min(3, len(cases))
    down = math.ceil(len(cases) / across)
    figure = Figure(figsize=(max(7, 3.8 * across), 2.9 * down + 0.8), layout="constrained")
    legend = {}
    for place, case in enumerate(cases, 1):
        axes = figure.add_subplot(down, across, place, title=case, xlabel="turns", ylabel=label)
        for row in (row for row in rows if row.case == case):
            values, ours = convert(row.medians[series]), row.backend == "edgeckpt"
            (legend[row.backend],) = axes.plot(
                range(1, len(values) + 1),
                values,
                color=_COLOURS[row.backend],
                linestyle="-" if row.durable else "--",
                linewidth=2.4 if ours else 1.3,
                zorder=3 if ours else 2,
            )
        if log:
            axes.set_yscale("log")
            low, high = axes.get_ylim()
            axes.yaxis.set_major_locator(LogLocator(subs=[1] if high > 200 * low else [1, 2, 5]))
            axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
            axes.yaxis.set_minor_formatter(NullFormatter())
        else:
            axes.set_ylim(bottom=0)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        legend.values(),
        legend,
        loc="outside lower center",
        ncols=len(legend),
        frameon=False,
        title="dashed: a power cut can lose a call that has returned",
    )
    figure.savefig(path, dpi=110)
