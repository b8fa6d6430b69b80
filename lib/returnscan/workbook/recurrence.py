"""A reader's recurrence, from a Python file: their loop, and the same by each of the library's methods."""

import dataclasses
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from returnscan import affine_scan, segmented_scan
from returnscan.arrays.jax_versions import enable_x64
from returnscan.loops.body import Step
from returnscan.loops.rules import NotAffine
from returnscan.machine import device, scripts
from returnscan.scan.operator import Combine, Tree
from returnscan.workbook import checks
from returnscan.workbook.context.locating import locate
from returnscan.workbook.study import comparison

__all__ = ["load"]

LOOP = "lax.scan"
_SIGNATURES = {"step": "(carry, row)", "example": "(length)", "elements": "(rows)", "resets": "(rows)"}
_SIGNATURES |= {"combine": "(earlier, later)"}
_TRIAL = 23  # rows for a first try: a length that no other axis is likely to have


@dataclasses.dataclass(frozen=True)
class Recurrence:
    """What a file defines. `obstacle` says why its step is not affine, if it is not."""

    path: Path
    source: str
    namespace: dict[str, Any]
    step: Step
    reverse: bool
    combine: Combine | None = None
    obstacle: str = ""
    carry_in: str = "element"  # the part of an element that holds the carry, such as "element[1]"

    def __repr__(self) -> str:
        return f"Recurrence({self.path.name!r})"  # A shared notebook holds this, so it names no folder.

    def _repr_markdown_(self) -> str:
        fence = "```" + max(re.findall("`+", self.source), key=len, default="")
        return f"`{self.path.name}`:\n\n{fence}python\n{self.source.rstrip()}\n{fence}"

    def example(self, length: int) -> tuple[Tree, Tree]:
        """The first carry, and this many rows."""
        with scripts.blame(self.path, f"example({length})"):
            given = self.namespace["example"](length)
        if not isinstance(given, tuple | list) or len(given) != 2:
            raise ValueError(f"{self.path.name}: example(length) must return the pair (init, rows)")
        shapes = [np.shape(leaf) for leaf in jax.tree.leaves(given[1])]
        if {shape[:1] for shape in shapes} != {(length,)}:
            raise ValueError(
                f"{self.path.name}: example({length}) must return (init, rows) with {length} rows in each "
                f"array of rows, but their shapes are {shapes[:6]}"
            )
        return tuple(given)

    def elements(self, rows: Tree) -> Tree:
        """The file's elements for these rows."""
        return jax.tree.map(jnp.asarray, self.namespace["elements"](jax.tree.map(jnp.asarray, rows)))

    def loop(self, init: Tree, rows: Tree, unroll: int = 1) -> tuple[Tree, Tree]:
        """The serial loop."""
        return jax.lax.scan(self.step, init, rows, reverse=self.reverse, unroll=unroll)

    def scan(self, init: Tree, rows: Tree, method: str = "auto") -> tuple[Tree, Tree]:
        """What the loop gives, by one of the library's methods."""
        if self.combine is None:
            return affine_scan(self.step, init, rows, reverse=self.reverse, method=method)
        rows, (start, end) = jax.tree.map(jnp.asarray, rows), (-1, 0) if self.reverse else (0, -1)
        first, _ = self.step(init, jax.tree.map(lambda x: x[start], rows))
        entries, tree = _entries(self.elements(rows), self.carry_in == "element")
        entries[self.carry_in] = jax.tree.map(lambda x, y: x.at[start].set(y), entries[self.carry_in], first)
        none = np.zeros(len(jax.tree.leaves(rows)[0]), bool)
        resets = self.namespace["resets"](rows) if self.namespace.get("resets") else none
        totals = segmented_scan(
            self.combine,
            jax.tree.unflatten(tree, entries.values()),
            resets,
            reverse=self.reverse,
            method=method,
        )
        after = _entries(totals, self.carry_in == "element")[0][self.carry_in]
        outputs = jax.vmap(self.step)(self._before(init, after), rows)[1]
        return jax.tree.map(lambda x: x[end], after), outputs

    def contenders(self) -> dict[str, Callable[[Tree, Tree], tuple[Tree, Tree]]]:
        """The loop, and then each method that can run it on this device, as functions of `(init, rows)`."""
        methods = [method for method in device.methods() if method != "native" or self.combine is None]
        return {LOOP: self.loop} | {method: partial(self.scan, method=method) for method in methods}

    def nan_crosses(self, length: int) -> dict[str, bool]:
        """For each contender, whether NaNs in the rows before a cut reach the carry after it.

        A cut is a row, after the first, on which the loop gives the same carry whatever carry it is given,
        be that by a `where` or by a factor of 0. The result is empty if the example has none, or no floats.
        """
        watched = dataclasses.replace(self, step=lambda carry, row: (self.step(carry, row)[0],) * 2)
        with enable_x64():
            init, rows = comparison.in_float64(self.example(length))
            before, tree = jax.tree.flatten(self._before(init, watched.loop(init, rows)[1]))
            moving = [i for i in comparison.positions_of_numbers(before) if (before[i] != before[i][0]).any()]

            def pushed(sign: int) -> list[Any]:
                far = [
                    x + sign * 1e3 * (1 + abs(x).max()) if i in moving else x for i, x in enumerate(before)
                ]
                return jax.tree.leaves(jax.vmap(watched.step)(jax.tree.unflatten(tree, far), rows)[0])

            up, down, order = pushed(1), pushed(-1), np.arange(length)[:: -1 if self.reverse else 1]
            cuts = {i: np.asarray(up[i] == down[i]).reshape(length, -1) for i in moving}
            # An element that never keeps its previous value is not part of a recurrence, and has no cuts.
            cuts = {i: cut & ~cut.all(0) for i, cut in cuts.items()}
            turns = [
                turn for turn in range(1, length) if any(cut[order[turn]].any() for cut in cuts.values())
            ]
            columns, row_tree = jax.tree.flatten(rows)
            if not turns or not (numbers := comparison.positions_of_numbers(columns)):
                return {}
            turn = turns[len(turns) // 2]
            for i in numbers:
                columns[i] = columns[i].copy()
                columns[i][order[:turn]] = np.nan

            def crosses(contender: Callable[..., Any]) -> bool:
                after, t = (
                    jax.tree.leaves(jax.jit(contender)(init, jax.tree.unflatten(row_tree, columns))[1]),
                    order[turn],
                )
                return any((np.isnan(after[i][t]).ravel() & cut[t]).any() for i, cut in cuts.items())

            return {name: crosses(contender) for name, contender in watched.contenders().items()}

    def _before(self, init: Tree, after: Tree) -> Tree:
        """The carry that each row is given, from the one that it leaves."""

        def shifted(first: Any, x: Any) -> Any:
            first = jnp.asarray(first, x.dtype)[None]
            return jnp.concatenate([x[1:], first] if self.reverse else [first, x[:-1]])

        return jax.tree.map(shifted, init, after)


def load(path: str | os.PathLike[str]) -> Recurrence:
    """Run a Python file, and try what it defines. Any fault in it is a `ValueError` of one line."""
    path = locate(path).resolve()
    if path.suffix != ".py" or not path.is_file():
        raise ValueError(f"{path.name} is not a Python file; a recurrence is given as NAME.py")
    source, names = scripts.run(path)

    has_operator = "combine" in names or "elements" in names
    needed = ["step", "example"]
    if has_operator:
        needed += ["elements", "combine"]
    if "resets" in names:
        needed.append("resets")
    for name in needed:
        if not callable(names.get(name)):
            raise ValueError(f"{path.name} defines no function `{name}{_SIGNATURES[name]}`")
    if not isinstance(reverse := names.get("reverse", False), bool):
        raise ValueError(f"{path.name}: `reverse` must be True or False, got {reverse!r:.60}")
    found = Recurrence(path, source, names, names["step"], reverse, names.get("combine"))
    init, rows = found.example(_TRIAL)
    with scripts.blame(path, "step"):
        want = jax.jit(found.loop)(init, rows)
    with scripts.blame(path, "step, in float64,"), enable_x64():
        jax.eval_shape(found.loop, *comparison.in_float64((init, rows)))
    try:
        jax.eval_shape(partial(affine_scan, found.step), init, rows)
    except NotAffine as error:
        obstacle = re.sub(r" at [^`]*?([^/\\]+\.py):(\d+):\d+ \(\S*\)", r" on line \2 of \1", error.args[0])
        if not has_operator:
            remedy = "define `elements(rows)` and `combine(earlier, later)`, if it has an associative form"
            raise ValueError(f"{path.name}: affine_scan cannot run `step`: {obstacle}; {remedy}") from None
        found = dataclasses.replace(found, obstacle=obstacle)
    return _with_carry_found(found, init, rows, want) if has_operator else found


def _with_carry_found(found: Recurrence, init: Tree, rows: Tree, want: tuple[Tree, Tree]) -> Recurrence:
    """The carry is an element or one of its entries. Of several that fit, it is the one the loop gives."""
    with scripts.blame(found.path, "elements"):
        elements = jax.jit(found.elements)(rows)
    with scripts.blame(found.path, "combine"):
        jax.eval_shape(
            lambda x: segmented_scan(found.namespace["combine"], x, np.zeros(_TRIAL, bool)), elements
        )

    def form(tree: Tree, rows: tuple[int, ...] = ()) -> Any:
        return jax.tree.map(lambda x: f"{x.dtype}{[*rows, *x.shape]}", tree)

    parts = {"element": elements} | _entries(elements, False)[0]
    carries = form(want[0], (_TRIAL,))
    fitting = [dataclasses.replace(found, carry_in=at) for at, part in parts.items() if form(part) == carries]
    if not fitting:
        raise ValueError(
            f"{found.path.name}: `elements` gave {form(elements)}; it, or one of its entries, must hold a "
            f"carry for each row: {carries}"
        )

    def error(one: Recurrence) -> float:
        with scripts.blame(found.path, "the scan of its elements"):
            got = jax.jit(partial(one.scan, method="serial"))(init, rows)
        return checks.error(*(tuple(jax.tree.leaves(result)) for result in (got, want)))

    return min(reversed(fitting), key=error)


def _entries(elements: Tree, whole: bool) -> tuple[dict[str, Tree], Any]:
    """The entries of a tuple or a dict, or else the whole as one entry, and how to put them together."""
    entries, tree = jax.tree.flatten_with_path(elements, is_leaf=lambda x: whole or x is not elements)
    return {f"element{jax.tree_util.keystr(path)}": entry for path, entry in entries}, tree
