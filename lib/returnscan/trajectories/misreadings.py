"""Signs that a table does not mean what it was taken to mean, each with the remedies that fit the table."""

from collections.abc import Iterator

import numpy as np

from returnscan.trajectories import evidence
from returnscan.trajectories.columns import STREAMS
from returnscan.trajectories.episodes import step_numbers
from returnscan.trajectories.interpretation import Interpretation
from returnscan.trajectories.remedies import EACH_ROW, ON_ARRIVAL, WITHOUT_STEPS, Remedies, Remedy
from returnscan.trajectories.wording import count, option


def about(reading: Interpretation, remedies: Remedies) -> Iterator[str]:
    episodes = reading.tape.episodes
    streams = episodes[[role for role in STREAMS if role in episodes]].assign(_=0)
    follows, is_followed = streams.duplicated().to_numpy(), streams.duplicated(keep="last").to_numpy()
    for gap in reading.gaps:  # A column called "agent" may hold a position, and so scatter an episode.
        names = {
            role: repr(reading.columns[role].name) for role in ("agent", "env") if role in reading.columns
        }
        yield gap + remedies.offer(
            Remedy({role: ""}, f"{name} does not say whose step a row is", closes_gaps=True)
            for role, name in names.items()
        )
    yield from _void_rewards(reading, remedies)
    if reading.evidence.kind != "each row":
        yield from _boundaries(reading, follows, remedies)
        yield from _first_rewards(reading, follows, remedies)
        yield from _unmarked_terminations(reading, is_followed)


def _void_rewards(reading: Interpretation, remedies: Remedies) -> Iterator[str]:
    """Doubts about the rewards that were not read."""
    tape, void = reading.tape, reading.void_rewards
    dropped = np.count_nonzero(np.nan_to_num(void))
    if reading.layout.on_arrival and dropped:
        yield f"left out a non-zero reward on {count(dropped, 'first row')}, which no step led to"
    elif not reading.layout.on_arrival and "last" in reading.flags:
        name = reading.columns["last"].name
        if dropped:
            offers = remedies.offer([ON_ARRIVAL, Remedy({"truncated": name}, "these rows are steps")])
            rows = f"{count(dropped, 'row')} marked {name!r}"
            yield f"left out the non-zero reward on {rows}, as RLDS defines{offers}"
        elif (void == 0).any() and not tape.rewards[tape.episodes["start"]].any():
            offers = remedies.offer([ON_ARRIVAL])
            yield f"{name!r} leaves open which step a reward is for; RLDS's layout was assumed{offers}"


def _boundaries(reading: Interpretation, follows: np.ndarray, remedies: Remedies) -> Iterator[str]:
    """Doubts about where and how episodes end. `follows` marks those that come after another."""
    columns, flags = reading.columns, reading.flags
    steps, rows = reading.layout.lengths, reading.layout.end_row
    if not flags and len(steps) > 2 and steps.max() == 1:
        yield "every episode has one row; if a row is an episode's total, its return is not discounted"
    repeats = np.flatnonzero((steps == 1) & follows & evidence.ended(flags, rows))
    if "step" in columns and len(repeats):  # A count that starts again shows the episode to be real.
        last_steps = step_numbers(columns["step"].iloc[rows], np.ones(len(rows), bool))
        repeats = repeats[last_steps[repeats] > last_steps[repeats - 1]]
    if len(repeats) and steps.max() > 1 and not columns.keys() & {"episode", "start"}:
        yield f"the end flag repeats on {count(len(repeats), 'row')}, each taken as an episode of one step"
    longest = np.count_nonzero(reading.tape.episodes["terminated"][steps == steps.max()])
    is_done_alone = flags.keys() & {"done", "terminated", "truncated", "discount"} == {"done"}
    if is_done_alone and steps.max() > 1 and longest >= max(3, len(steps) / 20):
        yield (
            f"{longest:,} episodes end at the longest length, {steps.max():,} steps, and were taken as "
            f"terminated: {columns['done'].name!r} cannot tell that from a time limit; if a column can, name "
            f"it with {option('truncated')}"
        )
    episodes, cuts = reading.tape.episodes, reading.evidence.cuts
    if "step" in cuts and any(flag.any() for flag in flags.values()):
        is_flagged = episodes["terminated"] | episodes["truncated"]
        if unflagged := np.count_nonzero(cuts["step"][reading.layout.last_row] & ~is_flagged):
            yield (
                f"{columns['step'].name!r} starts again after {count(unflagged, 'row')} with no end flag, "
                f"and the episode was taken to be cut short there{remedies.offer([WITHOUT_STEPS])}"
            )
    limits = steps[follows & episodes["truncated"]]  # The log may begin in the middle of its first episode.
    if reading.evidence.kind == "flags" and cuts.keys() == {"truncated"} and len(set(limits)) > 1:
        yield (
            f"only {columns['truncated'].name!r} marks episodes, but their lengths differ, so some may have "
            f"ended unseen{remedies.offer([EACH_ROW])}"
        )
    if reading.evidence.kind == "flags" and cuts.keys() == {"discount"}:
        yield (
            f"only the zeros of {columns['discount'].name!r} mark episodes, and they cannot show a time "
            f"limit, so an episode that reached one is joined to the next; if a column shows them, name it "
            f"with {option('truncated')} or {option('episode')}"
        )
    if not any(flag.any() for flag in flags.values()) and (offers := remedies.offer(remedies.other_flags())):
        yield f"no end flag is ever set{offers}"


