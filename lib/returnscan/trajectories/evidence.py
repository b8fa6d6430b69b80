"""What says where a table's episodes end, and which of it decides."""

import contextlib
import dataclasses
from typing import Literal, NamedTuple

import numpy as np

from returnscan.trajectories import cells, episodes
from returnscan.trajectories.columns import ENDS, ROLES, Columns, Names, fold
from returnscan.trajectories.episodes import Flags

# dm_env numbers its steps, or prints their names.
_STEP_TYPES = {
    prefix + name: number
    for prefix in ("", "steptype.")
    for number, name in enumerate(("first", "mid", "last"))
}


@dataclasses.dataclass(frozen=True)
class Choices:
    """What the user said about a table."""

    names: Names
    rewards_on_arrival: bool = False
    single_episode: bool = False
    episode_per_row: bool = False
    autoreset: str | None = None

    def but(self, options: Names) -> "Choices":
        roles = {name: value for name, value in options.items() if name in ROLES}
        others = {name: value for name, value in options.items() if name not in ROLES}
        return dataclasses.replace(self, names={**self.names, **roles}, **others)


class Evidence(NamedTuple):
    kind: Literal["each row", "all rows", "ids", "steps and flags", "flags", "nothing"]
    cuts: Flags  # the flags that cut the table into episodes, or that ids must agree with


def strongest(columns: Columns, flags: Flags, choices: Choices) -> Evidence:
    """The evidence that decides. The names of files count only where it leaves an episode open."""
    cuts = _cutting(columns, flags)
    # First, what the user said.
    if choices.episode_per_row:
        return Evidence("each row", {})
    if choices.single_episode:
        return Evidence("all rows", {})
    # Then the table's own ids, flags and steps.
    if "episode" in columns:
        return Evidence("ids", cuts)
    marks_every_episode = cuts.keys() & {"start", "last"}  # Other flags may leave out time limits.
    if not marks_every_episode and (restarts := episodes.before_restarts(columns)) is not None:
        return Evidence("steps and flags", cuts | {"step": restarts})
    return Evidence("flags" if cuts else "nothing", cuts)


def _cutting(columns: Columns, flags: Flags) -> Flags:
    """The flags that say where episodes end. The others say only how."""
    if "done" in flags and fold(columns["done"].name) == "episodeterminals":
        return {role: flags[role] for role in flags.keys() - {"terminated", "discount"}}
    complete = flags.keys() & {"done", "start", "last"}
    return {role: flag for role, flag in flags.items() if role != "discount" or not complete}


def flags_of(columns: Columns, rewards: np.ndarray, choices: Choices) -> tuple[Columns, Flags]:
    """The columns that are used, and their flags. A discount or a step type must bear out its name."""
    columns, unrewarded = dict(columns), np.isnan(rewards)
    discount, step_type = columns.pop("discount", None), columns.pop("step_type", None)
    flags = {
        # Gym writes TimeLimit.truncated only on the step that reaches the limit.
        role: cells.flags(column, "timelimit" in fold(column.name) or unrewarded)
        for role, column in columns.items()
        if ROLES[role].kind == "flag"
    }
    if step_type is not None:
        is_named = "step_type" in choices.names
        with contextlib.suppress(*[] if is_named else [ValueError]):
            types = cells.among(step_type, _STEP_TYPES, "a step type (0, 1 or 2; FIRST, MID or LAST)")
            first, last = types == 0, types == 2
            # No step leads to a first row, so it has no reward. A 0 there may be a real one.
            void = unrewarded | ((rewards == 0) & choices.rewards_on_arrival)
            if is_named or (first.any() and last.any() and void[first].all()):
                columns |= {"step_type": step_type, "start": step_type, "last": step_type}
                flags |= {"start": first, "last": last}
    if discount is not None:
        is_named = "discount" in choices.names
        with contextlib.suppress(*[] if is_named else [ValueError]):
            zero = (factors := cells.numbers(discount)) == 0
            others = factors[np.abs(factors) > 0]  # A shop's discounts are small, or per cent.
            is_plausible = zero.any() and others.size and others.min() >= 0.5 and others.max() <= 1
            if is_named or (is_plausible and "terminated" not in flags):
                columns["discount"], flags["discount"] = discount, zero & ~unrewarded
    return columns, flags


def ended(flags: Flags, rows: np.ndarray) -> np.ndarray:
    """Which of these rows have an end flag."""
    return np.any([np.zeros(len(rows), bool), *(flags[role][rows] for role in ENDS if role in flags)], axis=0)
