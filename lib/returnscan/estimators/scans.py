"""The scans themselves, for recurrences of your own."""

from __future__ import annotations

import contextlib
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from returnscan.arguments import shapes
from returnscan.arguments.contents import as_array, as_flags, copy_if_numpy
from returnscan.arguments.convention import checked
from returnscan.arguments.roles import Axis, Factor, Flags, Leading, Method, Row, Switch, TimeAxisName
from returnscan.arguments.settings import integer, one_of, switch
from returnscan.arrays.operations import ArrayLike
from returnscan.arrays.placement import split_like
from returnscan.backend import scans
from returnscan.scan import segmented, sharding
from returnscan.scan.linear import PORTABLE, continue_from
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
    combine: Combine,
    elements: Tree,
    resets: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    reverse: bool = False,
    axis: int = 0,
    method: str = "auto",
) -> Tree:
    """The running combination of `elements`, which starts afresh on each row where `resets` is set.

    Like `jax.lax.associative_scan`, this calls `combine` anew each time, and is slow outside `jax.jit`. It
    cannot tell whether `combine` is associative; `returnscan.workbook.check_associativity` can.

    Args:
        combine: an associative function of `(earlier, later)`, which needs no identity. It gets stacks of
            rows, in time order in both directions.
        elements: a pytree of arrays `[T, ...]`, which keep their types.
        resets: flags that line up with the leading axes of every leaf, so an element may be a vector or a
            matrix. Any axis but time may be 1.
        mask: false where a row is not there: it is skipped with its reset, and gives 0. Shaped like a flag.
        reverse: start from the last row.
        axis: the time axis.
        method: `"serial"`, `"associative"`, `"chunked"`, or `"auto"`. That is the loop on a CPU, and the tree
            on other devices, for 16-bit floats and for a `combine` that JAX cannot trace.

    Returns:
        A pytree like `elements`.

    References:
        Blelloch (1990), Prefix Sums and Their Applications.
    """
    if not callable(combine):
        raise TypeError(f"combine must be a function of (earlier, later), got {combine!r:.60}")
    one_of("auto", *PORTABLE)("method", method)
    reverse = switch("reverse", reverse)
    leaves, tree = jax.tree.flatten(elements, is_leaf=_is_list_of_numbers)
    if not leaves:
        raise ValueError(f"elements must hold at least one array, got {elements!r}")
    for leaf in leaves:
        if not hasattr(leaf, "shape") or leaf.dtype.kind in "OSU":
            as_array("elements", leaf)
    leaves = [jnp.asarray(copy_if_numpy(leaf)) for leaf in leaves]
    cut = _flags_for(leaves, "resets", resets, integer("axis", axis))
    present = jnp.ones_like(cut) if mask is None else _flags_for(leaves, "mask", mask, axis)
    axis, rank = axis % cut.ndim, max(cut.ndim, present.ndim)
    cut, present = (x.reshape(x.shape + (1,) * (rank - x.ndim)) for x in (cut, present))
    cut, absent = (split_like(x, leaves) for x in jnp.broadcast_arrays(cut & present, ~present))
    elements = jax.tree.unflatten(tree, [split_like(leaf, [cut]) for leaf in leaves])
    if cut.shape[axis] == 0:
        return elements

    def by(method: str) -> Tree:
        rows = segmented.select(absent, jax.tree.map(jnp.ones_like, elements), elements)
        totals = segmented.scan(
            PORTABLE[method], combine, segmented.Stretch(rows, cut, absent), axis, reverse
        )
        return segmented.select(absent, jax.tree.map(jnp.zeros_like, totals), totals)

    if method != "auto":
        return by(method)
    # A running total in 16 bits soon stops growing, and a loop cannot call NumPy.
    if not any(jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize < 4 for x in leaves):
        with contextlib.suppress(jax.errors.JAXTypeError):
            return jax.lax.platform_dependent(cpu=lambda: by("serial"), default=lambda: by("associative"))
    return by("associative")


def _is_list_of_numbers(x: Any) -> bool:
    return isinstance(x, list) and not any(getattr(leaf, "ndim", 0) for leaf in jax.tree.leaves(x))


def _flags_for(leaves: list[Array], name: str, value: ArrayLike, given_axis: int) -> Array:
    """Booleans that line up with the leading axes of every leaf."""
    flags = as_flags(name, value)
    axis = shapes.time_axis(name, flags.shape, given_axis)
    for leaf in leaves:
        if (
            shapes.time_axis("elements", leaf.shape, given_axis) != axis
            or leaf.shape[axis] != flags.shape[axis]
            or any(length != 1 for length in flags.shape[leaf.ndim :])
            or not shapes.broadcasts(flags.shape[: leaf.ndim], leaf.shape[: flags.ndim])
        ):
            raise ValueError(
                f"{name} has shape {flags.shape}, which does not fit elements of shape {leaf.shape} with "
                f"axis={given_axis}. Pass the elements' leading axes, where any axis but time may be 1"
            )
    return flags
