"""The two widths for which figures are drawn, a page's and a column's, and their files."""

import io
import textwrap
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

__all__ = ["COLUMN", "PAGE"]

PAGE, COLUMN = 6.75, 3.25  # inches
DPI = {PAGE: 150, COLUMN: 220}
# With no date or version in it, the same figure is the same file.
FORMATS: dict[str, dict[str, None]] = {
    "png": {"Software": None},
    "svg": {"Date": None, "Creator": None},
    "pdf": {"CreationDate": None, "Creator": None, "Producer": None},
}
_LETTERS_PER_INCH = 17  # at 7 points
_IN_A_COLUMN: dict[Any, Any] = {
    "figure.figsize": (COLUMN, 2.4),
    "font.size": 8.5,  # "small" is then just over 7 points
    "legend.columnspacing": 1.0,
    "legend.handlelength": 1.6,
    "legend.handletextpad": 0.5,
    "lines.linewidth": 1.2,
    "lines.markersize": 5,
    "xtick.labelsize": "small",
    "ytick.labelsize": "small",
}


def drawn_for(width: float) -> AbstractContextManager[Any]:
    """The style of a figure of that width."""
    import matplotlib

    return matplotlib.rc_context(_IN_A_COLUMN if width == COLUMN else {})


def in_column() -> bool:
    """Whether `show` is now having a figure drawn for a column, which is also what a phone gets."""
    import matplotlib

    return matplotlib.rcParams["figure.figsize"][0] == COLUMN


def subplots(rows: int = 1, columns: int = 1, *, height: float = 3.2, **options: Any) -> tuple[Any, Any]:
    """`plt.subplots` at the width being drawn for. In a column, one row of panels becomes a stack.

    `height` is the figure's in inches, and in such a stack each panel gets four fifths of it.
    """
    import matplotlib.pyplot as plt

    if in_column() and rows == 1 and columns > 1:
        rows, columns, height = columns, 1, 0.8 * height * columns
        options.pop("width_ratios", None)
    return plt.subplots(rows, columns, figsize=(COLUMN if in_column() else PAGE, height), **options)


def add_notes(figure: Any, notes: Sequence[str], colour: str) -> None:
    """Write lines of small print under a figure."""
    letters = int(_LETTERS_PER_INCH * figure.get_figwidth())
    text = "\n".join(textwrap.fill(note, letters) for note in notes)
    figure.text(0.01, -0.01, text, va="top", fontsize=7, color=colour, parse_math=False)


def files(figure: Any, formats: Iterable[str], dpi: int) -> dict[str, bytes]:
    """A figure in each of these formats."""
    found = {}
    for kind in formats:
        buffer = io.BytesIO()
        figure.savefig(
            buffer, format=kind, dpi=dpi, bbox_inches="tight", pad_inches=0.02, metadata=FORMATS[kind]
        )
        figure.set_layout_engine("none")  # the other formats keep the layout of the first
        found[kind] = buffer.getvalue()
    return found
