"""Runs every notebook of the workbook in the working folder, on the tiny profile, as a live kernel would.

This takes less than half the time of `returnscan figures`: the slow imports are done once, and a live kernel
draws each figure in one format instead of six.
"""

import multiprocessing
import os
import sys
import time
from pathlib import Path
from typing import Any

import matplotlib.pyplot  # noqa: F401
import nbformat
import seaborn  # noqa: F401
import sympy  # noqa: F401
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

from returnscan.runner import parameters
from returnscan.workbook.context import places
from returnscan.workbook.startup import NotebookSkipped


def run(source: Path, values: dict[str, Any]) -> None:
    shell = InteractiveShell.instance()
    for cell in nbformat.read(source, as_version=4).cells:
        if cell.cell_type != "code":
            continue
        with capture_output():
            result = shell.run_cell(cell.source, store_history=True)
        if isinstance(result.error_in_exec, NotebookSkipped):
            print(f"{source.stem} is skipped: {result.error_in_exec}")
            return
        result.raise_error()
        if "parameters" in cell.metadata.get("tags", []):
            shell.user_ns.update(values)


if __name__ == "__main__":
    os.environ.update(places.current()._replace(profile="tiny").environment())
    failed = []
    for source, values in parameters.plan(parameters.notebooks(), "tiny", {"device": "cpu"}).items():
        began = time.monotonic()
        process = multiprocessing.get_context("fork").Process(target=run, args=(source, values))
        process.start()
        process.join()
        print(f"{source.stem}: status {process.exitcode} after {time.monotonic() - began:.0f} s", flush=True)
        if process.exitcode:
            failed.append(source.stem)
    sys.exit(f"These notebooks failed: {', '.join(failed)}" if failed else 0)
