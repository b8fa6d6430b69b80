"""Draws kernel.svg. Run it as `python docs/kernel.py`; the numbers shown come from the library's operator."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

import returnscan as rs
from returnscan import workbook as wb
from returnscan.scan.operator import IDENTITY, Affine, apply, compose

LANES, FACTOR, CUT_AT, CARRY = 8, 0.5, 6, 256.0
OPEN, CUT = wb.PALETTE[0], wb.PALETTE[3]
NONE = LANES  # the place of the identity
# For each round, the lane whose step each lane is composed with.
ROUNDS = {
    "add a times the lane 1 back": [NONE, 0, 1, 2, NONE, 4, 5, 6],
    "add a² times the lane 2 back": [NONE, NONE, 0, 1, NONE, NONE, 4, 5],
    "add a or a² times lane 3": [NONE, NONE, NONE, NONE, 3, 3, 3, 3],
}


def boxes(ax: Axes, level: int, label: str, numbers: np.ndarray, cut: np.ndarray) -> None:
    ax.text(-1.9, -level, label, ha="right", va="center")
    for lane, number in enumerate(numbers):
        colour = CUT if cut[lane] else OPEN
        style = {"edgecolor": colour, "facecolor": (colour, 0.15), "linewidth": 2.2 if cut[lane] else 1}
        ax.add_patch(plt.Rectangle((lane - 0.36, -level - 0.17), 0.72, 0.34, **style))
        ax.text(lane, -level, f"{number:g}", ha="center", va="center")


def arrow(ax: Axes, level: int, source: float, lane: int, colour: str) -> None:
    style = {"arrowstyle": "-|>", "color": colour, "shrinkA": 0, "shrinkB": 0}
    ax.annotate("", (lane, -level + 0.18), (source, -level + 0.82), arrowprops=style)


def draw(ax: Axes) -> None:
    given = steps = Affine(np.full(LANES, FACTOR), np.full(LANES, 64.0), np.arange(LANES) == CUT_AT)
    boxes(ax, 0, "each lane's own b", steps.b, steps.cut)
    for level, (label, partners) in enumerate(ROUNDS.items(), 1):
        for lane, partner in enumerate(partners):
            arrow(ax, level, lane, lane, "#bbbbbb")
            if partner != NONE and not steps.cut[lane]:
                arrow(ax, level, partner, lane, OPEN)
        earlier = (np.append(x, none)[partners] for x, none in zip(steps, IDENTITY, strict=True))
        steps = compose(Affine(*earlier), steps)
        boxes(ax, level, label, steps.b, steps.cut)

    y = apply(steps, CARRY)
    assert np.array_equal(y, rs.linear_scan(given.a, given.b, resets=given.cut, initial=CARRY))
    for lane in range(LANES):
        arrow(ax, 4, lane, lane, "#bbbbbb")
        if not steps.cut[lane]:
            ax.annotate(
                "", (lane - 0.2, -3.82), (lane - 0.2, -3.5), arrowprops={"arrowstyle": "-|>", "color": OPEN}
            )
            ax.text(lane - 0.24, -3.64, "a" + " ²³⁴⁵⁶⁷⁸"[lane].strip(), ha="right", va="center", color=OPEN)
    ax.plot([-0.8, CUT_AT - 1.2], [-3.5] * 2, color=OPEN, linewidth=1)
    ax.text(-0.85, -3.5, f"carry {CARRY:g}", ha="right", va="center", color=OPEN)
    boxes(ax, 4, "add the carry: y", y, steps.cut)
    ax.text(CUT_AT, 0.24, "a cut", ha="center", va="bottom", color=CUT)
    ax.set(xlim=(-4.9, LANES - 0.5), ylim=(-4.25, 0.45))
    ax.axis("off")


if __name__ == "__main__":
    wb.start("cpu")
    figure, axes = plt.subplots(figsize=(9, 3.9))
    draw(axes)
    figure.savefig(Path(__file__).with_suffix(".svg"), metadata={"Date": None, "Creator": None})
