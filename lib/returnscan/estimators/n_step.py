"""Returns that look n steps ahead."""

from __future__ import annotations

from typing import Annotated, Any, NamedTuple

from jax import Array

from returnscan.arguments.convention import checked, checked_keeping_types
from returnscan.arguments.roles import (
    Axis,
    Count,
    Gamma,
    Lam,
    Mask,
    Method,
    NextValues,
    Rewards,
    SegmentIds,
    Terminated,
    Truncated,
)
from returnscan.arrays import rows
from returnscan.arrays.operations import at_rank_of, cast, is_single, spread, where
from returnscan.backend import scans
from returnscan.backend.fusion import compute
from returnscan.estimators.episodes import Episodes, any_of
from returnscan.estimators.returns import discounted_sum, lambda_steps
from returnscan.scan.operator import Affine
from returnscan.scan.window import slide


class Window(NamedTuple):
    """An n-step transition: its target is `returns + discounts*next_values[t + steps - 1]`."""

    returns: Array
    discounts: Array
    steps: Annotated[Array, int]


@checked_keeping_types
def n_step_return(
    rewards: Rewards,
    *,
    next_values: NextValues,
    n: Count,
    gamma: Gamma,
    lam: Lam = 1.0,
    terminated: Terminated | None = None,
    truncated: Truncated | None = None,
    segment_ids: SegmentIds | None = None,
    mask: Mask | None = None,
    axis: Axis = 0,
    method: Method = "auto",
) -> Array:
    """The n-step target: at each row t, `lambda_return` as if row t+n-1 were truncated.

    Args:
        n: how many unmasked steps each target sums, at most. The cost grows at most with its logarithm.

    Returns:
        The targets, shaped like `rewards`.

    References:
        Sutton and Barto (2018), Reinforcement Learning: An Introduction, chapters 7 and 12.
    """
    compacted = _Compacted(Episodes.as_given(rewards, terminated, truncated, segment_ids, mask, axis, method))
    arrays = {
        "next_values": compacted.move(next_values),
        "gamma": compacted.move(gamma),
        "lam": compacted.move(lam),
    }
    episodes = compacted.episodes
    [returns] = compute(
        _n_step_return, episodes, rewards=episodes.like, **arrays, window=min(n, episodes.length)
    )
    return compacted.move_back(returns)


def _n_step_return(
    episodes: Episodes, *, rewards: Array, next_values: Array, gamma: Array, lam: Array, window: int
) -> list[Array]:
    steps = lambda_steps(episodes, rewards, next_values, gamma, lam)
    one_step_targets = rewards + gamma * episodes.bootstrap(next_values)
    return [slide(scans.using(episodes.method), steps, one_step_targets, window - 1, axis=episodes.axis)]


@checked
def n_step_window(
    rewards: Rewards,
    *,
    n: Count,
    gamma: Gamma,
    terminated: Terminated | None = None,
    truncated: Truncated | None = None,
    segment_ids: SegmentIds | None = None,
    mask: Mask | None = None,
    axis: Axis = 0,
    method: Method = "auto",
) -> Window:
    """Each row's window of up to n steps, for a replay buffer that bootstraps later.

    The target is then `returns + discounts*next_values[t + steps - 1]`.

    Args:
        n: how many unmasked steps a window holds, at most. In float32 the limit is 2^24.

    Returns:
        `Window(returns, discounts, steps)`, each shaped like `rewards`: the window's discounted rewards, the
        factor for its bootstrap (0 if it terminated), and its span in rows, masked ones included.

    References:
        Sutton and Barto (2018), Reinforcement Learning: An Introduction, chapter 7.
    """
    given = Episodes.as_given(rewards, terminated, truncated, segment_ids, mask, axis, method)
    compacted = _Compacted(given.with_flags())  # The three scans below need not each read the ids.
    episodes, rewards, gamma = compacted.episodes, compacted.episodes.like, compacted.move(gamma)
    n = min(n, episodes.length)
    if n > 2**24 and rewards.dtype.itemsize == 4:
        raise ValueError(f"n={n} is more steps than float32 can count; use a smaller n, or float64")
    returns = scans.scan_windows(Affine(gamma, rewards, episodes.ends), n, axis=axis, method=method)

    # Steps left in an episode are a sum of ones; a bootstrap's factor is the return of a value of 1 alone.
    zero, one = (at_rank_of(rewards, x, rewards.dtype) for x in (0, 1))
    [steps_left] = compute(discounted_sum, episodes, rewards=spread(one, rewards), gamma=one)
    steps = cast(steps_left.clip(None, n), int)
    [discounts] = compute(
        _n_step_return,
        episodes,
        rewards=spread(zero, rewards),
        next_values=one,
        gamma=gamma,
        lam=one,
        window=n,
    )

    final_row = rows.numbers(rewards, axis) + steps - 1
    if episodes.terminated is not None:  # 0, even if a gamma is NaN
        discounts = where(rows.take(episodes.terminated, final_row, axis), 0, discounts)
    if mask is not None:
        steps = rows.take(compacted.origins, final_row, axis) - compacted.origins + 1
    return Window(*map(compacted.move_back, (returns, discounts, steps)))


class _Compacted:
    """Masked rows moved to the end, as empty episodes, so that a window is n adjacent rows."""

    def __init__(self, original: Episodes) -> None:
        self.original = self.episodes = original
        if original.mask is None:
            return
        number, position = rows.numbers(original.like, original.axis), original.positions
        count = rows.final(position, original.axis, False) + 1
        self.destinations = where(original.mask, position, count + number - position - 1)
        self.origins = rows.invert(self.destinations, original.axis)

        def move_flags(flags: Array | None) -> Array | None:
            if flags is None:
                return None
            return rows.take(original.only_unmasked(flags), self.origins, original.axis)

        self.episodes = Episodes(
            self.move(original.like),
            original.axis,
            original.method,
            terminated=move_flags(original.terminated),
            truncated=any_of(number >= count - 1, move_flags(original.truncated)),
        )

    def move(self, x: Any) -> Array:
        """`x` in the new order, with 0 on the masked rows. One number for many rows stays as it is."""
        if self.original.mask is None or (is_single(x) and not is_single(self.original.like)):
            return x
        numbers = self.original.clear_masked(self.original.as_numbers(x))
        return rows.take(numbers, self.origins, self.original.axis)

    def move_back(self, x: Array) -> Array:
        """A result in the original order, with 0 on the masked rows."""
        if self.original.mask is None:
            return x
        return self.original.clear_masked(rows.take(x, self.destinations, self.original.axis))
