"""What a table's own columns say about the joints, where one of its files or lists meets the next."""

import contextlib
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from returnscan.trajectories import cells, evidence
from returnscan.trajectories.columns import STREAMS, Columns, Names
from returnscan.trajectories.episodes import Flags


class Joints(NamedTuple):
    hold_many: bool  # An episode ends inside a file or list.
    open: int  # At this many joints, nothing ends the episode.
    steps_go_on: bool  # At each of those the steps go on, and the columns alone can tell the episodes apart.
    counts_through: bool  # The steps also go on after an episode's end, so their going on proves little.


class OwnEvidence:
    """The columns, as the tape will read them. One that it will refuse is no evidence here."""

    def __init__(self, columns: Columns, names: Names, rows: int) -> None:
        self.columns, self.names = columns, names
        self.rewards, self.steps = np.zeros(rows), np.full(rows, np.nan)
        self.cuts: Flags = {}
        with contextlib.suppress(ValueError):
            if "reward" in columns:
                self.rewards = cells.numbers(columns["reward"])
            used, flags = evidence.flags_of(columns, self.rewards, choices := evidence.Choices(names))
            self.cuts = evidence.strongest(used, flags, choices).cuts
            if "step" in columns:
                step = columns["step"]
                self.steps = cells.numbers(step.rank(method="dense") if step.dtype.kind in "mM" else step)

    def _keys(self, *roles: str) -> pd.DataFrame:
        return pd.DataFrame({role: self.columns[role] for role in (*STREAMS, *roles) if role in self.columns})

    def ended(self, order: Any = slice(None)) -> np.ndarray:
        """In this order of the rows, those on which the columns end an episode."""
        flags = (np.roll(flag[order], -1 if role == "start" else 0) for role, flag in self.cuts.items())
        return np.any([np.zeros(len(self.steps), bool), *flags], axis=0)

    def joints(self, places: np.ndarray, closed: np.ndarray) -> Joints:
        """`places` numbers each row's file or list. `closed` marks rows that are known to be last."""
        key = np.zeros(len(places), int)
        if not (keys := self._keys("episode")).empty:
            key = keys.groupby(list(keys), dropna=False, sort=False).ngroup().to_numpy()
        # Steps that never repeat give the order, however the rows were spread over the files.
        table = pd.DataFrame({"key": key, "step": self.steps})
        steps_repeat = table[:10_000].duplicated().any() or table.duplicated().any()
        order = np.argsort(key, kind="stable") if steps_repeat else np.lexsort((self.steps, key))
        ended, is_step = self.ended(order), ~np.isnan(self.rewards[order])

        # Each of these has an entry for every pair of neighbouring rows.
        follows, is_joint = np.diff(key[order]) == 0, np.diff(places[order]) != 0
        rises = np.diff(self.steps[order])
        falls, is_end = rises <= 0, follows & ended[:-1] & is_step[1:]
        is_open = follows & is_joint & ~(ended | ~is_step | closed[order])[:-1] & ~falls
        is_in_order = not (follows & ~is_joint & ~ended[:-1] & falls).any()
        stride = rises[follows & (rises > 0)].min(initial=np.inf)
        goes_on = is_open.any() and is_in_order and np.allclose(rises[is_open], stride)
        return Joints(
            hold_many=(is_end & ~is_joint & (~ended[1:] | falls)).any(),
            open=int(np.count_nonzero(is_open)),
            steps_go_on=bool(goes_on and (ended.any() or "episode" in self.columns)),
            counts_through=(rises[is_end] > 0).any(),
        )

    def recordings(self, starts: np.ndarray) -> tuple[np.ndarray, bool]:
        """For shards that start on these rows, the first shard of each one's recording, and whether that is
        beyond doubt. A shard that opens with the ids of an earlier, closed row begins another recording."""
        has_steps, ended, keys = "step" in self.columns, self.ended(), self._keys("episode", "step")
        near = keys[keys.isin(keys.iloc[starts].to_dict("list")).all(axis=1)]
        earlier = near.index.to_series().groupby([near[role] for role in near], observed=True).shift()
        closed = ended | has_steps
        if not (self.cuts or has_steps or self.names.get("step") == ""):
            closed = np.diff(pd.factorize(self.columns["episode"])[0], append=-2) != 0
        if not has_steps:  # The observation that ends an episode opens nothing.
            earlier = earlier[~(np.isnan(self.rewards) | ended)[near.index]]
        first, is_proved, lowest = np.zeros(len(starts), int), True, np.nanmin(self.steps, initial=np.inf)
        for shard, row in enumerate(earlier.reindex(starts[1:]), 1):
            first[shard] = first[shard - 1]
            if row >= starts[first[shard]] and closed[int(row)]:
                first[shard] = shard
                if has_steps:  # Shards that merely overlap repeat a later step.
                    is_proved &= self.steps[starts[shard]] == lowest
                else:  # A flag right before the joint may mark a success, in an episode that goes on.
                    is_proved &= ended[int(row)] and row < starts[shard] - 1
        return first, bool(is_proved)
