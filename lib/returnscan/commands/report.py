"""Write one HTML page about a trajectory file: its episodes, returns and advantages."""

import argparse
import hashlib
import os
import sys
from pathlib import Path

from returnscan.commands import one_page
from returnscan.commands.options import CELL_TIMEOUT
from returnscan.machine.files import write_whole
from returnscan.runner import execution, pages, parameters
from returnscan.trajectories.command import add_reader_arguments, reader_options
from returnscan.trajectories.returns import check_factors
from returnscan.workbook.context import places


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="PATH", help="the trajectory file or folder")
    parser.add_argument("-o", "--output", type=Path, metavar="PAGE", help="default: build/reports/NAME.html")
    parser.add_argument("--gamma", type=float, help="the discount (default: the report notebook's)")
    parser.add_argument("--lam", type=float, help="GAE's lambda (default: the report notebook's)")
    add_reader_arguments(parser)


def _default_page(name: str, key: str) -> Path:
    """build/reports/NAME.html, unless that is about another log of the same name."""
    page = places.build() / "reports" / f"{name}.html"
    taken = page.exists() and f"<!-- log {key} -->".encode() not in page.read_bytes()
    return page.with_name(f"{name}.{key}.html") if taken else page


def run(args: argparse.Namespace) -> int:
    check_factors(args.gamma or 0, args.lam or 0)
    if not args.path.exists():
        raise ValueError(f"{args.path} does not exist")
    log = args.path.resolve()
    name, key = log.name, hashlib.sha256(os.fsencode(log)).hexdigest()[:8]
    output = args.output or _default_page(name, key)
    one_page.check_output(output, args.path)
    given = {"path": str(args.path), "gamma": args.gamma, "lam": args.lam, "options": reader_options(args)}
    overrides = {name: value for name, value in given.items() if value is not None}
    [(source, values)] = parameters.plan(parameters.notebooks(["15_report"]), "quick", overrides).items()
    values |= {"command_line": True} if "command_line" in values else {}  # An older copy lacks it.
    notebook, _ = one_page.executed(source, values, places.current()._replace(timeout=CELL_TIMEOUT))
    # The page is for sharing, so it names the file but not the folders above it.
    notebook.cells = [c for c in notebook.cells if "injected-parameters" not in c.metadata.get("tags", [])]
    footer = notebook.metadata["returnscan"]["parameters"]
    footer["path"] = name
    footer.pop("command_line", None)
    notebook.cells[0].source = f"# Report on {one_page.as_plain_text(name)}"
    write_whole(output, f"{pages.page(notebook)}<!-- log {key} -->\n")
    for shown in execution.outputs(notebook):
        for doubt in shown.get("metadata", {}).get("doubts", ()):
            print(f"warning: {doubt}", file=sys.stderr)
    print(f"Wrote {output}")
    return 0
