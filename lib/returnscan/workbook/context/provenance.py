"""What code is running: versions and a commit for people, and digests that decide what may be reused."""

import hashlib
import itertools
import json
import os
import re
import site
import sys
import sysconfig
import time
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

from returnscan.backend import cpu, cuda
from returnscan.machine.installation import PACKAGE
from returnscan.workbook.context import places, shell

_BEGAN, _REQUESTS = time.time(), itertools.count()


def digest(value: Any) -> str:
    """A short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()[:16]


def of_files(paths: Iterable[Path]) -> str:
    """A digest of the names and contents of those paths that are files."""
    return digest(sorted((p.name, hashlib.sha256(p.read_bytes()).hexdigest()) for p in paths if p.is_file()))


# Taken on import, since it is to describe the code that is loaded, whatever happens to the files later.
LIBRARY = of_files([*PACKAGE.rglob("*.py"), cpu.path(), cuda.path()])


def shared() -> dict[str, str]:
    """Digests of the library, and of its environment: packages, the variables of JAX and XLA, and data/."""
    # setuptools adds a folder of its own copies to the path, in the processes that happen to import it.
    installed = metadata.distributions(path=[folder for folder in sys.path if not folder.endswith("_vendor")])
    packages = sorted({package.read_text("RECORD") or str(package.version) for package in installed})
    flags = {name: value for name, value in os.environ.items() if name.startswith(("JAX_", "XLA_"))}
    data = places.current().home / "data"
    files = [p for p in data.rglob("*") if p.relative_to(data).parts[0] not in ("profiles", "timings")]
    return {"library": LIBRARY, "environment": digest([sys.version, packages, flags, of_files(files)])}


def own_files() -> list[str]:
    """The reader's own code: modules that no package installed, and scripts that a cell names to `%run`."""
    modules = {getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())}
    words = {word for cell in shell.cells() for word in re.findall(r"[\w./-]+", cell)}
    scripts = {word if word.endswith((".py", ".ipy")) else f"{word}.py" for word in words}
    installed = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"), PACKAGE)
    apart = tuple(f"{folder}{os.sep}" for folder in installed)
    files = {os.path.abspath(file) for file in modules | scripts if file and os.path.isfile(file)}
    return sorted(file for file in files if not file.startswith(apart))


def of_own_files() -> str:
    """A digest of `own_files`. One saved since this process began may not be what it runs, so differs."""
    return digest([(of_files([Path(file)]), os.path.getmtime(file) > _BEGAN) for file in own_files()])


def caller() -> str | None:
    """A digest of the cells run so far, and of how many tables they have asked for.

    None where nothing may be reused: in a live kernel, whose state is more than its cells, or a script.
    """
    if shell.is_headless() or places.under_runner():
        return digest([shell.cells() or sys.orig_argv[1:], next(_REQUESTS)])
    return None
