"""A race on each cell of a grid: in what order, within what time, and saved after each cell."""

import math
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import pandas as pd

from returnscan.workbook.context import places, shell
from returnscan.workbook.timing import contention, device_time, harness, store
from returnscan.workbook.timing.harness import Race

Cell = dict[str, Any]


class Plan(NamedTuple):
    """A table to measure: the arguments of `benchmark`."""

    name: str
    race: Callable[..., Race | Mapping[str, Any]]
    cells: Sequence[Cell]
    repeats: int
    settings: dict[str, Any]
    is_profiled: bool = False  # On an accelerator, it also gets the column `device_seconds`.
    patience: float = (
        math.inf
    )  # A cell gets extra samples for at most this long, even if the profile has more.


def benchmark(
    name: str,
    race: Callable[..., Race | Mapping[str, Any]],
    cells: Sequence[Cell] = ({},),
    /,
    repeats: int = 5,
    **settings: Any,
) -> pd.DataFrame:
    """Check, time and store `race(**cell)` for each cell, as the table `name`; it is reused as by `stored`.

    A cell is a dict of numbers and text, such as `{"steps": 1000}`. `race` gives a `Race`, or just a dict of
    zero-argument callables that must agree with the first. The table has a row for each sample, at least
    `repeats` of each contender: the cell's columns, `method`, `repeat`, `seconds` and `first_call_seconds`.
    """
    return measure(Plan(name, race, cells, repeats, settings | {"cells": cells, "repeats": repeats}))[0]


def measure(*plans: Plan, timeout: float = math.inf, profiles: bool = True) -> list[pd.DataFrame]:
    """Each plan's table, completed as far as the run's deadline and `timeout` seconds for a cell allow.

    The profiler runs only after every timing has been saved. Without `profiles` it is left to `profile`.
    """
    run, tables = places.current(), [_TableInProgress(plan) for plan in plans]
    turns = [
        (rank, filling, cell)
        for filling in tables
        for rank, cell in enumerate(_coarse_to_fine(filling.cells))
    ]
    turns.sort(key=lambda turn: (bool(turn[1].samples(turn[2])), turn[0]))
    for _ in range(2):  # A second pass spends the remaining time on contenders that the first left out.
        queue = [(filling, cell) for _, filling, cell in turns if filling.lacks(cell) != []]
        for done, (filling, cell) in enumerate(queue):
            if (left := run.deadline - time.time()) > 0:
                share = min(left / (len(queue) - done), timeout / 4)
                filling.fill(cell, left=min(left, timeout), share=share)
    for filling in tables if profiles else ():
        filling.add_device_times()
    return [store.hand_out(filling.table, reused=filling.reused) for filling in tables]


def profile(*plans: Plan) -> None:
    """Add `device_seconds` to the tables that another process has just measured from the same plans."""
    for filling in [_TableInProgress(plan) for plan in plans]:
        filling.add_device_times()


def _coarse_to_fine(cells: list[Cell]) -> list[Cell]:
    """The smallest, the middle and the largest, and then the middles of the gaps between those taken."""
    ordered = sorted(cells, key=lambda cell: max(_sizes(cell).values(), default=0))
    chosen, step = [0], len(ordered) - 1.0
    while step >= 0.5:
        step /= 2
        chosen += [round(k * step) for k in range(1, round((len(ordered) - 1) / step) + 1)]
    return [ordered[place] for place in dict.fromkeys(chosen)]


def _sizes(cell: Cell) -> dict[str, float]:
    return {name: value for name, value in cell.items() if isinstance(value, int | float) and value > 0}


