"""Pictures of tapes and of a scan's rounds, and small tables."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.patches import Rectangle
from matplotlib.textpath import text_to_path
from numpy.typing import ArrayLike

from returnscan.workbook.drawing.prose import number as as_people_write
from returnscan.workbook.drawing.prose import say
from returnscan.workbook.drawing.styles import PALETTE
from returnscan.workbook.paper import in_column

__all__ = ["SCHEDULES", "ends", "rounds", "schedule", "table", "tape"]

Round = list[tuple[int, int]]

SCHEDULES = ("serial", "tree", "doubling", "chunked")
_TINTS = ("#dcebf5", "#fbeed0", "#d9f1ea")
_INK, _FAINT, _ALARM = "#222222", "#bbbbbb", PALETTE[3]
_GAP = 5  # points between the numbers of neighbouring steps


def schedule(name: str, length: int, block: int = 4) -> list[Round]:
    """A backward scan as rounds of pairs `(t, s)`: row t takes in what row s held before the round."""

    def pairs(start: int, stride: int, reach: int) -> Round:
        return [(t, t + reach) for t in range(start, length - reach, stride)]

    reaches = [2**k for k in range((length - 1).bit_length())]
    if name == "serial":
        plan = [[pair] for pair in reversed(pairs(0, 1, 1))]
    elif name == "tree":
        plan = [pairs(0, 2 * d, d) for d in reaches] + [pairs(d, 2 * d, d) for d in reversed(reaches)]
    elif name == "doubling":
        plan = [pairs(0, 1, d) for d in reaches]
    elif name == "chunked":
        plan = [pairs(k, block, 1) for k in reversed(range(block - 1))]
        plan += [[pair] for pair in reversed(pairs(0, block, block))]
        plan += [[pair for k in range(1, block) for pair in pairs(k, block, block - k)]]
    else:
        raise ValueError(f"name is {name!r}; it must be one of {', '.join(SCHEDULES)}")
    return [round_ for round_ in plan if round_]


def _tints(cuts: ArrayLike) -> list[str]:
    """One pale colour for each episode's rows."""
    flags = np.asarray(cuts) != 0
    return [_TINTS[episode % len(_TINTS)] for episode in np.cumsum(flags) - flags]


def _place(t: float, line: float, upright: bool) -> tuple[float, float]:
    """Steps run across a page. Their numbers would not fit across a column, so there they run down."""
    return (line, t) if upright else (t, line)


def _bare(axes: Any, length: int, labels: Sequence[str], upright: bool) -> None:
    """An axis of steps, one labelled line for each of `labels`, and no frame.

    The figure is widened until each step has room for the longest text.
    """
    steps, lines = (axes.yaxis, axes.xaxis) if upright else (axes.xaxis, axes.yaxis)
    steps.set(ticks=range(length), label_text="step $t$")
    lines.set_ticks(range(len(labels)), [x.replace(" ", "\n") for x in labels] if upright else labels)
    across, down = _place(length, len(labels), upright)
    axes.set(xlim=(-0.55, across - 0.45), ylim=(down - 0.45, -0.55))
    axes.tick_params(length=0, labeltop=upright, labelbottom=not upright)
    axes.grid(False)
    axes.spines[:].set_visible(False)
    sizes = (
        text_to_path.get_text_width_height_descent(x.get_text(), x.get_fontproperties(), False)
        for x in axes.texts
    )
    if points := max((width for width, _, _ in sizes), default=0):
        needed = across * (points + _GAP) / 72 / axes.get_position().width
        axes.figure.set_figwidth(max(axes.figure.get_figwidth(), needed))


