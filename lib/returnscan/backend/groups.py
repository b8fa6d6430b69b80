"""Sums over the elements that share an id, wherever they lie."""

import jax.numpy as jnp
from jax import Array

from returnscan.backend.placement import placed
from returnscan.scan.arrays import ArrayLike, Operation, spread


@Operation
def group_numbers(ids: ArrayLike) -> Array:
    """For each id, a number below `ids.size` that equal ids share."""
    ids = jnp.asarray(ids)
    return placed(lambda ids: jnp.searchsorted(jnp.sort(ids.ravel()), ids), like=ids)(ids)


@Operation
def group_totals(x: ArrayLike, numbers: Array) -> Array:
    """For each element, the sum of `x` over its group."""

    def totals(x: Array, numbers: Array) -> Array:
        return jnp.zeros(x.size, x.dtype).at[numbers].add(x)[numbers]

    x = spread(x, numbers)
    return placed(totals, like=x + numbers.astype(x.dtype))(x, numbers)  # The sum is split as either is.
