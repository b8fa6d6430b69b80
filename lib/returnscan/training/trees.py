"""Rearranging and updating pytrees of arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from returnscan.arguments.contents import as_numbers, copy_if_numpy
from returnscan.arguments.settings import integer
from returnscan.arrays.operations import ArrayLike, known_values
from returnscan.arrays.placement import mesh_axes, placed
from returnscan.arrays.rows import join

Tree = TypeVar("Tree")


def flatten_rollout(tree: Tree) -> Tree:
    """Reshape every leaf of `tree` from `[T, B, ...]` to `[T*B, ...]`.

    Step t of column b becomes row `t*B + b`. On an explicit mesh, the rows are split as T and B were.
    """
    _leading_shape(tree, "T", "B")
    return jax.tree.map(lambda x: _merge_with_next(x, 0), tree)


def flatten_population(tree: Tree) -> Tree:
    """Rearrange every leaf of `tree` from `[P, T, B, ...]` to `[T, P*B, ...]`.

    Member p's column b becomes column `p*B + b`.
    """
    _leading_shape(tree, "P", "T", "B")
    return jax.tree.map(lambda x: _merge_with_next(x.swapaxes(0, 1), 1), tree)


def shuffle(key: Array, tree: Tree) -> Tree:
    """Reorder the first axis of every leaf of `tree` by one permutation, drawn with `key`."""
    (rows,) = _leading_shape(tree, "N")
    order = jax.random.permutation(key, rows)
    arrays = jax.tree.map(lambda x: jnp.asarray(copy_if_numpy(x)), tree)
    return jax.tree.map(lambda x: placed(lambda x, order: x[order], like=x)(x, order), arrays)


def soft_update(target: Tree, online: Tree, *, tau: ArrayLike) -> Tree:
    """The Polyak average `(1 - tau)*target + tau*online` of each leaf, in `target`'s dtype.

    Leaves that cannot be averaged, such as step counters, are copied from `online`. Keep `target` in
    float32: a step of `tau = 0.005` is often lost to rounding in a 16-bit type. `tau` is one number in
    [0, 1]; 1 gives `online` and 0 gives `target`, whatever the other holds.
    """
    rate = jnp.asarray(as_numbers("tau", tau))
    known = known_values(tau)
    if rate.ndim or (known is not None and not 0 <= known <= 1):
        raise ValueError(f"tau is {tau}; it must be one number in [0, 1]")

    def weighted(weight: Array, x: Array) -> Array:
        # A weight of 0 drops a NaN too. A traced tau may be differentiated, which needs the finite values.
        x = jnp.asarray(x, weight.dtype)
        is_dropped = (weight == 0) & ~jnp.isfinite(x) if known is None else weight == 0
        return weight * jnp.where(is_dropped, 0, x)

    def blend(path: Any, old: Array, new: Array) -> Array:
        if np.shape(old) != np.shape(new):
            name = jax.tree_util.keystr(path)
            raise ValueError(
                f"target{name} has shape {np.shape(old)} and online{name} {np.shape(new)}; they must match"
            )
        dtype = jnp.result_type(old)
        if not jnp.issubdtype(dtype, jnp.inexact):
            return new
        weight = rate.astype(dtype if dtype.itemsize >= 4 else jnp.float32)
        return (weighted(1 - weight, old) + weighted(weight, new)).astype(dtype)

    return jax.tree.map_with_path(blend, *jax.tree.map(copy_if_numpy, (target, online)))


def fold_steps(step: Callable[..., tuple[Tree, Any]], k: int) -> Callable[..., tuple[Tree, Any]]:
    """Turn `step(state, *args) -> (state, metrics)` into one jitted call that takes `k` steps.

    Every step gets the same `args`. Each leaf of the metrics comes back stacked, as `[k, ...]`. The step
    is compiled once, whatever `k` is. The result is a plain `jax.jit` function, which like any other may read
    a NumPy argument after it has returned.
    """
    if integer("k", k) < 0:
        raise ValueError(f"k is {k}; the number of steps must be 0 or more")

    @jax.jit
    def steps(state: Tree, *args: Any) -> tuple[Tree, Any]:
        return jax.lax.scan(lambda state, _: step(state, *args), state, length=k)

    return steps


def _merge_with_next(x: Any, axis: int) -> Any:
    """Make one axis of two, split over the mesh axes of both."""
    if not isinstance(x, Array):
        return join(copy_if_numpy(x), axis)
    axes = mesh_axes(x)
    merged = (*axes[:axis], tuple(jax.tree.leaves(axes[axis : axis + 2])) or None, *axes[axis + 2 :])
    return placed(lambda x: join(x, axis), like=x, axes=merged)(x)


def _leading_shape(tree: Any, *axes: str) -> tuple[int, ...]:
    """The sizes of these leading axes, which all leaves must share."""
    shapes = {f"tree{jax.tree_util.keystr(path)}": np.shape(x) for path, x in jax.tree.leaves_with_path(tree)}
    leading = next(iter(shapes.values()), (0,) * len(axes))[: len(axes)]
    if len(leading) < len(axes) or any(shape[: len(axes)] != leading for shape in shapes.values()):
        found = ", ".join(f"{name} has shape {shape}" for name, shape in shapes.items())
        raise ValueError(
            f"every leaf must be an array with the same leading [{', '.join(axes)}], but {found}"
        )
    return leading
