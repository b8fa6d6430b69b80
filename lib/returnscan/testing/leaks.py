"""Whether results depend on numbers that they should not. A check changes them and calls again."""

import contextlib
from collections.abc import Callable

import numpy as np

from returnscan.testing import rollouts
from returnscan.testing.comparison import Judge
from returnscan.testing.rollouts import Rollout
from returnscan.testing.subject import NoResult, Subject

Check = Callable[[Judge, Rollout], np.ndarray]  # gives the results that changed, as [outputs, T, B]


def from_masked_rows(judge: Judge, rollout: Rollout) -> np.ndarray:
    subject = judge.subject
    other = subject.consistent(rollouts.altered(rollout, ~rollout["mask"]))
    return judge.wrong(rollout, subject.results(other), subject.results(rollout), unwhiten=False)


def from_other_columns(judge: Judge, rollout: Rollout) -> np.ndarray:
    """Only the first output counts, since returns that are built on whitened advantages are another fault."""
    subject = judge.subject
    results = subject.results(rollout)
    leaks, parity = np.zeros(results.shape, bool), np.arange(results.shape[2]) % 2
    for changed in (parity == 0, parity == 1) if len(parity) > 1 else ():
        other = rollouts.altered(rollout, changed) | {
            "last_value": rollout["last_value"] + changed,
            "terminated": rollout["terminated"] ^ changed,
            "truncated": rollout["truncated"] & ~changed,
        }
        kept = rollout | {"mask": rollout["mask"] & ~changed}
        leaks[0] |= judge.wrong(kept, subject.results(subject.consistent(other)), results)[0]
    return leaks


def nan_crosses_episodes(subject: Subject, rollout: Rollout) -> bool:
    last_row = np.zeros_like(rollout["mask"])
    last_row[-1] = True
    in_earlier_episode = np.logical_or.accumulate((rollout["done"] & ~last_row)[::-1])[::-1]
    return _nan_spreads(subject, rollout, last_row & rollout["mask"], in_earlier_episode & rollout["mask"])


def nan_leaves_masked_rows(subject: Subject, rollout: Rollout) -> bool:
    return _nan_spreads(subject, rollout, ~rollout["mask"], rollout["mask"])


def _nan_spreads(subject: Subject, rollout: Rollout, sources: np.ndarray, safe: np.ndarray) -> bool:
    with contextlib.suppress(NoResult):  # A function may refuse a NaN.
        spoilt = rollout | {"rewards": np.where(sources, np.nan, rollout["rewards"])}
        return bool(sources.any() and safe.any() and (np.isnan(subject.results(spoilt)) & safe).any())
    return False
