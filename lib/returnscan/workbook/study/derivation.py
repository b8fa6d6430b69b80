"""Deriving the operators for a step that `affine_scan` cannot run.

The carry's leaves are solved in stages. A stage is one leaf, or several that read each other, and it may
read the stages before it. Each stage is brought to the form of a family, and written out as Python source.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from returnscan.loops.traced_function import Instruction, TracedFunction
from returnscan.scan.operator import Tree
from returnscan.workbook.study import families, matrix_family, python_source
from returnscan.workbook.study.families import Family, OutsideFamily
from returnscan.workbook.study.python_source import Unwritable, Writer
from returnscan.workbook.study.variable_names import Code, NamedProgram

# The carries that the loop is given and its rows, for each length of the example.
Samples = Sequence[tuple[Tree, Tree]]

_RESERVED = ("jax", "jnp", "carry", "row", "bool", "int", "float", "complex", *python_source.HELPERS)
_FAR_INTEGER = 2**30  # stands in for an absent bound, and leaves an int32 room for sums
_EXAMPLES = {"clipped": "reach_avoid.py", "soft": "soft_stopping.py", "matrix": "successor_features.py"}
_HINTS = [
    (
        {"gt", "ge", "lt", "le"},
        "clipped",
        "Write a choice of the larger or smaller value with `jnp.maximum`.",
    ),
    ({"exp"}, "soft", "Write the logarithm of a sum of exponentials with `jnp.logaddexp`."),
    (
        {"reduce_max", "reduce_min"},
        "clipped",
        "Use `jnp.maximum` or `jnp.logaddexp` on two values, unstacked.",
    ),
    ({"stop_gradient"}, "", "No derived operator would have the loop's gradient."),
]


class Stage(NamedTuple):
    """Some leaves of the carry, by position and name. A leaf that does not read itself has no `family`."""

    leaves: tuple[int, ...]
    names: tuple[str, ...]
    family: Family | None = None
    entries: dict[str, Any] | None = None  # as source; a matrix is found by running the step instead
    cut: Any = None
    assumptions: tuple[str, ...] = ()  # about the rows, as Python source; the example's rows meet them
    unmixed_axes: tuple[int, ...] = ()
    has_infinities: bool = False  # in the example's carries or elements

    @property
    def needs_finite_numbers(self) -> bool:
        """Whether a factor of 0 could meet an infinity. The slow guard is left out if none is seen."""
        return "a" in (self.entries or {}) and not self.has_infinities


class NoFamily(ValueError):
    """No operator could be derived."""


def stages(step: NamedProgram, code: Code, samples: Samples) -> tuple[list[Stage], Writer]:
    """The stages in the order in which they are solved, and the writer that knows their variables."""
    program, count = step.program, len(jax.tree.leaves(samples[0][0]))
    for op in program.instructions:
        if op.has_effects:
            raise NoFamily(f"{_place(op)} has a side effect, which only a loop can have. Remove it.")
    writer = Writer(step, count, _RESERVED)
    old, new = program.inputs[:count], program.outputs[:count]
    reads = [{i for i in range(count) if old[i] in program.inputs_of(x)} for x in new]
    for through in range(count):
        reads = [read | reads[through] if through in read else read for read in reads]

    found = []
    groups = {tuple(sorted({i, *(j for j in reads[i] if i in reads[j])})) for i in range(count)}
    for leaves in sorted(groups, key=lambda group: (len(reads[group[0]] | {*group}), group)):
        stage, first = Stage(leaves, tuple(step.names[old[i]] for i in leaves)), leaves[0]
        if first not in reads[first]:
            found.append(stage)
        elif old[first] is not new[first]:
            found.append(_in_a_family(stage, program, writer, code, samples))
    return found, writer


def _in_a_family(
    stage: Stage, program: TracedFunction, writer: Writer, code: Code, samples: Samples
) -> Stage:
    old, new = ([values[i] for i in stage.leaves] for values in (program.inputs, program.outputs))
    refusals: dict[str, OutsideFamily] = {}
    unwritable = None
    for kind in ("clipped", "soft") if len(old) == 1 else ():
        facts = _Facts(writer, code, samples)
        far = {"b": True, "i": _FAR_INTEGER, "u": _FAR_INTEGER}.get(
            getattr(old[0].type.dtype, "kind", ""), np.inf
        )
        start = (
            families.Clipped(facts, python_source.number(far)) if kind == "clipped" else families.Soft(facts)
        )
        try:
            family, entries, cut = families.follow(program, old[0], new[0], start, writer)
        except OutsideFamily as refusal:
            refusals[kind] = refusal
            continue
        except Unwritable as error:
            unwritable = error.op
            break
        if far == _FAR_INTEGER and any(x.has(far, -far) for x in entries.values()):
            room = far - python_source.call("abs", writer[old[0]])
            if (
                old[0].type.dtype.kind == "u"
                or old[0].type.dtype.itemsize < 4
                or not facts.is_never_negative(room)
            ):
                raise NoFamily(
                    f"`{stage.names[0]}` has a bound on only some rows, and {far:,} cannot stand in on the "
                    "others. Hold it as a float."
                )
        assumptions = tuple(dict.fromkeys(facts.assumptions))
        has_infinities = "a" in entries and any(
            map(facts.is_ever_infinite, [writer[old[0]], *entries.values()])
        )
        stage = stage._replace(assumptions=assumptions, has_infinities=has_infinities)
        return stage._replace(family=family, entries=entries, cut=cut)
    try:
        axes = matrix_family.unmixed_axes(program, old, new)
        return stage._replace(family=Family("matrix", ("A", "b")), unmixed_axes=axes)
    except OutsideFamily as refusal:
        refusals["matrix"] = refusal
    if unwritable:
        remedy = "Compute its result before the loop, and pass that as a part of the row."
        raise NoFamily(f"{_place(unwritable)} cannot be written out as source. {remedy}")
    raise _refusal(stage, program, refusals)


def _refusal(stage: Stage, program: TracedFunction, refusals: dict[str, OutsideFamily]) -> NoFamily:
    """The refusal of the family that followed the step furthest."""
    positions = {op.outputs[0]: i for i, op in enumerate(program.instructions) if op.outputs}
    reached = {
        kind: (x.at_the_end, positions[x.op.outputs[0]], bool(x.reason)) for kind, x in refusals.items()
    }
    kind = max(reached, key=reached.__getitem__)
    op, reason = refusals[kind].op, refusals[kind].reason
    if len(stage.leaves) > 1:
        reason = "Leaves that read each other must do so linearly."
    elif len(set(reached.values())) == 1 and not reason:
        kind = ""
    # A stack is linear, but whoever takes its maximum wants the family of maxima.
    kind, reason = next(((k, hint) for names, k, hint in _HINTS if op.name in names), (kind, reason))
    leaves = " and ".join(f"`{name}`" for name in stage.names)
    return NoFamily(
        f"{_place(op)} takes {leaves} out of every family of steps that can be derived. {reason} "
        f"The nearest example is data/recurrences/{_EXAMPLES.get(kind, 'gae.py')}.".replace("  ", " ")
    )


def _place(op: Instruction) -> str:
    return with_lines(f"`{op.name.rpartition(':')[2]}` at {op.place}").removesuffix(" at ")


def with_lines(message: str) -> str:
    """A message in which each place is a line of a file, with no folder."""
    return re.sub(r" at [^`]*?([^/\\]+\.py):(\d+):\d+ \(\S*\)", r" on line \2 of \1", message)


class _Facts:
    """What the example's rows show about an expression, and the `assumptions` that have been made from it."""

    def __init__(self, writer: Writer, code: Code, samples: Samples) -> None:
        self.writer, self.code, self.samples = writer, code, samples
        self.is_constant = writer.is_constant
        self.assumptions: list[str] = []

    def sign(self, expression: Any) -> int:
        if self.is_never_negative(expression):
            return 1
        return -1 if self.is_never_negative(-expression) else 0

    def is_never_negative(self, expression: Any) -> bool:
        return self._assume(expression, ">= 0", not (self._values(expression) < 0).any())

    def is_always(self, expression: Any, value: float) -> bool:
        holds = self.is_constant(expression) and np.allclose(self._values(expression), value, 1e-12, 0)
        return self._assume(expression, f"== {value}", holds)

    def is_ever_infinite(self, expression: Any) -> bool:
        return bool(np.isinf(self._values(expression)).any())

    def _assume(self, expression: Any, relation: str, holds: bool) -> bool:
        if holds and not python_source.is_literal(expression):
            self.assumptions.append(f"{python_source.text(expression)} {relation}")
        return holds

    def _values(self, expression: Any) -> np.ndarray:
        if python_source.is_literal(expression):
            return np.array(float(python_source.with_numbers(expression)))
        body = [*self.writer.lines([expression]), f"return jnp.asarray({python_source.text(expression)})"]
        source = "".join(python_source.HELPERS.values()) + "\n    ".join(["def values(carry, row):", *body])
        values = jax.jit(jax.vmap(python_source.run(source, self.code.namespace)["values"]))
        return np.concatenate([np.ravel(values(*sample)) for sample in self.samples])
