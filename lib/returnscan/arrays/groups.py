"""Working with the elements that share an id, wherever they lie."""

import jax.numpy as jnp
from jax import Array, lax

from returnscan.arrays.operations import ArrayLike, Operation
from returnscan.arrays.placement import placed, split_like


@Operation
def find_leaders(ids: ArrayLike, like: ArrayLike) -> Array:
    """For each element, the flat index of one that stands for its whole group. It is placed as `like` is."""

    def find(ids: Array) -> Array:
        order = jnp.argsort(ids.ravel())
        ordered = ids.ravel()[order]
        starts = jnp.where(ordered != jnp.roll(ordered, 1), jnp.arange(ids.size), 0)
        return order.at[order].set(order[lax.cummax(starts)]).reshape(ids.shape)

    ids = split_like(jnp.asarray(ids), [jnp.asarray(like)])
    return placed(find, like=ids)(ids)


@Operation
def at_leaders(x: ArrayLike, leaders: Array) -> Array:
    """For each element, `x` at its group's leader."""
    return placed(lambda x, leaders: x.ravel()[leaders], like=leaders)(x, leaders)


@Operation
def group_totals(x: ArrayLike, leaders: Array) -> Array:
    """For each element, the sum of `x`, which may be a number, over its group."""

    def totals(x: Array, leaders: Array) -> Array:
        return jnp.zeros(leaders.size, x.dtype).at[leaders].add(x)[leaders]

    return placed(totals, like=leaders)(jnp.asarray(x), leaders)
