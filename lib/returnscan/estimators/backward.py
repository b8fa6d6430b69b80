"""GAE's backward pass as one call to the kernel.

GAE is linear in the rewards and the values. Its derivative in them is therefore GAE again, and the transpose
of that is a form of the kernel. Any other derivative is the formula's.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from returnscan.backend import primitive
from returnscan.backend.computation import Computation, Operands
from returnscan.estimators.episodes import BOUNDARIES, Episodes
from returnscan.scan import rows
from returnscan.scan.arrays import cast, spread

LINEAR_IN = {"rewards", "values", "next_values", "last_value"}
ARRIVING = ("of_advantages", "of_returns")


class WithBackwardPass(Computation):
    """GAE."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.backward = _Backward(self)

    def tangents(
        self, operands: Operands, changes: Operands, results: Sequence[Array], **options: Any
    ) -> Sequence[Array]:
        if not changes.keys() <= LINEAR_IN:
            return super().tangents(operands, changes, results, **options)
        wanted = options.pop("wanted")
        still = {
            name: jnp.zeros_like(operands[name]) for name in LINEAR_IN & operands.keys() - changes.keys()
        }
        tangents = primitive.run(self, operands | still | changes, **options)
        return [tangents[i] for i in wanted]

    def transpose(
        self, operands: Operands, unknown: set[str], cotangents: list[Array], **options: Any
    ) -> Operands:
        if not unknown <= LINEAR_IN:
            return super().transpose(operands, unknown, cotangents, **options)
        axis, method = options["axis"], options["method"]
        given = {name: x for name, x in operands.items() if name in BOUNDARIES}
        episodes = Episodes(cotangents[0], axis, method, None, **given)
        if "segment_ids" in given:  # A pass forward in time cannot see where a segment will end.
            episodes = episodes.with_flags()

        arrays = {ARRIVING[i]: x for i, x in zip(options["wanted"], cotangents, strict=True)}
        arrays |= {"gamma": operands["gamma"], "lam": operands["lam"]} | episodes.boundaries
        results = primitive.run(
            self.backward, arrays, axis=axis, method=method, values_alone="next_values" not in operands
        )
        found = dict(zip(("rewards", "values", "next_values"), results, strict=True))
        if "last_value" in operands:
            longer = found["values"]
            found |= {
                "values": rows.between(longer, 0, -1, axis),
                "last_value": rows.final(longer, axis, False),
            }
        return {name: _as_gradient_of(operands[name], found[name]) for name in unknown}


class _Backward(Computation):
    """From the gradients of GAE's results to those of the rewards, the values and the next values.

    With `values_alone` there are T+1 values, and the last result is not of use.
    """

    def __init__(self, forward: Computation) -> None:
        super().__init__("gae_backward", self._by_transposing, "advantage_transposed", 3)
        self.forward = forward

    def lengths(self, length: int, **options: Any) -> Sequence[int]:
        return length, length + options["values_alone"], length

    def _by_transposing(self, operands: Operands, *, values_alone: bool, **options: Any) -> list[Array]:
        like, axis = next(iter(operands.values())), options["axis"]
        arriving = {i: spread(operands[name], like) for i, name in enumerate(ARRIVING) if name in operands}
        inputs = {"rewards": like, "values": rows.pad(like, 0, int(values_alone), 0, axis)}
        inputs |= {} if values_alone else {"next_values": like}
        others = {name: x for name, x in operands.items() if name not in ARRIVING}
        found = Computation.transpose(
            self.forward, inputs | others, set(inputs), [*arriving.values()], wanted=(*arriving,), **options
        )
        return [found["rewards"], found["values"], found.get("next_values", jnp.zeros_like(like))]


def _as_gradient_of(operand: Any, gradient: Array) -> Array:
    """In the operand's type, and summed over the axes along which that is broadcast."""
    return jax.linear_transpose(lambda x: spread(cast(x, gradient.dtype), gradient), operand)(gradient)[0]
