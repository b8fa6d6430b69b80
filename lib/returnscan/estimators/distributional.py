"""Categorical return distributions: the projection onto a fixed support, and the n-step loss."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from returnscan.arguments.contents import as_numbers, float_dtype
from returnscan.arguments.shapes import broadcasts
from returnscan.arrays.operations import ArrayLike, known_values
from returnscan.arrays.placement import placed

_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


class CategoricalLoss(NamedTuple):
    """The weighted mean to minimise, and each sample's unweighted cross-entropy (its replay priority)."""

    loss: Array
    errors: Array


def categorical_projection(atoms: ArrayLike, probs: ArrayLike, support: ArrayLike) -> Array:
    """Move the distribution with mass `probs` at `atoms` onto `support`.

    Each atom's mass is split between its two neighbours in `support` so that its mean is kept. An atom
    beyond either end, an infinite one included, goes to that end. Memory is linear in the atoms.

    Args:
        atoms: `[..., M]`, in any order. It may be `[M]`, or have batch axes of 1, to share it.
        probs: `[..., M]`, shared likewise. It need not sum to 1; the total is conserved.
        support: `[K]`, increasing, evenly spaced or not.

    Returns:
        The probabilities on `support`, `[..., K]`.

    References:
        Bellemare et al. (2017), A Distributional Perspective on Reinforcement Learning, arXiv:1707.06887.
    """
    z, p, grid = as_numbers("atoms", atoms), as_numbers("probs", probs), _as_support(support)
    a, b = np.shape(z), np.shape(p)
    aligned = min(len(a), len(b)) == 1 or (
        len(a) == len(b) > 0 and all(m == n or 1 in (m, n) for m, n in zip(a, b, strict=True))
    )
    if not aligned or a[-1] != b[-1]:
        raise ValueError(
            f"atoms has shape {a} and probs has shape {b}; give both as [..., M] with the atoms "
            "on the last axis, or one of them as [M] to share it across the batch"
        )
    return _project(z, p, grid)


def categorical_td_loss(
    logits: ArrayLike,
    next_probs: ArrayLike,
    returns: ArrayLike,
    discounts: ArrayLike,
    *,
    support: ArrayLike,
    weights: ArrayLike | None = None,
) -> CategoricalLoss:
    """The cross-entropy from `softmax(logits)` to the projection of `returns + discounts*support`.

    Select each sample's action first. No gradient flows into the target, so only `logits` and `weights`
    receive one.

    Args:
        logits: `[..., K]`, the prediction for the action taken.
        next_probs: `[..., K]`, probabilities (not logits) at the state that the window led to. Not read
            where `discounts` is 0.
        returns: `[...]`, from `n_step_window`.
        discounts: `[...]`, from `n_step_window`.
        support: `[K]`, increasing, evenly spaced or not.
        weights: `[...]`, such as the importance weights of prioritised replay. Like `returns` and
            `discounts`, it may also be a number or have axes of 1.

    Returns:
        `CategoricalLoss(loss, errors)`. `errors` is each sample's cross-entropy, `[...]`, and NaN for a
        non-finite return or discount. `loss = mean(weights*errors)`, or 0 for an empty batch.

    References:
        Bellemare et al. (2017), A Distributional Perspective on Reinforcement Learning, arXiv:1707.06887.
    """
    x, p, grid = as_numbers("logits", logits), as_numbers("next_probs", next_probs), _as_support(support)
    if np.shape(x)[-1:] != grid.shape:
        raise ValueError(
            f"logits has shape {np.shape(x)} but support has {grid.size} atoms; "
            f"give logits as [..., {grid.size}], with the atoms on the last axis"
        )
    if np.shape(p) != x.shape:
        raise ValueError(
            f"next_probs has shape {np.shape(p)}; it needs the shape of logits, {x.shape}. "
            "Select each sample's action in both first"
        )
    batch = x.shape[:-1]
    return _loss(
        x,
        p,
        _per_sample("returns", returns, batch),
        _per_sample("discounts", discounts, batch),
        grid,
        _per_sample("weights", 1 if weights is None else weights, batch),
    )


