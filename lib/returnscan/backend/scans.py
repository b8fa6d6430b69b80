"""The linear scan and its sliding window, by any method."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array

from returnscan.arrays.operations import Operation, at_rank_of
from returnscan.backend.computation import Computation, Operands
from returnscan.backend.primitive import run
from returnscan.scan import linear
from returnscan.scan.operator import Affine
from returnscan.scan.window import slide


def scan(steps: Affine, *, axis: int, reverse: bool, method: str) -> Array:
    """The scan of `scan/linear.py`. Here `a` and `cut` may also be Python numbers."""
    return run(SCAN, _operands(steps), axis=axis, reverse=reverse, method=method)[0]


def using(method: str) -> linear.LinearScan:
    """`scan` by this method."""
    return partial(scan, method=method)


@Operation
def nearest(x: Array, is_there: Array, scan: Callable[..., Array], *, axis: int, reverse: bool) -> Array:
    """`x` on the last row so far that `is_there`, in the order of a `scan`. On other rows `x` must be 0."""
    return scan(Affine(1, x, is_there), reverse=reverse)


def scan_windows(steps: Affine, length: int, *, axis: int, method: str) -> Array:
    """At each row t, the reverse `scan` as if row t+length-1 were cut. The last row must be cut."""
    return run(WINDOWS, _operands(steps), axis=axis, method=method, window=length)[0]


def _operands(steps: Affine) -> Operands:
    a, b, cut = steps
    return {"b": b, "a": at_rank_of(b, a, b.dtype), "cut": at_rank_of(b, cut, bool)}


class _Scan(Computation):
    """The one computation with derivatives of its own, on which those of all the others rest."""

    def tangents(
        self, operands: Operands, changes: Operands, results: Sequence[Array], **options: Any
    ) -> Sequence[Array]:
        [y], axis, reverse = results, options["axis"], options["reverse"]
        change = changes["b"] if "b" in changes else jnp.zeros_like(y)
        if "a" in changes:
            change = linear.apply_to_previous(Affine(changes["a"], change, operands["cut"]), y, axis, reverse)
        return [
            scan(Affine(**operands | {"b": change}), axis=axis, reverse=reverse, method=options["method"])
        ]

    def transpose(
        self, operands: Operands, unknown: set[str], cotangents: list[Array], **options: Any
    ) -> Operands:
        if unknown != {"b"}:
            raise ValueError("a scan is not linear in its factors, so it cannot be transposed in them")
        axis, reverse = options["axis"], options["reverse"]
        steps = linear.transposed(Affine(**operands | {"b": cotangents[0]}), axis, reverse)
        return {"b": scan(steps, axis=axis, reverse=not reverse, method=options["method"])}


def _windows(operands: Operands, *, axis: int, method: str, window: int) -> list[Array]:
    return [slide(using(method), Affine(**operands), operands["b"], window - 1, axis=axis)]


SCAN = _Scan("scan", lambda operands, **options: [linear.scan(Affine(**operands), **options)], "linear")
WINDOWS = Computation("windows", _windows, "linear")
