"""Write one HTML page that derives, proves, verifies and times the recurrence in a Python file.

The file is run as code. The exit status is 1 if the page finds a fault.
"""

import argparse
from pathlib import Path

from returnscan.commands import one_page, options
from returnscan.machine import files
from returnscan.runner import pages
from returnscan.workbook.context import places

_NOTEBOOK = "16_recurrence.ipynb"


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
    args.parameter = [*args.parameter, f"path={args.path.absolute()}"]
    # A copy of the workbook that is older than this command lacks the notebook.
    own = places.current().home / "notebooks" / _NOTEBOOK
    plan, record = options.plan_for(
        args, [own if own.exists() else places.shipped() / "notebooks" / _NOTEBOOK]
    )
    [(source, values)] = plan.items()
    notebook = one_page.executed(source, values, record)
    # The page is for sharing, so it names the file but not the folders above it.
    notebook.cells = [
        c for c in notebook.cells if not {"parameters", "injected-parameters"} & {*c.metadata.get("tags", [])}
    ]
    facts = notebook.metadata["returnscan"]
    facts["parameters"]["path"] = args.path.name
    files.write_whole(output, pages.page(notebook))
    print(f"{pages.finding(notebook)}\nWrote {output}")
    return 1 if facts["faults"] else 0
