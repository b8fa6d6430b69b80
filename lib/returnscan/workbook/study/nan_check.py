"""Whether a NaN gets across a row on which a loop drops its carry."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from returnscan.loops.body import Step
from returnscan.loops.traced_function import Instruction, TracedFunction
from returnscan.scan.operator import Tree
from returnscan.workbook.study.comparison import Functions, positions_of_numbers


def carries_before(step: Step, init: Tree, rows: Tree, reverse: bool) -> Tree:
    """The carry that the loop gives to each row."""
    return jax.lax.scan(lambda carry, row: (step(carry, row)[0], carry), init, rows, reverse=reverse)[1]


def crosses(step: Step, reverse: bool, contenders: Functions, init: Tree, rows: Tree) -> dict[str, bool]:
    """For each contender, whether NaNs in the rows before a cut reach the carry after it."""
    columns, row_tree = jax.tree.flatten(rows)
    order = np.arange(len(columns[0]))[:: -1 if reverse else 1]
    cuts, leaks = _cuts(step, carries_before(step, init, rows, reverse), rows)
    # If only some cuts let a NaN through, as where two kinds of ending are written differently, take one.
    marked = [np.any([x.any(1) for x in kind.values()], axis=0) for kind in (leaks, cuts) if kind]
    turns: Any = next((found + 1 for x in marked if len(found := np.flatnonzero(x[order[1:]]))), [])
    if not len(turns) or not (numbers := positions_of_numbers(columns)):
        return {}
    turn = turns[len(turns) // 2]
    for i in numbers:
        columns[i] = np.array(columns[i])
        columns[i][order[:turn]] = np.nan
    columns = [x[np.sort(order[: turn + 1])] for x in columns]  # The cut is then the last row to be run.

    def ends_in_nan(contender: Callable[..., Any]) -> bool:
        after = jax.tree.leaves(
            jax.jit(lambda *given: contender(*given)[0])(init, jax.tree.unflatten(row_tree, columns))
        )
        return any((np.isnan(after[i]).ravel() & cut[order[turn]]).any() for i, cut in cuts.items())

    return {name: ends_in_nan(contender) for name, contender in contenders.items()}


def _cuts(step: Step, carries: Tree, rows: Tree) -> tuple[dict[int, Any], dict[int, Any]]:
    """For each leaf that changes: the rows and elements that are cut, and those of them that pass a NaN."""
    before, count = jax.tree.leaves(carries), len(jax.tree.leaves(rows)[0])
    moving = [i for i in positions_of_numbers(before) if (before[i] != before[i][0]).any()]
    program = TracedFunction(step, *jax.tree.map(lambda x: x[0], (carries, rows)))
    carried = {program.inputs[i] for i in moving}

    def without_bounds(op: Instruction, operands: list[Any]) -> list[Any]:
        # A bound that is reached also hides the carry, but ends no episode. As a sum, it hides nothing.
        is_bound = op.name in ("max", "min", "clamp") and carried & program.inputs_of(op.outputs[0])
        return [sum(operands[1:], operands[0])] if is_bound else op.run(*operands)

    @jax.jit
    @jax.vmap
    def after(leaves: list[Any]) -> list[Any]:
        given = dict(zip(program.inputs, leaves, strict=True))
        return program.evaluate(program.outputs[: len(before)], given, without_bounds)

    def pushed(by: float) -> dict[int, np.ndarray]:
        far = [np.nan_to_num(x, neginf=0, posinf=0) if i in moving else x for i, x in enumerate(before)]
        far = [x + by * (1 + abs(x).max()) if i in moving else x for i, x in enumerate(far)]
        results = after([*far, *jax.tree.leaves(rows)])
        return {i: np.asarray(results[i]).reshape(count, -1) for i in moving}

    up, down, spoilt = pushed(1e3), pushed(-1e3), pushed(np.nan)
    # An element that never keeps its previous value is not part of a recurrence, and has no cuts.
    cuts = {i: (up[i] == down[i]) & np.isfinite(up[i]) & (up[i] != down[i]).any(0) for i in moving}
    return cuts, {i: cut & np.isnan(spoilt[i]) for i, cut in cuts.items()}
