"""Bringing build/ up to date: each stale notebook is run, and its results are moved in if it succeeds."""

import os
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import nbformat
import psutil
from nbformat import NotebookNode

from returnscan.machine import device, files, subprocesses
from returnscan.runner import execution, pages, parameters
from returnscan.workbook.context import places, provenance
from returnscan.workbook.timing import store


def figures(plan: dict[Path, dict[str, Any]], run: places.Run, *, force: bool = False) -> list[str]:
    """Run the stale notebooks of a plan and write the index and the book. Returns those that failed."""
    for wanted in {values.get("device", "cpu") for values in plan.values()} - {"cpu"}:
        subprocesses.call(device.choose, wanted)
    build, failed = run.output, []
    build.mkdir(parents=True, exist_ok=True)
    for folder in build.glob(".staging-*"):  # of runs that were killed outright
        if not ((owner := folder.name.split("-")[1]).isdigit() and psutil.pid_exists(int(owner))):
            shutil.rmtree(folder, ignore_errors=True)
    shared = [*provenance.shared().values(), provenance.of_files(pages.TEMPLATES.glob("*"))]
    shared += [str(device.host()), os.environ.get("RETURNSCAN_ISA", ""), run.profile, *_stems()]
    for source, values in plan.items():
        inputs, began = [shared, source.read_text(encoding="utf-8"), values], time.monotonic()
        notebook = _read(source.stem)
        if notebook and not force and _is_current(notebook, inputs, run):
            outcome = "up to date"
        else:
            try:
                notebook = _run(source, values, inputs, run)
            except ValueError as error:
                failed.append(source.stem)
                print(f"error: {error}{_keep_failure(source, error)}", file=sys.stderr)
                continue
            outcome = f"done in {time.monotonic() - began:.0f} s"
            if reused := notebook.metadata.returnscan.reused:
                outcome += f", reusing {', '.join(reused)}"
        facts = notebook.metadata.returnscan
        if facts.disturbed:
            outcome += "; its timings were disturbed"
        print(f"{source.stem}: {f'skipped: {facts.skipped}' if facts.skipped else outcome}", flush=True)
    if done := executed():
        files.write_whole(build / "html" / "index.html", pages.index(done))
        files.write_whole(build / "html" / "workbook.html", pages.book(done))
        files.write_whole(build / "html" / "present.css", pages.present(done))
        print(f"Open {os.path.relpath(build / 'html' / 'index.html')}")
    return failed


def executed() -> dict[str, NotebookNode]:
    """The workbook's notebooks that have been run, by name."""
    return {stem: notebook for stem in _stems() if (notebook := _read(stem))}


def _stems() -> list[str]:
    return [source.stem for source in parameters.notebooks()]


def _read(stem: str) -> NotebookNode | None:
    """An executed notebook, unless it is absent, damaged, or not as the runner wrote it."""
    try:
        notebook = nbformat.read(places.build() / "notebooks" / f"{stem}.ipynb", as_version=4)
        return notebook if notebook.metadata.pop("seal") == provenance.digest(notebook) else None
    except Exception:  # nbformat's errors share no base class
        return None


def _is_current(notebook: NotebookNode, inputs: list[Any], run: places.Run) -> bool:
    facts = notebook.metadata.returnscan
    return not any(map(run.remeasures, facts.stored)) and facts.digest == _digest(facts, inputs, run)


def _digest(facts: Any, inputs: list[Any], run: places.Run) -> str:
    """A digest of what a notebook was given, the timings and sources that it read, and the files it made."""
    timings: list[Any] = []
    for _, path, configuration, tables in store.everything(run, timings.append) if facts.tables else []:
        timings += [(path.name, configuration, table) for table in tables if table.name in facts.tables]
    files = provenance.of_files(run.output / name for name in [*facts.sources, *facts.files])
    return provenance.digest([inputs, timings, files])


def _run(source: Path, values: dict[str, Any], inputs: list[Any], run: places.Run) -> NotebookNode:
    build, stem, earlier, began = run.output, source.stem, executed(), time.time()
    with tempfile.TemporaryDirectory(prefix=f".staging-{os.getpid()}-", dir=build) as folder:
        staging = Path(folder)
        notebook = execution.execute(source, values, run._replace(output=staging))
        files.write_whole(staging / "html" / f"{stem}.html", pages.page(notebook, stem, _stems()))
        facts = notebook.metadata.returnscan
        made = (path.relative_to(staging).as_posix() for path in staging.rglob("*") if path.is_file())
        # An original sorts before its copies, and is the owner of a file that they list too.
        owners = {
            name: other for other in reversed(earlier) for name in earlier[other].metadata.returnscan.files
        }
        # A notebook that was edited after it ran may no longer make its files, so another may take them.
        edited_since = {other for other in earlier if _was_edited(other, earlier[other])}
        claims = {name: owner for name, owner in owners.items() if owner not in edited_since}
        targets = {
            name: _target(name, stem, claims.get(name, stem)) for name in made if not name.startswith(".")
        }
        facts.files = sorted(targets.values())
        for name in (name for name, owner in owners.items() if owner == stem):
            (build / name).unlink(missing_ok=True)
        for name, target in targets.items():
            (build / target).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).replace(build / target)
    edited = any(os.path.exists(path) and os.path.getmtime(path) > began for path in facts.sources)
    facts.sources = [_relative_to(build.resolve(), Path(path)) for path in facts.sources]
    facts.digest = None if edited else _digest(facts, inputs, run)
    notebook.metadata.seal = provenance.digest(nbformat.reads(nbformat.writes(notebook), as_version=4))
    files.write_whole(build / "notebooks" / source.name, nbformat.writes(notebook) + "\n")
    (build / "failed" / source.name).unlink(missing_ok=True)
    return notebook


def _was_edited(stem: str, executed_copy: NotebookNode) -> bool:
    cells = parameters.cells(places.current().home / "notebooks" / f"{stem}.ipynb")
    return not {source for source, _ in cells} <= {cell.source for cell in executed_copy.cells}


def _relative_to(folder: Path, path: Path) -> str:
    """A path from `folder`, unless it is on another drive, where Windows has no relative path to it."""
    return os.path.relpath(path, folder) if path.drive == folder.drive else str(path)


def _target(name: str, stem: str, owner: str) -> str:
    """Where a notebook's file goes under build/, given the notebook that has made one of that name, if any.

    A copy's name continues its original's, as in 02_operator-Copy1. It leaves the original's files alone.
    """
    if owner.startswith(stem):
        return name
    if any(stem.startswith(other) for other in _stems() if other != stem):
        return f"copies/{stem}/{name}"
    remedy = f"rename one of the two, or give a copy a name that continues its original's, like {owner}-mine"
    raise ValueError(f"{stem} and {owner} both make {name}; {remedy}")


def _keep_failure(source: Path, error: ValueError) -> str:
    if not isinstance(error, execution.NotebookError) or error.notebook is None:
        return ""
    path = places.build() / "failed" / source.name
    files.write_whole(path, nbformat.writes(error.notebook))
    return f" (traceback in {os.path.relpath(path)})"
