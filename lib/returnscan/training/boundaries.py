"""From the boundaries that a trainer holds to those that the estimators take."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from numpy.lib.array_utils import normalize_axis_index

from returnscan.arguments.contents import as_flags, flags_of_shape
from returnscan.arguments.convention import checked
from returnscan.arguments.roles import (
    Axis,
    LeadingFlags,
    Length,
    Offsets,
    RowOfFlags,
)
from returnscan.arrays import rows
from returnscan.arrays.operations import ArrayLike, broadcast_to, cast, count_at_most, where
from returnscan.arrays.placement import split_like


class AutoresetMask(NamedTuple):
    """The estimators' `mask` for this rollout, and the `previous_done` for the next one."""

    mask: Array
    last_done: Array


def autoreset_mask(
    done: ArrayLike, previous_done: ArrayLike | None = None, *, axis: int = 0
) -> AutoresetMask:
    """Mask the dummy row that Gymnasium's next-step autoreset puts after each episode's last step.

    Args:
        done: `[T, ...]`, `terminated | truncated`.
        previous_done: `[...]`, the `last_done` of the rollout before, since an episode may end on its last
            row. Leave it out just after `reset()`.
        axis: the time axis.

    Returns:
        `AutoresetMask(mask, last_done)`, of shapes `[T, ...]` and `[...]`.
    """
    flags = as_flags("done", done)
    flags = jnp.moveaxis(flags, normalize_axis_index(axis, flags.ndim, "done"), 0)
    row = flags.shape[1:]
    before = (
        jnp.zeros(row, bool) if previous_done is None else flags_of_shape("previous_done", previous_done, row)
    )
    shifted = jnp.concatenate([split_like(before[None], [flags]), flags])
    return AutoresetMask(jnp.moveaxis(~shifted[:-1], 0, axis), shifted[-1])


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
