"""A reader's recurrence: their loop, and the same by each of the library's methods."""

import dataclasses
import functools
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
from returnscan.machine import device, scripts
from returnscan.scan.operator import Affine, Combine, Tree, compose
from returnscan.workbook.study import (
    derivation,
    derived_file,
    nan_check,
    python_source,
    variable_names,
)
from returnscan.workbook.study.comparison import in_float64

LOOP = "lax.scan"
TRIAL = 23  # rows for a first try: a length that no other axis is likely to have


@dataclasses.dataclass(frozen=True)
class Recurrence:
    """What a file defines, and what was derived from it. `obstacle` says why its step is not affine."""

    path: Path
    source: str
    namespace: dict[str, Any]
    step: Step
    reverse: bool
    combine: Combine | None = None
    obstacle: str = ""
    carry_in: str = "element"  # the part of an element that holds the carry, such as "element[1]"
    lengths: tuple[int, ...] = (TRIAL,)  # of the examples that it is studied on
    too_long: tuple[int, ...] = ()  # lengths that were asked for, at which its matrices would fill the memory
    stages: tuple[derivation.Stage, ...] = ()
    derived_source: str = ""
    derived_names: dict[str, Any] = dataclasses.field(default_factory=dict)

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

    @property
    def is_affine(self) -> bool:
        """Whether `affine_scan` runs the step, with the library's own operator."""
        return self.combine is None

    @functools.cached_property
    def code(self) -> variable_names.Code:
        """The file and the modules beside it, whose variables give the formulas their names."""
        sources = scripts.sources_beside(self.path) | {str(self.path): self.source}
        return variable_names.Code(self.namespace, sources | {python_source.FILENAME: self.derived_source})

    @functools.cached_property
    def named_step(self) -> tuple[variable_names.NamedProgram, Tree, Tree]:
        """The step's program in the file's names, and the types of its carry and its row."""
        return self.trace_step(*self.example(2))

    def input_name(self, leaf: int) -> str:
        """The file's name for one of the step's inputs, counting the carry's leaves and then the row's."""
        named = self.named_step[0]
        return named.names[named.program.inputs[leaf]]

    def trace_step(self, init: Tree, rows: Tree) -> tuple[variable_names.NamedProgram, Tree, Tree]:
        """`named_step`, for this example."""
        carry, row = jax.eval_shape(lambda *xs: (self.loop(*xs)[0], row_at(xs[1], 0)), init, rows)
        return variable_names.trace(self.step, self.code, carry=carry, row=row), carry, row

    def elements(self, rows: Tree) -> Tree:
        """The elements for these rows. If they were derived, these are the last scan's."""
        if self.derived_names:
            return self.scanned(self.example(2)[0], rows)[1][-1]
        return jax.tree.map(jnp.asarray, self.namespace["elements"](jax.tree.map(jnp.asarray, rows)))

    def operators(self, length: int) -> list[tuple[Combine, Tree]]:
        """The operator of each scan, with all the elements that it is given for the example."""
        if self.is_affine:  # The library's operator is proved for any numbers, so a few stand for them all.
            some = Affine(np.array([0.9, -2]), np.array([-1, 0.5]), np.array([False, True]))
            return [((lambda earlier, later: compose(later, earlier)) if self.reverse else compose, some)]
        given = self.example(length)
        return list(
            zip(
                *self.scanned(*in_float64(given) if jnp.result_type(float) == np.float64 else given),
                strict=True,
            )
        )

    @functools.cached_property
    def short_operators(self) -> list[tuple[Combine, Tree]]:
        """`operators` on two rows, which is enough to write their formulas."""
        return self.operators(2)

    def scanned(self, init: Tree, rows: Tree) -> tuple[list[Combine], list[Tree]]:
        """The operators and the elements that are passed to `segmented_scan`."""
        combines: list[Combine] = []

        def all_elements(init: Tree, rows: Tree) -> list[Tree]:
            def watched(combine: Combine, elements: Tree, *arguments: Any, **options: Any) -> Tree:
                combines.append(combine)
                seen.append(elements)
                return segmented_scan(combine, elements, *arguments, **options)

            seen: list[Tree] = []
            self._by_segmented_scan(init, rows, "serial", watched)
            return seen

        return combines, jax.jit(all_elements)(init, rows)

    def loop(self, init: Tree, rows: Tree, unroll: int = 1) -> tuple[Tree, Tree]:
        """The serial loop."""
        return jax.lax.scan(self.step, init, rows, reverse=self.reverse, unroll=unroll)

    def scan(self, init: Tree, rows: Tree, method: str = "auto") -> tuple[Tree, Tree]:
        """What the loop gives, by one of the library's methods."""
        if self.is_affine:
            return affine_scan(self.step, init, rows, reverse=self.reverse, method=method)
        return self._by_segmented_scan(init, rows, method, segmented_scan)

    def _by_segmented_scan(self, init: Tree, rows: Tree, method: str, scan: Any) -> tuple[Tree, Tree]:
        if self.derived_names:
            return self.derived_names[derived_file.SCAN](init, rows, method, scan, self.step)
        rows, (start, end) = jax.tree.map(jnp.asarray, rows), (-1, 0) if self.reverse else (0, -1)
        first, _ = self.step(init, row_at(rows, start))
        entries, tree = entries_of(self.elements(rows), self.carry_in == "element")
        entries[self.carry_in] = jax.tree.map(lambda x, y: x.at[start].set(y), entries[self.carry_in], first)
        none = np.zeros(len(jax.tree.leaves(rows)[0]), bool)
        resets = self.namespace["resets"](rows) if self.namespace.get("resets") else none
        totals = scan(
            self.combine, tree.unflatten(entries.values()), resets, reverse=self.reverse, method=method
        )
        after = entries_of(totals, self.carry_in == "element")[0][self.carry_in]

        def shifted(first: Any, x: Any) -> Any:
            first = jnp.asarray(first, x.dtype)[None]
            return jnp.concatenate([x[1:], first] if self.reverse else [first, x[:-1]])

        return row_at(after, end), jax.vmap(self.step)(jax.tree.map(shifted, init, after), rows)[1]

    def contenders(self) -> dict[str, Callable[[Tree, Tree], tuple[Tree, Tree]]]:
        """The loop, and then each method that can run it on this device, as functions of `(init, rows)`."""
        methods = [method for method in device.methods() if method != "native" or self.is_affine]
        return {LOOP: self.loop} | {method: partial(self.scan, method=method) for method in methods}

    def showing_carries(self) -> "Recurrence":
        """The same with the output `(output, carry)`: the leaves that change, as each row is given them.

        A wrong carry then shows even if the file's own output would hide it.
        """
        named, carry, _ = self.named_step
        pairs = list(zip(named.program.inputs, named.program.outputs, strict=False))[
            : len(jax.tree.leaves(carry))
        ]
        changing = {named.names[old]: leaf for leaf, (old, new) in enumerate(pairs) if old is not new}

        def step(carry: Tree, row: Tree) -> tuple[Tree, Tree]:
            after, output = self.step(carry, row)
            return after, (output, {name: jax.tree.leaves(carry)[leaf] for name, leaf in changing.items()})

        return dataclasses.replace(self, step=step)

    def nan_crosses(self, length: int) -> dict[str, bool]:
        """For each contender, whether NaNs in the rows before a cut reach the carry after it.

        A cut is a row, after the first, on which the loop gives the same carry whatever carry it is given,
        be that by a `where` or by a factor of 0. The result is empty if the example has none, or no floats.
        """
        return self.follow_nan(length).crosses

    def follow_nan(self, length: int) -> nan_check.NanCheck:
        """`nan_crosses`, with what else that check finds."""
        with enable_x64():
            given = in_float64(self.example(length))
            return nan_check.follow(self.step, self.reverse, self.contenders(), *given)


def row_at(rows: Tree, t: int) -> Tree:
    return jax.tree.map(lambda x: x[t], rows)


def entries_of(elements: Tree, whole: bool) -> tuple[dict[str, Tree], Any]:
    """The entries of a tuple or a dict, or else the whole as one entry, and how to put them together."""
    entries, tree = jax.tree.flatten_with_path(elements, is_leaf=lambda x: whole or x is not elements)
    return {f"element{jax.tree_util.keystr(path)}": entry for path, entry in entries}, tree
