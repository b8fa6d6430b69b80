"""Other readings of a table. Each is tried before it is offered, and offered with what it gives."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from returnscan.trajectories import cells, episodes
from returnscan.trajectories.columns import ENDS, LENGTHS, Names, columns_of, fold, might_be
from returnscan.trajectories.evidence import Choices
from returnscan.trajectories.interpretation import Interpretation, interpret
from returnscan.trajectories.wording import count, option, options

_MOST_TRIED = 8  # Each trial reads the whole table.


class Remedy(NamedTuple):
    options: dict[str, Any]
    condition: str  # when it is right, which the table alone cannot show
    closes_gaps: bool = False  # It is worth offering only if the steps then rise evenly.


ON_ARRIVAL = Remedy({"rewards_on_arrival": True}, "a row holds the reward for the action before it")
EACH_ROW = Remedy({"episode_per_row": True}, "each row is an episode of one step")
WITHOUT_STEPS = Remedy({"step": ""}, "the rows are in order, and the count is not that of an episode's steps")


class Remedies:
    def __init__(self, frame: pd.DataFrame, origin: Names, choices: Choices) -> None:
        self.frame, self.origin, self.choices = frame, origin, choices
        self.columns = columns_of(frame, choices.names, origin, [])[0]

    def offer(self, remedies: Iterable[Remedy]) -> str:
        """Those that fit the table, as the end of a message, or "" if none does."""
        offers: dict[int, str] = {}  # by the episodes that they give, so that no reading is offered twice
        for remedy in itertools.islice(remedies, _MOST_TRIED):
            if trial := self.trial(remedy):
                lengths = trial.layout.lengths
                shortest = f"{lengths.min():,} to " if np.ptp(lengths) else ""
                gives = f"{count(len(lengths), 'episode')} of {shortest}{count(lengths.max(), 'step')}"
                offers.setdefault(
                    hash((lengths.tobytes(), trial.tape.rows.tobytes(), trial.tape.rewards.tobytes())),
                    f"; if {remedy.condition}, pass {options(remedy.options)}: {gives}",
                )
        return "".join(offers.values())

    def trial(self, remedy: Remedy) -> Interpretation | None:
        """The table as a remedy reads it, or None if the table speaks against that."""
        frame, split = self.frame, self.origin.get("splits", {}).get(next(iter(remedy.options.items())))
        if split is None:
            choices = self.choices.but(remedy.options)
        elif sum(split) == len(frame):  # This option is one of `read`, which would add such a column.
            frame = frame.assign(tried_episode=np.repeat(np.arange(len(split)), split))
            choices = self.choices.but({"episode": "tried_episode"})
        else:
            return None
        try:
            trial = interpret(frame, self.origin, choices)
        except ValueError:
            return None
        if trial.conflicts or (trial.gaps and remedy.closes_gaps) or np.nan_to_num(trial.void_rewards).any():
            return None
        if remedy.options == {"episode": ""}:  # An id must not change inside an episode.
            ids = cells.labels(self.columns["episode"])[trial.tape.rows]
            if (np.diff(ids) != 0)[~(trial.tape.terminated | trial.tape.truncated)[:-1]].any():
                return None
        return trial

    def _unused(self, role: str) -> Iterator[tuple[Any, pd.Series]]:
        """The columns with no role whose names suggest this one."""
        used, is_unique = (
            [column.name for column in self.columns.values()],
            ~self.frame.columns.duplicated(False),
        )
        for name in self.frame.columns[is_unique]:
            if might_be(role, name) and name not in used:
                yield name, self.frame[name]

    def other_flags(self) -> Iterator[Remedy]:
        """Unused flags that are named like an end or a start. Without such a name, one may be any feature."""
        for role, step in (("done", "last"), ("start", "first")):
            for name, column in self._unused(role):
                with contextlib.suppress(ValueError):
                    if 0 < cells.flags(column, True).mean() <= 0.5:
                        yield Remedy({role: name}, f"{name!r} marks an episode's {step} step")

    def _labels(self, role: str) -> list[Any]:
        unused = self._unused(role) if role not in self.columns else ()
        return [name for name, column in unused if 1 < column.astype(str).nunique() < len(column)]

    def _other_columns(self, has_marks: bool) -> Iterator[Remedy]:
        """Unused columns that may tell rows apart or give their order, and columns to do without."""
        has_ids, has_steps = "episode" in self.columns, "step" in self.columns
        orders = [name for name, _ in self._unused("step")]
        for name in self._labels("episode"):
            in_order = "" if has_steps else ", and the rows are in order"
            yield Remedy({"episode": name}, f"{name!r} names the episode{in_order}")
            for order in orders[:1]:
                yield Remedy(
                    {"episode": name, "step": order}, f"{name!r} names the episode and {order!r} the step"
                )
        for name in self._labels("env"):
            yield Remedy({"env": name}, f"{name!r} names separate runs")
        for name in orders:
            counts = "counts each episode's steps, and no two episodes are mixed"
            yield Remedy(
                {"step": name}, f"{name!r} {'gives the order of the steps' if has_marks else counts}"
            )
        if has_ids and not has_steps:
            yield Remedy({"step": ""}, "episodes take turns, each in its own order, and no id is used twice")
        elif (
            has_ids
            and self.columns["step"].groupby(cells.labels(self.columns["episode"])).nunique().max() == 1
        ):
            yield WITHOUT_STEPS  # It may be the trainer's step.
        if has_ids:
            yield Remedy({"episode": ""}, "the rows are in order, and ids are used again for other episodes")
        elif has_marks and episodes.before_restarts(self.columns) is not None:
            yield WITHOUT_STEPS

    def _whole_readings(self, may_be_one_episode: bool) -> Iterator[Remedy]:
        """Readings that need no column. A language model's response may be flagged as truncated."""
        if ("episode_per_file", True) in self.origin.get("splits", {}):
            yield Remedy({"episode_per_file": True}, "each file is one episode")
        flags = self.columns.keys() & {*ENDS, "start"}
        if may_be_one_episode and not flags:
            yield Remedy({"single_episode": True}, "all rows are the steps of one episode")
        if flags <= {"truncated"}:
            yield EACH_ROW

    def question(self, problem: str) -> str:
        """The error for a table whose episodes are unclear."""
        has_marks = bool(self.columns.keys() & {*ENDS, "start", "episode"})
        sizes = [name for name in self.frame if LENGTHS.fullmatch(fold(name)) and not has_marks]
        if sizes:
            problem += f"; beside the length {sizes[0]!r}, a row may be an episode's total, and not a step"
        offsets = (name for kind, name in self.origin.get("splits", {}) if kind == "start")
        marks = [*self.other_flags(), *(Remedy({"start": x}, f"{x!r} holds their offsets") for x in offsets)]
        marks += [ON_ARRIVAL] if "step_type" in self.columns and not has_marks else []
        if not (offers := self.offer(marks)):
            offers = self.offer(self._other_columns(has_marks))
            offers += self.offer(self._whole_readings(may_be_one_episode=not (sizes or offers)))
        if "step" in self.columns and has_marks:
            missing = f"tells these rows apart with {option('env')}, or another {option('step')}"
        elif "episode" in self.columns:
            missing = f"gives the order with {option('step')}"
        else:
            missing = f"marks episodes with {option('episode')} or {option('done')}"
        return f"{problem}{offers}; {'otherwise ' if offers else ''}name the column that {missing}"
