"""The contenders of `jobs` and `layouts` as races for the harness, and the ratios of their times."""

import json
import math
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd

from returnscan.machine import subprocesses
from returnscan.workbook.peers import jobs, layouts, memory
from returnscan.workbook.peers.jobs import ELEMENTWISE, OURS, Entry
from returnscan.workbook.timing import harness

__all__ = ["against_peers", "cells", "contest", "general_paths", "mean", "medians", "peak_memory", "speedups"]

Work = dict[str, Sequence[Sequence[int]]]  # the shapes for each job


def cells(work: Work) -> list[dict[str, Any]]:
    """A cell for each job and shape, as `contest` takes them."""
    found = []
    for job, shapes in work.items():
        time_axis = -1 if job == "masked gae" else 0
        for shape in shapes:
            found.append(
                {"job": job, "shape": str(list(shape)), "T": shape[time_axis], "steps": math.prod(shape)}
            )
    return found


def contest(peers: Sequence[str], job: str, shape: str, **_: Any) -> harness.Race:
    """The race at one cell, among returnscan and those of `peers` that do its job."""
    if special := {"masked gae": jobs.masked_entries, "eager gae": jobs.eager_entries}.get(job):
        return as_race(special(json.loads(shape)))
    peers = {"small gae": [peer for peer in peers if peer == "rlax"], "long gae": []}.get(job, peers)
    return as_race(jobs.entries("gae" if job.endswith(" gae") else job, json.loads(shape), peers))


def as_race(entries: Sequence[Entry]) -> harness.Race:
    """The entries in each of their layouts. All that compute the job must agree with the first."""

    def answer(entry: Entry, result: Any) -> tuple[np.ndarray, ...]:
        return tuple(np.asarray(x).T if entry.time_last else np.asarray(x) for x in jax.tree.leaves(result))

    def facts(entry: Entry) -> dict[str, Any]:
        lower = getattr(entry.function, "lower", None)
        temporary = lower and lower(*entry.inputs).compile().memory_analysis().temp_size_in_bytes
        return {"contender": entry.contender, "time_last": entry.time_last, "temporary_bytes": temporary}

    contenders = {}
    for entry in entries:
        other_work = entry.contender == ELEMENTWISE or entry.contender.startswith(f"{OURS} ")
        check = None if other_work else partial(answer, entry)
        name = f"{entry.contender}, time last" if entry.time_last else entry.contender
        contenders[name] = harness.Contender(entry.call, check, partial(facts, entry))
    return harness.Race(contenders, tolerance=1e-4)


def race(entries: Sequence[Entry], repeats: int, **cell: Any) -> pd.DataFrame:
    """Samples of every entry, taken in turns, once each peer is seen to give returnscan's answer."""
    return harness.run(as_race(entries), repeats, **cell)


def against_peers(shapes: Work, peers: Sequence[str], repeats: int) -> pd.DataFrame:
    """Each job on its shapes, against those of `peers` that do it."""
    return pd.concat(harness.run(contest(peers, **cell), repeats, **cell) for cell in cells(shapes))


def general_paths(steps: int, repeats: int) -> pd.DataFrame:
    """GAE in each layout and with each option."""
    return pd.concat(race(entries, repeats, path=name) for name, entries in layouts.cases(steps))


def peak_memory(steps: int) -> pd.DataFrame:
    """One row from `memory.measure`. A TPU admits no second process, so there it has none."""
    if jax.default_backend() == "tpu":
        return pd.DataFrame(columns=["steps", "array_bytes", "before_bytes", "peak_bytes"])
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    return pd.DataFrame([subprocesses.call(memory.measure, jax.default_backend(), steps, env=environment)])


def medians(samples: pd.DataFrame) -> pd.DataFrame:
    """One row for each job, shape and contender: the median sample in the contender's faster layout."""
    keys = ["job", "shape", "steps", "contender"]
    numbers = ["seconds", "first_call_seconds", "temporary_bytes"]
    samples = samples.astype({"temporary_bytes": float})
    by_layout = samples.groupby([*keys, "time_last"], sort=False, as_index=False)[numbers].median()
    return by_layout.loc[by_layout.groupby(keys, sort=False).seconds.idxmin()].reset_index(drop=True)


def speedups(medians: pd.DataFrame, job: str, column: str = "seconds") -> pd.DataFrame:
    """Each contender's time over returnscan's, with a row for each shape."""
    table = medians[medians.job == job].pivot_table(column, "shape", "contender", sort=False)
    return table.div(table[OURS], axis=0) if OURS in table else table


def mean(ratios: pd.Series) -> float:
    """The geometric mean."""
    return float(np.exp(np.log(ratios).mean()))
