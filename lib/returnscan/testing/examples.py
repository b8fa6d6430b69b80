"""Finding the smallest rollout that shows a fault, and laying it out as a table."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from returnscan.testing import rollouts
from returnscan.testing.comparison import Judge
from returnscan.testing.rollouts import BOTH, FLAGS, MASKED, NUMBERS, PLAIN, TERMINATED, TRUNCATED, Rollout
from returnscan.testing.subject import WITH_ADVANTAGES, NoResult, Subject
from returnscan.testing.switches import Switch

# A check gives the places at which a rollout shows a fault, as [outputs, T, B].
Check = Callable[[Rollout], np.ndarray]
_SHOWN_ROWS = 4


class Example(NamedTuple):
    rollout: Rollout
    answers: dict[str, np.ndarray]  # the lines under the inputs, each as [T, B]
    output: int = 0  # With `row` and `column`, this is the place of the result at fault.
    row: int = 0
    column: int = 0
    outcome: str = ""  # what happened, if there are no answers to show


def _batches(subject: Subject) -> Iterator[Rollout]:
    """Round rollouts of two, three and four rows. The columns with the fewest events come first."""
    for rows in (rows for rows in (2, 3, 4) if rows <= (subject.rows or rows)):
        patterns = itertools.product((PLAIN, TERMINATED, TRUNCATED, MASKED, BOTH), repeat=rows)
        events = {pattern: np.count_nonzero(pattern) + pattern.count(BOTH) for pattern in patterns}
        simplest = sorted(events, key=lambda pattern: (events[pattern], pattern[::-1]))
        yield rollouts.round_rollout([pattern for pattern in simplest if events[pattern] <= 2])


def _column(rollout: Rollout, column: int, first_row: int = 0) -> Rollout:
    return rollouts.part(rollout, [column], first_row) | {"width": 1}


def _holds(check: Check, rollout: Rollout) -> bool:
    with contextlib.suppress(NoResult):
        return bool(check(rollout).any())
    return False


def simple_rollouts(subject: Subject) -> Iterator[Rollout]:
    """A few round rollouts, for faults that do not depend much on the flags."""
    plain = (PLAIN, PLAIN)
    events = [
        (TERMINATED, PLAIN),
        (TRUNCATED, PLAIN),
        (PLAIN, MASKED),
        (PLAIN, MASKED, PLAIN),
        (MASKED, PLAIN),
    ]
    pairs = [(plain, other) for other in (plain, *events[:2], (PLAIN, TERMINATED))]
    for patterns in [(plain,), *zip(events), *pairs, ((PLAIN,), (PLAIN,)), ((PLAIN,) * 3,) * 2]:
        if len(patterns[0]) <= (subject.rows or 4) and len(patterns) <= (subject.width or 2):
            draft = rollouts.round_rollout(patterns)
            draft["rewards"][:, 1:] *= 10
            yield subject.consistent(draft)


def simplest(subject: Subject, check: Check, known: Rollout) -> Rollout:
    """The first simple rollout that shows what a known one does, or else the known one."""
    return next((rollout for rollout in simple_rollouts(subject) if _holds(check, rollout)), known)


def smallest(subject: Subject, check: Check, known: Rollout) -> Rollout:
    """A round rollout that shows what a known one does, or else the shortest such part of the known one."""
    settings = {name: known[name] for name in rollouts.SETTINGS}
    scale = 10 ** round(np.log10(np.abs(known["rewards"]).max() / 6 or 1))
    for like_known, batch in itertools.product((False, True), list(_batches(subject))):
        if like_known:
            signs = (-1) ** np.arange(len(batch["rewards"]))[:, None]
            scaled = {name: batch[name] * scale for name in (*NUMBERS, "last_value")}
            batch = batch | settings | scaled | {"log_ratios": batch["log_ratios"] + signs}
        batch = subject.consistent(batch)
        with contextlib.suppress(NoResult):
            for column in np.flatnonzero(check(batch).any(axis=(0, 1)))[:3]:
                if _holds(check, _column(batch, column)):
                    return _column(batch, column)

    column = int(check(known).any(axis=(0, 1)).argmax())
    if not _holds(check, _column(known, column)):
        return known
    shows, hides = 0, len(known["rewards"])  # first rows from which the fault shows, and does not
    while hides - shows > 1:
        middle = (shows + hides) // 2
        shown = _holds(check, subject.consistent(_column(known, column, middle)))
        shows, hides = (middle, hides) if shown else (shows, middle)
    return subject.consistent(_column(known, column, shows))


def for_switch(
    judge: Judge, switch: Switch, on: Sequence[Switch], harmless: Sequence[Switch]
) -> Rollout | None:
    """A round rollout that shows one of the switches that are on, and if possible no other fault."""
    batches = [judge.subject.consistent(batch) for batch in _batches(judge.subject)]

    def differs(batch: Rollout, these: Sequence[Switch], those: Sequence[Switch]) -> np.ndarray:
        one, other = judge.expected(batch, these), judge.expected(batch, those)
        return np.any(judge.wrong(batch, one, other, unwhiten=False), axis=(0, 1))

    for alone, batch in itertools.product((True, False), batches):
        shows = differs(batch, on, [other for other in on if other != switch]) & differs(batch, on, harmless)
        if alone:
            shows &= ~differs(batch, on, [*harmless, switch])
        if shows.any():
            return _column(batch, int(shows.argmax()))
    return None


def compared(judge: Judge, rollout: Rollout, got: np.ndarray, want: np.ndarray, remark: str = "") -> Example:
    """Both answers, for the first output that differs, around the last row at which it does."""
    wrong = judge.wrong(rollout, got, want, unwhiten=False)
    output = int(wrong.any(axis=(1, 2)).argmax())
    row, column = np.argwhere(wrong[output])[-1] if wrong.any() else (0, 0)
    name = "advantages" if judge.subject.estimator in WITH_ADVANTAGES and output == 0 else "returns"
    answers = {f"your {name}" + (remark if judge.whitening[output] else ""): got[output]}
    answers[f"right {name}"] = want[output]
    hidden = {label: np.ma.array(x, mask=~rollout["mask"]) for label, x in answers.items()}
    return Example(rollout, dict(hidden), output, int(row), int(column))


def wrong_weights(judge: Judge, example: Example, harmless: Sequence[Switch]) -> list[str]:
    """A sentence for each input that has a wrong weight in the result at fault. It needs one column."""
    subject, rollout = judge.subject, example.rollout

    def both(rollout: Rollout) -> np.ndarray:
        pair = np.array([subject.results(rollout), judge.expected(rollout, harmless)])
        return pair[:, example.output, example.row, 0]

    before, step, sentences = both(rollout), np.abs(rollout["rewards"]).max() or 1, []
    names = [name for name in ("rewards", "values", "next_values", "last_value") if name in subject.takes]
    offset = (subject.rows or len(rollout["rewards"])) - len(rollout["rewards"])
    for name, index in [(one, index) for one in names for index in np.ndindex(rollout[one].shape)]:
        raised = rollout[name].copy()
        raised[index] += step
        other = subject.consistent(rollout | {name: raised})
        # A row's value is also the next value of the row before it, so two inputs may have changed.
        changed = [
            f"{name}[{place[0] + offset}]" if len(place) == 2 else name
            for name in names
            for place in np.argwhere(other[name] != rollout[name])
        ]
        has, should = (both(other) - before) / step
        if changed and abs(has - should) > 20 * judge.tolerance(rollout):
            also = f", which is also `{changed[1]}`," if changed[1:] else ""
            sentences.append(
                f"In row {example.row + offset} below, `{changed[0]}`{also} has the weight "
                f"{number(round(has, 5))}, and should have {number(should)}."
            )
    return sentences


def one_call(subject: Subject, example: Example) -> Example:
    """The example with only the columns of the call that shows the fault."""
    width = subject.width or example.rollout["width"]
    first = example.column // width * width
    columns = slice(first, first + width)
    return example._replace(
        rollout=rollouts.part(example.rollout, columns),
        answers={label: x[:, columns] for label, x in example.answers.items()},
        column=example.column - first,
    )


def table(subject: Subject, example: Example) -> str:
    """The inputs that the function takes and the answers, with a line for each and time running across."""
    rollout = example.rollout
    T, B = rollout["rewards"].shape
    first = max(0, min(example.row, T - _SHOWN_ROWS))
    rows, columns = range(first, min(T, first + _SHOWN_ROWS)), [example.column] if B > 2 else list(range(B))
    offset = (subject.rows or T) - T

    heading = [f"{name} = {number(rollout[name])}" for name in rollouts.SETTINGS if name in subject.takes]
    heading += [
        f"{name} = {' and '.join(number(x) for x in rollout[name][columns])}"
        for name in ("last_value", "last_start")
        if name in subject.takes
    ]
    text = [", ".join(heading)]
    shape = subject.rows or T, subject.width or B
    if shape != (len(rows), len(columns)):
        text.append(f"This is part of a rollout with T = {shape[0]} and B = {shape[1]}.")
    lines = {name: rollout[name] for name in (*NUMBERS, *FLAGS) if name in subject.takes} | example.answers
    for column in columns:
        cells = {"row" + (f" (column {column})" if shape[1] > 1 else ""): [str(t + offset) for t in rows]}
        cells |= {label: [number(x[t, column]) for t in rows] for label, x in lines.items()}
        left, each = max(map(len, cells)), 3 + max(len(cell) for line in cells.values() for cell in line)
        text += ["", *(label.ljust(left) + "".join(x.rjust(each) for x in cells[label]) for label in cells)]
    return "\n".join([*text, "", example.outcome]).rstrip()


def number(x: float) -> str:
    return "-" if x is np.ma.masked else f"{round(float(x), 12) + 0:.6g}"
