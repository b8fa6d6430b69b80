"""Action-value targets that follow the data only as far as the next action's trace allows."""

from __future__ import annotations

from jax import Array

from returnscan.arguments.convention import checked_keeping_types
from returnscan.arguments.roles import (
    Axis,
    Factor,
    Gamma,
    Lam,
    LogRatios,
    Mask,
    Method,
    NextValues,
    QValues,
    Rewards,
    SegmentIds,
    Terminated,
    Truncated,
)
from returnscan.arrays.operations import (
    ArrayLike,
    at_rank_of,
    exp,
    log,
    minimum,
    spread,
    stop_gradient,
    where,
)
from returnscan.backend.fusion import compute
from returnscan.estimators.episodes import Episodes


@checked_keeping_types
def off_policy_return(
    rewards: Rewards,
    *,
    q_values: QValues,
    next_values: NextValues,
    traces: Factor,
    gamma: Gamma,
    terminated: Terminated | None = None,
    truncated: Truncated | None = None,
    segment_ids: SegmentIds | None = None,
    mask: Mask | None = None,
    axis: Axis = 0,
    method: Method = "auto",
) -> Array:
    """The off-policy target, `G[t] = r + gamma*(next_values[t] + traces[t+1]*(G[t+1] - q_values[t+1]))`.

    `next_values[t]` is the target policy's mean Q in the next state. An episode's last step gives
    `r + gamma*next_values[t]`, or `r` if it terminated.

    Args:
        traces: how far to trust each action, shaped like `gamma`: `lam` for Q(lambda), `lam` times the target
            policy's probability for tree backup, or the ratio of probabilities for importance sampling.

    Returns:
        `G`, shaped like `rewards`.

    References:
        Munos et al. (2016), Safe and Efficient Off-Policy Reinforcement Learning, arXiv:1606.02647.
    """
    episodes = Episodes.as_given(rewards, terminated, truncated, segment_ids, mask, axis, method)
    steps = {"rewards": rewards, "q_values": q_values, "next_values": next_values}
    return compute(_off_policy_return, episodes, **steps, traces=traces, gamma=gamma)[0]


def _off_policy_return(episodes: Episodes, **arrays: Array) -> list[Array]:
    return [_traced_return(episodes, **arrays)]


def _traced_return(
    episodes: Episodes, *, rewards: Array, q_values: Array, next_values: Array, traces: Array, gamma: Array
) -> Array:
    def next_in_episode(x: ArrayLike) -> Array:
        return episodes.clear_masked(where(episodes.ends, 0, episodes.at_next_step(spread(x, rewards))))

    trace, q, discount = next_in_episode(traces), next_in_episode(q_values), episodes.clear_masked(gamma)
    b = episodes.clear_masked(rewards) + discount * (episodes.bootstrap(next_values) - trace * q)
    return episodes.scan_back(a=discount * trace, b=b)


@checked_keeping_types
def retrace(
    rewards: Rewards,
    *,
    q_values: QValues,
    next_values: NextValues,
    log_ratios: LogRatios,
    gamma: Gamma,
    lam: Lam = 1.0,
    terminated: Terminated | None = None,
    truncated: Truncated | None = None,
    segment_ids: SegmentIds | None = None,
    mask: Mask | None = None,
    axis: Axis = 0,
    method: Method = "auto",
) -> Array:
    """Retrace: `off_policy_return` with `traces = lam*min(1, exp(log_ratios))`.

    Returns:
        The target for `q_values`, shaped like `rewards`.

    References:
        Munos et al. (2016), Safe and Efficient Off-Policy Reinforcement Learning, arXiv:1606.02647.
    """
    episodes = Episodes.as_given(rewards, terminated, truncated, segment_ids, mask, axis, method)
    steps = {"rewards": rewards, "q_values": q_values, "next_values": next_values}
    return compute(_retrace, episodes, **steps, log_ratios=log_ratios, gamma=gamma, lam=lam)[0]


def _retrace(episodes: Episodes, *, log_ratios: Array, lam: Array, **arrays: Array) -> list[Array]:
    # No step reads the trace of an episode's first row, so a NaN there must not reach a gradient.
    is_read = episodes.has_previous_step(first_row=False)
    ratios = clipped_ratios(where(is_read, log_ratios, 0), at_rank_of(log_ratios, 1, log_ratios.dtype))
    return [_traced_return(episodes, **arrays, traces=where(is_read, lam, 0) * ratios)]


def clipped_ratios(log_ratios: Array, clip: Array) -> Array:
    """`min(clip, exp(log_ratios))`, without the overflow that would make its gradient NaN."""
    above_clip = log(stop_gradient(clip).clip(1)) + 1
    return minimum(clip, exp(minimum(log_ratios, above_clip)))
