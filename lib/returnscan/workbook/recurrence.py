"""A reader's recurrence, from a Python file: their loop, and the same by each of the library's methods."""

import dataclasses
import functools
import os
import re
from collections.abc import Callable, Sequence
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
from returnscan.loops.traced_function import TracedFunction
from returnscan.machine import device, scripts
from returnscan.scan.operator import Affine, Combine, Tree, compose
from returnscan.workbook import checks
from returnscan.workbook.context.locating import locate
from returnscan.workbook.study import (
    derivation,
    derived_file,
    nan_check,
    python_source,
    speed,
    variable_names,
)
from returnscan.workbook.study.comparison import in_float64

__all__ = ["load"]

LOOP = "lax.scan"
_SIGNATURES = {"step": "(carry, row)", "example": "(length)", "elements": "(rows)", "resets": "(rows)"}
_SIGNATURES |= {"combine": "(earlier, later)", derived_file.SCAN: "(init, rows, method, scan)"}
_TRIAL = 23  # rows for a first try: a length that no other axis is likely to have
_MOST_NUMBERS = 2**24  # in a derived matrix, over all rows. Checking its gradient takes about 2 GB.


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
    lengths: tuple[int, ...] = (_TRIAL,)  # of the examples that it is studied on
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

    def named_step(self) -> tuple[variable_names.NamedProgram, Tree, Tree]:
        """The step's program in the file's names, and the types of its carry and its row."""
        return self._named_step

    @functools.cached_property
    def _named_step(self) -> tuple[variable_names.NamedProgram, Tree, Tree]:
        return self._trace_step(*self.example(2))

    def _trace_step(self, init: Tree, rows: Tree) -> tuple[variable_names.NamedProgram, Tree, Tree]:
        carry, row = jax.eval_shape(lambda *xs: (self.loop(*xs)[0], _row(xs[1], 0)), init, rows)
        return variable_names.trace(self.step, self.code, carry=carry, row=row), carry, row

    def elements(self, rows: Tree) -> Tree:
        """The elements for these rows. If they were derived, these are the last scan's."""
        if self.derived_names:
            return self._scanned(self.example(2)[0], rows)[1][-1]
        return jax.tree.map(jnp.asarray, self.namespace["elements"](jax.tree.map(jnp.asarray, rows)))

    def operators(self, length: int) -> list[tuple[Combine, Tree]]:
        """The operator of each scan, with all the elements that it is given for the example."""
        if self.is_affine:  # The library's operator is proved for any numbers, so a few stand for them all.
            some = Affine(np.array([0.9, -2]), np.array([-1, 0.5]), np.array([False, True]))
            return [((lambda earlier, later: compose(later, earlier)) if self.reverse else compose, some)]
        given = self.example(length)
        return list(
            zip(*self._scanned(*in_float64(given) if jax.config.jax_enable_x64 else given), strict=True)
        )

    def _scanned(self, init: Tree, rows: Tree) -> tuple[list[Combine], list[Tree]]:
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
            return self.derived_names[derived_file.SCAN](init, rows, method, scan)
        rows, (start, end) = jax.tree.map(jnp.asarray, rows), (-1, 0) if self.reverse else (0, -1)
        first, _ = self.step(init, _row(rows, start))
        entries, tree = _entries(self.elements(rows), self.carry_in == "element")
        entries[self.carry_in] = jax.tree.map(lambda x, y: x.at[start].set(y), entries[self.carry_in], first)
        none = np.zeros(len(jax.tree.leaves(rows)[0]), bool)
        resets = self.namespace["resets"](rows) if self.namespace.get("resets") else none
        totals = scan(
            self.combine, tree.unflatten(entries.values()), resets, reverse=self.reverse, method=method
        )
        after = _entries(totals, self.carry_in == "element")[0][self.carry_in]

        def shifted(first: Any, x: Any) -> Any:
            first = jnp.asarray(first, x.dtype)[None]
            return jnp.concatenate([x[1:], first] if self.reverse else [first, x[:-1]])

        return _row(after, end), jax.vmap(self.step)(jax.tree.map(shifted, init, after), rows)[1]

    def contenders(self) -> dict[str, Callable[[Tree, Tree], tuple[Tree, Tree]]]:
        """The loop, and then each method that can run it on this device, as functions of `(init, rows)`."""
        methods = [method for method in device.methods() if method != "native" or self.is_affine]
        return {LOOP: self.loop} | {method: partial(self.scan, method=method) for method in methods}

    def nan_crosses(self, length: int) -> dict[str, bool]:
        """For each contender, whether NaNs in the rows before a cut reach the carry after it.

        A cut is a row, after the first, on which the loop gives the same carry whatever carry it is given,
        be that by a `where` or by a factor of 0. The result is empty if the example has none, or no floats.
        """
        with enable_x64():
            given = in_float64(self.example(length))
            return nan_check.crosses(self.step, self.reverse, self.contenders(), *given)


def _row(rows: Tree, t: int) -> Tree:
    return jax.tree.map(lambda x: x[t], rows)