def _unmarked_terminations(reading: Interpretation, is_followed: np.ndarray) -> Iterator[str]:
    """A doubt about episodes that bootstrap from a `next_value`, although nothing says how they ended."""
    if "next_value" not in reading.columns or reading.flags.keys() & {"terminated", "done", "discount"}:
        return
    episodes = reading.tape.episodes
    final_values = reading.tape.next_values[episodes["start"] + episodes["steps"] - 1]
    is_finished = ~episodes["unfinished"] | is_followed
    is_doubtful = is_finished & ~episodes["truncated"] & (final_values != 0)
    if is_doubtful.any():
        yield (
            f"no column marks terminations, so {count(int(is_doubtful.sum()), 'finished episode')} "
            "bootstrapped from a next value, which is wrong after a termination; add a column 'terminated' "
            "that is true on each step that reached a terminal state"
        )


def _first_rewards(reading: Interpretation, follows: np.ndarray, remedies: Remedies) -> Iterator[str]:
    """Doubts about episodes that all begin with a reward of 0."""
    if remedies.choices.autoreset or reading.layout.on_arrival or "last" in reading.flags:
        return
    rewards, first = reading.tape.rewards, reading.tape.episodes["start"].to_numpy()

    def is_no_accident(rows: np.ndarray) -> bool:
        """Zeros on these rows say little if the rows after them, or the other rows, often hold zeros too."""
        zeros = np.count_nonzero(rewards[np.minimum(rows + 1, len(rewards) - 1)] == 0)
        other_zeros = len(rewards) - np.count_nonzero(rewards) - len(rows)
        chance = max((zeros + 1) / (len(rows) + 2), other_zeros / (len(rewards) - len(rows) + 1))
        return bool(chance ** len(rows) < 0.1)

    trial = remedies.trial(ON_ARRIVAL) if "step_type" in remedies.columns else None
    if trial and "step_type" in trial.columns:
        name = trial.columns["step_type"].name
        yield f"{name!r} was not used, since its first rows have a reward of 0{remedies.offer([ON_ARRIVAL])}"
    elif not rewards[first].any():
        if len(first) > 2 and is_no_accident(first) and (offers := remedies.offer([ON_ARRIVAL])):
            yield f"every episode's first row has a reward of 0, and counts as a step{offers}"
    elif reading.flags and not rewards[first[follows]].any() and is_no_accident(first[follows]):
        dummies = Remedy({"autoreset": "next-step"}, "these are a vector environment's dummy rows")
        offers = remedies.offer([dummies]) or "; if these are dummy rows, remove them"
        yield f"every row after an episode's end has a reward of 0, and counts as a step{offers}"
