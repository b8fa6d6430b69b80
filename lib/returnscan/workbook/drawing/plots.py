"""Log-log curves of timings, with their bands, ticks and legends."""

import math
import textwrap
from collections.abc import Iterable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib import ticker

from returnscan.workbook import paper
from returnscan.workbook.drawing.styles import style
from returnscan.workbook.timing.statistics import crossovers, spread


def mark(axis: Any, points: Iterable[tuple[float, float]]) -> None:
    """Ring crossovers."""
    for x, y in points:
        axis.plot(
            x, y, "o", ms=10 if paper.in_column() else 13, mfc="none", mec="black", mew=1, label="crossover"
        )


def panels(
    samples: pd.DataFrame, *, x: str, y: str, by: str, xlabel: str, ylabel: str, versus: str | None = None
) -> Any:
    """A log-log panel for each value of `by`: each method's median, in a band that is its `spread`.

    Rings mark where a method changes places with the method `versus`.
    """
    groups = samples.groupby(by, sort=False)
    width, tall, count = (paper.COLUMN, 1.7, 1) if paper.in_column() else (paper.PAGE, 2.4, 3)
    columns = min(len(groups), count, 2 if len(groups) == 4 else 3)
    rows = math.ceil(len(groups) / columns)
    size = (width, tall * rows + 0.8)
    figure, grid = plt.subplots(rows, columns, figsize=size, sharex=True, sharey=True, squeeze=False)
    for axis, (title, group) in zip(grid.flat, groups, strict=False):
        lines(axis, group, x=x, y=y, versus=versus)
        axis.set(xscale="log", yscale="log", xlabel="", ylabel="")
        letters = 38 if paper.in_column() else 76 // columns
        axis.set_title("\n".join(textwrap.fill(line, letters) for line in str(title).splitlines()))
        axis.xaxis.set_tick_params(labelbottom=True)
        plain_ticks(axis.xaxis, axis.yaxis)
    for axis in grid.flat[len(groups) :]:
        axis.remove()
    figure.supxlabel(xlabel, fontsize="medium")
    figure.supylabel(ylabel, fontsize="medium")
    legend(figure)
    return figure


def lines(axis: Any, samples: pd.DataFrame, *, x: str, y: str, versus: str | None = None) -> None:
    """What `panels` draws in one panel."""
    found = {method: own.set_index(x)[y] for method, own in samples.groupby("method", sort=False)}
    for method, line in found.items():
        look, median = style(method), line.groupby(level=0).median()
        low, high = np.transpose([*line.groupby(level=0).agg(spread)])
        edge = look["color"] if look["marker"] == "*" else "white"  # which would leave nothing of a star
        axis.plot(median, markeredgecolor=edge, markeredgewidth=0.75, **look)
        axis.fill_between(median.index, low, high, color=look["color"], alpha=0.2, lw=0)
        if versus in found and method != versus:
            mark(axis, crossovers(line, found[versus]))


def legend(figure: Any, columns: int = 7) -> None:
    """One legend above all panels, in as many of `columns` as fit."""
    handles: dict[str, Any] = {}
    for axis in figure.axes:
        handles |= {label: handle for handle, label in zip(*axis.get_legend_handles_labels(), strict=True)}
    for count in range(min(columns, len(handles)), 0, -1):
        drawn = figure.legend(handles.values(), handles, loc="outside upper center", ncols=count)
        if count == 1 or drawn.get_window_extent().width <= 0.96 * figure.bbox.width:
            return
        drawn.remove()


def plain_ticks(*axes: Any) -> None:
    """Label logarithmic axes 0.1, 1, 10, 1k, 1M; between the powers of ten too, where there are few."""
    for axis in axes:
        axis.set_major_locator(_Decades())
        axis.set_major_formatter(lambda value, _: count(value))
        axis.set_minor_formatter(ticker.NullFormatter())


class _Decades(ticker.LogLocator):
    def tick_values(self, vmin: float, vmax: float) -> Any:
        self.set_params(subs=(1, 2, 5) if vmax < 300 * vmin else (1,), numticks=12)
        return super().tick_values(vmin, vmax)


def count(value: float) -> str:
    """A number in few characters: 0.5, 20, 65k, 5M."""
    scale, suffix = next(((s, c) for s, c in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if value >= s), (1, ""))
    return f"{float(f'{value / scale:.2g}'):g}{suffix}"
