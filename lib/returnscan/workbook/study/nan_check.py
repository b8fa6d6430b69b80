"""Whether a NaN gets across a row on which a loop drops its carry."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from returnscan.loops.body import Step
from returnscan.loops.traced_function import Instruction, TracedFunction
from returnscan.scan.operator import Tree
from returnscan.workbook.study.comparison import Functions, positions_of_numbers


class NanCheck(NamedTuple):
    """For each contender, whether NaNs in the rows before a cut reach the carry after it."""

    crosses: dict[str, bool]  # empty if there is no cut, or no row that holds floats
    is_by_factor: bool = False  # On that row, the step multiplies its carry by 0.
    never_cut: tuple[int, ...] = ()  # the leaves that read the carry on every row


def carries_before(step: Step, init: Tree, rows: Tree, reverse: bool) -> Tree:
    """The carry that the loop gives to each row."""
    return jax.lax.scan(lambda carry, row: (step(carry, row)[0], carry), init, rows, reverse=reverse)[1]


def follow(step: Step, reverse: bool, contenders: Functions, init: Tree, rows: Tree) -> NanCheck:
    """Put NaNs before one of the example's cuts, and look for them after it."""
    columns, row_tree = jax.tree.flatten(rows)
    order = np.arange(len(columns[0]))[:: -1 if reverse else 1]
    probe = _Probe(step, carries_before(step, init, rows, reverse), rows)
    up, down, spoilt = map(probe.after, (1e3, -1e3, np.nan))
    # An element that never keeps its previous value is not part of a recurrence, and has no cuts.
    is_recurrent = {i: (up[i] != down[i]).any(0) for i in up}
    cuts = {i: (up[i] == down[i]) & is_recurrent[i] for i in up}
    leaks = {i: cut & np.isnan(spoilt[i]) for i, cut in cuts.items()}
    # If only some cuts let a NaN through, as where two kinds of ending are written differently, take one.
    marked = [np.any([x.any(1) for x in kind.values()], axis=0) for kind in (leaks, cuts) if kind]
    turns: Any = next((found + 1 for x in marked if len(found := np.flatnonzero(x[order[1:]]))), [])
    if not len(turns) or not (numbers := positions_of_numbers(columns)):
        return NanCheck({})
    turn = turns[len(turns) // 2]
    for i in numbers:
        columns[i] = np.array(columns[i])
        columns[i][order[:turn]] = np.nan
    # The cut is then the last row to be run.
    shortened = jax.tree.unflatten(row_tree, [x[np.sort(order[: turn + 1])] for x in columns])

    def ends_in_nan(contender: Callable[..., Any]) -> bool:
        after = jax.tree.leaves(jax.jit(lambda *given: contender(*given)[0])(init, shortened))
        return any((np.isnan(after[i]).ravel() & cut[order[turn]]).any() for i, cut in cuts.items())

    return NanCheck(
        {name: ends_in_nan(contender) for name, contender in contenders.items()},
        probe.multiplies_by_zero(order[turn]),
        tuple(i for i, cut in cuts.items() if is_recurrent[i].any() and not cut.any()),
    )


class _Probe:
    """The step on each row of an example, with other values in the leaves of the carry that change."""

    def __init__(self, step: Step, carries: Tree, rows: Tree) -> None:
        self.before, self.columns = jax.tree.leaves(carries), jax.tree.leaves(rows)
        self.moving = [
            i for i in positions_of_numbers(self.before) if (self.before[i] != self.before[i][0]).any()
        ]
        self.program = TracedFunction(step, *jax.tree.map(lambda x: x[0], (carries, rows)))
        self.new = self.program.outputs[: len(self.before)]

    def after(self, push: float) -> dict[int, np.ndarray]:
        """Each of those leaves as `[rows, elements]`, after a step from a carry that is pushed far away."""

        def without_bounds(op: Instruction, operands: list[Any]) -> list[Any]:
            # A bound that is reached also hides the carry, but ends no episode. So only the carry is kept.
            if op.name in ("max", "min", "clamp") and self._is_carried(op.outputs[0]):
                kept = [x for x, value in zip(operands, op.inputs, strict=True) if self._is_carried(value)]
                return [jnp.broadcast_to(sum(kept[1:], kept[0]), op.outputs[0].type.shape)]
            return op.run(*operands)

        def on_row(leaves: list[Any]) -> list[Any]:
            return self.program.evaluate(
                self.new, dict(zip(self.program.inputs, leaves, strict=True)), without_bounds
            )

        far = list(self.before)
        for i in self.moving:
            finite = np.nan_to_num(far[i], neginf=0, posinf=0)
            far[i] = finite + push * (1 + abs(finite).max())
        results = jax.jit(jax.vmap(on_row))([*far, *self.columns])
        return {i: np.asarray(results[i]).reshape(len(far[i]), -1) for i in self.moving}

    def multiplies_by_zero(self, t: int) -> bool:
        """Whether on row `t` something that is made from the carry meets a factor of 0."""
        products = [op for op in self.program.leading_to(self.new) if op.name in ("mul", "dot_general")]
        factors = [
            x
            for op in products
            if self._is_carried(op.outputs[0])
            for x in op.inputs
            if not self._is_carried(x)
        ]
        given = {
            value: x[t] for value, x in zip(self.program.inputs, self.before + self.columns, strict=True)
        }
        return any((np.asarray(x) == 0).any() for x in self.program.evaluate(factors, given))

    def _is_carried(self, value: Any) -> bool:
        return any(self.program.inputs[i] in self.program.inputs_of(value) for i in self.moving)
