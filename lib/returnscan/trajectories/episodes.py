"""Putting rows in time order and finding where each episode ends."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from returnscan.trajectories import cells
from returnscan.trajectories.columns import STREAMS, Columns, fold
from returnscan.trajectories.wording import option

# Positions of a table's rows in time order, or None when they are in that order already.
Order = np.ndarray | None
Flags = dict[str, np.ndarray]


class Unclear(ValueError):
    """The table does not show its episodes or their order, but an option might."""


def take(array: np.ndarray, order: Order) -> np.ndarray:
    return array if order is None else array[order]


def position(index: int, order: Order) -> int:
    return int(index if order is None else order[index])


def _key(columns: list[pd.Series], rows: int) -> np.ndarray:
    """One integer for each combination of labels."""
    key = cells.labels(columns[0]) if columns else np.zeros(rows, np.int8)
    for column in columns[1:]:
        key = pd.factorize(key)[0] * rows + pd.factorize(cells.labels(column))[0]
    return key


def _run_ends(key: np.ndarray) -> np.ndarray:
    ends = np.ones(len(key), bool)
    np.not_equal(key[:-1], key[1:], out=ends[:-1])
    return ends


def _argsort(codes: np.ndarray) -> np.ndarray:
    """A stable argsort of counts. With each position in the low bits, NumPy's vectorised sort can do it."""
    bits = len(codes).bit_length()
    if int(codes.max()).bit_length() + bits > 63:
        return np.argsort(codes, kind="stable")
    packed = codes << bits
    packed |= np.arange(len(codes))
    packed.sort()
    packed &= (1 << bits) - 1
    return packed


def _grouped(key: np.ndarray) -> tuple[Order, np.ndarray]:
    """Rows with one key brought together, in file order, and a flag on the last of each."""
    ends = _run_ends(key)
    if len(pd.unique(key[ends])) == np.count_nonzero(ends):
        return None, ends
    codes = pd.factorize(key)[0]
    ends[:] = False
    ends[np.cumsum(np.bincount(codes)) - 1] = True
    return _argsort(codes), ends


def by_labels(columns: Columns, roles: tuple[str, ...] = (*STREAMS, "episode")) -> tuple[Order, np.ndarray]:
    rows = len(next(iter(columns.values()), ()))
    return _grouped(_key([columns[role] for role in roles if role in columns], rows))


def ids_come_back(columns: Columns) -> bool:
    """Whether an environment or agent returns to an episode after the rows of another."""
    order, ends = by_labels(columns, STREAMS)
    runs = ends | _run_ends(take(cells.labels(columns["episode"]), order))
    return bool(runs.sum() > by_labels(columns)[1].sum())


def step_numbers(column: pd.Series, unrewarded: np.ndarray) -> np.ndarray:
    """Step numbers. An observation without one comes after every step."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu":
        return np.asarray(column)
    if column.dtype.kind in "mM":
        column = column.rank(method="dense")
    steps = cells.numbers(column)
    empty = ~np.isfinite(steps)
    if (holes := empty & ~unrewarded).any():
        cells.refuse(column, int(holes.argmax()), "the step is missing")
    return np.where(empty, np.inf, steps)


def _falls(steps: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Rows after which the step does not rise, other than those marked in `ends`."""
    falls = np.flatnonzero(steps[1:] <= steps[:-1])
    return falls[~ends[falls]]


def before_restarts(columns: Columns) -> np.ndarray | None:
    """The rows after which the step count starts again. None unless it does, and otherwise rises evenly."""
    column = columns.get("step")
    if column is None or column.dtype.kind in "mM" or fold(column.name) == "globalstep":
        return None
    order, last = by_labels(columns, STREAMS)
    if not np.isfinite(steps := take(cells.numbers(column), order)).all():
        return None
    falls, rises, lowest = _falls(steps, last), np.diff(steps), steps.min()
    if not (rises[falls] < 0).any() or (steps[falls + 1] != lowest).any():
        return None
    goes_on = (rises > 0) & ~last[:-1]
    stride, longest = rises.min(where=goes_on, initial=np.inf), rises.max(where=goes_on, initial=0)
    if not math.isclose(stride, longest, rel_tol=1e-3) or lowest not in (0, 1, stride):
        return None
    # If no step repeats, the rows may as well be one episode in a ring buffer.
    table = pd.DataFrame({"stream": np.cumsum(last) - last, "step": steps}, copy=False)
    if len(falls) <= np.count_nonzero(last) and not table.duplicated().any():
        return None
    restarts = np.zeros(len(steps), bool)
    restarts[falls if order is None else order[falls]] = True
    return restarts


def _counts_again(steps: np.ndarray, falls: np.ndarray, groups: np.ndarray, ends: np.ndarray) -> bool:
    """Whether the step falls because its count starts again, and not because rows are out of order."""
    if not ends[falls].all() or (steps[falls + 1] > max(steps.min(), 1)).any():
        return False
    table = pd.DataFrame({"group": np.cumsum(groups) - groups, "step": steps}, copy=False)
    # The rows after a fall usually repeat a step among themselves, which spares a search of all rows.
    if table.iloc[falls + 1].duplicated().any() or table.duplicated().any():
        return True
    # No step repeats: a ring buffer, unless it is one episode's end and another's start, which do not meet.
    rises = table.sort_values("step").groupby("group")["step"].diff()
    return len(falls) == np.count_nonzero(ends & ~groups) and rises.max() > 1.5 * rises.min()


