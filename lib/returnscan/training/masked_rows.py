"""Handing what happened on masked rows to the step that led to them, since an estimator skips those rows."""

from __future__ import annotations

from typing import Annotated, NamedTuple

from jax import Array

from returnscan.arguments.convention import checked
from returnscan.arguments.roles import Axis, Flags, NextValues, Rewards, SegmentIds
from returnscan.arrays import rows
from returnscan.arrays.operations import ArrayLike, cast, spread, where
from returnscan.backend import scans
from returnscan.scan.operator import Affine


class Credited(NamedTuple):
    """Rewards and terminations with nothing left on a masked row."""

    rewards: Array
    terminated: Annotated[Array, bool]


class Merged(NamedTuple):
    """Steps that each stand for an unmasked row and the masked rows that follow it."""

    rewards: Array
    next_values: Array
    terminated: Annotated[Array, bool]
    truncated: Annotated[Array, bool]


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
    there is none, they are dropped. Use it for a score on a masked last token. Masked rewards are read here,
    so padding must hold 0. `merge_masked_rows` also moves time limits and next values.

    Args:
        mask: false on the rows to empty. Like every flag it is `[T, ...]`, where any axis but time may be 1.
        terminated: true on an episode's last row, masked or not.
        segment_ids: integers that name the episode of every row, masked or not, shaped like a flag.

    Returns:
        `Credited(rewards, terminated)`, each shaped like `rewards`, with 0 and false on masked rows.
    """
    stretches = _Stretches(rewards, mask, [terminated], segment_ids, axis)
    return Credited(stretches.total(rewards), stretches.any(terminated))


@checked
def merge_masked_rows(
    rewards: Rewards,
    mask: Flags,
    *,
    next_values: NextValues,
    terminated: Flags | None = None,
    truncated: Flags | None = None,
    segment_ids: SegmentIds | None = None,
    axis: Axis = 0,
) -> Merged:
    """Make one step of each unmasked row and the masked rows that follow it in its episode.

    The step gets the sum of their rewards, and the next value and flags of the last of them. In a game with
    turns, it is one's own move together with the opponent's replies, and a time limit on a reply is not lost.
    Masked rows before an episode's first unmasked row are dropped. Masked rows are read here, so padding must
    come after a flag, or have an id of its own.

    Args:
        mask: false on the rows to empty. Like every flag it is `[T, ...]`, where any axis but time may be 1.
        next_values: `[T, ...]`, the value of the state that each row led to, masked or not, for the player
            of the unmasked rows.
        terminated: true where an episode terminated, masked or not.
        truncated: true where an episode was cut short, masked or not.
        segment_ids: integers that name the episode of every row, masked or not, shaped like a flag.

    Returns:
        `Merged(rewards, next_values, terminated, truncated)`, each shaped like `rewards`, with 0 and false on
        masked rows. Pass them to an estimator with the same `mask` and `segment_ids`.
    """
    stretches = _Stretches(rewards, mask, [terminated, truncated], segment_ids, axis)
    final_values = stretches.total(where(stretches.ends, next_values, 0))
    return Merged(stretches.total(rewards), final_values, stretches.any(terminated), stretches.any(truncated))


class _Stretches:
    """Each unmasked row, with the masked rows that follow it in its episode."""

    def __init__(
        self,
        like: ArrayLike,
        mask: ArrayLike,
        flags: list[ArrayLike | None],
        ids: ArrayLike | None,
        axis: int,
    ) -> None:
        self.like, self.mask, self.axis = like, mask, axis
        self.ends = rows.previous(mask, True, axis, True)
        for flag in flags:
            if flag is not None:
                self.ends = where(flag, True, self.ends)
        if ids is not None:
            self.ends = self.ends | (rows.previous(ids, 0, axis, True) != ids)

    def total(self, x: ArrayLike) -> Array:
        """The sum over each stretch, on its unmasked row."""
        steps = Affine(1, spread(spread(x, self.like), self.ends), self.ends)
        return where(self.mask, scans.scan(steps, axis=self.axis, reverse=True, method="auto"), 0)

    def any(self, flags: ArrayLike | None) -> Array:
        """Whether a stretch holds a flag, on its unmasked row."""
        return spread(False, self.like) if flags is None else self.total(cast(flags, float)) > 0
