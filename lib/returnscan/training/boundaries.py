"""From the boundaries that a trainer holds to those that the estimators take."""

from __future__ import annotations

from typing import NamedTuple

from jax import Array

from returnscan.arguments.convention import checked, checked_even_if_empty
from returnscan.arguments.roles import (
    Axis,
    LeadingFlags,
    Length,
    Offsets,
    RowOfFlags,
)
from returnscan.arrays import rows
from returnscan.arrays.operations import broadcast_to, cast, count_at_most, spread, where


class AutoresetMask(NamedTuple):
    """The estimators' `mask` for this rollout, and the `previous_done` for the next one."""

    mask: Array
    last_done: Array


@checked_even_if_empty
def autoreset_mask(
    done: LeadingFlags, previous_done: RowOfFlags | None = None, *, axis: Axis = 0
) -> AutoresetMask:
    """Mask the dummy row that Gymnasium's next-step autoreset puts after each episode's last step.

    Args:
        done: `[T, ...]`, `terminated | truncated`.
        previous_done: `[...]`, the `last_done` of the rollout before, since an episode may end on its last
            row. Leave it out just after `reset()`.

    Returns:
        `AutoresetMask(mask, last_done)`, of shapes `[T, ...]` and `[...]`.
    """
    shifted = rows.pad(done, 1, 0, False, axis)
    if previous_done is not None:
        shifted = where(rows.first(shifted, axis, False), previous_done, shifted)
    last_done = rows.final(shifted, axis, False).squeeze(axis)
    return AutoresetMask(~rows.between(shifted, 0, -1, axis), spread(last_done, last_done))


@checked
def segment_ids(offsets: Offsets, length: Length) -> Array:
    """The id of each row of packed sequences, from their cumulative lengths.

    Args:
        offsets: `[S+1]`, integers that start at 0 and never fall, such as `cu_seqlens`.
        length: the number of rows, static under `jit`. Rows past the last offset get the id `S`.

    Returns:
        `[length]`, integers for an estimator's `segment_ids`.
    """
    row_numbers = rows.numbers(broadcast_to(rows.between(offsets, 0, 1, 0), (length,)), 0)
    return count_at_most(cast(offsets, int), row_numbers) - 1


@checked
def ends_from_starts(starts: LeadingFlags, last_start: RowOfFlags, *, axis: Axis = 0) -> Array:
    """Flags on each episode's last row, from flags on its first, as CleanRL and Stable-Baselines3 keep them.

    Args:
        starts: `[T, ...]`, true on an episode's first row.
        last_start: the same for the row after the last: one flag, or one row `[...]`.

    Returns:
        Booleans shaped like `starts`.
    """
    return where(rows.first(starts, axis, True), last_start, rows.previous(starts, False, axis, True))
