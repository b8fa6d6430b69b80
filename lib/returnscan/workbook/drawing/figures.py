"""Displaying a figure, and writing its files."""

import base64
import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from returnscan.workbook import paper
from returnscan.workbook.context import places, shell
from returnscan.workbook.drawing.prose import listed
from returnscan.workbook.drawing.styles import PALETTE


class Notes(NamedTuple):
    """The small print under a figure."""

    lines: list[str]
    is_warning: bool


class _Run(NamedTuple):
    """A measurement that a figure draws. These are columns of `timings`, and attributes of a stored table."""

    provenance: Any
    disturbed: bool = False
    configuration: str = ""
    library_version: str = ""


def show(
    figure: Any,
    name: str,
    *,
    alt: str,
    caption: str = "",
    timings: Any = None,
    workload: str = "",
    slider: Mapping[str, Sequence[Any]] | None = None,
    data: pd.DataFrame | None = None,
) -> None:
    """Display and close a matplotlib figure or seaborn grid, with alt text and a Markdown caption.

    A headless run also writes it to build/figures/`name`.png, .svg and .pdf, so `name` must be unique in the
    workbook. A live kernel says how to get those files. `figure` may be a function that draws it. That is
    called again for the width of a column, into build/figures/column, and a phone is shown that version.

    `timings` is the table or tables of timings that are drawn, and `data` any other table. They are written
    to `name`.csv. One line under the picture names the hardware and the library's version, or, without
    `timings`, gives the `workload`. `name`.txt holds the caption, the workload and each run in full. A
    picture also warns of disturbed timings.

    `slider` gives one argument of the function and its values, as in `{"lam": [0, 0.5, 1]}`. A page lets the
    reader move through them, from the argument's default.
    """
    from IPython.display import display

    if not re.fullmatch(r"\w[\w-]*", name):
        raise ValueError(f"name is {name!r}; use letters, digits, '_' and '-'")
    if not alt.strip():
        raise ValueError("alt is empty; say what the figure shows")
    tables = [] if timings is None else timings if isinstance(timings, list) else [timings]
    runs = _runs(tables)
    notes = _notes(runs, workload)
    in_full = [workload, *(f"{run.provenance}." for run in runs)] if runs else [workload]
    is_written, facts = not shell.is_live(), _slider(figure, slider) | {"figure": name}
    folders = {paper.PAGE: "figures"}
    if callable(figure) and is_written:
        folders[paper.COLUMN] = "figures/column"

    pictures: dict[float, list[str]] = {}
    for width, folder in folders.items():
        files, facts["legend"] = render(figure, width, notes, paper.FORMATS if is_written else ["png"])
        if tables or data is not None:
            files["csv"] = pd.concat([*tables, data]).to_csv(index=False).encode()
        paragraphs = (" ".join(text.split()) for text in (caption or alt, *in_full) if text)
        files["txt"] = ("\n\n".join(paragraphs) + "\n").encode()
        for kind, content in files.items() if is_written else ():
            places.output(f"{folder}/{name}.{kind}").write_bytes(content)
        choices = (
            {facts["slider"]: value} for value in (slider or {}).get(facts["slider"], ()) if is_written
        )
        frames = [render(partial(figure, **choice), width, notes, ["png"])[0] for choice in choices]
        pictures[width] = [base64.b64encode(one["png"]).decode() for one in (files, *frames)]

    [picture, *facts["frames"]], facts["column"] = pictures[paper.PAGE], pictures.get(paper.COLUMN, [])
    pixels = int.from_bytes(base64.b64decode(picture[:32])[16:20], "big")
    about = {"image/png": {"alt": alt, "width": pixels * 100 // paper.DPI[paper.PAGE]}, "returnscan": facts}
    display({"image/png": picture, "text/plain": alt}, metadata=about, raw=True)
    if caption := " ".join(filter(None, [caption.strip(), workload if runs else ""])):
        shell.markdown(caption, "caption")
    if not is_written:
        shell.remark(
            "To get this figure's files, save the notebook and run `make figures` or `returnscan figures`. "
            f"That writes `build/figures/{name}.pdf`, and its other formats beside it."
        )


def _slider(draw: Any, slider: Mapping[str, Sequence[Any]] | None) -> dict[str, Any]:
    """The argument's name, the labels of its values, and which of them is its default."""
    if not slider:
        return {"slider": None}
    [(argument, values), *others] = slider.items()
    parameter = inspect.signature(draw).parameters.get(argument) if callable(draw) else None
    if others or parameter is None or parameter.default not in values:
        raise ValueError("slider must name one argument of the drawing function, and list its default")
    return {
        "slider": argument,
        "labels": list(map(str, values)),
        "start": list(values).index(parameter.default),
    }


def render(
    figure: Any, width: float, notes: Notes, formats: Iterable[str]
) -> tuple[dict[str, bytes], list[str]]:
    """The files of a figure, or of the one that a function draws, and the entries of its legends."""
    import matplotlib.pyplot as plt
    from matplotlib.legend import Legend

    with paper.drawn_for(width):
        figure = figure() if callable(figure) else figure
        if not hasattr(figure, "figure"):
            raise TypeError(
                f"show needs a figure, or a function that returns one, not {type(figure).__name__}"
            )
        figure = figure.figure
        if notes.lines:
            paper.add_notes(figure, notes.lines, PALETTE[3] if notes.is_warning else "#555555")
        files = paper.files(figure, formats, paper.DPI[width])
    plt.close(figure)
    return files, [text.get_text() for legend in figure.findobj(Legend) for text in legend.texts]


def _runs(tables: list[Any]) -> list[_Run]:
    """The runs that these tables hold."""
    runs: list[_Run] = []
    for table in tables:
        if "provenance" in getattr(table, "attrs", {}):  # A table from `benchmark` or `stored` is one run.
            facts = [table.attrs]
        elif "provenance" in getattr(table, "columns", ()):
            facts = table.drop_duplicates("provenance").to_dict("records")
        else:
            facts = [{"provenance": None}]
        runs += [_Run(**{key: one[key] for key in _Run._fields if key in one}) for one in facts]
    if not all(isinstance(run.provenance, str) for run in runs):
        raise ValueError("timings must be a table from `benchmark`, `stored` or `timings`, or a list of them")
    return list(dict.fromkeys(runs))


def _notes(runs: list[_Run], workload: str) -> Notes:
    """A figure of several machines names them in its panels or its legend, so the line leaves them out."""
    if not runs:
        return Notes([*filter(None, [workload]), *shell.disturbed.values()], is_warning=bool(shell.disturbed))
    # Without the word "kernel", the line fits under a figure that is one column wide.
    machines = {re.sub(r"(AVX\S+) kernel", r"\1", run.configuration) for run in runs if run.configuration}
    versions = sorted({run.library_version for run in runs if run.library_version})
    parts = [*machines] if len(machines) == 1 else []
    parts += [f"returnscan {listed(versions)}"] if versions else []
    warnings = [
        f"DISTURBED: other work slowed {run.configuration or 'a run'}" for run in runs if run.disturbed
    ]
    return Notes([*filter(None, ["; ".join(parts)]), *dict.fromkeys(warnings)], is_warning=bool(warnings))
