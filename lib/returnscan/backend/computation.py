"""A computation that has both a formula and a form in the kernel."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
from jax import Array

from returnscan.backend.kernel import Form

Operands: TypeAlias = dict[str, Array]


class Computation:
    """A function of named arrays of one rank, whose outputs are all shaped like the first of them.

    `formula(operands, axis=, method=, **options)` gives its `outputs` arrays, and so does the kernel in
    its `form`. Derivatives are the formula's.
    """

    def __init__(
        self, name: str, formula: Callable[..., Sequence[Array]], form: Form, outputs: int = 1
    ) -> None:
        self.name, self.formula, self.form = name, formula, form
        self.all_outputs = tuple(range(outputs))

    def __repr__(self) -> str:
        return self.name

    def evaluate(self, operands: Operands, *, wanted: tuple[int, ...], **options: Any) -> list[Array]:
        """The formula's outputs at the positions in `wanted`."""
        results = self.formula(operands, **options)
        return [results[i] for i in wanted]

    def tangents(
        self, operands: Operands, changes: Operands, results: Sequence[Array], **options: Any
    ) -> Sequence[Array]:
        """How the `results` change, given how some of the operands do."""
        changing = {name: operands[name] for name in changes}
        return jax.jvp(lambda some: self.evaluate(operands | some, **options), (changing,), (changes,))[1]

    def transpose(
        self, operands: Operands, unknown: set[str], cotangents: list[Array], **options: Any
    ) -> Operands:
        """The transpose in the operands that are `unknown`, of which `operands` holds only the types."""
        types = {name: operands[name] for name in unknown}
        return jax.linear_transpose(lambda some: self.evaluate(operands | some, **options), types)(
            cotangents
        )[0]
