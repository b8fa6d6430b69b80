"""Write one HTML page that derives, proves, verifies and times the recurrence in a Python file.

The file is run as code. The exit status is 1 if the page finds a fault. If it finds none, the operator, its
derivation and its curves are written for a paper, to a folder beside the page.
"""

import argparse
import sys
import textwrap
from pathlib import Path

from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell

from returnscan.commands import one_page, options
from returnscan.machine import files
from returnscan.runner import pages
from returnscan.workbook.context import places
from returnscan.workbook.study import paper_folder

_NOTEBOOK = "16_recurrence.ipynb"
_OLD_COPY = (
    f"warning: this workbook's notebooks/{_NOTEBOOK} is from an earlier release. It checks one length only, "
    "so it can pass a wrong operator. Move it out of notebooks/, and the current one is used."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", type=Path, metavar="FILE", help="defines step(carry, row) and example(length)"
    )
    parser.add_argument("-o", "--output", type=Path, metavar="PAGE", help="default: build/studies/NAME.html")
    options.add_run_options(parser, "quick")


def run(args: argparse.Namespace) -> int:
    if not args.path.exists():
        raise ValueError(f"{args.path} does not exist")
    output = args.output or places.build() / "studies" / f"{args.path.stem}.html"
    one_page.check_output(output, args.path)
    folder = output.with_name(f"{output.stem}_paper")
    if folder.is_file() or args.path.resolve() in [(folder / name).resolve() for name in paper_folder.ALL]:
        replaced = args.path if folder.is_dir() else folder
        raise ValueError(f"the files for a paper would replace {replaced}; choose another --output")
    args.parameter = [*args.parameter, f"path={args.path.absolute()}"]
    # A copy of the workbook that is older than this command lacks the notebook.
    own = places.current().home / "notebooks" / _NOTEBOOK
    plan, record = options.plan_for(
        args, [own if own.exists() else places.shipped() / "notebooks" / _NOTEBOOK]
    )
    [(source, values)] = plan.items()
    notebook, made = one_page.executed(source, values, record)
    # The page is for sharing, so it names the file but not the folders above it.
    notebook.cells = [
        c for c in notebook.cells if not {"parameters", "injected-parameters"} & {*c.metadata.get("tags", [])}
    ]
    facts = notebook.metadata["returnscan"]
    facts["parameters"]["path"] = args.path.name
    _lead_with_answer(notebook, args.path.name)
    files.write_whole(output, pages.page(notebook))

    for paragraph in pages.answer(notebook).replace("**", "").split("\n\n"):
        print(textwrap.fill(paragraph, 100, break_on_hyphens=False, break_long_words=False), end="\n\n")
    if facts["disturbed"]:
        print("warning: other work on this machine disturbed the timings", file=sys.stderr)
    print(f"Wrote {output}")
    for_paper = {path.name: content for path, content in made.items() if path.parts[0] == paper_folder.FOLDER}
    paper_folder.replace_files(folder, for_paper)
    if for_paper:
        print(f"Wrote {', '.join(sorted(for_paper))} to {folder}")
    if not any("studies" in cell.source for cell in notebook.cells if cell.cell_type == "code"):
        print(_OLD_COPY, file=sys.stderr)
    return 1 if facts["faults"] else 0


def _lead_with_answer(notebook: NotebookNode, name: str) -> None:
    """Name the file in the title, and put the answer where the notebook has its introduction."""
    answers = [cell for cell in notebook.cells if any(map(pages.is_answer, cell.get("outputs", [])))]
    others = [cell for cell in notebook.cells if cell not in answers and cell.source != "## Answer"]
    if others and others[0].source.startswith("# "):
        del others[0]
    notebook.cells = [new_markdown_cell(f"# A study of {one_page.as_plain_text(name)}"), *answers, *others]
