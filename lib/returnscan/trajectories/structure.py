"""The episodes that a source's files, groups and lists suggest, added as a label where its columns allow."""

import functools
import re
from typing import Any

import numpy as np
import pandas as pd

from returnscan.trajectories import cells
from returnscan.trajectories.columns import columns_of, role_of
from returnscan.trajectories.joints import Joints, OwnEvidence
from returnscan.trajectories.source import EPISODE_NAME, Part, Reading
from returnscan.trajectories.wording import count, option


def _numbering(part: Part) -> re.Match | None:
    """The number in a name such as episode_3, rewards_3 or 3/part-0.parquet."""
    folder, _, file = re.sub(r"(\.[a-zA-Z]\w*)+$", "", part.file).rpartition("/")
    named = next(filter(None, map(EPISODE_NAME.fullmatch, (part.group, file, folder))), None)
    return named or re.fullmatch(r"(?:.*/)?_?([0-9]+)", part.group or folder)


class Structure:
    """A table, and the parts that it was joined from."""

    def __init__(self, frame: pd.DataFrame, parts: list[Part], reading: Reading) -> None:
        self.frame, self.parts, self.reading = frame, parts, reading
        self.lengths = np.concatenate([part.lengths for part in parts])
        self.sizes = np.array([part.lengths.sum() for part in parts])
        self.columns = columns_of(frame, reading.names, {}, [])[0]
        self.is_numbered = all(map(_numbering, parts)) and "episode" not in self.columns

    @functools.cached_property
    def own(self) -> OwnEvidence:
        return OwnEvidence(self.columns, self.reading.names, len(self.frame))

    def _joints(self, labels: Any, repeats: np.ndarray) -> Joints:
        closed = np.zeros(len(self.frame), bool)
        closed[np.cumsum(self.lengths) - 1] = [part.is_closed for part in self.parts for _ in part.lengths]
        return self.own.joints(np.repeat(pd.factorize(pd.Index(labels))[0], repeats), closed)

    def _add(self, preferred: str | None, labels: Any, repeats: np.ndarray, what: str) -> str:
        """Put the labels in the preferred column if that is free, and else in recording_id."""
        for name in filter(None, (preferred, "recording_id")):
            blank = name in self.frame and cells.is_empty(self.frame[name])
            if blank or (name not in self.frame and role_of(name, self.reading.names) not in self.columns):
                if blank:
                    del self.frame[name]
                self.frame.insert(0, name, pd.Index(labels).repeat(repeats))
                self.reading.notes.append(f"column {name!r} was added, to keep apart {what}")
                return name
        raise ValueError(f"{what} have a column 'recording_id' of their own; read them one at a time")

    def _doubt_label(self, added: str, doubt: str) -> None:
        if role := role_of(added, self.reading.names):  # The user may already have turned it down.
            self.reading.doubt(f"{doubt}; if they continue each other, pass {option(role, '')}")

    def void_final_rows(self, declared: bool) -> None:
        """Minari pads each episode's rewards and flags with zeros, to the length of its observations."""
        is_filed = self.is_numbered and all(part.layout == "table" for part in self.parts)
        if not (is_filed or declared) or "reward" not in self.columns:
            return
        last, ended, reward = np.cumsum(self.sizes) - 1, self.own.ended(), self.columns["reward"]
        if (declared or ended[last - 1].all()) and not (ended[last] | (reward[last] != 0)).any():
            self.frame[reward.name] = self.columns["reward"] = reward.mask(reward.index.isin(last))
            self.reading.notes.append("each file's last row was taken as an observation, as in Minari")
            del self.own

    def label(self) -> str | None:
        """Keep apart what the structure does. Gives the column that marks episodes if nothing else does."""
        parts, layouts = self.parts, {part.layout for part in self.parts}
        if self.reading.episode_per_file:
            return self._add("episode", [part.file or 0 for part in parts], self.sizes, "the files")
        if "episodes" in layouts and "episode" not in self.columns:
            return self._label_lists()
        are_arrays = "arrays" in layouts and bool(len(parts) > 1 or parts[0].group)
        added = self._label_places(are_arrays) if self.is_numbered or are_arrays else None
        if "arrays" in layouts:
            return "env_id" if len(self.lengths) > len(parts) and added != "episode" else added
        if added is None and len({part.group for part in parts}) > 1:
            # A policy's batches go on from file to file.
            return self._add(None, [part.group for part in parts], self.sizes, "the groups")
        return added or self._run_on()

    def _label_lists(self) -> str | None:
        """Lists and offsets are episodes, unless the columns end episodes inside them."""
        numbers = range(len(self.lengths))
        joints = self._joints(numbers, self.lengths)
        is_continued = joints.steps_go_on and not joints.counts_through
        if joints.hold_many and is_continued:
            return None
        added = self._add(None if joints.hold_many else "episode", numbers, self.lengths, "the sequences")
        if joints.open and (joints.hold_many or is_continued):
            doubt = f"the lists were kept apart, though {count(joints.open, 'episode')} had not ended"
            self._doubt_label(added, doubt)
        return added

    def _label_places(self, are_arrays: bool) -> str | None:
        """Numbered groups and files are episodes, and arrays stand apart, unless the columns go on."""
        parts, numbers = self.parts, list(filter(None, map(_numbering, self.parts)))
        places = [re.sub(r"/part\W\d+\.\w+$", "", part.name) for part in parts]  # 3/part-0 and 3/part-1
        is_named = len(numbers) == len(parts) and all(number.re is EPISODE_NAME for number in numbers)
        labels: Any = [int(number[1]) for number in numbers]
        labels = labels if (is_named or self.is_numbered) and len(set(labels)) == len(set(places)) else places
        are_groups = bool(parts[0].group)  # A group is the file's own word, which a file's name is not.
        if self.is_numbered and is_named and are_groups:
            return self._add("episode", labels, self.sizes, "the numbered groups")

        joints = self._joints(places, self.sizes)
        is_counted_on = not is_named and "step" in self.columns and (np.diff(self.own.steps) >= 0).all()
        are_episodes = self.is_numbered and not joints.hold_many and not is_counted_on
        may_be_episodes = are_episodes or (
            are_arrays and not joints.hold_many and "episode" not in self.columns
        )
        per_file = f"if each file is one episode, pass {option('episode_per_file', True)}"
        if joints.steps_go_on and not are_groups and not (may_be_episodes and joints.counts_through):
            if may_be_episodes:
                self.reading.doubt(f"the files were joined, because their steps go on; {per_file}")
            return None
        if is_named and self.is_numbered and joints.hold_many and joints.counts_through:
            self.reading.doubt(f"flags end episodes inside files that are named as episodes; {per_file}")
        if are_episodes:
            added = self._add("episode", labels, self.sizes, "the numbered groups or files")
        elif is_named or are_arrays:  # A file named episode_100 may be a checkpoint's log.
            preferred = None if parts[0].file else "env"
            added = self._add(preferred, labels if is_named else places, self.sizes, "the groups or files")
        else:
            return None
        if not are_groups:
            self.reading.from_file_names = added
            if joints.open and (self.own.cuts or "episode" in self.columns):
                doubt = f"the files were kept apart, though no column ends {count(joints.open, 'episode')}"
                self._doubt_label(added, doubt)
        return added

    def _run_on(self) -> str | None:
        """Shards and batches continue each other, unless they reuse ids."""
        parts, lengths, ids = self.parts, self.lengths, self.columns.get("episode")
        is_batched = parts[0].layout == "table" and len(lengths) > len(parts) and lengths.max() > 1
        if len(parts) == 1 and not is_batched:
            return None
        if ids is None and is_batched and self.own.cuts.keys() <= {"discount"}:
            return self._add("sequence", range(len(lengths)), lengths, "the lists")
        if ids is not None and len(parts) > 1:
            first, is_proved = self.own.recordings(np.cumsum(self.sizes) - self.sizes)
            if first.any():
                files = [parts[at].file for at in first]
                added = self._add(None, files, self.sizes, "recordings that reuse ids")
                if not is_proved:
                    self._doubt_label(
                        added, "files with the same episode ids were taken as separate recordings"
                    )
                return added
        joints = np.cumsum(lengths if is_batched else self.sizes)[:-1] - 1
        if "step" in self.columns:  # Lists are episodes as a rule, so steps alone do not settle it.
            is_in_doubt = is_batched and self.own.cuts.keys() == {"step"}
        else:
            is_in_doubt = bool(self.own.cuts) if ids is None else ids.nunique() == 1
        if is_in_doubt and (unfinished := np.count_nonzero(~self.own.ended()[joints])):
            what = "list" if is_batched else "shard"
            remedy = option("time_axis", 1) if is_batched else option("episode_per_file", True)
            self.reading.doubt(
                f"{count(unfinished, what)} ended in mid-episode, and the episode was taken to go on in the "
                f"next; if each {what} is one episode, pass {remedy}"
            )
        return None
