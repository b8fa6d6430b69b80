"""The operator: affine maps that may cut, and their composition."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from returnscan.arrays.operations import where

__all__ = ["IDENTITY", "Affine", "compose"]

Tree: TypeAlias = Any
Combine: TypeAlias = Callable[[Tree, Tree], Tree]


class Affine(NamedTuple):
    """The map `y -> b + a*y`, or the constant `b` where `cut`."""

    a: Any
    b: Any
    cut: Any


IDENTITY = Affine(1.0, 0.0, False)


def apply(step: Affine, y: Any) -> Any:
    """The map's value at `y`.

    `0 * nan` is `nan`, so a cut selects. It selects both factors before they meet, which keeps a NaN on
    the far side out of the gradient too.
    """
    return step.b + where(step.cut, 0, step.a) * where(step.cut, 0, y)


def compose(first: Affine, second: Affine) -> Affine:
    """The one map that does `first` and then `second`. Associative, and not commutative."""
    return Affine(
        a=second.a * where(second.cut, 1, first.a),
        b=apply(second, first.b),
        cut=first.cut | second.cut,
    )