class _TableInProgress:
    """A table while it is filled in."""

    def __init__(self, plan: Plan) -> None:
        if not callable(plan.race):
            raise TypeError(f"the race for {plan.name!r} must be a function that gives the contenders")
        cells = store.plain(plan.cells)
        flat = (isinstance(cell, dict) and all(map(pd.api.types.is_scalar, cell.values())) for cell in cells)
        if not cells or not all(flat):
            raise ValueError(f"cells is {cells}; it must list dicts of numbers and text, like {{'T': 10}}")
        if any(cell.keys() != cells[0].keys() for cell in cells):
            raise ValueError(f"cells is {cells}; every cell needs the same keys")
        if taken := {"method", "repeat", "seconds", "first_call_seconds"} & cells[0].keys():
            raise ValueError(f"a cell may not hold {min(taken)!r}, which is a column of the samples")
        self.plan, self.cells = plan, [cell for i, cell in enumerate(cells) if cell not in cells[:i]]
        blank = store.blank(plan.name, plan.settings)
        found = store.reusable(blank)
        self.table = found or blank._replace(missing=[[cell, None] for cell in self.cells])
        self.reused = found is not None
        self.rows = self.table.frame().to_dict("records")

    def samples(self, cell: Cell) -> list[Cell]:
        return [row for row in self.rows if cell.items() <= row.items()]

    def lacks(self, cell: Cell) -> list[str] | None:
        """The contenders that were left out of a cell, or None if it has not been measured at all."""
        return next((names for where, names in self.table.missing if where == cell), [])

    def forecast(self, method: str, cell: Cell) -> tuple[float, float]:
        """Seconds to compile a contender and to run it, if its time grows no faster than the cell's sizes."""
        sizes, calls, compiles = _sizes(cell), [], []
        for row in (row for row in self.rows if row["method"] == method):
            calls.append(row["seconds"] * max([1, *(sizes[key] / _sizes(row).get(key, 1) for key in sizes)]))
            compiles.append(row["first_call_seconds"] - row["seconds"])
        return max(compiles, default=0), min(calls, default=0) * (self.plan.repeats + 2)

    def fill(self, cell: Cell, *, left: float, share: float) -> None:
        """Measure a cell if it fits the time `left`, leaving out contenders slower than `share`."""
        race = self.plan.race(**cell)
        race = race if isinstance(race, Race) else Race(race)
        contenders = harness.contenders(race)
        costs = {name: self.forecast(name, cell) for name in contenders}
        fitting = [name for name in contenders if costs[name][1] <= max(share, 1)]
        spare = left - sum(sum(costs[name]) for name in fitting)
        if spare <= 0 or {row["method"] for row in self.samples(cell)} >= set(fitting):
            return
        if not shell.is_headless():
            print(f"Measuring {self.plan.name} at {cell}", file=sys.stderr, flush=True)
        patience = min(harness.EFFORT[self.table.profile][1], self.plan.patience, share / 2, spare / 2)
        shares = dict(self.table.contention)
        with contention.watch(shares):
            race = race._replace(contenders={name: contenders[name] for name in fitting})
            new = harness.run(race, self.plan.repeats, patience, **cell).to_dict("records")
        self.rows = [row for one in self.cells for row in (new if one == cell else self.samples(one))]
        lacking = [name for name in contenders if name not in fitting]
        missing = [[one, lacking if one == cell else self.lacks(one)] for one in self.cells]
        table = self.table._replace(contention=shares, missing=[entry for entry in missing if entry[1] != []])
        self.table, self.reused = store.save(table, pd.DataFrame(self.rows)), False

    def add_device_times(self) -> None:
        """Profile each contender that has been timed, and save after each cell. A fault is only reported."""
        if not self.plan.is_profiled or not device_time.is_wanted(jax.default_backend()):
            return
        for cell in _coarse_to_fine(self.cells):
            lacking = [row for row in self.samples(cell) if pd.isna(row.get("device_seconds"))]
            seconds = {
                row["method"]: row["seconds"] for row in lacking if row["seconds"] < device_time.LONGEST
            }
            if not seconds or time.time() > places.current().deadline:
                continue
            try:
                race = self.plan.race(**cell)
                calls = harness.contenders(race if isinstance(race, Race) else Race(race))
                found = {name: device_time.measure(calls[name].call, wall) for name, wall in seconds.items()}
                fault = "" if any(found.values()) else "its trace holds no work on a device"
            except Exception as error:  # The profiler's errors share no base class.
                fault = f"it raised {type(error).__name__}: {error}"
            if fault:
                shell.remark(
                    f"The profiler gave no `device_seconds` for `{self.plan.name}`: {fault}. The timings "
                    "are saved."
                )
                return
            for row in lacking:
                row["device_seconds"] = found.get(row["method"]) or None
            self.table = store.save(self.table, pd.DataFrame(self.rows))
