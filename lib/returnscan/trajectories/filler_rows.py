"""Rows that are no steps: padding, and the dummies of next-step autoreset."""

import contextlib

import numpy as np
import pandas as pd

from returnscan.trajectories import cells
from returnscan.trajectories.columns import ENDS, STREAMS, USUAL_ROLE, Columns, fold
from returnscan.trajectories.evidence import Choices
from returnscan.trajectories.wording import count, option

AUTORESETS = ("same-step", "next-step")


def _by(columns: Columns, roles: tuple[str, ...], values: np.ndarray) -> pd.api.typing.SeriesGroupBy:
    keys = [pd.factorize(columns[role])[0] for role in roles if role in columns]
    return pd.Series(values).groupby(keys or np.zeros(len(values)), sort=False)


def _padding(columns: Columns, named: bool, doubts: list[str]) -> np.ndarray | None:
    """The rows that the mask rules out. Unless the user named it, it may mean "not done", or anything."""
    mask, by = columns["mask"], (*STREAMS, "episode")
    if named:
        return ~cells.flags(mask)
    with contextlib.suppress(ValueError):
        if (real := cells.flags(mask)).all() or not real.any() or mask.hasnans:
            return None
        flags = {role: cells.flags(columns[role], True) for role in (*ENDS, "start") if role in columns}
        ended = np.any([np.zeros_like(real), *(flags[role] for role in flags if role != "start")], axis=0)
        after_end = _by(columns, STREAMS, ended).shift(fill_value=False).to_numpy()
        seen = _by(columns, by, real).cumsum().to_numpy()
        trailing = ~real & (seen == _by(columns, by, real).transform("sum").to_numpy())
        at_edges, gaps = (real | trailing | (seen == 0)).all(), _by(columns, by, ~real).agg(["sum", "size"])
        if any((flag != real).all() for flag in (*flags.values(), ended)):
            return None
        zero = ~real * (1 + columns["reward"].isna().to_numpy())  # A step and its observation are no run.
        is_run = at_edges and (~real & (zero == _by(columns, by, zero).shift().to_numpy())).any()
        if is_run and columns["reward"][~real].nunique() <= 1:  # Padding holds one filler.
            return ~real
        # One final zero reads both ways. Padding evens out lengths; "masks" is usually not done.
        even = gaps["size"].nunique() == 1 and gaps["sum"].min() == 0
        final = (real | trailing & (seen > 0)).all() and fold(mask.name) != "masks"
        if is_run or (final and (even or (real | after_end).all())):
            remedy = f"if it means something else, such as not done, pass {option('mask', '')}"
            doubts.append(f"column {mask.name!r} was taken to mark padding; {remedy}")
            return ~real
        if not ((real | ended).all() or (real | after_end | (seen == 0)).all()):
            remedy = f"if its zeros mark rows that are no steps, pass {option('mask', mask.name)}"
            doubts.append(f"column {mask.name!r} was not used; {remedy}")
    return None


def _dummies(columns: Columns, conflicts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The rows that follow an end flag, and on each flagged row its dummy's value: the final state's."""
    if "start" in columns and USUAL_ROLE.get(fold(columns["start"].name)) in ENDS:  # stored a row late
        late = columns.pop("start")
        ended = _by(columns, STREAMS, cells.flags(late)).shift(-1, fill_value=False).to_numpy()
        ended = ended | (cells.flags(columns["done"], True) if "done" in columns else False)
        columns["done"] = pd.Series(ended, late.index, name=late.name)
    flags = [cells.flags(columns[role], True) for role in ENDS if role in columns]
    if not flags:
        raise ValueError(f"dummy rows are found by the end flags; name those with {option('done')}")
    ended, reward = np.any(flags, axis=0), columns["reward"]
    dummy = _by(columns, STREAMS, ended).shift(fill_value=False).to_numpy()
    if odd := np.count_nonzero(dummy & (ended | (np.nan_to_num(cells.numbers(reward)) != 0))):
        conflicts.append(f"left out {count(odd, 'row')} with a reward or an end flag, which no dummy row has")
    values = cells.numbers(columns["value"]) if "value" in columns else np.full(len(dummy), np.nan)
    return dummy, _by(columns, STREAMS, values).shift(-1).where(ended).to_numpy()


def without(
    columns: Columns, choices: Choices, doubts: list[str], conflicts: list[str]
) -> tuple[Columns, np.ndarray | None, np.ndarray | None]:
    """The columns without such rows, the positions of the others, and the final values from dummy rows."""
    kept, finals = None, None
    if "mask" in columns and (padding := _padding(columns, "mask" in choices.names, doubts)) is not None:
        if not len(kept := np.flatnonzero(~padding)):
            raise ValueError(f"column {columns['mask'].name!r} masks every row")
        columns = {role: column.iloc[kept] for role, column in columns.items()}
    else:
        columns.pop("mask", None)
    if choices.autoreset == "next-step":
        dummy, finals = _dummies(columns, conflicts)
        kept, finals = np.flatnonzero(~dummy) if kept is None else kept[~dummy], finals[~dummy]
        columns = {role: column[~dummy] for role, column in columns.items()}
    return columns, kept, finals
