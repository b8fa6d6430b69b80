"""Categorical return distributions: the projection onto a fixed support, and the n-step loss."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from returnscan.arguments.contents import as_numbers, float_dtype
from returnscan.arguments.shapes import broadcasts
from returnscan.arrays import histograms, rows
from returnscan.arrays.operations import (
    ArrayLike,
    Operation,
    broadcast_together,
    cast,
    known_values,
    log_softmax,
    stop_gradient,
    where,
)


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
    return project(as_numbers("atoms", atoms), as_numbers("probs", probs), as_numbers("support", support))


def project(atoms: Array, probs: Array, support: Array) -> Array:
    """`categorical_projection` of arrays or of tensors."""
    _check_support(support)
    a, b = tuple(np.shape(atoms)), tuple(np.shape(probs))
    aligned = min(len(a), len(b)) == 1 or (
        len(a) == len(b) > 0 and all(m == n or 1 in (m, n) for m, n in zip(a, b, strict=True))
    )
    if not aligned or a[-1] != b[-1]:
        raise ValueError(
            f"atoms has shape {a} and probs has shape {b}; give both as [..., M] with the atoms "
            "on the last axis, or one of them as [M] to share it across the batch"
        )
    return in_one_type(_project, atoms, probs, support)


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
    given = {"logits": logits, "next_probs": next_probs, "returns": returns, "discounts": discounts}
    given |= {"support": support} | ({} if weights is None else {"weights": weights})
    return td_loss(**{name: as_numbers(name, x) for name, x in given.items()})


def td_loss(
    logits: Array, next_probs: Array, returns: Array, discounts: Array, *, support: Array, weights: Any = None
) -> CategoricalLoss:
    """`categorical_td_loss` of arrays or of tensors."""
    _check_support(support)
    shape, count = tuple(np.shape(logits)), support.shape[0]
    if shape[-1:] != (count,):
        raise ValueError(
            f"logits has shape {shape} but support has {count} atoms; "
            f"give logits as [..., {count}], with the atoms on the last axis"
        )
    if np.shape(next_probs) != shape:
        raise ValueError(
            f"next_probs has shape {tuple(np.shape(next_probs))}; it needs the shape of logits, {shape}. "
            "Select each sample's action in both first"
        )
    for name, x in {"returns": returns, "discounts": discounts, "weights": weights}.items():
        if (own := tuple(np.shape(x))) and not broadcasts(own, shape[:-1]):
            raise ValueError(
                f"{name} has shape {own}; it needs one value per sample, shape {shape[:-1]} "
                "(that of logits without its last axis), or a single number"
            )
    return in_one_type(
        _loss, logits, next_probs, returns, discounts, support, *([] if weights is None else [weights])
    )


def _check_support(support: Array) -> None:
    if len(shape := tuple(np.shape(support))) != 1 or shape == (0,):
        raise ValueError(
            f"support has shape {shape}; it must be [K] with at least one atom. "
            "Use jax.vmap for a different support per sample, or torch.func.vmap for tensors"
        )
    if (known := known_values(support)) is not None:
        points = known if known.dtype == np.float64 else known.astype(np.float32)
        good = np.isfinite(points) & np.append(True, points[1:] > points[:-1])
        if not good.all():
            k = int(good.argmin())
            after = f", after {points[k - 1]}" if k else ""
            raise ValueError(f"support must be finite and increasing, but support[{k}] is {points[k]}{after}")


@Operation
@partial(jax.jit, static_argnums=0)
def in_one_type(formula: Callable[..., Any], *arrays: Array) -> Any:
    """A formula's result, with all its arrays in the type that they are computed in."""
    return formula(*(jnp.asarray(x, float_dtype(*arrays)) for x in arrays))


def _project(atoms: Array, probs: Array, support: Array) -> Array:
    return histograms.for_each_sample(
        partial(_project_one, support=support), *broadcast_together(atoms, probs)
    )


def _project_one(atoms: Array, probs: Array, support: Array) -> Array:
    atoms = where(atoms < support[0], support[0], where(atoms > support[-1], support[-1], atoms))
    lower = histograms.interval(atoms, support)
    upper = (lower + 1).clip(None, support.shape[0] - 1)
    low, high = histograms.look_up(support, lower), histograms.look_up(support, upper)
    share = probs * ((atoms - low) / where(high == low, 1, high - low))
    return histograms.totals(support, (lower, probs - share), (upper, share))


def _loss(
    logits: Array, next_probs: Array, returns: Array, discounts: Array, support: Array, weights: Any = 1
) -> CategoricalLoss:
    next_probs, returns, discounts, support = map(stop_gradient, (next_probs, returns, discounts, support))
    # The projection would clip an infinite return to a plausible target; times 0 it is NaN, and shows.
    returns = returns + (0 * returns + 0 * discounts)
    shift, shrink, points = broadcast_together(returns[..., None], discounts[..., None], support)
    # With no discount every atom lands on the return, so any distribution will do: take the first atom.
    ended, first, probs = broadcast_together(shrink == 0, rows.numbers(support, 0) == 0, next_probs)
    target = _project(shift + shrink * points, where(ended, cast(first, probs.dtype), probs), support)
    # An atom with no mass is not read, so its logit may be -inf.
    errors = -(target * where(target == 0, 0, log_softmax(logits))).sum(-1)
    return CategoricalLoss((weights * errors).sum() / max(math.prod(errors.shape), 1), errors)