def load(path: str | os.PathLike[str], lengths: Sequence[int] = (_TRIAL,)) -> Recurrence:
    """Run a Python file, and try what it defines. Any fault in it is a `ValueError` of one line.

    If its step is not affine and it has no operator of its own, one is derived that holds for the example at
    these `lengths`.
    """
    speed.require_lengths("lengths", lengths)
    path = locate(path).resolve()
    if path.suffix != ".py" or not path.is_file():
        raise ValueError(f"{path.name} is not a Python file; a recurrence is given as NAME.py")
    source, names = scripts.run(path)
    jax.clear_caches()  # JAX would reuse its trace of a function whose helper has been edited since.

    was_derived = derived_file.SCAN in names
    has_operator = not was_derived and ("combine" in names or "elements" in names)
    needed = ["step", "example", *({"resets", derived_file.SCAN} & names.keys())]
    if has_operator:
        needed += ["elements", "combine"]
    for name in needed:
        if not callable(names.get(name)):
            raise ValueError(f"{path.name} defines no function `{name}{_SIGNATURES[name]}`")
    if not isinstance(reverse := names.get("reverse", False), bool):
        raise ValueError(f"{path.name}: `reverse` must be True or False, got {reverse!r:.60}")
    found = Recurrence(
        path, source, names, names["step"], reverse, lengths=tuple(sorted({*map(int, lengths)}))
    )
    init, rows = found.example(_TRIAL)
    with scripts.blame(path, "step"):
        want = jax.jit(found.loop)(init, rows)
    with enable_x64():
        _require_float64(found, *in_float64((init, rows)), has_operator)
    try:
        jax.eval_shape(partial(affine_scan, found.step), init, rows)
    except NotAffine as error:
        found = dataclasses.replace(found, obstacle=derivation.with_lines(error.args[0]))

    if has_operator:
        return _with_carry_found(dataclasses.replace(found, combine=names["combine"]), init, rows, want)
    if was_derived:
        return _with_derived_scan(found, names)
    return _derived(found) if found.obstacle else found


def _require_float64(found: Recurrence, init: Tree, rows: Tree, has_operator: bool) -> None:
    """The checks run in float64, so the step must keep its carry in that type."""
    remedy = "The checks run in float64. Remove the cast, or cast to the carry's own `.dtype`."
    with scripts.blame(found.path, "step, in float64,"):
        program = TracedFunction(found.step, init, _row(rows, 0))
    carried = set(program.inputs[: len(jax.tree.leaves(init))])
    new = program.outputs[: len(carried)]
    is_narrowed = any(jnp.issubdtype(x.type.dtype, jnp.floating) and x.type.dtype != np.float64 for x in new)
    for op in reversed(program.leading_to(new)):
        if op.name != "convert_element_type" or not jnp.issubdtype(op.params["new_dtype"], jnp.floating):
            continue
        # An operator of the file's own can be compared with a loop that rounds its carry in passing.
        is_rounded = (
            not has_operator
            and op.inputs[0].type.dtype == np.float64
            and carried & program.inputs_of(op.inputs[0])
        )
        if op.params["new_dtype"] != np.float64 and (is_narrowed or is_rounded):
            cast = derivation.with_lines(f"`step` casts its carry to {op.params['new_dtype']} at {op.place}")
            raise ValueError(f"{found.path.name}: {cast}. {remedy}")
    try:
        with scripts.blame(found.path, "step, in float64,"):
            jax.eval_shape(found.loop, init, rows)
    except ValueError as error:
        raise ValueError(
            f"{error} The checks run in float64, so take every type from the carry's `.dtype`."
        ) from None


def _derived(found: Recurrence) -> Recurrence:
    """The recurrence with a scan that is derived from its step."""
    with enable_x64():
        examples = [in_float64(found.example(length)) for length in found.lengths]
        samples = [(nan_check.carries_before(found.step, *x, found.reverse), x[1]) for x in examples]
        try:
            stages, writer = derivation.stages(found._trace_step(*examples[0])[0], found.code, samples)
        except derivation.NoFamily as error:
            remedy = (
                "If the step has an associative form, define `elements(rows)` and `combine(earlier, later)`."
            )
            raise ValueError(f"{found.path.name}: {error} {remedy}") from None
    source = derived_file.source(stages, writer, found.reverse, found.namespace)
    found = dataclasses.replace(found, stages=tuple(stages), derived_source=source)
    return _with_derived_scan(found, python_source.run(source, found.namespace))


def _with_derived_scan(found: Recurrence, names: dict[str, Any]) -> Recurrence:
    found, given = dataclasses.replace(found, derived_names=names), found.example(_TRIAL)
    combines: list[Combine] = []

    def all_elements(*given: Tree) -> list[Tree]:
        own, elements = found._scanned(*given)
        combines.extend(own)
        return elements

    with scripts.blame(found.path, derived_file.SCAN):
        elements = jax.eval_shape(all_elements, *given)
    if not combines:
        raise ValueError(
            f"{found.path.name}: `{derived_file.SCAN}` must scan with the `scan` that it is given"
        )
    matrices = [x["A"].size // len(x["A"]) for x in elements if isinstance(x, dict) and "A" in x]
    longest = _MOST_NUMBERS // max(matrices, default=1)
    if matrices and found.lengths[0] > longest:
        raise ValueError(
            f"{found.path.name}: `step` is linear, but as a matrix it has {max(matrices):,} numbers for each row, "
            f"which is too many for {found.lengths[0]:,} rows. Give the example a smaller carry."
        )
    too_long = tuple(length for length in found.lengths if matrices and length > longest)
    lengths = tuple(length for length in found.lengths if length not in too_long)
    return dataclasses.replace(found, combine=combines[-1], lengths=lengths, too_long=too_long)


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
