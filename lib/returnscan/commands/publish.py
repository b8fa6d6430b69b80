"""Copy executed notebooks, and the figures that the README and the docs show, from build/ to docs/."""

import argparse
import re
import shutil
from pathlib import Path

import nbformat

from returnscan.machine import files
from returnscan.runner import execution, figures, pages, parameters
from returnscan.workbook.context import places

MAIN = ("01", "02", "03", "04", "05", "06", "09", "10", "12", "16", "18")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("notebooks", nargs="*", metavar="NOTEBOOK", help=f"default: {' '.join(MAIN)}")


def run(args: argparse.Namespace) -> int:
    if (root := places.enclosing()) is None:
        raise ValueError("publish works inside a checkout or a folder made by `returnscan init`")
    docs, executed = root / "docs", figures.executed()
    stems = [source.stem for source in parameters.notebooks(args.notebooks or MAIN)]
    if missing := [
        stem for stem in stems if stem not in executed or executed[stem].metadata.returnscan.skipped
    ]:
        raise ValueError(f"{', '.join(missing)} must be run first: make figures")
    if tiny := [stem for stem, done in executed.items() if done.metadata.returnscan.profile == "tiny"]:
        raise ValueError(f"{', '.join(tiny)} last ran on the tiny profile; run make figures first")

    prose = "".join(path.read_text(encoding="utf-8") for path in [*root.glob("*.md"), *docs.glob("*.md")])
    shown = [places.build() / "figures" / name for name in sorted(set(_FIGURE.findall(prose)))]
    if absent := [path.name for path in shown if not path.exists()]:
        raise ValueError(f"the docs show {', '.join(absent)}, which no notebook has made in build/figures")

    copies = {docs / "notebooks" / f"{stem}.ipynb": _copy(executed[stem], stems) for stem in stems}
    for path, text in copies.items():
        if local := next((str(p) for p in (root, Path.home()) if f"{p}/" in text), None):
            raise ValueError(f"{path.stem} shows the local path {local}; print a file's name instead")
    stems = pages.in_reading_order(stems)
    rows = [
        f"| {pages.place(s)}: [{pages.title(executed[s])}]({s}.ipynb) | {pages.finding(executed[s])} |\n"
        for s in stems
    ]
    copies[docs / "notebooks" / "README.md"] = _CONTENTS + "".join(rows)

    for path, text in copies.items():
        files.write_whole(path, text)
    (docs / "figures").mkdir(exist_ok=True)
    paths = [*copies, *(Path(shutil.copy(path, docs / "figures")) for path in shown)]
    print(f"Wrote {len(paths)} files, {sum(path.stat().st_size for path in paths) / 1e6:.1f} MB, under docs/")
    return 0


_FIGURE = re.compile(r"""[("](?:docs/)?figures/([\w-]+\.(?:png|svg|pdf))""")
_CONTENTS = """# Executed notebooks

These copies hold the results of a run, so you can read them without running anything. `make publish` writes
them from the originals in [notebooks/](../../notebooks).

| notebook | finding |
| --- | --- |
"""


def _copy(notebook: nbformat.NotebookNode, published: list[str]) -> str:
    """The notebook with its links led from docs/notebooks, and nothing that only a kernel or a page shows."""

    def relink(match: re.Match[str]) -> str:
        return match[0] if Path(match[1]).stem in published else f"](../../notebooks/{match[1]}"

    link = re.compile(r"\]\((?!#|\w+:)([^)#\s]+)")
    notebook.metadata.pop("widgets", None)
    del notebook.metadata.returnscan["sources"]
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = link.sub(relink, cell.source)
    for output in execution.outputs(notebook):
        if "text/markdown" in (data := output.get("data", {})):
            data["text/markdown"] = link.sub(relink, data["text/markdown"])
        if "figure" in (facts := output.get("metadata", {}).get("returnscan", {})):
            output.metadata.returnscan = {"figure": facts["figure"]}
    return nbformat.writes(notebook) + "\n"
