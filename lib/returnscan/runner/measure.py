"""Recording timings to keep: the grids, then the cells of other notebooks that are tagged `measures`."""

import contextlib
import math
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from returnscan.machine import device, subprocesses
from returnscan.runner import parameters
from returnscan.workbook import grid
from returnscan.workbook.context import places, provenance
from returnscan.workbook.timing import schedule, store, timing_file

GRID_NOTEBOOK = "04_measurement"


def measure(plan: dict[Path, dict[str, Any]], run: places.Run, platform: str, isa: str | None) -> Path:
    """Measure a plan's notebooks into this configuration's timing file, and say what did not fit."""
    options: dict[str, Any] = {"env": run.environment()}
    slug, code = subprocesses.call(_check, platform, isa, **options)
    path, began = run.timings / f"{slug}.json", datetime.now(UTC).isoformat()
    left_out, grids = [], []
    for source, values in sorted(plan.items(), key=lambda item: item[0].stem != GRID_NOTEBOOK):
        if source.stem == GRID_NOTEBOOK:
            repeats, seed = values["repeats"], values["seed"]
            grids = [grid.gae_plan(values["shapes"], repeats, seed)]
            grids += [grid.accumulated_plan(values["episodes"], values["max_lengths"], repeats, seed)]
            # Each cell is saved as it ends, so a forecast that proves wrong costs one cell, not the deadline.
            with contextlib.suppress(subprocess.TimeoutExpired):
                limit = None if run.deadline == math.inf else run.deadline - time.time()
                subprocesses.call(_record, platform, grids, timeout=limit, **options)
        elif (cells := cells_to_measure(source)) and not _execute(source, values, run, cells):
            left_out.append(f"{source.stem}: the tables that it had not finished")
    tables = [
        table
        for table in (timing_file.read(path)[1] if path.exists() else [])
        if code.items() <= table.code.items() and table.profile == run.profile
        if table.measured_at > began or not run.remeasures(table.name)
    ]
    latest = {table.name: table for table in sorted(tables, key=lambda table: table.used_at)}
    left_out += [line for table in latest.values() for line in table.omissions()]
    begun = [(table.name, table.settings) for table in tables]
    left_out += [
        f"{one.name}: every cell" for one in grids if (one.name, store.plain(one.settings)) not in begun
    ]
    if left_out:
        print("Left out, for want of time (--budget takes up from here):", *left_out, sep="\n  ")
    if not tables:
        raise ValueError("no cell fits the time allowed" if left_out else "these notebooks store no timings")
    return path


def cells_to_measure(source: Path) -> int:
    """How many of a notebook's cells must run: up to the last tagged `measures`, or all if it uses no tag."""
    tags = [own for _, own in parameters.cells(source)]
    if not any(own & {"measures", "folded"} for own in tags):
        return len(tags)
    return max((number for number, own in enumerate(tags, 1) if "measures" in own), default=0)


def _execute(source: Path, values: dict[str, Any], run: places.Run, cells: int) -> bool:
    """Whether the notebook reached its end before the deadline."""
    if run.deadline - time.time() < 10:  # a kernel could hardly start
        return False
    from returnscan.runner import execution  # the grids run where there is no Jupyter

    print(f"Measuring {source.stem}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as staging:
        try:
            notebook = execution.execute(source, values, run._replace(output=Path(staging)), cells)
        except execution.NotebookError:
            if time.time() < run.deadline:
                raise
            return False
    if reason := notebook.metadata.returnscan.skipped:
        print(f"{source.stem}: skipped: {reason}")
    return True


def _check(platform: str, isa: str | None) -> tuple[str, dict[str, str]]:
    device.choose(platform)
    if isa and device.configuration().isa != isa:
        raise ValueError(f"the kernel cannot run {isa} here; `returnscan info` lists what it can")
    return device.configuration().slug, provenance.shared()


def _record(platform: str, grids: list[schedule.Plan]) -> None:
    device.choose(platform)
    schedule.measure(*grids, timeout=places.current().timeout)
