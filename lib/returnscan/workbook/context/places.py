"""Where the workbook's files are, and the one record that the runner hands to a notebook."""

import contextlib
import json
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from returnscan.machine.installation import PACKAGE

PROFILES = ("tiny", "quick", "full")

_VARIABLE = "RETURNSCAN_RUN"


class Run(NamedTuple):
    """What the runner decides for a notebook."""

    home: Path  # holds notebooks/ and data/
    output: Path  # takes figures and other files
    timings: Path  # takes measurements
    profile: str = "quick"
    remeasure: tuple[str, ...] = ()  # tables that are not to be reused, or "all"
    deadline: float = math.inf  # as `time.time()` counts
    timeout: float = math.inf  # seconds for one cell

    def remeasures(self, table: str) -> bool:
        """Whether this table is to be measured again, whatever is stored."""
        return table in self.remeasure or "all" in self.remeasure

    def environment(self) -> dict[str, str]:
        """The environment of a process in which `current()` gives this record."""
        return os.environ | {_VARIABLE: json.dumps(self, default=str)}


_CHANGED_RUNS: list[Run] = []  # one for each `timings_in` block that is open


def under_runner() -> bool:
    """Whether this process was handed a record."""
    return _VARIABLE in os.environ


def current() -> Run:
    """The record that this process was handed, or else the one that suits its working folder."""
    if _CHANGED_RUNS:
        return _CHANGED_RUNS[-1]
    if not under_runner():
        return Run(enclosing() or shipped(), build(), build() / "timings")
    home, output, timings, *choices = json.loads(os.environ[_VARIABLE])
    return Run(Path(home), Path(output), Path(timings), *choices)


@contextlib.contextmanager
def timings_in(folder: str | os.PathLike[str], *, budget: float = math.inf) -> Iterator[None]:
    """Inside the block, store and read this machine's timings in `folder` instead of build/timings.

    After `budget` seconds a grid begins no new cell, and it leaves out contenders that would take too long.
    """
    if not budget > 0:
        raise ValueError(f"budget is {budget!r}; it must be a positive number of seconds")
    run = current()
    _CHANGED_RUNS.append(run._replace(timings=Path(folder), deadline=min(run.deadline, time.time() + budget)))
    try:
        yield
    finally:
        _CHANGED_RUNS.pop()


def _is_workbook(folder: Path) -> bool:
    return (folder / "notebooks").is_dir() and (folder / "data" / "profiles").is_dir()


def enclosing() -> Path | None:
    """The checkout or `returnscan init` copy that the working folder lies in, if any."""
    return next(filter(_is_workbook, (Path.cwd(), *Path.cwd().parents)), None)


def shipped() -> Path:
    """The notebooks and data that came with the package: inside a wheel, or beside lib/ in a checkout."""
    checkout = PACKAGE.parents[1]
    return checkout if _is_workbook(checkout) else PACKAGE / "workbook" / "bundle"


def build() -> Path:
    """The folder for everything generated."""
    return (enclosing() or Path.cwd()) / "build"


def data(name: str) -> Path:
    """A file or folder under the workbook's data/, from any working folder or install."""
    path = current().home / "data" / name
    if not path.exists():
        raise FileNotFoundError(f"the workbook has no data/{name} (looked in {current().home})")
    return path


def output(name: str) -> Path:
    """The path to write so that a file appears as build/`name`. Its folder exists."""
    path = current().output / name
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
