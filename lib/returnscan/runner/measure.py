"""Recording timings to keep: the grids, then the cells of other notebooks that are tagged `measures`."""

import contextlib
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from returnscan.machine import device, subprocesses
from returnscan.runner import parameters
from returnscan.workbook import grid, time_last
from returnscan.workbook.context import places, provenance
from returnscan.workbook.peers import jobs
from returnscan.workbook.timing import device_time, schedule, store, timing_file

GRID_NOTEBOOK = "04_measurement"


class _Stage(NamedTuple):
    """Work for a process of its own, so that a crash loses nothing else. `share` is of the time then left."""

    work: Callable[[str, list[schedule.Plan]], None]
    plans: list[schedule.Plan]
    share: float


def measure(
    plan: dict[Path, dict[str, Any]],
    run: places.Run,
    platform: str,
    isa: str | None,
    with_time_last: bool = False,
) -> Path:
    """Measure a plan's notebooks into this configuration's timing file, and say what did not fit."""
    slug, code = subprocesses.call(_check, platform, isa, env=run.environment())
    path, began = run.timings / f"{slug}.json", datetime.now(UTC).isoformat()
    left_out, grids, faults = [], [], []
    for source, values in sorted(plan.items(), key=lambda item: item[0].stem != GRID_NOTEBOOK):
        if source.stem == GRID_NOTEBOOK:
            stages = _stages(values, run.profile, platform, with_time_last)
            grids = [one for stage in stages if stage.work is _record for one in stage.plans]
            faults = [fault for stage in stages if (fault := _run(stage, run, platform))]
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
    if faults:
        kept = f". The other timings are in {os.path.relpath(path)}" if tables else ""
        raise ValueError("; ".join(faults) + kept)
    if not tables:
        raise ValueError("no cell fits the time allowed" if left_out else "these notebooks store no timings")
    return path


def _stages(values: dict[str, Any], profile: str, platform: str, with_time_last: bool) -> list[_Stage]:
    """The grids' work, with the most informative first. A profiler runs only on what has been saved."""
    repeats, seed, stages = values["repeats"], values["seed"], []

    def add(plans: list[schedule.Plan], share: float, share_to_profile: float) -> None:
        is_profiled = device_time.is_wanted(platform) and any(one.is_profiled for one in plans)
        stages.append(_Stage(_record, plans, min(share, 0.8) if is_profiled else share))
        if is_profiled:
            stages.append(_Stage(_profile, plans, share_to_profile))

    if with_time_last:
        add(time_last.plans(profile, repeats, seed), 0.45, 0.3)
        if jobs.installed("torch") and _tensors_run_on(platform):
            add(time_last.plans(profile, repeats, seed, on_tensors=platform), 0.3, 0)
    grids = [grid.gae_plan(values["shapes"], repeats, seed)]
    add([*grids, grid.accumulated_plan(values["episodes"], values["max_lengths"], repeats, seed)], 1, 1)
    return stages


def _tensors_run_on(platform: str) -> bool:
    with contextlib.suppress(ChildProcessError, ValueError):
        if platform == "cpu" or subprocesses.call(time_last.tensors_run_on, platform):
            return True
    print(f"Tensors are not timed, since this PyTorch cannot use the {platform.upper()}.", flush=True)
    return False


def _run(stage: _Stage, run: places.Run, platform: str) -> str:
    """Run a stage, and give what went wrong. A profiler's fault is only reported, since no timing is lost."""
    names, left = " and ".join(one.name for one in stage.plans), run.deadline - time.time()
    run = run._replace(deadline=time.time() + stage.share * left)
    if stage.work is _profile:  # It adds to the tables that have just been measured.
        run = run._replace(remeasure=())
    try:
        # Each cell is saved as it ends, so a forecast that proves wrong costs one cell, not the deadline.
        limit = None if left == math.inf else min(1.2 * stage.share, 1) * left
        subprocesses.call(stage.work, platform, stage.plans, timeout=limit, env=run.environment())
    except subprocess.TimeoutExpired:
        if stage.work is _profile:
            print(
                f"The profiler ran out of time, so some cells of {names} have no device_seconds.", flush=True
            )
    except (ChildProcessError, ValueError) as error:
        if stage.work is not _profile:
            return f"measuring {names} stopped: {error}"
        print(f"The profiler crashed on {names}: {error}. Only device_seconds is lost.", flush=True)
    return ""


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
    schedule.measure(*grids, timeout=places.current().timeout, profiles=False)


def _profile(platform: str, grids: list[schedule.Plan]) -> None:
    device.choose(platform)
    schedule.profile(*grids)
