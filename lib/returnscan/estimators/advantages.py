"""Advantages: discounted sums of temporal-difference errors."""

from __future__ import annotations

from typing import NamedTuple

from jax import Array

from returnscan.arguments.convention import checked_keeping_types
from returnscan.arguments.roles import (
    Axis,
    Clip,
    Count,
    Gamma,
    Lam,
    LastValue,
    LogRatios,
    Mask,
    Method,
    NextValues,
    Rewards,
    SegmentIds,
    Terminated,
    TimeAxisName,
    Truncated,
    Values,
)
from returnscan.arrays import rows
from returnscan.arrays.operations import spread, where
from returnscan.backend.fusion import compute
from returnscan.estimators.episodes import Episodes, any_of
from returnscan.estimators.off_policy import clipped_ratios
from returnscan.scan import sharding
from returnscan.scan.operator import Affine, apply


class Advantages(NamedTuple):
    """What the policy and the critic learn from."""

    advantages: Array
    returns: Array


@checked_keeping_types
def gae(
    rewards: Rewards,
    values: Values,
    *,
    next_values: NextValues | None = None,
    last_value: LastValue | None = None,
    gamma: Gamma,
    lam: Lam,
    horizon: Count | None = None,
    terminated: Terminated | None = None,
    truncated: Truncated | None = None,
    segment_ids: SegmentIds | None = None,
    mask: Mask | None = None,
    axis: Axis = 0,
    method: Method = "auto",
    time_axis_name: TimeAxisName | None = None,
) -> Advantages:
    """Generalised advantage estimation, `A[t] = d + gamma*lam*A[t+1]`.

    `d = r + gamma*v' - values[t]`, where `v'` is the next value, or 0 if terminated. An episode's last step
    gives `d`.

    Args:
        horizon: also cut the sum, and bootstrap, on every `horizon`-th unmasked row. T need not divide by it.

    Returns:
        `Advantages(advantages, returns)`: `A` and `A + values`, each shaped like `rewards`.

    References:
        Schulman et al. (2016), High-Dimensional Continuous Control Using Generalized Advantage Estimation,
        arXiv:1506.02438.
    """
    episodes = Episodes.as_given(
        rewards, terminated, truncated, segment_ids, mask, axis, method, time_axis_name
    )
    critic = {"values": values, "next_values": next_values, "last_value": last_value}
    if horizon is not None and horizon < episodes.length:
        if mask is not None:  # Unlike a truncation, a horizon never reads a masked row's value.
            numbers = {name: episodes.as_numbers(x) for name, x in critic.items() if x is not None}
            critic["values"], critic["next_values"] = _values_and_next(episodes, **numbers)
            del critic["last_value"]
        on_horizon = episodes.positions % horizon == horizon - 1
        episodes = episodes.with_flags(truncated=any_of(on_horizon, episodes.truncated))
    return Advantages(*compute(_gae, episodes, rewards=rewards, **critic, gamma=gamma, lam=lam))


def _gae(episodes: Episodes, *, rewards: Array, gamma: Array, lam: Array, **critic: Array) -> list[Array]:
    values, next_values = _values_and_next(episodes, **critic)
    rewards, values, gamma = map(episodes.clear_masked, (rewards, values, gamma))
    errors = rewards + gamma * episodes.bootstrap(next_values) - values
    advantages = episodes.scan_back(a=gamma * episodes.clear_ends(lam), b=errors)
    return [advantages, advantages + values]


@checked_keeping_types
def vtrace(
    rewards: Rewards,
    values: Values,
    *,
    next_values: NextValues | None = None,
    last_value: LastValue | None = None,
    log_ratios: LogRatios,
    gamma: Gamma,
    lam: Lam = 1.0,
    rho_clip: Clip = 1.0,
    c_clip: Clip = 1.0,
    pg_clip: Clip = 1.0,
    terminated: Terminated | None = None,
    truncated: Truncated | None = None,
    segment_ids: SegmentIds | None = None,
    mask: Mask | None = None,
    axis: Axis = 0,
    method: Method = "auto",
) -> Advantages:
    """V-trace, `y[t] = min(rho_clip, p)*d + gamma*lam*min(c_clip, p)*y[t+1]`.

    `p = exp(log_ratios[t])`, and `d` is the error of `gae`. An episode's last step drops `y[t+1]`.

    Args:
        rho_clip: the largest weight of an error. Each clip is shaped like `gamma`, and `inf` clips nothing.
        c_clip: the largest weight of the trace.
        pg_clip: the largest weight of an advantage.

    Returns:
        `Advantages(advantages, returns)`: `min(pg_clip, p)*(d + gamma*lam*y[t+1])` and `y + values`, each
        shaped like `rewards`.

    References:
        Espeholt et al. (2018), IMPALA, arXiv:1802.01561.
    """
    episodes = Episodes.as_given(rewards, terminated, truncated, segment_ids, mask, axis, method)
    steps = {"rewards": rewards, "values": values, "next_values": next_values, "last_value": last_value}
    weights = {"log_ratios": log_ratios, "rho_clip": rho_clip, "c_clip": c_clip, "pg_clip": pg_clip}
    return Advantages(*compute(_vtrace, episodes, **steps, **weights, gamma=gamma, lam=lam))


def _vtrace(
    episodes: Episodes,
    *,
    rewards: Array,
    log_ratios: Array,
    gamma: Array,
    lam: Array,
    rho_clip: Array,
    c_clip: Array,
    pg_clip: Array,
    **critic: Array,
) -> list[Array]:
    values, next_values = _values_and_next(episodes, **critic)
    rewards, values, gamma, log_ratios = map(episodes.clear_masked, (rewards, values, gamma, log_ratios))
    rho, pg = (clipped_ratios(log_ratios, episodes.clear_masked(clip)) for clip in (rho_clip, pg_clip))
    c = clipped_ratios(where(episodes.ends, 0, log_ratios), episodes.clear_ends(c_clip))

    errors = rewards + gamma * episodes.bootstrap(next_values) - values
    decay = gamma * episodes.clear_ends(lam)
    y = episodes.scan_back(a=decay * c, b=errors * rho)
    next_y = episodes.clear_masked(episodes.at_next_step(y))
    return [pg * apply(Affine(decay, errors, episodes.ends), next_y), y + values]


def _values_and_next(
    episodes: Episodes, values: Array, next_values: Array | None = None, last_value: Array | None = None
) -> tuple[Array, Array]:
    """T values and T next values: as given, or from T+1 values, or from T values and `last_value`."""
    if next_values is not None:
        return values, next_values
    axis = episodes.axis
    if last_value is None:
        values, next_row = rows.between(values, 0, -1, axis), rows.between(values, 1, None, axis)
    else:
        is_last = sharding.first(values, axis, True, episodes.time_axis_name)
        next_row = where(is_last, last_value, episodes.at_next_row(values))
    if episodes.mask is None:
        return values, next_row

    # Each step's next value is that of the next unmasked row, and row T counts as one.
    is_there = ~episodes.at_next_row(~episodes.mask)
    found = where(is_there, spread(next_row, episodes.like), 0)
    next_values = episodes.at_or_after(found, is_there)
    if episodes.truncated is not None:
        next_values = where(episodes.truncated, next_row, next_values)
    return values, next_values
