"""What timing samples show: their spread, who leads, by how much, and where that changes."""

import itertools
import math
from typing import Any

import numpy as np
import pandas as pd


def spread(samples: Any) -> tuple[float, float]:
    """The range of the middle 80% of the samples; up to ten samples, their whole range."""
    return np.quantile(samples, 0.1, method="lower"), np.quantile(samples, 0.9, method="higher")


def leader(samples: pd.DataFrame, by: str = "method") -> Any:
    """The contender whose spread of `seconds` lies wholly below every other's, or None if there is none."""
    groups = samples.groupby(by, observed=True)["seconds"]
    (_, slowest, name), *others = sorted((*spread(seconds), name) for name, seconds in groups)
    return name if groups.size().min() > 1 and all(slowest < low for low, _, _ in others) else None


def speedup(samples: pd.DataFrame, over: str, cell: list[str]) -> pd.DataFrame:
    """The samples with `speedup`: the median time of the method `over` in that cell, divided by theirs."""
    base = samples[samples["method"] == over].groupby(cell)["seconds"].median().rename("base")
    joined = samples.join(base, on=cell).dropna(subset="base")
    return joined.assign(speedup=joined["base"] / joined["seconds"]).drop(columns="base")


def standings(samples: pd.DataFrame, baselines: list[str], cell: str) -> pd.DataFrame:
    """The fastest of the `baselines` against the fastest other method, for each value of `cell` with both.

    The columns are the baseline's median `seconds`, its `rival`, the rival's `speedup`, and the `leader` of
    the two, which is "" unless their spreads separate.
    """
    rows = {}
    for value, group in samples.groupby(cell):
        medians = group.groupby("method")["seconds"].median()
        if 0 < (is_baseline := medians.index.isin(baselines)).sum() < len(medians):
            base, rival = medians[is_baseline].idxmin(), medians[~is_baseline].idxmin()
            ahead = leader(group[group["method"].isin([base, rival])]) or ""
            rows[value] = (medians[base], rival, medians[base] / medians[rival], ahead)
    return pd.DataFrame(rows.values(), pd.Index(rows, name=cell), ["seconds", "rival", "speedup", "leader"])


def crossovers(first: pd.Series, second: pd.Series, margin: float = 1.1) -> list[tuple[float, float]]:
    """The points (x, y) at which two positive curves, indexed by x, change places on log-log axes.

    They are compared where both were measured, interpolating if their grids differ. A curve may hold many
    samples at one x. A lead counts only where their spreads separate, and the medians differ by `margin`.
    """
    curves = [np.log(curve.dropna()).groupby(math.log) for curve in (first, second)]
    if not all(map(len, curves)):
        return []
    x = np.union1d(*(list(curve.groups) for curve in curves))
    summaries = [np.array([(at, own.median(), *spread(own)) for at, own in curve]).T for curve in curves]
    (median, low, high), (other, other_low, other_high) = (
        [np.interp(x, at, line, left=np.nan, right=np.nan) for line in lines] for at, *lines in summaries
    )
    gap = median - other
    clear = np.flatnonzero((np.abs(gap) > np.log(margin)) & ((high < other_low) | (other_high < low)))
    points = []
    for before, after in itertools.pairwise(clear):
        if gap[before] * gap[after] < 0:
            i = next(i for i in range(before, after) if gap[i] * gap[i + 1] <= 0)
            at = x[i] + (x[i + 1] - x[i]) * gap[i] / (gap[i] - gap[i + 1])
            points.append((float(np.exp(at)), float(np.exp(np.interp(at, x[i : i + 2], median[i : i + 2])))))
    return points
