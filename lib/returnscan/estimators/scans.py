"""The scans themselves, for recurrences of your own."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from returnscan.arguments import shapes
from returnscan.arguments.contents import as_array, as_flags, copy_if_numpy
from returnscan.arguments.convention import checked
from returnscan.arguments.roles import Axis, Factor, Flags, Leading, Method, Row, Switch, TimeAxisName
from returnscan.arguments.settings import integer, switch
from returnscan.backend import scans
from returnscan.backend.placement import split_like
from returnscan.scan import sharding
from returnscan.scan.arrays import ArrayLike
from returnscan.scan.linear import continue_from
from returnscan.scan.operator import Affine, Combine, Tree


@checked
def linear_scan(
    a: Factor,
    b: Leading,
    *,
    initial: Row | None = None,
    resets: Flags | None = None,
    reverse: Switch = False,
    axis: Axis = 0,
    method: Method = "auto",
    time_axis_name: TimeAxisName | None = None,
) -> Array:
    """The linear recurrence `y[t] = b[t] + a[t]*y[t-1]`, to which every estimator comes down.

    Args:
        a: the factors: a number, or `[T, ...]` where any axis may be 1.
        b: `[T, ...]`, the terms.
        initial: the `y` before the first row: a number, or one row `[...]`. Without it the first row is `b`.
        resets: true where `y[t] = b[t]`, whatever came before. `[T, ...]`, where any axis but time may be 1.
        reverse: start from the last row, and read `y[t+1]` for `y[t-1]`.

    Returns:
        `y`, shaped like `b`.

    References:
        Blelloch (1990), Prefix Sums and Their Applications.
    """
    steps = Affine(a, b, False if resets is None else resets)
    if initial is not None:
        steps = continue_from(initial, steps, sharding.first(b, axis, reverse, time_axis_name))
    return sharding.across(scans.using(method), steps, axis=axis, reverse=reverse, mesh_axis=time_axis_name)


def segmented_scan(
    combine: Combine, elements: Tree, resets: ArrayLike, *, reverse: bool = False, axis: int = 0
) -> Tree:
    """The running combination of `elements`, which starts afresh on each row where `resets` is set.

    Like `jax.lax.associative_scan`, this calls `combine` anew each time, and is slow outside `jax.jit`.

    Args:
        combine: an associative function of `(earlier, later)`. It gets stacks of rows, in time order in both
            directions.
        elements: a pytree of arrays `[T, ...]`, which keep their types.
        resets: flags that line up with the leading axes of every leaf, so an element may be a vector or a
            matrix. Any axis but time may be 1.
        reverse: start from the last row.
        axis: the time axis.

    Returns:
        A pytree like `elements`.

    References:
        Blelloch (1990), Prefix Sums and Their Applications.
    """
    if not callable(combine):
        raise TypeError(f"combine must be a function of (earlier, later), got {combine!r:.60}")
    leaves, tree = jax.tree.flatten(elements, is_leaf=_is_list_of_numbers)
    if not leaves:
        raise ValueError(f"elements must hold at least one array, got {elements!r}")
    for leaf in leaves:
        if not hasattr(leaf, "shape") or leaf.dtype.kind in "OSU":
            as_array("elements", leaf)
    leaves = [jnp.asarray(copy_if_numpy(leaf)) for leaf in leaves]
    flags = as_flags("resets", resets)

    given = integer("axis", axis)
    axis = shapes.time_axis("resets", flags.shape, given)
    for leaf in leaves:
        if (
            shapes.time_axis("elements", leaf.shape, given) != axis
            or leaf.shape[axis] != flags.shape[axis]
            or any(length != 1 for length in flags.shape[leaf.ndim :])
            or not shapes.broadcasts(flags.shape[: leaf.ndim], leaf.shape[: flags.ndim])
        ):
            raise ValueError(
                f"resets has shape {flags.shape}, against elements of shape {leaf.shape} with axis={given}; "
                "pass the elements' leading axes, where any axis but time may be 1"
            )
    leaves, flags = [split_like(leaf, [flags]) for leaf in leaves], split_like(flags, leaves)
    return _segmented(combine, jax.tree.unflatten(tree, leaves), flags, switch("reverse", reverse), axis)


def _is_list_of_numbers(x: Any) -> bool:
    return isinstance(x, list) and not any(getattr(leaf, "ndim", 0) for leaf in jax.tree.leaves(x))


def _segmented(combine: Combine, elements: Tree, resets: Array, reverse: bool, axis: int) -> Tree:
    def select(flags: Array, chosen: Tree, otherwise: Tree) -> Tree:
        def leaf(x: Array, y: Array) -> Array:
            return jnp.where(flags.reshape((flags.shape + (1,) * x.ndim)[: x.ndim]), x, y)

        return jax.tree.map(leaf, chosen, otherwise)

    def resetting(first: tuple[Tree, Array], second: tuple[Tree, Array]) -> tuple[Tree, Array]:
        (carried, cut_before), (own, cut) = first, second
        # At a cut the combination is discarded. Made of constants, it passes no NaN to a gradient.
        constant = jax.lax.stop_gradient(own)
        operands = select(cut, constant, carried), select(cut, constant, own)
        combined = combine(*operands[::-1]) if reverse else combine(*operands)
        return select(cut, own, combined), cut_before | cut

    return jax.lax.associative_scan(resetting, (elements, resets), reverse=reverse, axis=axis)[0]
