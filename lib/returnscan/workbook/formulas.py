"""A reader's recurrence as formulas in their own names. One symbol stands for a whole array."""

from typing import Any

import jax
import sympy

from returnscan.workbook.study import account, document
from returnscan.workbook.study.subject import Recurrence

__all__ = ["derive", "markdown"]


def derive(recurrence: Recurrence) -> dict[str, dict[str, Any]]:
    """SymPy's expressions for each leaf of the carry, by its name, in the order in which they are solved.

    A leaf that reads itself has `a`, `b` and `cut`, and any other has its `next` value. If the step is not
    affine, each leaf of an element has its `combined` value instead.
    """
    if recurrence.is_affine:
        return account.coefficients(recurrence)
    combine, elements = recurrence.short_operators[-1]
    paths = [f"element{jax.tree_util.keystr(path)}" for path, _ in jax.tree.leaves_with_path(elements)]
    _, found = account.combined(recurrence, combine, elements)
    return {path: {"combined": formula} for path, formula in zip(paths, found, strict=True)}


def markdown(derived: dict[str, dict[str, Any]]) -> str:
    """What `derive` gave, as displayed equations."""
    blocks: list[document.Block] = []
    for name, parts in derived.items():
        if "combined" in parts:
            blocks.append([(sympy.Symbol(name), parts["combined"])])
        else:
            blocks += account.of_coefficients(name, parts)
    return document.markdown(blocks)
