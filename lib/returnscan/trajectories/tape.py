"""A table of logged rows as a tape: episodes end to end, in the estimators' convention."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from returnscan.trajectories import cells, evidence
from returnscan.trajectories.columns import ROLES, STREAMS, Columns
from returnscan.trajectories.episodes import Flags, Layout, Order, position, take


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Tape:
    """The steps of a table in time order, as 1-D arrays that any estimator accepts.

    Every episode's last step is either `terminated` or `truncated`. `values` is None if the table has
    none. `next_values` is 0 where the table has no value to bootstrap from.
    """

    rewards: np.ndarray
    values: np.ndarray | None
    next_values: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    columns: dict[str, Any]
    """The column taken for each role."""
    episodes: pd.DataFrame
    """A row per episode: its labels, `start` on the tape, `steps`, `terminated`, `bootstrapped`,
    `truncated` if a flag cuts it short, and `unfinished` if the log stops in it."""
    notes: tuple[str, ...]
    """What was taken for what, and what was found, in plain lines."""
    doubts: tuple[str, ...]
    """Signs that the table may not mean what it was taken to mean."""
    _order: Order

    @property
    def rows(self) -> np.ndarray:
        """Each step's position in the table."""
        return np.arange(len(self.rewards)) if self._order is None else self._order

    def __repr__(self) -> str:
        return f"<Tape of {len(self.rewards):,} steps in {len(self.episodes):,} episodes>"


def _finite(column: pd.Series, numbers: np.ndarray, order: Order, role: str) -> np.ndarray:
    numbers = take(numbers, order)
    if not (finite := np.isfinite(numbers)).all():
        at = int(finite.argmin())
        problem = f"the {role} is missing inside an episode" if np.isnan(numbers[at]) else "{} is not finite"
        cells.refuse(column, position(at, order), problem)
    return numbers


def _terminated(flags: Flags, layout: Layout) -> np.ndarray:
    """Which episodes terminated."""
    ended = {role: flag[layout.end_row] | flag[layout.last_row] for role, flag in flags.items()}
    if "discount" in flags:  # It goes with the reward, and is void where that is.
        zero = flags["discount"][layout.last_row if layout.on_arrival else layout.end_row]
        ended["terminated"] = ended.get("terminated", False) | zero
    never = np.zeros(len(layout.lengths), bool)
    if "terminated" in ended and "truncated" not in ended:
        return ended["terminated"]
    return ended.get("terminated", never) | (ended.get("done", never) & ~ended.get("truncated", never))


def _values(
    columns: Columns, layout: Layout, terminated: np.ndarray, finals: np.ndarray | None
) -> tuple[np.ndarray | None, np.ndarray, np.ndarray]:
    """V before and after each step, and which episodes bootstrap. `finals` come from dummy rows."""
    order, ends = layout.order, np.cumsum(layout.lengths) - 1
    values, final = None, np.full(len(ends), np.nan) if finals is None else finals[layout.end_row]
    if "value" in columns:
        logged = cells.numbers(columns["value"])
        values = _finite(columns["value"], logged, order, "value")
        known = (layout.last_row != layout.end_row) & ~terminated & ~np.isnan(logged[layout.last_row])
        final[known] = _finite(columns["value"], logged, layout.last_row[known], "value")
    given = take(cells.numbers(columns["next_value"]), order) if "next_value" in columns else None
    if given is not None and np.isfinite(given).all():
        return values, given, ~terminated
    next_values = np.zeros(ends[-1] + 1) if values is None else np.roll(values, -1)
    next_values[ends] = final
    if given is not None:
        np.copyto(next_values, given, where=~np.isnan(given))
    bootstrapped = ~terminated & ~np.isnan(next_values[ends])
    next_values[ends[~bootstrapped]] = 0
    if given is not None and (infinite := np.isinf(next_values)).any():
        cells.refuse(columns["next_value"], position(int(infinite.argmax()), order), "{} is not finite")
    return values, next_values, bootstrapped


def _is_followed(table: pd.DataFrame, layout: Layout) -> np.ndarray:
    """For each episode, whether another of its stream may have begun after its last row."""
    streams = table[[role for role in STREAMS if role in table]].assign(_=0)
    if layout.order is None:
        return streams.duplicated(keep="last").to_numpy()
    starts = table["start"].to_numpy()
    if not np.isin(np.flatnonzero(np.diff(layout.order) < 0) + 1, starts).all():  # The rows are shuffled.
        return np.ones(len(table), bool)
    first_rows = pd.Series(layout.order[starts]).groupby([streams[role] for role in streams], observed=True)
    return first_rows.transform("max").to_numpy() > layout.last_row


def build(
    columns: Columns, flags: Flags, rewards: np.ndarray, layout: Layout, finals: Any, episode_per_row: bool
) -> Tape:
    """The tape, as yet with no notes, doubts or order of rows."""
    if len(layout.lengths) == 0:
        raise ValueError(f"column {columns['reward'].name!r} holds no step's reward")
    if episode_per_row and not flags.keys() & {"terminated", "done", "discount"}:
        flags = flags | {"done": np.ones(len(rewards), bool)}
    rewards = _finite(columns["reward"], rewards, layout.reward_order, "reward")
    terminated, ends = _terminated(flags, layout), np.cumsum(layout.lengths) - 1
    values, next_values, bootstrapped = _values(columns, layout, terminated, finals)
    table = pd.DataFrame(
        {role: columns[role].array[layout.end_row] for role in columns if ROLES[role].kind == "label"}
        | {"start": ends - layout.lengths + 1, "steps": layout.lengths}
        | {"terminated": terminated, "bootstrapped": bootstrapped}
    )
    flagged = evidence.ended(flags, layout.end_row) | evidence.ended(flags, layout.last_row)
    limits_are_flagged = bool(flags.keys() & {"truncated", "last"})
    table["truncated"] = flagged & ~terminated
    table["unfinished"] = ~(flagged | terminated) & (limits_are_flagged or ~_is_followed(table, layout))
    is_terminated, is_truncated = np.zeros((2, len(rewards)), bool)
    is_terminated[ends], is_truncated[ends] = terminated, ~terminated
    taken = {role: column.name for role, column in columns.items()}
    return Tape(rewards, values, next_values, is_terminated, is_truncated, taken, table, (), (), None)
