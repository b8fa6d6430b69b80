"""What the report notebook needs beyond a tape."""

import functools
import itertools

import numpy as np
import pandas as pd

from returnscan import discounted_return
from returnscan.trajectories.wording import spelled_for

__all__ = ["exact_ranks", "spelled_for"]


def exact_ranks(
    rewards: np.ndarray, ends: np.ndarray, starts: np.ndarray, lengths: np.ndarray, gamma: float
) -> pd.Series:
    """The ranks, by discounted rewards, of the episodes with these starts and lengths. It needs float64.

    Late rewards fall below a sum's last digit. Where two sums are too close to call, the rewards that both
    episodes begin with cancel exactly, and the returns from the first step where they differ decide.
    """
    sums = np.asarray(discounted_return(rewards, gamma=gamma, terminated=ends))
    noise = 1e-12 * np.asarray(discounted_return(np.abs(rewards), gamma=abs(gamma), terminated=ends))

    def lead(a: int, b: int, step: int) -> float:
        """By how much episode a is ahead of b from this step on, or 0 if rounding could explain it."""
        rows = [(starts[e] + step, sign) for e, sign in ((a, 1), (b, -1)) if step < lengths[e]]
        difference = sum(sign * sums[row] for row, sign in rows)
        return difference if abs(difference) > sum(noise[row] for row, _ in rows) else 0

    def compare(a: int, b: int) -> int:
        if (clear := lead(a, b, 0)) or gamma == 0:
            return int(np.sign(clear))
        both = np.zeros((2, max(lengths[a], lengths[b])))
        for row, e in zip(both, (a, b), strict=True):
            row[: lengths[e]] = rewards[starts[e] : starts[e] + lengths[e]]
        step = int((both[0] != both[1]).argmax())
        return int(np.sign(lead(a, b, step)) * np.sign(gamma) ** step)

    order = sorted(np.lexsort((lengths, sums[starts])), key=functools.cmp_to_key(compare))
    places = np.cumsum([0, *(compare(a, b) != 0 for a, b in itertools.pairwise(order))])
    return pd.Series(places, order).sort_index().rank()
