"""What code is running: versions and a commit for people, and digests that decide what may be reused."""

import contextlib
import functools
import hashlib
import inspect
import json
import os
import platform
import site
import sys
import sysconfig
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

import returnscan
from returnscan.scan import native
from returnscan.workbook import places, process, shell

PACKAGE = Path(returnscan.__file__).resolve().parent


def versions() -> dict[str, str]:
    """The versions of Python and of the installed libraries that results depend on."""
    found = {"python": platform.python_version()}
    for name in ("returnscan", "jax", "jaxlib", "numpy", "pandas", "rlax", "torch", "torchrl", "numba"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


@functools.cache
def commit() -> str | None:
    """The library's commit, ending in "+" if lib/ has changed since; None if the install does not say."""
    root = PACKAGE.parents[1]
    if (root / ".git").exists() and (root / "lib" / "returnscan").is_dir():
        head = process.ask("git", "-C", str(root), "rev-parse", "--short=10", "HEAD")
        return head and head + "+" * bool(process.ask("git", "-C", str(root), "status", "--porcelain", "lib"))
    with contextlib.suppress(metadata.PackageNotFoundError, KeyError):
        origin = json.loads(metadata.distribution("returnscan").read_text("direct_url.json") or "{}")
        return origin["vcs_info"]["commit_id"][:10]
    return None


def digest(value: Any) -> str:
    """A short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()[:16]


def of_files(paths: Iterable[Path]) -> str:
    """A digest of the names and contents of those paths that are files."""
    return digest(sorted((p.name, hashlib.sha256(p.read_bytes()).hexdigest()) for p in paths if p.is_file()))


# Taken on import, since it is to describe the code that is loaded, whatever happens to the files later.
LIBRARY = of_files([*PACKAGE.rglob("*.py"), native.path()])


def environment() -> str:
    """A digest of the installed packages, the settings of JAX and XLA, and the workbook's data."""
    # setuptools adds a folder of its own copies to the path, in the processes that happen to import it.
    installed = metadata.distributions(path=[folder for folder in sys.path if not folder.endswith("_vendor")])
    packages = sorted({package.read_text("RECORD") or str(package.version) for package in installed})
    flags = {name: value for name, value in os.environ.items() if name.startswith(("JAX_", "XLA_"))}
    data = places.current().home / "data"
    files = [p for p in data.rglob("*") if p.relative_to(data).parts[0] not in ("profiles", "timings")]
    return digest([platform.python_version(), packages, flags, of_files(files)])


def own_files() -> list[str]:
    """The reader's own source files in use: what was imported or `%run`, and is no installed package's."""
    files = {getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())}
    for value in filter(callable, list(shell.current().user_ns.values()) if shell.current() else []):
        if inspect.isfunction(function := inspect.unwrap(value)):
            files.add(function.__code__.co_filename)
    installed = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"), PACKAGE)
    apart = tuple(f"{folder}{os.sep}" for folder in installed)
    return sorted(os.path.abspath(f) for f in files if f and not f.startswith(apart) and os.path.isfile(f))


def caller(in_library: bool) -> str | None:
    """A digest of the cells run so far and the reader's own files, unless all that is timed is `in_library`.

    None where it cannot be known: in a live kernel, whose state is more than its cells, or a plain program.
    """
    if in_library and (shell.is_headless() or places.under_runner()):
        return "none"
    if shell.is_headless():
        return digest([shell.current().history_manager.input_hist_raw, of_files(map(Path, own_files()))])
    return None
