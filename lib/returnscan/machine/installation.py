"""Which packages are installed, and from which commit this one came."""

import contextlib
import functools
import json
import platform
from importlib import metadata
from pathlib import Path

from returnscan.machine import subprocesses

PACKAGE = Path(__file__).resolve().parents[1]
WHOLE, CORE = "returnscan", "returnscan-core"


def _installed(*names: str) -> dict[str, metadata.Distribution]:
    found = {}
    for name in names:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.distribution(name)
    return found


def versions() -> dict[str, str]:
    """The versions of Python and of the installed libraries that results depend on."""
    found = _installed(WHOLE, CORE, "jax", "jaxlib", "numpy", "pandas", "rlax", "torch", "torchrl", "numba")
    return {"python": platform.python_version()} | {name: one.version for name, one in found.items()}


def own_version() -> str:
    """The version of returnscan, with or without its workbook."""
    return next((one.version for one in _installed(WHOLE, CORE).values()), "(not installed)")


@functools.cache
def commit() -> str | None:
    """The library's commit, ending in "+" if lib/ has changed since; None if the install does not say."""
    root = PACKAGE.parents[1]
    if (root / ".git").exists() and (root / "lib" / "returnscan").is_dir():
        head = subprocesses.ask("git", "-C", str(root), "rev-parse", "--short=10", "HEAD")
        changes = subprocesses.ask("git", "-C", str(root), "status", "--porcelain", "lib")
        return f"{head}+" if head and changes else head
    for distribution in _installed(WHOLE, CORE).values():
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if "vcs_info" in origin:
            return origin["vcs_info"]["commit_id"][:10]
    return None


def conflict() -> str | None:
    """A warning if both kinds of install are present."""
    if len(_installed(WHOLE, CORE)) < 2:
        return None
    return (
        f"{WHOLE} and {CORE} are both installed. They share the library's files, so uninstalling either one "
        f"breaks the other. Run `pip uninstall {WHOLE} {CORE}`, and then install only one of them"
    )


def how_to_get_workbook(missing: ModuleNotFoundError) -> str:
    """Why a part of the workbook could not be imported, and what to do about it."""
    install = "`pip install .` in a clone, or give pip the git URL without `#subdirectory=lib`"
    if (missing.name or "").startswith("returnscan."):
        return f"only the library is installed. Run `pip uninstall {CORE}`, and then {install}"
    return f"the package `{missing.name}` is missing. To add all that the workbook needs, run {install}"