def _as_support(support: ArrayLike) -> Array:
    grid = as_numbers("support", support)
    if np.ndim(grid) != 1 or grid.size == 0:
        raise ValueError(
            f"support has shape {np.shape(grid)}; it must be [K] with at least one atom. "
            "Use jax.vmap for a different support per sample"
        )
    if (known := known_values(grid)) is not None:
        points = known.astype(float_dtype(grid))
        good = np.isfinite(points) & np.append(True, points[1:] > points[:-1])
        if not good.all():
            k = int(good.argmin())
            after = f", after {points[k - 1]}" if k else ""
            raise ValueError(f"support must be finite and increasing, but support[{k}] is {points[k]}{after}")
    return grid


def _per_sample(name: str, value: ArrayLike, batch: tuple[int, ...]) -> Array:
    x = as_numbers(name, value)
    shape = np.shape(x)
    if shape and not broadcasts(shape, batch):
        raise ValueError(
            f"{name} has shape {shape}; it needs one value per sample, shape {batch} "
            "(that of logits without its last axis), or a single number"
        )
    return x


@jax.jit
def _project(atoms: Array, probs: Array, support: Array) -> Array:
    dtype = float_dtype(atoms, probs, support)
    atoms, probs = jnp.broadcast_arrays(jnp.asarray(atoms, dtype), jnp.asarray(probs, dtype))
    project = partial(_project_one, support=jnp.asarray(support, dtype))
    for _ in atoms.shape[:-1]:
        project = jax.vmap(project)
    return placed(project, like=atoms + probs)(atoms, probs)


def _project_one(atoms: Array, probs: Array, support: Array) -> Array:
    atoms = jnp.where(atoms < support[0], support[0], jnp.where(atoms > support[-1], support[-1], atoms))
    lower = _interval(atoms, support)
    upper = jnp.minimum(lower + 1, support.size - 1)
    low, high = support.at[lower].get(**_IN_BOUNDS), support.at[upper].get(**_IN_BOUNDS)
    share = probs * ((atoms - low) / jnp.where(high == low, 1, high - low))
    result = jnp.zeros_like(support).at[lower].add(probs - share, **_IN_BOUNDS)
    return result.at[upper].add(share, **_IN_BOUNDS)


def _interval(atoms: Array, support: Array) -> Array:
    """The last k, short of the final grid point, with `support[k] <= atom`, found one bit at a time.

    Comparisons cannot step past the last atom, as rounding `(atom - low) / spacing` can. This is
    `jnp.searchsorted` with one array of state in place of two, which halves its time on a CPU.
    """
    last = max(support.size - 2, 0)
    bits = last.bit_length()

    def refine(i: Array, k: Array) -> Array:
        trial = jnp.minimum(k + (2**bits >> (i + 1)), last).astype(k.dtype)
        return jnp.where(support.at[trial].get(**_IN_BOUNDS) <= atoms, trial, k)

    return jax.lax.fori_loop(0, bits, refine, jnp.zeros_like(atoms, jnp.int32))


@jax.jit
def _loss(
    logits: Array, next_probs: Array, returns: Array, discounts: Array, support: Array, weights: Array
) -> CategoricalLoss:
    dtype = float_dtype(logits, next_probs, returns, discounts, support, weights)
    next_probs, returns, discounts, support = (
        jax.lax.stop_gradient(jnp.asarray(x, dtype)) for x in (next_probs, returns, discounts, support)
    )
    # The projection would clip an infinite return to a plausible target; times 0 it is NaN, and shows.
    returns = returns + (0 * returns + 0 * discounts)
    shift, shrink, points = jnp.broadcast_arrays(returns[..., None], discounts[..., None], support)
    # With no discount every atom lands on the return, so any distribution will do: take the first atom.
    ended, first, probs = jnp.broadcast_arrays(shrink == 0, jnp.arange(support.size) == 0, next_probs)
    target = _project(shift + shrink * points, jnp.where(ended, first.astype(dtype), probs), support)
    errors = -jnp.sum(target * jax.nn.log_softmax(logits.astype(dtype)), axis=-1)
    return CategoricalLoss(jnp.sum(jnp.asarray(weights, dtype) * errors) / max(errors.size, 1), errors)
