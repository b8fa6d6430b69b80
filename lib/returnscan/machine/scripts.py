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

_folders: list[Path] = []  # those that `run` has put on the path


def run(path: Path) -> tuple[str, dict[str, Any]]:
    """Run the file at an absolute path as a module. Gives its source and the names that it defined.

    The modules beside it are imported anew, since they may have been edited, or be another file's.
    """
    for folder in {*_folders, path.parent}:
        for name in _modules_in(folder):
            del sys.modules[name]
    sys.path[:] = [entry for entry in sys.path if Path(entry) not in _folders]
    if str(path.parent) not in sys.path:
        _folders[:] = [path.parent, *(folder for folder in _folders if folder != path.parent)]
    sys.path.extend(map(str, _folders))
    importlib.invalidate_caches()

    module = types.ModuleType(f"script_{path.stem}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    # Python takes stored bytecode as current if an edit in the same second has kept the file's length.
    wrote_none, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        with blame(path, "running it"):
            source = importlib.util.decode_source(path.read_bytes())
            exec(compile(source, str(path), "exec"), vars(module))
    finally:
        sys.dont_write_bytecode = wrote_none
    return source, vars(module)


def sources_beside(path: Path) -> dict[str, str]:
    """The source of each imported module that lies beside a file, under that module's path."""
    files = _modules_in(path.parent).values()
    return {str(file): importlib.util.decode_source(file.read_bytes()) for file in files if file.is_file()}


def _modules_in(folder: Path) -> dict[str, Path]:
    """The Python files that were imported from a folder. This package and the running program are not."""
    found = {}
    for name, module in list(sys.modules.items()):
        top, file = name.partition(".")[0], str(getattr(module, "__dict__", {}).get("__file__"))
        is_there = file == f"{folder / top}.py" or file.startswith(f"{folder / top}{os.sep}")
        if is_there and file.endswith(".py") and top not in ("returnscan", "__main__"):
            found[name] = Path(file)
    return found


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
