"""Sorting numbers into the intervals of a grid. JAX's versions take one sample at a time."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from returnscan.arrays.operations import Operation
from returnscan.arrays.placement import placed

_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


@Operation
def for_each_sample(function: Callable[..., Array], x: Array, y: Array) -> Array:
    """`function` on the last axis of two arrays of one shape."""
    for _ in x.shape[:-1]:
        function = jax.vmap(function)
    return placed(function, like=x + y)(x, y)


@Operation
def interval(x: Array, grid: Array) -> Array:
    """The last k, short of the final grid point, with `grid[k] <= x`, found one bit at a time.

    Comparisons cannot step past the last point, as rounding `(x - low) / spacing` can. This is
    `jnp.searchsorted` with one array of state in place of two, which halves its time on a CPU.
    """
    last = max(grid.size - 2, 0)
    bits = last.bit_length()

    def refine(i: Array, k: Array) -> Array:
        trial = jnp.minimum(k + (2**bits >> (i + 1)), last).astype(k.dtype)
        return jnp.where(look_up(grid, trial) <= x, trial, k)

    return jax.lax.fori_loop(0, bits, refine, jnp.zeros_like(x, jnp.int32))


@Operation
def look_up(grid: Array, index: Array) -> Array:
    """`grid[index]`, for indices that are in range."""
    return grid.at[index].get(**_IN_BOUNDS)


@Operation
def totals(grid: Array, *parts: tuple[Array, Array]) -> Array:
    """For each grid point, the sum of the amounts that these pairs of indices and amounts give to it."""
    result = jnp.zeros_like(grid)
    for index, amounts in parts:
        result = result.at[index].add(amounts, **_IN_BOUNDS)
    return result
