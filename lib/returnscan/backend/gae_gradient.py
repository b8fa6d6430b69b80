"""GAE's backward pass as one call to the kernel.

GAE is linear in the rewards and the values. Its derivative in them is therefore GAE again, and the transpose
of that is a form of the kernel. Any other derivative is the formula's.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from returnscan.arrays import rows
from returnscan.arrays.operations import cast, spread
from returnscan.backend import primitive
from returnscan.backend.computation import Computation, Estimator, Operands

LINEAR_IN = {"rewards", "values", "next_values", "last_value"}
COTANGENTS = ("of_advantages", "of_returns")


class Gae(Estimator):
    """GAE, whose derivatives in the rewards and the values are calls to the kernel too."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.backward = _Backward(self)

    def tangents(
        self, operands: Operands, changes: Operands, results: Sequence[Array], **options: Any
    ) -> Sequence[Array]:
        if not changes.keys() <= LINEAR_IN:
            return super().tangents(operands, changes, results, **options)
        wanted = options.pop("wanted")
        unchanged = {
            name: jnp.zeros_like(operands[name]) for name in LINEAR_IN & operands.keys() - changes.keys()
        }
        tangents = primitive.run(self, operands | unchanged | changes, **options)
        return [tangents[i] for i in wanted]

    def transpose(
        self, operands: Operands, unknown: set[str], cotangents: list[Array], **options: Any
    ) -> Operands:
        if not unknown <= LINEAR_IN:
            return super().transpose(operands, unknown, cotangents, **options)
        axis, method = options["axis"], options["method"]
        episodes = self.episodes(cotangents[0], operands, axis, method)
        if "segment_ids" in operands:
            # The backward pass runs forward in time and cannot look ahead, so it needs the ends as flags.
            episodes = episodes.with_flags()

        arrays = {COTANGENTS[i]: x for i, x in zip(options["wanted"], cotangents, strict=True)}
        arrays |= {"gamma": operands["gamma"], "lam": operands["lam"]} | episodes.boundaries
        results = primitive.run(
            self.backward, arrays, axis=axis, method=method, values_alone="next_values" not in operands
        )
        gradients = dict(zip(("rewards", "values", "next_values"), results, strict=True))
        if "last_value" in operands:
            longer = gradients["values"]
            gradients |= {
                "values": rows.between(longer, 0, -1, axis),
                "last_value": rows.final(longer, axis, False),
            }
        return {name: _as_gradient_of(operands[name], gradients[name]) for name in unknown}


class _Backward(Computation):
    """From the gradients of GAE's results to those of the rewards, the values and the next values.

    With `values_alone` there are T+1 values and no next values, so the third result is to be ignored.
    """

    def __init__(self, forward: Computation) -> None:
        super().__init__("gae_backward", self._by_transposing, "advantage_transposed", 3)
        self.forward = forward

    def lengths(self, length: int, **options: Any) -> Sequence[int]:
        return length, length + options["values_alone"], length

    def _by_transposing(self, operands: Operands, *, values_alone: bool, **options: Any) -> list[Array]:
        like, axis = next(iter(operands.values())), options["axis"]
        cotangents = {
            i: spread(operands[name], like) for i, name in enumerate(COTANGENTS) if name in operands
        }
        inputs = {"rewards": like, "values": rows.pad(like, 0, int(values_alone), 0, axis)}
        inputs |= {} if values_alone else {"next_values": like}
        others = {name: x for name, x in operands.items() if name not in COTANGENTS}
        gradients = Computation.transpose(
            self.forward,
            inputs | others,
            set(inputs),
            [*cotangents.values()],
            wanted=(*cotangents,),
            **options,
        )
        return [gradients["rewards"], gradients["values"], gradients.get("next_values", jnp.zeros_like(like))]


def _as_gradient_of(operand: Any, gradient: Array) -> Array:
    """In the operand's type, and summed over the axes along which that is broadcast."""
    return jax.linear_transpose(lambda x: spread(cast(x, gradient.dtype), gradient), operand)(gradient)[0]
