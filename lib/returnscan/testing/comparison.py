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
_MOST_FOR_REFERENCE = 2000


class Trial(NamedTuple):
    plan: Plan
    rollout: Rollout
    results: np.ndarray


class Whitening(NamedTuple):
    each_column: bool
    scaled: bool  # if not, only the mean is taken off
    counts_masked: bool  # whether masked rows count in the mean or the variance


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
                    ratio = (before - after) / (at - after)  # Whitening does not change this.
                    self._decays[key] = ratio if np.isfinite(ratio) else self._decays[key]
        return self._decays[key]

    def tolerance(self, rollout: Rollout) -> float:
        """The error that rounding can cause, as a share of the largest number. It grows with the horizon."""
        decay = switches.right_decay(self.subject.estimator, rollout)
        horizon = 1 / max(1 - decay, 1 / len(rollout["rewards"]))
        # A float64 result may have passed through float32, as `gamma * (1 - done.float())` does in PyTorch.
        return max(EPSILON.get(self.type, 0), 4 * EPSILON["float32"]) * (4 + horizon)

    @np.errstate(all="ignore")
    def errors(
        self, rollout: Rollout, got: np.ndarray, want: np.ndarray, unwhiten: bool = True
    ) -> np.ndarray:
        """Each result's error, as a share of the largest number: 0 on masked rows, and 1000 for a NaN."""
        mask = rollout["mask"]
        numbers = (want[:, mask], rollout["rewards"], rollout["values"], rollout["next_values"])
        largest = max(np.max(np.abs(x), where=np.isfinite(x), initial=1e-30) for x in numbers)
        same = (got == want) | (np.isnan(got) & np.isnan(want))
        if unwhiten and any(self.whitening):
            # Undoing a whitening stretches the results, and their rounding with them.
            stretched = np.abs(got * self._stretch(rollout, got, want))[:, mask]
            largest = np.max(stretched, where=stretched < 1000 * largest, initial=largest)
            got = self.unwhitened(rollout, got, want)
            same = np.isnan(got) & np.isnan(want)
        return np.where(mask & ~same, np.fmin(np.abs(got - want) / largest, 1000), 0)

    def wrong(self, rollout: Rollout, got: np.ndarray, want: np.ndarray, unwhiten: bool = True) -> np.ndarray:
        return self.errors(rollout, got, want, unwhiten) > self.tolerance(rollout)

    @np.errstate(all="ignore")
    def unwhitened(self, rollout: Rollout, got: np.ndarray, want: np.ndarray) -> np.ndarray:
        """The results, with any whitened output moved to the mean and the spread that it should have."""
        got, mask = got * self._stretch(rollout, got, want), rollout["mask"]
        for output, whitening in enumerate(self.whitening):
            if whitening:
                groups = self._groups(rollout, whitening.each_column)
                mean, _ = _moments(got[output], mask, groups)
                right_mean, right_spread = _moments(want[output], mask, groups)
                # Whitening has no meaning for numbers that are all the same, such as a single one.
                got[output] = right_mean + np.where(right_spread <= 1e-12, 0, got[output] - mean)
        return got

    def _stretch(self, rollout: Rollout, got: np.ndarray, want: np.ndarray) -> np.ndarray:
        """For each output and column, the factor that undoes a division by the standard deviation."""
        factors = np.ones_like(got[:, :1])
        for output, whitening in enumerate(self.whitening):
            if whitening and whitening.scaled:
                groups = self._groups(rollout, whitening.each_column)
                has, should = (_moments(x[output], rollout["mask"], groups)[1] for x in (got, want))
                factors[output] = should / has
        return factors

    def _groups(self, rollout: Rollout, each_column: bool) -> np.ndarray:
        """For each column, the number of the group that it is whitened with."""
        width = 1 if each_column else self.subject.width or rollout["width"]
        return np.arange(rollout["rewards"].shape[1]) // width

    def _whitening(self, trials: Sequence[Trial], output: int) -> Whitening | None:
        """Whitening is recognised by the mean and spread of the results, whether these are right or not."""
        slack = max(0.02, 4 * EPSILON.get(self.type, 0))
        for each_column in True, False:
            plain: list[tuple[np.bool_, np.bool_]] = []
            masked: list[tuple[np.bool_, np.bool_]] = []
            for plan, rollout, results in trials:
                x, mask = results[output], rollout["mask"]
                groups = self._groups(rollout, each_column)
                count = np.bincount(groups, mask.sum(axis=0)).min()
                if count > 2 and plan.scale >= 1 and not plan.zeros and np.isfinite(x[mask]).all():
                    mean, spread = _moments(x, mask, groups)
                    is_centred = np.all(np.abs(mean) < slack * spread)
                    # The variance may have been divided by the count, or by one less.
                    is_scaled = np.all((np.sqrt(1 - 1 / count) - slack < spread) & (spread < 1 + slack))
                    (plain if mask.all() else masked).append((is_centred, is_scaled))
            if len(plain) > 1 and (always := np.all(plain, axis=0)).any():
                counts_masked = not all(np.array(one)[always].all() for one in masked)
                return Whitening(each_column and self.subject.width != 1, bool(always[1]), counts_masked)
        return None


def _moments(x: np.ndarray, mask: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column, the mean and the standard deviation of its group's unmasked entries."""

    def mean_of(y: np.ndarray) -> np.ndarray:
        totals = np.bincount(groups, np.where(mask, y, 0).sum(axis=0))
        return (totals / np.maximum(np.bincount(groups, mask.sum(axis=0)), 1))[groups]

    with np.errstate(all="ignore"):
        mean = mean_of(x)
        return mean, np.sqrt(mean_of((x - mean) ** 2))
