"""Numbers to log about a rollout."""

from __future__ import annotations

from collections.abc import Callable, Hashable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.lib.array_utils import normalize_axis_index

from returnscan import discounted_return
from returnscan.arguments.contents import as_flags, as_floats, copy_if_numpy, flags_of_shape
from returnscan.arrays.operations import ArrayLike

_KL_TERMS: dict[str, Callable[[Array], Array]] = {
    "k1": lambda x: -x,
    "k2": lambda x: x * x / 2,
    "k3": lambda x: jnp.expm1(x) - x,
}


def first_episode_length(done: ArrayLike, *, axis: int = 0) -> Array:
    """Each column's steps up to and including its first `done`, or T if there is none.

    Args:
        done: `[T, ...]`, `terminated | truncated`. Later flags do not matter.
        axis: the time axis.

    Returns:
        Integers, `[...]`.
    """
    flags = as_flags("done", done)
    axis = normalize_axis_index(axis, flags.ndim, "done")
    length = flags.shape[axis]
    steps = jax.lax.broadcasted_iota(jnp.int32, flags.shape, axis) + 1
    return jnp.min(steps, axis, where=flags, initial=length)


def first_episode_return(rewards: ArrayLike, done: ArrayLike, *, gamma: ArrayLike, axis: int = 0) -> Array:
    """The discounted return of each column's first episode, or of all T steps if it does not end.

    Args:
        rewards: `[T, ...]`.
        done: `[T, ...]`, `terminated | truncated`.
        gamma: the discount, as for `discounted_return`.
        axis: the time axis.

    Returns:
        `[...]`.
    """
    rewards = as_floats("rewards", rewards)
    flags = flags_of_shape("done", done, rewards.shape)
    returns = discounted_return(rewards, terminated=flags, gamma=gamma, axis=axis)
    shape, steps = np.shape(done), rewards.shape[axis]
    if shape[axis] != steps:
        raise ValueError(f"done has shape {shape}; it needs a row for each of {steps} steps")
    return jnp.moveaxis(returns, axis, 0)[:1].sum(0)  # Row 0, or zeros when there are no rows.


def mean_episode_return(
    episode_returns: ArrayLike,
    done: ArrayLike,
    *,
    fill: ArrayLike = np.nan,
    axis_name: Hashable | None = None,
) -> Array:
    """The mean return of the episodes that finished in a rollout, or `fill` if none did.

    Args:
        episode_returns: read only where `done`, where it holds the whole episode's return: a running total
            such as `accumulated_return` or an environment wrapper keeps, not the step's reward.
        done: `terminated | truncated`, of the same shape.
        fill: the result, with a gradient of zero, if no episode finished.
        axis_name: an axis of `shard_map`, `pmap` or `vmap` over which the total and the count are summed, so
            that every episode weighs the same.

    Returns:
        One number.
    """
    returns = as_floats("episode_returns", episode_returns)
    flags = flags_of_shape("done", done, returns.shape)
    total, count = jnp.where(flags, returns, 0).sum(), flags.sum()
    if axis_name is not None:
        total, count = jax.lax.psum((total, count), axis_name)
    return jnp.where(count > 0, total / jnp.maximum(count, 1).astype(total.dtype), copy_if_numpy(fill))


def approximate_kl(
    log_ratios: ArrayLike,
    *,
    estimator: str = "k3",
    mask: ArrayLike | None = None,
    axis: int | tuple[int, ...] | None = None,
) -> Array:
    """Estimate KL(q || p) from `log_ratios = log p(x) - log q(x)` at samples `x` drawn from q.

    In PPO, q is the policy that collected the rollout and p the current one.

    Args:
        log_ratios: an array of any shape.
        estimator: each sample's term, with `ratio = p/q`. `"k1"` is `-log(ratio)`, unbiased but often
            negative. `"k2"` is `log(ratio)**2 / 2`, biased, though little when p is near q. `"k3"` is
            `(ratio - 1) - log(ratio)`, unbiased and never negative.
        mask: false on samples that are not read, of the same rank.
        axis: the axes to average over: all by default, and none for `()`.

    Returns:
        The mean of the terms, or 0 where there are none.
    """
    if estimator not in _KL_TERMS:
        raise ValueError(f"estimator is {estimator!r}; use one of {', '.join(map(repr, _KL_TERMS))}")
    x = as_floats("log_ratios", log_ratios)
    keep = jnp.ones(x.shape, bool) if mask is None else flags_of_shape("mask", mask, x.shape)
    total = _KL_TERMS[estimator](jnp.where(keep, x, 0)).sum(axis)  # Each term is 0 at a log ratio of 0.
    return total / jnp.maximum(keep.sum(axis), 1).astype(x.dtype)
