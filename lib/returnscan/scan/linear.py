"""The linear scan, `y[t] = apply(steps[t], y[t-1])`, and its derivatives, which are linear scans too.

In reverse, read `y[t+1]` for `y[t-1]`. The first row of a scan is always cut. `a` and `cut` have the rank of
`b`, and broadcast to it.
"""

from collections.abc import Callable
from typing import Protocol

from jax import Array

from returnscan.arrays import rows
from returnscan.arrays.operations import ArrayLike, Operation, spread
from returnscan.scan import associative, chunked, serial, unrolled
from returnscan.scan.operator import IDENTITY, Affine, apply, compose

PORTABLE: dict[str, Callable[..., Affine]] = {
    "serial": serial.scan,
    "associative": associative.scan,
    "chunked": chunked.scan,
}
# On an accelerator `chunked` runs as this, which no caller names.
_ALL = PORTABLE | {"unrolled": unrolled.scan}


class LinearScan(Protocol):
    """A linear scan whose method has been named."""

    def __call__(self, steps: Affine, *, axis: int, reverse: bool) -> Array: ...


def scan(steps: Affine, *, axis: int, reverse: bool, method: str) -> Array:
    """`y`, by a method that needs no kernel."""
    if method == "serial":
        return serial.apply_in_turn(steps, axis, reverse)
    if method == "associative":
        return by_tree(steps, axis, reverse)
    return by_composing(_ALL[method], steps, axis, reverse)


@Operation
def by_tree(steps: Affine, axis: int, reverse: bool) -> Array:
    """`y` by the associative method."""
    return by_composing(associative.scan, steps, axis, reverse)


def by_composing(method: Callable[..., Affine], steps: Affine, axis: int, reverse: bool) -> Array:
    """`y` from the running composition of the steps, which is a constant map."""
    a, b, cut = steps
    whole = Affine(spread(a, b), b, spread(cut, b) | rows.first(b, axis, reverse))
    return method(compose, IDENTITY, whole, axis, reverse).b


def continue_from(carry: ArrayLike, steps: Affine, first_row: Array) -> Affine:
    """Steps whose first row has been applied to `carry`, so that a scan which starts there continues it."""
    return steps._replace(b=apply(steps._replace(cut=steps.cut | ~first_row), carry))


def apply_to_previous(steps: Affine, y: Array, axis: int, reverse: bool) -> Array:
    """`b + a*y[t-1]` on all rows at once.

    With `da` and `db` for `a` and `b`, scanning this gives the derivative `dy = db + da*y[t-1] + a*dy[t-1]`.
    """
    return apply(
        steps._replace(cut=steps.cut | rows.first(y, axis, reverse)), rows.previous(y, 0, axis, reverse)
    )


def transposed(steps: Affine, axis: int, reverse: bool) -> Affine:
    """The steps for the transpose, a scan the other way: each link between rows keeps its factor and cut."""
    a, cut = (
        x if x.shape[axis] == 1 else rows.previous(x, 0, axis, not reverse) for x in (steps.a, steps.cut)
    )
    return Affine(a, steps.b, cut)
