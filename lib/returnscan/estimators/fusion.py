"""Letting the kernel stand in for an estimator's formula."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from jax import Array

from returnscan.backend import primitive
from returnscan.backend.computation import Computation, Operands
from returnscan.backend.kernel import Form
from returnscan.estimators.episodes import Episodes
from returnscan.scan.linear import PORTABLE

Formula: TypeAlias = Callable[..., Sequence[Array]]
FLAGS = ("terminated", "truncated", "mask")


def fused(form: Form, outputs: int = 1) -> Callable[[Formula], Formula]:
    """Say that the kernel's `form` computes this formula, `f(episodes, *, rewards, ...)`, in one pass.

    Its other keywords are arrays, named as in `kernel.OPERANDS`, and perhaps a `window`.
    """

    def decorate(formula: Formula) -> Formula:
        def from_operands(operands: Operands, *, axis: int, method: str, **options: int) -> Sequence[Array]:
            flags = {name: x for name, x in operands.items() if name in FLAGS}
            arrays = {name: x for name, x in operands.items() if name not in FLAGS}
            return formula(Episodes(operands["rewards"], axis, method, None, **flags), **arrays, **options)

        computation = Computation(formula.__name__, from_operands, form, outputs)

        def run(
            episodes: Episodes, *, rewards: Array, window: int = 0, **arrays: Array | None
        ) -> Sequence[Array]:
            options = {"window": window} if window else {}
            if episodes.method in PORTABLE or episodes.time_axis_name is not None:
                return formula(episodes, rewards=rewards, **arrays, **options)
            given = {"rewards": rewards, **arrays, **{name: getattr(episodes, name) for name in FLAGS}}
            operands = {name: x for name, x in given.items() if x is not None}
            return primitive.run(computation, operands, axis=episodes.axis, method=episodes.method, **options)

        return run

    return decorate
