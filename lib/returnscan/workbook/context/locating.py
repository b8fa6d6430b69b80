"""Finding a file that a reader names in a notebook."""

import os
from pathlib import Path

from returnscan.workbook.context import shell


def locate(path: str | os.PathLike[str]) -> Path:
    """A reader's file: from the working folder, or else from the nearest folder above it that has it.

    A kernel works in its notebook's folder, while JupyterLab's file browser shows paths from a folder above.
    The notebook becomes stale when the file changes.
    """
    given = Path(path).expanduser()
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (found := folder / given).exists():
            shell.report(sources=[str(found)])
            return found
    where = "" if given.is_absolute() else ", here or in a folder above"
    raise ValueError(f"{path} does not exist{where}")
