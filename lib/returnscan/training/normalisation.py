"""Advantages relative to a batch or to a group."""

from __future__ import annotations

from typing import Annotated, Any, TypeAlias

import jax
import numpy as np
from jax import Array

from returnscan.arguments import shapes
from returnscan.arguments.contents import require_integers, warn
from returnscan.arguments.convention import checked
from returnscan.arguments.roles import ArrayRole, Epsilon, Flags, Leading, MappedAxis, SettingRole, Switch
from returnscan.arguments.settings import one_of
from returnscan.arrays import rows
from returnscan.arrays.groups import at_leaders, find_leaders, group_totals
from returnscan.arrays.operations import ArrayLike, cast, is_on_host, known_values, spread, sqrt, where


def _warn_of_lone_scores(arrays: dict[str, Any], settings: dict[str, Any]) -> None:
    """Ids of shape [prompts, 1] beside scores of shape [prompts, responses] leave nothing to compare with."""
    ids, shape = arrays["group_ids"], tuple(np.shape(arrays["scores"]))
    if tuple(np.shape(ids)) == shape or 0 in shape or not is_on_host(ids):
        return
    known: Any = known_values(ids)
    if np.unique(known).size == known.size:
        warn(
            f"Every score is alone in its group, since group_ids has shape {known.shape}, and scores are not "
            f"pooled along an axis of length 1. To pool them, broadcast group_ids to shape {shape}"
        )


GroupIds: TypeAlias = Annotated[
    ArrayLike, ArrayRole(shapes.group_ids, int, require_integers, check_among_others=_warn_of_lone_scores)
]
Baseline: TypeAlias = Annotated[str, SettingRole(one_of("mean", "leave_one_out"))]


@checked
def whiten(
    x: Leading, *, mask: Flags | None = None, eps: Epsilon = 1e-8, axis_name: MappedAxis | None = None
) -> Array:
    """`(x - mean)/sqrt(var + eps)` over all unmasked entries, with the unbiased variance.

    Args:
        x: an array of any shape, such as advantages.
        mask: false on entries that are not read. It has the rank of `x`, and any axis may be 1.
        eps: a number, added to the variance.
        axis_name: an axis of `shard_map`, `pmap` or `vmap` over which to pool the entries too.

    Returns:
        An array like `x`: 0 where masked, and everywhere if fewer than two entries are not.
    """

    def total(terms: Array) -> Array:
        return terms.sum() if axis_name is None else jax.lax.psum(terms.sum(), axis_name)

    is_read = spread(True if mask is None else mask, x)
    count = total(cast(is_read, int))
    is_read = is_read & (count > 1)
    centred = where(is_read, x, 0)
    count = cast(count.clip(2), centred.dtype)
    for _ in range(2):  # The second round removes the rounding error of the first mean.
        centred = where(is_read, centred - total(centred) / count, 0)
    variance = total(centred * centred) / (count - 1)
    return centred / sqrt(where(is_read, _one_for_zero(variance + cast(eps, variance.dtype)), 1))


@checked
def group_advantages(
    scores: Leading,
    group_ids: GroupIds,
    *,
    mask: Flags | None = None,
    baseline: Baseline = "mean",
    normalize: Switch = False,
    eps: Epsilon = 1e-6,
) -> Array:
    """Each score less a baseline from its group: GRPO with `normalize=True`, RLOO with `"leave_one_out"`.

    A group of one keeps its score, and a group of equal scores gives 0.

    Args:
        scores: `[N]` or any other shape, one for each response.
        group_ids: integers of that shape, in any order. Responses to one prompt share an id. Along an axis
            where it has length 1, each position has baselines of its own, as with `[N, 1]` for K rewards.
        mask: false on a score that is not read, belongs to no group and gives 0. Any axis may be 1.
        baseline: `"mean"` for the group's mean, or `"leave_one_out"` for the mean of the others.
        normalize: divide by the group's unbiased standard deviation plus `eps`.
        eps: a number.

    Returns:
        An array like `scores`.

    References:
        Shao et al. (2024), DeepSeekMath, arXiv:2402.03300. Ahmadian et al. (2024), Back to Basics,
        arXiv:2402.14740.
    """
    if mask is not None:
        scores = where(mask, scores, 0)
    leaders = find_leaders(_groups(group_ids, mask, scores), scores)
    # Measured from one member, equal scores are exactly 0, and large ones lose no digits.
    differences = spread(scores, leaders) - at_leaders(scores, leaders)
    size = cast(group_totals(1, leaders), differences.dtype)
    others = (size - 1).clip(1)

    def mean(x: Array) -> Array:
        rough = group_totals(x, leaders) / size
        return rough + group_totals(x - rough, leaders) / size  # what a long sum rounded away

    centred = differences - mean(differences)
    advantages = centred if baseline == "mean" else centred * size / others
    if normalize:
        variance = mean(centred * centred) * size / others
        deviation = where(variance == 0, 0, sqrt(_one_for_zero(variance)))  # A root has no slope at 0.
        advantages = advantages / _one_for_zero(deviation + cast(eps, size.dtype))
    return where(size == 1, scores, advantages)


def _groups(ids: ArrayLike, mask: ArrayLike | None, scores: ArrayLike) -> ArrayLike:
    """An id for each score. The masked scores make one group, apart from all others."""
    if mask is None and np.shape(ids) == np.shape(scores):
        return ids
    groups = find_leaders(ids, scores)  # These are small, so the arithmetic below cannot overflow.
    for axis, length in enumerate(np.shape(scores)):
        if np.shape(ids)[axis] != length:
            groups = groups * length + rows.numbers(scores, axis)
    return groups if mask is None else where(mask, groups, -1)


def _one_for_zero(x: Array) -> Array:
    return where(x == 0, 1, x)
