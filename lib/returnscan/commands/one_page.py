"""What `report` and `study` share: each runs one notebook on a reader's file, for one page."""

import re
import tempfile
from pathlib import Path
from typing import Any

from nbformat import NotebookNode

from returnscan.runner import execution
from returnscan.workbook.context import places


def check_output(output: Path, given: Path) -> None:
    """Refuse to write the page over the reader's file, or to anything but an HTML file."""
    if output.exists() and output.samefile(given):
        raise ValueError(f"{output} is the input; choose another --output")
    if output.suffix.lower() not in (".html", ".htm") or output.is_dir():
        raise ValueError(f"--output is {output}; it must name an .html file")


def as_plain_text(name: str) -> str:
    """A file's name, written so that a page reads none of it as Markdown, maths or HTML."""
    return re.sub(r"[\W_]", lambda match: f"&#{ord(match[0])};", name)


def executed(
    source: Path, values: dict[str, Any], record: places.Run
) -> tuple[NotebookNode, dict[Path, bytes]]:
    """The notebook after a run, and the files that it made. A failure is its reason, with no cell number."""
    with tempfile.TemporaryDirectory() as staging:
        try:
            notebook = execution.execute(source, values, record._replace(output=Path(staging)))
        except execution.NotebookError as error:
            raise ValueError(error.reason) from None
        made = (path for path in Path(staging).rglob("*") if path.is_file())
        return notebook, {path.relative_to(staging): path.read_bytes() for path in made}
