"""From the boundaries that a trainer holds to those that the estimators take."""

from __future__ import annotations

from typing import Annotated, NamedTuple

import jax.numpy as jnp
from jax import Array
from numpy.lib.array_utils import normalize_axis_index

from returnscan.arguments.contents import as_flags, flags_of_shape
from returnscan.arguments.convention import checked
from returnscan.arguments.roles import (
    Axis,
    Flags,
    LeadingFlags,
    Length,
    Offsets,
    Rewards,
    RowOfFlags,
    SegmentIds,
)
from returnscan.backend import scans
from returnscan.backend.placement import split_like
from returnscan.scan import rows
from returnscan.scan.arrays import ArrayLike, broadcast_to, cast, count_at_most, spread, where
from returnscan.scan.operator import Affine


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


class Credited(NamedTuple):
    """Rewards and terminations with nothing left on a masked row."""

    rewards: Array
    terminated: Annotated[Array, bool]


@checked
def credit_masked_rows(
    rewards: Rewards,
    mask: Flags,
    *,
    terminated: Flags | None = None,
    segment_ids: SegmentIds | None = None,
    axis: Axis = 0,
) -> Credited:
    """Move what happened on masked rows to the step that led to them, since an estimator skips those rows.

    A masked row's reward is added to, and its flag set on, the last unmasked row before it in its episode. If
    there is none, they are dropped. Use it for a score on a masked last token, or for a game that ends on the
    opponent's turn. Masked rewards are read here, so padding must hold 0.

    Args:
        mask: false on the rows to empty. Like every flag it is `[T, ...]`, where any axis but time may be 1.
        terminated: true on an episode's last row, masked or not.
        segment_ids: integers that name the episode of every row, masked or not, shaped like a flag.

    Returns:
        `Credited(rewards, terminated)`, each shaped like `rewards`, with 0 and false on masked rows.
    """
    cut = rows.previous(mask, True, axis, True)
    if terminated is not None:
        cut = where(terminated, True, cut)
    if segment_ids is not None:
        cut = cut | (rows.previous(segment_ids, 0, axis, True) != segment_ids)

    def with_masked_rows_after(x: ArrayLike) -> Array:
        sums = scans.scan(
            Affine(1, spread(spread(x, rewards), cut), cut), axis=axis, reverse=True, method="auto"
        )
        return where(mask, sums, 0)

    credited = with_masked_rows_after(rewards)
    if terminated is None:
        return Credited(credited, spread(False, credited))
    return Credited(credited, with_masked_rows_after(cast(terminated, float)) > 0)
