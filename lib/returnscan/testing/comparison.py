"""Comparing results, with allowance for rounding and for whitening."""

import contextlib
import inspect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from returnscan import reference
from returnscan.testing import rollouts, switches
from returnscan.testing.rollouts import Plan, Rollout
from returnscan.testing.subject import EPSILON, NoResult, Subject
from returnscan.testing.switches import Switch

# The reference's loops are too slow for a larger rollout. The tests hold the NumPy version equal to them.
_MOST_FOR_REFERENCE = 5000


class Trial(NamedTuple):
    plan: Plan
    rollout: Rollout
    results: np.ndarray


class Whitening(NamedTuple):
    each_column: bool
    scaled: bool  # if not, only the mean is taken off


class Judge:
    """Says which of a subject's results are wrong. The trials show it how the subject rounds and whitens."""

    def __init__(self, subject: Subject, trials: Sequence[Trial]) -> None:
        self.subject = subject
        self.type = max(sorted(subject.types), key=lambda name: EPSILON.get(name, 0))
        self.whitening = [self._whitening(trials, output) for output in range(subject.outputs)]
        self._decays: dict[tuple[float, ...], float] = {}

    def wrong_trials(self, trials: Sequence[Trial], on: Sequence[Switch] = ()) -> list[Trial]:
        return [trial for trial in trials if self.in_tolerances(trial, on).max() > 1]

    def in_tolerances(self, trial: Trial, on: Sequence[Switch]) -> np.ndarray:
        """A trial's differences from what the switches give, as multiples of the tolerance."""
        errors = self.errors(trial.rollout, trial.results, self.expected(trial.rollout, on))
        return errors / self.tolerance(trial.rollout)

    def expected(self, rollout: Rollout, on: Sequence[Switch] = ()) -> np.ndarray:
        """What the definition gives, or what it gives with some switches on."""
        estimator = self.subject.estimator
        if on or rollout["rewards"].size > _MOST_FOR_REFERENCE:
            decay = self.decay(rollout) if Switch("wrong_decay") in on else None
            with np.errstate(all="ignore"):
                results = switches.estimate(estimator, self.subject.takes, rollout | {"decay": decay}, on)
            return results[: self.subject.outputs]
        loop = getattr(reference, estimator)
        names = inspect.signature(loop).parameters.keys() & (rollout.keys() - {"last_value"})
        results = loop(**{name: rollout[name] for name in names})
        return np.reshape(results, (-1, *rollout["rewards"].shape))[: self.subject.outputs]

    def decay(self, like: Rollout) -> float:
        """The weight that the function gives to the next row, measured with a single reward of 1."""
        subject, settings = self.subject, {name: like[name] for name in rollouts.SETTINGS}
        if (key := tuple(settings.values())) not in self._decays:
            self._decays[key] = switches.right_decay(subject.estimator, like)
            draft = rollouts.round_rollout([(rollouts.PLAIN,) * 3]) | settings
            draft |= {name: 0 * draft[name] for name in (*rollouts.NUMBERS, "last_value")}
            draft["rewards"][1] = 1
            if (subject.rows or 3) >= 3:
                with contextlib.suppress(NoResult), np.errstate(all="ignore"):
                    before, at, after = subject.results(subject.consistent(draft))[0, :, 0]
                    self._decays[key] = (before - after) / (at - after)  # Whitening does not change this.
        return self._decays[key]

    def tolerance(self, rollout: Rollout) -> float:
        """The error that rounding can cause, as a share of the largest number. It grows with the horizon."""
        decay = switches.right_decay(self.subject.estimator, rollout)
        horizon = 1 / max(1 - decay, 1 / len(rollout["rewards"]))
        # A float64 result may have passed through float32, as `gamma * (1 - done.float())` does in PyTorch.
        return max(EPSILON.get(self.type, 0), 4 * EPSILON["float32"]) * (4 + horizon)

    def errors(
        self, rollout: Rollout, got: np.ndarray, want: np.ndarray, unwhiten: bool = True
    ) -> np.ndarray:
        """Each result's error, as a share of the largest number: 0 on masked rows, and 1000 for a NaN."""
        mask = rollout["mask"]
        numbers = (want[:, mask], rollout["rewards"], rollout["values"], rollout["next_values"])
        largest = max(np.max(np.abs(x), where=np.isfinite(x), initial=1e-30) for x in numbers)
        with np.errstate(all="ignore"):
            errors = np.abs((self.unwhitened(rollout, got, want) if unwhiten else got) - want) / largest
        return np.where(mask, np.fmin(errors, 1000), 0)

    def wrong(self, rollout: Rollout, got: np.ndarray, want: np.ndarray, unwhiten: bool = True) -> np.ndarray:
        return self.errors(rollout, got, want, unwhiten) > self.tolerance(rollout)

    def unwhitened(self, rollout: Rollout, got: np.ndarray, want: np.ndarray) -> np.ndarray:
        """The results, with any whitened output moved to the mean and the spread that it should have."""
        got, mask = got.copy(), rollout["mask"]
        for output, whitening in enumerate(self.whitening):
            if whitening:
                groups = self._groups(rollout, whitening.each_column)
                mean, spread = _moments(got[output], mask, groups)
                right_mean, right_spread = _moments(want[output], mask, groups)
                with np.errstate(all="ignore"):
                    moved = (got[output] - mean) * (right_spread / spread if whitening.scaled else 1)
                # Whitening has no meaning for numbers that are all the same, such as a single one.
                got[output] = right_mean + np.where(right_spread > 1e-12, moved, 0)
        return got

    def _groups(self, rollout: Rollout, each_column: bool) -> np.ndarray:
        """For each column, the number of the group that it is whitened with."""
        width = 1 if each_column else self.subject.width or rollout["width"]
        return np.arange(rollout["rewards"].shape[1]) // width

    def _whitening(self, trials: Sequence[Trial], output: int) -> Whitening | None:
        """Whitening is recognised by the mean and spread of the results, whether these are right or not."""
        slack = max(0.02, 4 * EPSILON.get(self.type, 0))
        for each_column in True, False:
            centred, scaled = [], []
            for plan, rollout, results in trials:
                x, mask = results[output], rollout["mask"]
                groups = self._groups(rollout, each_column)
                count = len(x) * np.sum(groups == 0)
                if count > 2 and plan.scale >= 1 and not plan.zeros and mask.all() and np.isfinite(x).all():
                    mean, spread = _moments(x, mask, groups)
                    centred.append(np.all(np.abs(mean) < slack * spread))
                    # The variance may have been divided by the count, or by one less.
                    scaled.append(np.all((np.sqrt(1 - 1 / count) - slack < spread) & (spread < 1 + slack)))
            if len(centred) > 1 and (all(centred) or all(scaled)):
                return Whitening(each_column and self.subject.width != 1, all(scaled))
        return None


def _moments(x: np.ndarray, mask: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column, the mean and the standard deviation of its group's unmasked entries."""

    def mean_of(y: np.ndarray) -> np.ndarray:
        totals = np.bincount(groups, np.where(mask, y, 0).sum(axis=0))
        return (totals / np.maximum(np.bincount(groups, mask.sum(axis=0)), 1))[groups]

    with np.errstate(all="ignore"):
        mean = mean_of(x)
        return mean, np.sqrt(mean_of((x - mean) ** 2))