def tape(axes: Any, rows: Mapping[str, Any], cuts: ArrayLike) -> None:
    """Write each series of numbers or words on a line of cells, tinted by episode. NaN stands out."""
    tints, upright = _tints(cuts), in_column()
    for line, series in enumerate(rows.values()):
        for t, (x, tint) in enumerate(zip(np.asarray(series).tolist(), tints, strict=True)):
            bad = not isinstance(x, str) and not np.isfinite(x)
            x0, y0 = _place(t, line, upright)
            axes.add_artist(Rectangle((x0 - 0.47, y0 - 0.44), 0.94, 0.88, fc=_ALARM if bad else tint))
            text = x if isinstance(x, str) else f"{x + 0:.4g}"
            axes.text(x0, y0, text, ha="center", va="center", color="white" if bad else _INK, size="small")
    _bare(axes, len(tints), list(rows), upright)


def rounds(
    axes: Any, plan: Sequence[Round], cuts: ArrayLike, numbers: Sequence[Sequence[float]] | None = None
) -> None:
    """Draw a schedule from the top down, with an arrow for each combination.

    An arrow into a row that is already cut is dashed: nothing passes. `numbers[k][t]`, if given, is what
    row t holds after k rounds; rounds beyond the last of `numbers` are left undrawn.
    """
    cut, tints = np.asarray(cuts) != 0, _tints(cuts)
    depth = len(plan) if numbers is None else len(numbers) - 1
    upright = in_column() and numbers is not None
    (axes.hlines if upright else axes.vlines)(range(len(cut)), 0, depth, color=_FAINT, lw=0.6, zorder=0)

    cut_after = [cut]
    for round_ in plan:
        cut_after.append(cut_after[-1].copy())
        for t, s in round_:
            cut_after[-1][t] |= cut_after[-2][s]

    @functools.cache
    def node(t: int, line: int) -> Any:
        if numbers is None:
            return axes.plot(t, line, "o", color=_INK, ms=2.5)
        box = {"boxstyle": "round,pad=0.3", "fc": tints[t], "ec": _INK if cut_after[line][t] else "none"}
        text = f"{numbers[line][t]:.4g}"
        return axes.text(*_place(t, line, upright), text, ha="center", va="center", size="small", bbox=box)

    for t in range(len(cut)):
        node(t, 0)
    for line, round_ in enumerate(plan[:depth]):
        for t, s in round_:
            _, target = node(s, line), node(t, line + 1)
            style = {"color": _FAINT, "ls": "--"} if cut_after[line][t] else {"color": PALETTE[0]}
            if numbers is None:
                axes.plot([s, t], [line, line + 1], lw=1, **style)
            else:
                style |= {"arrowstyle": "-|>", "patchB": target.get_bbox_patch()}
                head, tail = _place(t, line + 1, upright), _place(s, line, upright)
                axes.annotate("", head, tail, arrowprops=style, zorder=1)
    for t in range(len(cut)) if numbers is not None else ():  # also those rows that sat out the last round
        node(t, depth)
    _bare(axes, len(cut), ["start", *(f"round {k + 1}" for k in range(len(plan)))], upright)


def ends(axes: Any, terminated: ArrayLike, truncated: ArrayLike, label: bool = True) -> None:
    """Mark where episodes end on a plot against the step: solid if terminated, dashed if truncated."""
    final = np.asarray(terminated) != 0
    kinds = {"terminated": (final, "-"), "truncated": ((np.asarray(truncated) != 0) & ~final, "--")}
    for name, (flags, style) in kinds.items():
        for count, t in enumerate(np.flatnonzero(flags)):
            axes.axvline(t + 0.5, color=_INK, ls=style, lw=0.8, label=name if label and not count else None)


def table(frame: pd.DataFrame, number: str | None = None) -> None:
    """Display a frame and its index as a Markdown table, so that cells may hold maths.

    `number` is the format of its floats, which by default have two significant digits.
    """
    write = number.format if number else as_people_write

    def line(cells: Sequence[Any]) -> str:
        return "| " + " | ".join(write(x) if isinstance(x, float) else str(x) for x in cells) + " |"

    flat = frame.reset_index()
    say("\n".join(map(line, [list(flat), ["---"] * flat.shape[1], *flat.itertuples(index=False)])))