def _sorted(column: pd.Series, steps: np.ndarray, order: Order, ends: np.ndarray, problem: str) -> np.ndarray:
    """`order`, with each group that `ends` marks sorted by step."""
    rank, distinct = pd.factorize(take(steps, order), sort=True)
    by_step = _argsort((np.cumsum(ends) - ends) * len(distinct) + rank)
    order = by_step if order is None else order[by_step]
    if len(repeats := _falls(steps[order], ends)):
        row = int(order[repeats + 1].min())
        if not np.isfinite(steps[row]):
            cells.refuse(column, row, "the step is missing")
        raise Unclear(cells.about(column, row, problem))
    return order


def gap(column: pd.Series, unrewarded: np.ndarray, order: Order, ends: np.ndarray) -> list[str]:
    """A doubt, if the steps inside episodes do not rise evenly."""
    steps = take(step_numbers(column, unrewarded), order)
    if ends.all():
        return []
    first = int(ends.argmin())
    stride = steps[first + 1] - steps[first]
    # In blocks, so that the differences stay in the cache.
    for start in range(0, len(steps), 1 << 16):
        with np.errstate(invalid="ignore"):
            rises = np.diff(steps[start : start + (1 << 16) + 1])
        odd = np.flatnonzero(rises != stride)
        odd = odd[~ends[start + odd] & np.isfinite(rises[odd])]
        if len(odd := odd[~np.isclose(rises[odd], stride, rtol=1e-3)]):
            at = start + odd[0] if rises[odd[0]] > stride else first
            row = column.index[position(at + 1, order)]
            return [
                f"column {column.name!r} jumps from {steps[at]:.15g} to {steps[at + 1]:.15g} at row {row}; "
                "rows may be missing, and those present were taken as consecutive steps"
            ]
    return []


def _stepless(columns: Columns, flags: Flags, unrewarded: np.ndarray) -> np.ndarray:
    """Rows that lack the reward and also a flag that every step has, so that no lost cell explains them."""
    stepless = np.zeros_like(unrewarded)
    for role in flags if unrewarded.any() else ():
        empty = columns[role].isna().to_numpy()
        if not (empty & ~unrewarded).any():
            stepless |= empty
    return stepless


def flagged_ends(
    columns: Columns, flags: Flags, unrewarded: np.ndarray, on_arrival: bool, order: Order, groups: np.ndarray
) -> np.ndarray:
    """In time order, the rows that end an episode: the last of each group, and those that the flags mark."""
    ends = groups.copy()
    for role, flag in flags.items():
        ends |= np.roll(take(flag, order), -1) if role == "start" else take(flag, order)
    if not on_arrival:  # There, an empty row after an end is the next episode's first.
        ends |= np.roll(ends & ~groups, 1) & take(_stepless(columns, flags, unrewarded), order)
    # A row with no reward is no episode on its own: it is the final observation of the one before.
    lone = take(unrewarded & ~flags["start"] if "start" in flags else unrewarded, order) & ends
    ends[:-1] &= groups[:-1] | ~lone[1:]
    return ends


def split(
    columns: Columns, flags: Flags, unrewarded: np.ndarray, on_arrival: bool, single_episode: bool
) -> tuple[Order, np.ndarray]:
    """The rows' time order, and a flag in that order on each episode's last row."""
    order, groups = by_labels(columns)
    if single_episode and np.count_nonzero(groups) > 1:
        second = position(int(groups.argmax()) + 1, order)
        keys = (columns[role] for role in (*STREAMS, "episode") if role in columns)
        column = next(key for key in keys if key.iloc[second] != key.iloc[0])
        cells.refuse(column, second, f"{{}} starts another episode; drop {option('single_episode', True)}")
    by_flags = not ("episode" in columns or single_episode)
    ends = flagged_ends(columns, flags, unrewarded, on_arrival, order, groups) if by_flags else groups
    if "step" not in columns:
        return order, ends

    steps = step_numbers(columns["step"], unrewarded)
    in_order = take(steps, order)
    falls = _falls(in_order, groups)
    if not len(falls) or "step" in flags or (by_flags and _counts_again(in_order, falls, groups, ends)):
        return order, ends
    where = "where no flag ends an episode" if by_flags else "within an episode"
    order = _sorted(columns["step"], steps, order, groups, f"step {{}} is repeated {where}")
    return order, flagged_ends(columns, flags, unrewarded, on_arrival, order, groups) if by_flags else groups


class Layout(NamedTuple):
    """Where a table's steps are."""

    order: Order  # each step's row
    reward_order: Order  # the row of each step's reward
    lengths: np.ndarray  # This and the rest have an entry for each episode.
    end_row: np.ndarray  # its last step
    last_row: np.ndarray  # its last row, which is a final observation if it is not `end_row`
    void: np.ndarray  # the rows whose reward belongs to no step
    on_arrival: bool


def lay_out(
    order: Order, is_last: np.ndarray, unrewarded: np.ndarray, flags: Flags, on_arrival: bool
) -> Layout:
    """`is_last` is in time order. A last row is an observation if it has no reward or is so marked."""
    last = np.flatnonzero(is_last)
    lengths = np.diff(last, prepend=-1)
    first, last_row = last - lengths + 1, last if order is None else order[last]
    observed = unrewarded[last_row] | (flags["last"][last_row] if "last" in flags else False) | on_arrival
    void = (first if order is None else order[first]) if on_arrival else last_row[observed]
    reward_order = order
    if observed.any():
        rows = np.arange(len(is_last)) if order is None else order
        order = np.delete(rows, last[observed])
        reward_order = np.delete(rows, first) if on_arrival else order
    lengths -= observed
    ends = np.cumsum(lengths[lengths > 0]) - 1
    end_row = ends if order is None else order[ends]
    return Layout(order, reward_order, lengths[lengths > 0], end_row, last_row[lengths > 0], void, on_arrival)
