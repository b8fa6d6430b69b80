"""Returns that look ahead to an episode's end."""

from __future__ import annotations

import numpy as np
from jax import Array

from returnscan.arguments.convention import checked_keeping_types
from returnscan.arguments.roles import (
    Axis,
    Gamma,
    Lam,
    LastValue,
    Mask,
    Method,
    NextValues,
    Rewards,
    SegmentIds,
    Switch,
    Terminated,
    TimeAxisName,
    Truncated,
)
from returnscan.arrays import rows
from returnscan.arrays.operations import ArrayLike, where
from returnscan.backend.fusion import compute
from returnscan.estimators.episodes import Episodes
from returnscan.scan.operator import Affine


@checked_keeping_types
def discounted_return(
    rewards: Rewards,
    *,
    next_values: NextValues | None = None,
    last_value: LastValue | None = None,
    gamma: Gamma,
    terminated: Terminated | None = None,
    truncated: Truncated | None = None,
    segment_ids: SegmentIds | None = None,
    mask: Mask | None = None,
    axis: Axis = 0,
    method: Method = "auto",
    time_axis_name: TimeAxisName | None = None,
) -> Array:
    """The return-to-go, `G[t] = r + gamma*G[t+1]`.

    An episode's last step gives `r + gamma*next_values[t]`, or `r` if it terminated or there is no next
    value. `last_value` is the next value of the last unmasked row alone, and cannot go with `truncated`.

    Returns:
        `G`, shaped like `rewards`.

    References:
        Sutton and Barto (2018), Reinforcement Learning: An Introduction, chapter 3.
    """
    if last_value is not None:
        if truncated is not None:
            raise ValueError(
                "A truncated step needs a value to bootstrap from, but last_value gives one only for the "
                "last row. Pass next_values in its place"
            )
        next_values = last_value  # Every other episode terminates, and reads none.
    episodes = Episodes.as_given(
        rewards, terminated, truncated, segment_ids, mask, axis, method, time_axis_name
    )
    return compute(discounted_sum, episodes, rewards=rewards, next_values=next_values, gamma=gamma)[0]


def discounted_sum(
    episodes: Episodes, *, rewards: Array, next_values: Array | None = None, gamma: Array
) -> list[Array]:
    rewards, gamma = map(episodes.clear_masked, (rewards, gamma))
    final_values = 0 if next_values is None else where(episodes.ends, episodes.bootstrap(next_values), 0)
    return [episodes.scan_back(a=gamma, b=rewards + gamma * final_values)]


@checked_keeping_types
def lambda_return(
    rewards: Rewards,
    *,
    next_values: NextValues,
    gamma: Gamma,
    lam: Lam,
    rolling: Switch = True,
    terminated: Terminated | None = None,
    truncated: Truncated | None = None,
    segment_ids: SegmentIds | None = None,
    mask: Mask | None = None,
    axis: Axis = 0,
    method: Method = "auto",
    time_axis_name: TimeAxisName | None = None,
) -> Array:
    """The TD(lambda) target, `G[t] = r + gamma*((1 - lam)*next_values[t] + lam*G[t+1])`.

    An episode's last step gives `r + gamma*next_values[t]`, or `r` if it terminated.

    Args:
        rolling: if False, row t keeps its own `gamma[t]` and `lam[t]` for its whole future. When they vary in
            time that takes a scan for each row: the one case whose time is not linear in T.

    Returns:
        `G`, shaped like `rewards`.

    References:
        Sutton and Barto (2018), Reinforcement Learning: An Introduction, chapter 12.
    """
    if not rolling and time_axis_name is not None:
        raise ValueError(
            "rolling=False gives each row its own scan, which cannot be split with time_axis_name; "
            "split the batch over devices instead"
        )
    episodes = Episodes.as_given(
        rewards, terminated, truncated, segment_ids, mask, axis, method, time_axis_name
    )
    if rolling or np.shape(gamma)[axis] == np.shape(lam)[axis] == 1:
        return compute(
            _lambda_return, episodes, rewards=rewards, next_values=next_values, gamma=gamma, lam=lam
        )[0]

    number = rows.numbers(rewards, axis)
    rewards, next_values, gamma, lam = map(episodes.as_numbers, (rewards, next_values, gamma, lam))
    episode = rows.previous(rows.running_count(episodes.ends, axis), 0, axis, False)

    def with_factors_of(t: Array) -> Array:
        def at_t(x: ArrayLike) -> Array:
            return rows.at(x, t if np.shape(x)[axis] > 1 else 0 * t, axis)

        # Hiding all but this row's future keeps its gamma and lam out of the gradients of other episodes.
        future = episodes.only_unmasked((number >= t) & (episode == at_t(episode)))
        alone = episodes.with_flags(mask=future & at_t(future))
        [returns] = compute(
            _lambda_return, alone, rewards=rewards, next_values=next_values, gamma=at_t(gamma), lam=at_t(lam)
        )
        return at_t(returns)

    return rows.one_by_one(with_factors_of, rewards, axis)


def lambda_steps(episodes: Episodes, rewards: Array, next_values: Array, gamma: Array, lam: Array) -> Affine:
    """The lambda-return's `a` and `b`, which the n-step return shares."""
    rewards, gamma = map(episodes.clear_masked, (rewards, gamma))
    lam = episodes.clear_ends(lam)
    b = rewards + gamma * episodes.bootstrap(next_values) * where(episodes.ends, 1, 1 - lam)
    return Affine(gamma * lam, b, episodes.ends)


def _lambda_return(episodes: Episodes, **arrays: Array) -> list[Array]:
    a, b, _ = lambda_steps(episodes, **arrays)
    return [episodes.scan_back(a=a, b=b)]
