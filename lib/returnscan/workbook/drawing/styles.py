"""The look of every figure, and the colour and marker of each method."""

import colorsys
from typing import Any

from returnscan.workbook import paper

# Okabe and Ito's blue, orange, green, vermilion, pink and sky blue; Paul Tol's wine, olive, indigo and teal.
PALETTE = ["#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9"]
PALETTE += ["#882255", "#999933", "#332288", "#44AA99"]
COLOURS = dict(zip(("serial", "associative", "chunked", "native", "rlax"), PALETTE[:5], strict=True))
COLOURS |= dict(zip(("numpy", "torchrl", "numba", "lax.scan", "torch"), PALETTE[5:], strict=True))
COLOURS |= {"auto": "#000000", "loop": "#888888", "reference": "#6b6b6b", "elementwise": "#aaaaaa"}
MATPLOTLIB_STYLE: dict[Any, Any] = {
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": "medium",
    "figure.constrained_layout.use": True,
    "figure.figsize": (paper.PAGE, 3.6),
    "font.size": 10,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "legend.fontsize": "small",
    "pdf.fonttype": 42,
    "svg.hashsalt": "returnscan",
}

MARKERS: dict[str, Any] = {
    "loop": "P",
    "serial": "o",
    "associative": "s",
    "chunked": "^",
    "native": "D",
    "rlax": "X",
}
MARKERS |= {"lax.scan": "v", "elementwise": "d", "auto": "*", "reference": "."}
MARKERS |= {"numpy": "8", "torchrl": (7, 1, 0), "numba": (4, 1, 0), "torch": (6, 1, 0)}
_SPARE_STYLES = [("#5E3C99", "<"), ("#CC6677", ">"), ("#8C510A", "p"), ("#117733", "h"), ("#AA4499", "H")]
_newcomers: dict[Any, int] = {}


def style(method: Any) -> dict[str, Any]:
    """The colour, marker and label of a method, the same in every figure.

    A name that is not in `COLOURS` gets a colour and a marker of its own, which it keeps in this process.
    """
    if method == "returnscan":  # among other libraries, this is the name of our default method
        return style("auto") | {"label": method}
    if method in COLOURS:
        return {"color": COLOURS[method], "marker": MARKERS.get(method, "*"), "label": method}
    number = _newcomers.setdefault(method, len(_newcomers))
    if number < len(_SPARE_STYLES):
        colour, marker = _SPARE_STYLES[number]
    else:  # Steps of the golden ratio never return to a hue.
        from matplotlib.colors import to_hex

        colour, marker = to_hex(colorsys.hsv_to_rgb(number * 0.618034 % 1, 0.8, 0.65)), f"${number + 1}$"
    return {"color": colour, "marker": MARKERS.get(method, marker), "label": method}
