"""Letting the kernel stand in for an estimator's formula."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from jax import Array

from returnscan.backend import primitive
from returnscan.backend.computation import Computation, Operands
from returnscan.estimators.episodes import BOUNDARIES, Episodes
from returnscan.scan.linear import PORTABLE

Formula: TypeAlias = Callable[..., Sequence[Array]]


def fused(form: str, outputs: int = 1, kind: type[Computation] = Computation) -> Callable[[Formula], Formula]:
    """Say that the kernel's `form` computes this formula, `f(episodes, **arrays)`, in one pass.

    The arrays are named as in native/names.h, and the first has the shape of the results. They may be
    in the caller's own types, since the kernel reads them so; the formula gets them converted.
    """

    def decorate(formula: Formula) -> Formula:
        def converted(episodes: Episodes, arrays: Operands, **options: int) -> Sequence[Array]:
            numbers = {name: episodes.as_numbers(x) for name, x in arrays.items()}
            return formula(episodes, **numbers, **options)

        def from_operands(operands: Operands, *, axis: int, method: str, **options: int) -> Sequence[Array]:
            boundaries = {name: x for name, x in operands.items() if name in BOUNDARIES}
            arrays = {name: x for name, x in operands.items() if name not in BOUNDARIES}
            episodes = Episodes(next(iter(operands.values())), axis, method, None, **boundaries)
            return converted(episodes, arrays, **options)

        computation = kind(formula.__name__, from_operands, form, outputs)

        @functools.wraps(formula)
        def run(episodes: Episodes, *, window: int = 0, **given: Any) -> Sequence[Array]:
            options = {"window": window} if window else {}
            arrays = {name: x for name, x in given.items() if x is not None}
            if episodes.method in PORTABLE or episodes.time_axis_name is not None:
                return converted(episodes, arrays, **options)
            operands = arrays | episodes.boundaries
            return primitive.run(computation, operands, axis=episodes.axis, method=episodes.method, **options)

        return run

    return decorate
