"""Moving and marking rows along the time axis."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from returnscan.arrays.operations import ArrayLike, Operation, spread


@Operation
def numbers(x: ArrayLike, axis: int) -> Array:
    """The row numbers of `x`, with length 1 on every other axis."""
    shape = [length if i == axis else 1 for i, length in enumerate(np.shape(x))]
    return lax.broadcasted_iota(jnp.int32, shape, axis)


def first(x: ArrayLike, axis: int, reverse: bool) -> Array:
    """True on the row at which a scan of `x` starts."""
    return numbers(x, axis) == (np.shape(x)[axis] - 1 if reverse else 0)


def final(x: Array, axis: int, reverse: bool) -> Array:
    """The row at which a scan of `x` finishes, with its axis kept."""
    return between(x, 0, 1, axis) if reverse else between(x, -1, None, axis)


def between(x: Any, start: int, stop: int | None, axis: int) -> Array:
    """`x[start:stop]` along time."""
    return x[(slice(None),) * axis + (slice(start, stop),)]


@Operation
def pad(x: ArrayLike, before: int, after: int, fill: Any, axis: int) -> Array:
    """Add rows of `fill` at either end; a negative count removes rows."""
    x = jnp.asarray(x)
    widths = [(before, after, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)]
    return lax.pad(x, jnp.asarray(fill, x.dtype), widths)


def previous(x: ArrayLike, fill: Any, axis: int, reverse: bool) -> Array:
    """The row that a scan visits before each row: `x[t+1]` in reverse, else `x[t-1]`."""
    return pad(x, -1, 1, fill, axis) if reverse else pad(x, 1, -1, fill, axis)


def split(x: Array, length: int, axis: int) -> Array:
    """Turn the time axis into two: blocks, and `length` rows in each."""
    return x.reshape(*x.shape[:axis], x.shape[axis] // length, length, *x.shape[axis + 1 :])


def join(x: Array, axis: int) -> Array:
    """Undo `split`."""
    return x.reshape(*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :])


@Operation
def largest(x: Array, axis: int) -> Array:
    """The maximum over time, with its axis kept."""
    return jnp.max(x, axis, keepdims=True)


@Operation
def running_count(flags: Array, axis: int) -> Array:
    """How many flags are set, up to and including each row."""
    return jnp.cumsum(flags, axis, dtype=jnp.int32)


@Operation
def take(x: ArrayLike, index: Array, axis: int) -> Array:
    """`x[index[t]]` in each column."""
    return jnp.take_along_axis(spread(x, index), spread(index, x), axis, mode="promise_in_bounds")


@Operation
def invert(order: Array, axis: int) -> Array:
    """The inverse of each column's permutation. Naming the batch axes keeps a split batch where it is."""
    batch = tuple(i for i in range(order.ndim) if i != axis)
    dimensions = lax.ScatterDimensionNumbers((), (axis,), (axis,), batch, batch)
    number = spread(numbers(order, axis), order)
    return lax.scatter(
        order, order[..., None], number, dimensions, unique_indices=True, mode="promise_in_bounds"
    )


@Operation
def at(x: ArrayLike, t: Array, axis: int) -> Array:
    """Row `t`, with its axis kept."""
    return lax.dynamic_slice_in_dim(jnp.asarray(x), t, 1, axis)


@Operation
def one_by_one(row: Callable[[Array], Array], like: ArrayLike, axis: int) -> Array:
    """The array whose row t is `row(t)`. A gradient computes each again, to keep no memory for it."""
    each = jax.checkpoint(lambda t: row(t).squeeze(axis))
    return jnp.moveaxis(lax.map(each, numbers(like, axis).ravel()), 0, axis)
