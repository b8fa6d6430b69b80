"""A table of speed targets. No notebook here shows it, but readers' copies of the one on peers do."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from returnscan.workbook.peers.jobs import ELEMENTWISE, OURS, RETURNS
from returnscan.workbook.peers.measure import mean, speedups

__all__ = ["mean", "speedups", "table"]

_Row = tuple[str, str, float, str, float]


def table(medians: pd.DataFrame, memory: pd.DataFrame) -> pd.DataFrame:
    """A row for each target that was measured."""
    rows = [
        (work, measure, f"{sign} {bound:g}", f"{value:.2f}", "yes" if _met(value, sign, bound) else "**no**")
        for work, measure, value, sign, bound in _rows(medians, memory)
        if np.isfinite(value)
    ]
    return pd.DataFrame(rows, columns=["work", "measure", "target", "measured", "met"]).set_index("work")


def _met(value: float, sign: str, bound: float) -> bool:
    return value >= bound if sign == "≥" else value <= bound


def _rows(medians: pd.DataFrame, memory: pd.DataFrame) -> Iterator[_Row]:
    def over(job: str, contender: str, column: str = "seconds") -> pd.Series:
        return speedups(medians, job, column).get(contender, pd.Series([np.nan]))

    for job in RETURNS:
        others = speedups(medians, job).drop(columns=[OURS, ELEMENTWISE, "rlax"], errors="ignore")
        yield job, "speed over rlax", mean(over(job, "rlax")), "≥", 6
        yield job, "speed over rlax, worst shape", over(job, "rlax").min(), "≥", 2.5
        yield job, "speed over the elementwise pass", mean(over(job, ELEMENTWISE)), "≥", 1
        yield job, "speed over the best other peer, worst shape", others.min().min(), "≥", 1
    yield "gae, value and gradient", "speed over rlax", mean(over("gae gradient", "rlax")), "≥", 3
    yield "vtrace", "speed over rlax", mean(over("vtrace", "rlax")), "≥", 3
    yield "n_step_return", "speed over rlax at n = 20", mean(over("n_step_return", "rlax")), "≥", 8
    long, short = (over("n_step_return", f"{OURS} n={n}") for n in (128, 8))
    yield "n_step_return", "time at n = 128 over n = 8", mean(long / short), "≤", 2
    masked = mean(over("masked gae", "lax.scan"))
    yield "masked gae, time last", "speed over a masked `lax.scan`", masked, "≥", 4
    yield "small gae", "speed over rlax", mean(over("small gae", "rlax")), "≥", 1
    eager = medians[(medians.job == "eager gae") & (medians.contender == OURS)]
    yield "small gae", "eager call, µs", 1e6 * eager.seconds.max(), "≤", 100
    first_call = mean(over("gae", "rlax", "first_call_seconds"))
    yield "gae", "speed of the first call over rlax's", first_call, "≥", 1

    tapes = medians[medians.job == "long gae"].pivot_table("seconds", "steps", "contender")
    if len(tapes) > 1:
        extra, steps = tapes.iloc[-1] - tapes.iloc[0], tapes.index
        work = f"gae, from {steps[0]:,} to {steps[-1]:,} steps"
        yield work, "extra time over the elementwise pass's", extra[OURS] / extra[ELEMENTWISE], "≤", 1
    for row in memory.itertuples():
        share = (row.peak_bytes - row.before_bytes) / row.array_bytes
        yield f"gae, {row.steps:,} steps", "rise in peak memory over inputs and output", share, "≤", 1.25
