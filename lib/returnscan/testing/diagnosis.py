"""The course of an audit: run the trials, and turn what they show into faults and notes."""

import contextlib
import functools
from collections.abc import Iterator, Sequence

import numpy as np

from returnscan.testing import accounts, examples, leaks, rollouts, search, switches
from returnscan.testing.comparison import Judge, Trial
from returnscan.testing.examples import Example
from returnscan.testing.report import Fault
from returnscan.testing.rollouts import Rollout
from returnscan.testing.subject import EPSILON, NoResult, Subject
from returnscan.testing.switches import Switch


class Audit:
    """Making one runs the audit, which fills `faults` and `notes`."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.faults: dict[str, Fault] = {}
        self.notes: list[str] = []
        self.failures: list[tuple[str, NoResult]] = []  # each with its kind of rollout
        self.trials = list(self._trials())
        if self.failures:
            self._report_failure()
        if subject.writes:
            self._report_writing()
        if self.trials:
            self.judge = Judge(subject, self.trials)
            try:
                self._examine()
            except NoResult as failure:
                self.failures.append(("a variation of a rollout that had worked", failure))
                self._report_failure()

    def _trials(self, masks: bool = True, width: int | None = None) -> Iterator[Trial]:
        for plan, draft in rollouts.random_rollouts(self.subject.rows, self.subject.width or width):
            rollout = self.subject.consistent(draft | {"mask": draft["mask"] | (not masks)})
            try:
                yield Trial(plan, rollout, self.subject.results(rollout))
            except NoResult as failure:
                self.failures.append((plan.description, failure))

    def _examine(self) -> None:
        judge, trials = self.judge, self.trials
        _, first, results = trials[0]
        again = self.subject.results(first)
        if judge.wrong(first, again, results, unwhiten=False).any():
            self._add("varies", Example(first, {"first call": results[0], "later call": again[0]}))
            return

        # A leak has no switch. Once one is found, the other faults are sought on rollouts that cannot leak.
        wrong = judge.wrong_trials(trials)
        is_exact, only_reset_rows = not wrong, False
        reads = self._leak(leaks.from_masked_rows, _masked(trials))
        if reads:
            trials = list(self._trials(masks=False))
            if rollouts.has_reset_rows(self.subject.takes) and not self._leak(
                leaks.from_masked_rows, _masked(trials)
            ):
                reads, only_reset_rows = None, True
            else:
                self._report_masked_leak(reads)
            wrong = judge.wrong_trials(trials)
        smallest = sorted(wrong[2:], key=lambda trial: trial.results.size)
        mixes = self._leak(leaks.from_other_columns, wrong[:2] + smallest[:3])
        if mixes:
            self._add("mixes_columns", self._leak_example(leaks.from_other_columns, mixes))
            trials = list(self._trials(masks=not (reads or only_reset_rows), width=1))
            wrong = judge.wrong_trials(trials)

        still_mixes = mixes and (self.subject.width or 1) > 1
        on = search.explanation(judge, trials) if wrong and not still_mixes else []
        harmless = [switch for switch in on if not accounts.is_fault(switch.kind)]
        for switch in (switch for switch in on if switch not in harmless):
            self._report_switch(switch, on, harmless, trials)
        remaining = judge.wrong_trials(trials, on) if on else wrong
        if remaining and not (reads or mixes):
            self._report_unexplained(remaining, on, harmless)
        self._note(harmless, is_exact, only_reset_rows)

    def _add(self, kind: str, example: Example, does: str = "", when: str = "", **details: str) -> None:
        """Of two faults that have the same public name, the first is reported."""
        account = accounts.account(kind, self.subject, **details)
        example = examples.one_call(self.subject, example)
        arguments = self.subject.arguments(self.subject.fitted(example.rollout))
        table = examples.table(self.subject, example)
        does, when = f"{account.does} {does}".strip(), when or account.when
        self.faults.setdefault(
            account.name, Fault(account.name, does, when, arguments, table, account.correction)
        )

    def _compared(self, rollout: Rollout, harmless: Sequence[Switch] = ()) -> Example:
        want = self.judge.expected(rollout, harmless)
        got = self.judge.unwhitened(rollout, self.subject.results(rollout), want)
        return examples.compared(self.judge, rollout, got, want, ", rescaled")

    def _report_failure(self) -> None:
        failure = min((one for _, one in self.failures), key=lambda one: one.rollout["rewards"].size)
        settings = {name: failure.rollout[name] for name in rollouts.SETTINGS}
        for rollout in (rollout | settings for rollout in examples.simple_rollouts(self.subject)):
            try:
                self.subject.results(rollout)
            except NoResult as simpler:
                if type(simpler.__cause__) is type(failure.__cause__):
                    failure = simpler
                    break
        where = accounts.when_unexplained([kind for kind, _ in self.failures], len(rollouts.PLANS))
        when = f"{where} {accounts.HOW_IT_IS_CALLED}"
        self._add("no_result", Example(failure.rollout, {}, outcome=str(failure)), when=when)

    def _report_writing(self) -> None:
        subject = self.subject
        names, known = list(dict.fromkeys(name for name, _ in subject.writes)), subject.writes[0][1]

        def writes(rollout: Rollout) -> np.ndarray:
            before = len(subject.writes)
            subject.results(rollout)
            return np.array([name == names[0] for name, _ in subject.writes[before:]])

        example = Example(examples.simplest(subject, writes, known), {}, outcome=f"It changed {names[0]}.")
        copies = "\n".join(f"{name} = {name}.copy()" for name in names)
        self._add("changes_inputs", example, names=" and ".join(f"`{name}`" for name in names), copies=copies)

    def _leak(self, check: leaks.Check, trials: Sequence[Trial]) -> Rollout | None:
        return next((trial.rollout for trial in trials if check(self.judge, trial.rollout).any()), None)

    def _leak_example(self, check: leaks.Check, known: Rollout) -> Example:
        def shows(rollout: Rollout) -> np.ndarray:
            wrong = self.judge.wrong(rollout, self.subject.results(rollout), self.judge.expected(rollout))
            return check(self.judge, rollout) & wrong

        return self._compared(examples.simplest(self.subject, shows, known))

    def _report_masked_leak(self, known: Rollout) -> None:
        judge, subject = self.judge, self.subject
        if not any(judge.whitening):
            self._add("reads_masked_rows", self._leak_example(leaks.from_masked_rows, known))
            return
        # Undoing the whitening could undo the leak, so this example compares the function with itself.
        rollout = examples.simplest(subject, functools.partial(leaks.from_masked_rows, judge), known)
        other = subject.consistent(rollouts.altered(rollout, ~rollout["mask"]))
        example = examples.compared(judge, rollout, subject.results(rollout), subject.results(other))
        labels = "your results", "with other masked numbers"
        self._add(
            "reads_masked_rows",
            example._replace(answers=dict(zip(labels, example.answers.values(), strict=True))),
        )

    def _report_switch(
        self, switch: Switch, on: Sequence[Switch], harmless: Sequence[Switch], trials: Sequence[Trial]
    ) -> None:
        judge, others = self.judge, [other for other in on if other != switch]
        rollout = (
            examples.for_switch(judge, switch, on, harmless) or judge.wrong_trials(trials, others)[0].rollout
        )
        # Whitening would hide the numbers of a small example, so there the switches speak for the function.
        got = judge.expected(rollout, on)
        if not any(judge.whitening):
            with contextlib.suppress(NoResult):
                got = self.subject.results(rollout)
        self._add(
            switch.kind,
            examples.compared(judge, rollout, got, judge.expected(rollout, harmless), ", unwhitened"),
            does=" ".join(self._ignored_settings(trials)) if switch.kind == "wrong_decay" else "",
            when=accounts.WHEN_ONLY.get(switch.where, ""),
            where=accounts.WHERE[switch.where],
            direction="late" if switch.shift > 0 else "early",
            decay=examples.number(round(judge.decay(rollout), 5)),
            right_decay=examples.number(switches.right_decay(self.subject.estimator, rollout)),
        )

    def _report_unexplained(
        self, trials: Sequence[Trial], on: Sequence[Switch], harmless: Sequence[Switch]
    ) -> None:
        judge, subject = self.judge, self.subject

        def wrong(rollout: Rollout) -> np.ndarray:
            return judge.wrong(rollout, subject.results(rollout), judge.expected(rollout, on))

        rollout = examples.smallest(subject, wrong, trials[0].rollout)
        example = self._compared(rollout, harmless)
        sentences = self._ignored_settings(trials)
        errors = [judge.errors(x, results, judge.expected(x, on)) for _, x, results in trials]
        if subject.outputs == 2 and all(judge.in_tolerances(trial, on)[0].max() <= 1 for trial in trials):
            sentences.append(accounts.ONLY_RETURNS)
        if not all(np.isfinite(np.ma.filled(x, 0)).all() for x in example.answers.values()):
            sentences.append(accounts.NOT_FINITE)
        elif len(trials) > len(self.trials) / 2 and 0 < np.median(list(map(np.max, errors))) < 0.01:
            sentences.append(accounts.PERHAPS_ROUNDING)
        elif rollout["width"] == 1 and rollout["rewards"].size <= 4 and not any(judge.whitening):
            with contextlib.suppress(NoResult):
                sentences += examples.wrong_weights(judge, example, harmless)
        when = accounts.when_unexplained([trial.plan.description for trial in trials], len(self.trials))
        self._add("unexplained", example, " ".join(sentences), when)

    def _ignored_settings(self, trials: Sequence[Trial]) -> list[str]:
        """A sentence for each setting that changes the definition's results, but not the function's."""
        judge, (_, rollout, results), sentences = self.judge, trials[0], []
        for name in (name for name in rollouts.SETTINGS if name in self.subject.takes):
            other = rollout | {name: rollout[name] + 1 if name == "n" else rollout[name] / 2}
            with contextlib.suppress(NoResult):
                matters = judge.wrong(
                    rollout, judge.expected(other), judge.expected(rollout), unwhiten=False
                ).any()
                if matters and np.array_equal(self.subject.results(other), results):
                    sentences.append(accounts.IGNORES.format(name=name))
        return sentences

    def _note(self, harmless: Sequence[Switch], is_exact: bool, only_reset_rows: bool) -> None:
        judge, subject, takes = self.judge, self.subject, self.subject.takes
        samples = self.trials[1:3]
        has_flags = bool(takes & {"terminated", "truncated", "done", "starts"})
        applies = {switch.kind: switch.kind in accounts.NOTES for switch in harmless} | {
            "only_reset_rows": only_reset_rows,
            "no_flags": not has_flags,
            "no_time_limits": has_flags and not rollouts.tells_time_limits(takes),
            "no_last_start": "starts" in takes and not takes & {"terminated", "done", "last_start"},
            "no_last_value": not takes & {"next_values", "last_value"},
            "nan_crosses_episodes": any(leaks.nan_crosses_episodes(subject, x) for _, x, _ in samples),
            "nan_leaves_masked_rows": any(leaks.nan_leaves_masked_rows(subject, x) for _, x, _ in samples),
            "narrow_type": EPSILON.get(judge.type, 0) > EPSILON["float32"],
            "not_float64": is_exact
            and judge.type == "float64"
            and any(judge.errors(x, results, judge.expected(x)).max() > 1e-11 for _, x, results in samples),
        }
        self.notes += accounts.on_whitening(subject.estimator, judge.whitening)
        self.notes += dict.fromkeys(
            accounts.NOTES[kind].format(type=judge.type) for kind in applies if applies[kind]
        )


def _masked(trials: Sequence[Trial]) -> list[Trial]:
    """A few of the trials that have masked rows."""
    return [trial for trial in trials if not trial.rollout["mask"].all()][:3]
