"""Finding the fewest switches that reproduce a function's results."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from returnscan.testing import rollouts, switches
from returnscan.testing.comparison import Judge, Trial
from returnscan.testing.switches import Switch

_TRIALS, _ROWS, _COLUMNS = 4, 32, 125  # the sample on which each set of switches is tried
_PATHS = 3  # the number of promising sets that are followed at once
_MOST_SWITCHES = 8
Distance = tuple[int, float]  # the number of wrong results, and then the size of their errors


def explanation(judge: Judge, trials: Sequence[Trial]) -> list[Switch]:
    """The switches that account for the function's results, or for as many of them as any set does."""
    # A result depends only on later rows, so the end of a long rollout can stand for the whole.
    trials = trials[:_TRIALS]
    ends = [
        Trial(plan, rollouts.part(rollout, slice(_COLUMNS), -_ROWS), results[:, -_ROWS:, :_COLUMNS])
        for plan, rollout, results in trials
    ]

    def errors(on: Sequence[Switch], sample: Sequence[Trial] = ends) -> np.ndarray:
        return np.concatenate([judge.in_tolerances(trial, on).ravel() for trial in sample])

    def distance(on: Sequence[Switch]) -> Distance:
        sizes = errors(on)
        return int(np.sum(sizes > 1)), float(sizes[sizes > 1].sum())

    candidates = switches.candidates(judge.subject.estimator, judge.subject.takes)
    # A shift can imitate other faults in part, so the first search does without. The switch that chooses
    # between `values` and `next_values` does nothing alone, so no step would lead to it.
    unshifted = [switch for switch in candidates if not switch.shift]
    has_choice = {"values", "next_values"} <= judge.subject.takes
    starts = [[], [Switch("next_value_from_values")]] if has_choice else [[]]
    # Under whitening, hardly any result is right until the last switch is found.
    patience = _MOST_SWITCHES if any(judge.whitening) else 2
    found: dict[Distance, list[Switch]] = {}
    for allowed, start in itertools.product((unshifted, candidates), starts):
        found = _descend(distance, allowed, start, patience) | found
        if (0, 0) in found:
            break

    # Coming closer is not enough to name a fault. A switch must account for results exactly, for far more of
    # them than it spoils, and for more than the few that could match by chance while many are still wrong.
    on = found[min(found)]
    for switch in on[::-1]:
        others = [other for other in on if other != switch]
        wrong, wrong_without = errors(on) > 1, errors(others) > 1
        mended, spoilt = np.sum(wrong_without & ~wrong), np.sum(wrong & ~wrong_without)
        if mended <= 4 * spoilt + 20 * wrong.mean():
            on = others

    # How a shift fills its missing flag shows only on whole rollouts.
    for place, switch in enumerate(on):
        if switch.shift:
            alike = (other for other in candidates if other._replace(edge=switch.edge) == switch)
            on[place] = min(
                alike, key=lambda other: np.sum(errors([*on[:place], other, *on[place + 1 :]], trials) > 1)
            )
    return sorted(on, key=candidates.index)


def _descend(
    distance: Callable[[Sequence[Switch]], Distance],
    candidates: Sequence[Switch],
    start: list[Switch],
    patience: int,
) -> dict[Distance, list[Switch]]:
    """Add switches one at a time, for as long as that brings their results closer to the function's.

    It gives up after `patience` steps that leave as many results wrong as before.
    """
    found, paths = {distance(start): start}, [start]
    for _ in range(_MOST_SWITCHES):
        best, new = min(found), []
        for on in ([*path, switch] for path in paths for switch in candidates if switch not in path):
            if (key := distance(on)) not in found:
                found[key] = on
                new.append(key)
            if key == (0, 0):
                return found
        if min(found)[0] == best[0]:
            patience -= 1
        if min(found) == best or not patience:
            break
        paths = [found[key] for key in sorted(new)[:_PATHS]]
    return found
