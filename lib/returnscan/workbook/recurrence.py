"""Loading a reader's recurrence from a Python file, and deriving its operator if the file gives none."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from returnscan import affine_scan, segmented_scan
from returnscan.arrays.jax_versions import enable_x64
from returnscan.loops.body import Step
from returnscan.loops.rules import NotAffine
from returnscan.loops.traced_function import TracedFunction
from returnscan.machine import scripts
from returnscan.scan.operator import Combine, Tree
from returnscan.workbook import checks
from returnscan.workbook.context.locating import locate
from returnscan.workbook.study import (
    derivation,
    derived_file,
    nan_check,
    python_source,
    speed,
)
from returnscan.workbook.study.comparison import in_float64
from returnscan.workbook.study.subject import TRIAL, Recurrence, entries_of, row_at

__all__ = ["load"]

_SIGNATURES = {"step": "(carry, row)", "example": "(length)", "elements": "(rows)", "resets": "(rows)"}
_SIGNATURES |= {"combine": "(earlier, later)", derived_file.SCAN: "(init, rows, method, scan, step)"}
_MOST_NUMBERS = 2**24  # in a derived matrix, over all rows. Checking its gradient takes about 2 GB.


def load(path: str | os.PathLike[str], lengths: Sequence[int] = (TRIAL,)) -> Recurrence:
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
            why = ""
            if name in ("elements", "combine"):
                why = ". An operator needs both `elements` and `combine`; rename a helper of either name"
            raise ValueError(f"{path.name} defines no function `{name}{_SIGNATURES[name]}`{why}")
    if not isinstance(reverse := names.get("reverse", False), bool):
        raise ValueError(f"{path.name}: `reverse` must be True or False, got {reverse!r:.60}")
    found = Recurrence(
        path, source, names, names["step"], reverse, lengths=tuple(sorted({*map(int, lengths)}))
    )
    init, rows = found.example(TRIAL)
    with scripts.blame(path, "step"):
        want = jax.jit(found.loop)(init, rows)
    with enable_x64():
        _require_float64(found, in_float64(init), in_float64(rows), has_operator)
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
        program = TracedFunction(found.step, init, row_at(rows, 0))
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
        samples = [
            (nan_check.carries_before(found.step, init, rows, found.reverse), rows) for init, rows in examples
        ]
        named, carry, row = found.trace_step(*examples[0])
        follows_shapes = _follows_shapes(found.step, carry, row)
        try:
            stages, writer = derivation.stages(named, found.code, samples)
        except derivation.NoFamily as error:
            remedy = (
                "If the step has an associative form, define `elements(rows)` and `combine(earlier, later)`."
            )
            raise ValueError(f"{found.path.name}: {error} {remedy}") from None
    source = derived_file.source(stages, writer, found.reverse, found.namespace, follows_shapes)
    found = dataclasses.replace(found, stages=tuple(stages), derived_source=source)
    return _with_derived_scan(found, python_source.run(source, found.namespace))


def _follows_shapes(step: Step, carry: Tree, row: Tree) -> bool:
    """Whether the step does other arithmetic if its axes are longer, or if there is one more of them."""

    def arithmetic(reshape: Callable[[tuple[int, ...]], tuple[int, ...]]) -> list[Any]:
        types = jax.tree.map(lambda x: jax.ShapeDtypeStruct(reshape(x.shape), x.dtype), (carry, row))
        program = TracedFunction(step, *types)
        ops = program.leading_to(program.outputs[: len(jax.tree.leaves(carry))])
        return [
            str(op.run()[0]) if op.name == "constant" else op.name
            for op in ops
            if op.name != "broadcast_in_dim"
        ]

    own = arithmetic(lambda shape: shape)
    try:
        return own != arithmetic(lambda shape: tuple(n + 1 for n in shape)) or own != arithmetic(
            lambda shape: (7, *shape)
        )
    except Exception:  # The reader's step takes no other shapes.
        return True


def _with_derived_scan(found: Recurrence, names: dict[str, Any]) -> Recurrence:
    found, given = dataclasses.replace(found, derived_names=names), found.example(TRIAL)
    combines: list[Combine] = []

    def all_elements(*given: Tree) -> list[Tree]:
        own, elements = found.scanned(*given)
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
            f"{found.path.name}: `step` is linear, but as a matrix it has {max(matrices):,} numbers for "
            f"each row, which is too many for {found.lengths[0]:,} rows. Give the example a smaller carry."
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
            lambda x: segmented_scan(found.namespace["combine"], x, np.zeros(TRIAL, bool)), elements
        )

    def form(tree: Tree, rows: tuple[int, ...] = ()) -> Any:
        return jax.tree.map(lambda x: f"{x.dtype}{[*rows, *x.shape]}", tree)

    parts = {"element": elements} | entries_of(elements, False)[0]
    carries = form(want[0], (TRIAL,))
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
