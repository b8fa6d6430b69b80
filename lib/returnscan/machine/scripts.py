"""Running a reader's own Python file."""

import contextlib
import importlib.util
import os
import sys
import traceback
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def run(path: Path) -> tuple[str, dict[str, Any]]:
    """Run the file at an absolute path as a module. Gives its source and the names that it defined."""
    module = types.ModuleType(f"script_{path.stem}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # for the modules that lie beside it
    with blame(path, "running it"):
        source = importlib.util.decode_source(path.read_bytes())
        exec(compile(source, str(path), "exec"), vars(module))
    return source, vars(module)


@contextlib.contextmanager
def blame(path: Path, what: str) -> Iterator[None]:
    """Turn whatever the reader's code raises into one line, with the last line of theirs that ran."""
    try:
        yield
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        message = " ".join(
            str(error).replace(f"{path.parent}{os.sep}", "").split("\nThe error occurred")[0].split()
        )
        where = path.name + (f", line {lines[-1]}" if lines else "")
        raise ValueError(f"{where}: {what} raised {type(error).__name__}: {message[:350]}") from error
