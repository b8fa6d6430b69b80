"""Sums that look back to an episode's start."""

from __future__ import annotations

from typing import Any

from jax import Array

from returnscan.arguments.convention import checked_keeping_types
from returnscan.arguments.roles import (
    Axis,
    Gamma,
    Lam,
    Leading,
    Mask,
    Method,
    Rewards,
    Row,
    SegmentIds,
    Terminated,
    Truncated,
)
from returnscan.arrays import rows
from returnscan.arrays.operations import cast, is_single, spread, where
from returnscan.backend.fusion import compute
from returnscan.estimators.episodes import Episodes
from returnscan.scan.linear import continue_from
from returnscan.scan.operator import Affine


@checked_keeping_types
def accumulated_return(
    rewards: Rewards,
    *,
    gamma: Gamma,
    terminated: Terminated | None = None,
    truncated: Truncated | None = None,
    segment_ids: SegmentIds | None = None,
    mask: Mask | None = None,
    axis: Axis = 0,
    method: Method = "auto",
) -> Array:
    """The discounted sum of rewards from the episode's start up to each row, `S[t] = S[t-1] + D[t]*r`.

    The discount `D[t] = gamma[t-1]*D[t-1]` is 1 on an episode's first row. On its last, `S` is its return.

    Returns:
        `S`, shaped like `rewards`.

    References:
        Sutton and Barto (2018), Reinforcement Learning: An Introduction, chapter 3.
    """
    episodes = Episodes.as_given(rewards, terminated, truncated, segment_ids, mask, axis, method)
    return compute(_accumulated_return, episodes, rewards=rewards, gamma=gamma)[0]


def _accumulated_return(episodes: Episodes, *, rewards: Array, gamma: Array) -> list[Array]:
    axis = episodes.axis
    starts = rows.previous(episodes.ends, True, axis, False)
    factors = episodes.clear_masked(gamma, 1)
    if factors.shape[axis] > 1:
        factors = rows.previous(factors, 1, axis, False)
    one_at_starts = spread(cast(starts, factors.dtype), rewards)
    discounts = episodes.scan(Affine(factors, one_at_starts, starts), reverse=False)
    terms = episodes.clear_masked(discounts) * episodes.clear_masked(rewards)
    return [episodes.clear_masked(episodes.scan(Affine(1, terms, starts), reverse=False))]


@checked_keeping_types
def eligibility_trace(
    x: Leading,
    *,
    gamma: Gamma,
    lam: Lam,
    initial: Row | None = None,
    terminated: Terminated | None = None,
    truncated: Truncated | None = None,
    segment_ids: SegmentIds | None = None,
    mask: Mask | None = None,
    axis: Axis = 0,
    method: Method = "auto",
) -> Array:
    """The accumulating trace, `e[t] = x[t] + gamma*lam*e[t-1]`, which starts from 0 after an episode's end.

    Args:
        x: `[T, ...]`, what each step adds, such as its features or a gradient.
        initial: the trace before the first row: a number, or one row `[...]`. By default 0.

    Returns:
        `e`, shaped like `x`.

    References:
        Sutton and Barto (2018), Reinforcement Learning: An Introduction, chapter 12.
    """
    episodes = Episodes.as_given(x, terminated, truncated, segment_ids, mask, axis, method)
    return compute(_eligibility_trace, episodes, x=x, gamma=gamma, lam=lam, initial=initial)[0]


def _eligibility_trace(
    episodes: Episodes, *, x: Array, gamma: Array, lam: Array, initial: Array | None = None
) -> list[Array]:
    decays = episodes.has_previous_step(first_row=initial is not None)
    factors: list[Any] = [
        factor if is_single(factor) else where(decays, factor, 0) for factor in (gamma, lam)
    ]
    steps = Affine(
        a=episodes.clear_masked(factors[0] * factors[1], 1),
        b=episodes.clear_masked(x),
        cut=episodes.only_unmasked(~decays),
    )
    if initial is not None:
        steps = continue_from(initial, steps, rows.first(x, episodes.axis, False))
    return [episodes.clear_masked(episodes.scan(steps, reverse=False))]
