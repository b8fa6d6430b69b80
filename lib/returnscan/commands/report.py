"""Write one HTML page about a trajectory file: its episodes, returns and advantages."""

import argparse
import tempfile
from pathlib import Path

from returnscan.commands import CELL_TIMEOUT
from returnscan.runner import execution, pages, parameters
from returnscan.trajectories.command import add_reader_arguments, reader_options
from returnscan.trajectories.returns import check_factors
from returnscan.workbook import places


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="PATH", help="the trajectory file")
    parser.add_argument("-o", "--output", type=Path, metavar="PAGE", help="default: build/reports/NAME.html")
    parser.add_argument("--gamma", type=float, help="the discount (default: the report notebook's)")
    parser.add_argument("--lam", type=float, help="GAE's lambda (default: the report notebook's)")
    add_reader_arguments(parser)


def run(args: argparse.Namespace) -> int:
    check_factors(args.gamma or 0, args.lam or 0)
    if not args.path.exists():
        raise ValueError(f"{args.path} does not exist")
    output = args.output or places.build() / "reports" / f"{args.path.resolve().name}.html"
    if output.exists() and output.samefile(args.path):
        raise ValueError(f"{output} is the input; choose another --output")
    if output.suffix.lower() not in (".html", ".htm") or output.is_dir():
        raise ValueError(f"--output is {output}; it must name an .html file")
    given = {"path": str(args.path), "gamma": args.gamma, "lam": args.lam, "options": reader_options(args)}
    overrides = {name: value for name, value in given.items() if value is not None}
    [(source, values)] = parameters.plan(parameters.notebooks(["15_report"]), "quick", overrides).items()
    with tempfile.TemporaryDirectory() as staging:
        try:
            record = places.current()._replace(output=Path(staging), timeout=CELL_TIMEOUT)
            notebook = execution.execute(source, values, record)
        except execution.NotebookError as error:
            raise ValueError(error.reason) from None
    # The page is for sharing, so it names the file but not the folders above it.
    notebook.cells = [c for c in notebook.cells if "injected-parameters" not in c.metadata.get("tags", [])]
    notebook.metadata["returnscan"]["parameters"]["path"] = args.path.resolve().name
    places.write_whole(output, pages.page(notebook))
    print(f"Wrote {output}")
    return 0
