"""A computation that has both a formula and a form in the kernel, and the choice between the two."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
from jax import Array

from returnscan.scan.linear import PORTABLE

Operands: TypeAlias = dict[str, Array]

METHODS = (*PORTABLE, "native")
BOUNDARIES = ("terminated", "truncated", "mask", "segment_ids")


class Computation:
    """A function of named arrays of one rank, whose outputs are shaped like the first of them.

    `formula(operands, axis=, method=, **options)` gives its `outputs` arrays, and so does the kernel in
    its `form`. Derivatives are the formula's.
    """

    def __init__(
        self, name: str, formula: Callable[..., Sequence[Array]], form: str, outputs: int = 1
    ) -> None:
        self.name, self.formula, self.form = name, formula, form
        self.all_outputs = tuple(range(outputs))

    def __repr__(self) -> str:
        return self.name

    def lengths(self, length: int, **options: Any) -> Sequence[int]:
        """How many rows each output has, if the first operand has `length`."""
        return [length] * len(self.all_outputs)

    def shapes(self, lead: Any, *, wanted: tuple[int, ...], **options: Any) -> dict[int, tuple[int, ...]]:
        """The shape of each output that is wanted."""
        axis = options["axis"]
        lengths = self.lengths(lead.shape[axis], **options)
        return {i: (*lead.shape[:axis], lengths[i], *lead.shape[axis + 1 :]) for i in wanted}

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


class Estimator(Computation):
    """A computation whose formula is an estimator's, `f(episodes, **arrays)`."""

    def __init__(
        self, formula: Callable[..., Sequence[Array]], episodes_class: type, form: str, outputs: int
    ) -> None:
        super().__init__(formula.__name__, self._from_operands, form, outputs)
        self._formula, self._episodes_class = formula, episodes_class

    def by_formula(self, episodes: Any, arrays: Operands, **options: int) -> Sequence[Array]:
        """The formula's results, after converting the arrays to the type of those results."""
        numbers = {name: episodes.as_numbers(x) for name, x in arrays.items()}
        return self._formula(episodes, **numbers, **options)

    def episodes(self, like: Array, operands: Operands, axis: int, method: str) -> Any:
        """The `Episodes` that the boundaries among these operands describe."""
        boundaries = {name: x for name, x in operands.items() if name in BOUNDARIES}
        return self._episodes_class(like, axis, method, **boundaries)

    def _from_operands(
        self, operands: Operands, *, axis: int, method: str, **options: int
    ) -> Sequence[Array]:
        episodes = self.episodes(next(iter(operands.values())), operands, axis, method)
        arrays = {name: x for name, x in operands.items() if name not in BOUNDARIES}
        return self.by_formula(episodes, arrays, **options)


def choose(
    method: str,
    *,
    kernel_fault: str | None,
    must_be_portable: bool,
    loop_is_faster: bool,
    on_accelerator: bool = False,
) -> str:
    """The method that runs.

    Args:
        method: the one asked for.
        kernel_fault: why no kernel is to run on this device or install, if none is.
        must_be_portable: the program may hold no call to a kernel, even if that was asked for.
        loop_is_faster: a loop over rows beats the tree here.
        on_accelerator: each launch is slow there, and unrolled blocks need fewer launches than the tree.
    """
    if method == "native" and kernel_fault:
        raise ValueError(f'method="native" cannot run, but "auto" can: {kernel_fault}')
    if method in ("auto", "native"):
        if not kernel_fault and not must_be_portable:
            return "native"
        if loop_is_faster:
            return "serial"
        method = "chunked" if on_accelerator else "associative"
    return "unrolled" if method == "chunked" and on_accelerator else method
