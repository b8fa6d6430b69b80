"""Proving an operator associative: its traced program is run on arrays of SymPy's symbols."""

import contextlib
import itertools
import math
import operator
import sys
from collections.abc import Callable, Collection, Iterator
from functools import reduce
from typing import Any, NamedTuple

import jax
import numpy as np
import sympy

from returnscan.loops.traced_function import Instruction, TracedFunction
from returnscan.scan.operator import Combine, Tree
from returnscan.workbook.study import notation
from returnscan.workbook.study.normal_form import Max, Min, normal_form

ARITHMETIC: dict[str, Callable[..., Any]] = notation.ARITHMETIC | {
    "sign": sympy.sign,
    "max": Max,
    "min": Min,
    "custom_jvp_call:logaddexp": lambda x, y: sympy.log(sympy.exp(x) + sympy.exp(y)),
    "custom_jvp_call:relu": lambda x: Max(x, 0),
}
_REDUCTIONS = {"reduce_sum": operator.add, "reduce_max": Max, "reduce_min": Min}
# Operations that only pick elements, each with the slice of its operands that they are picked from.
_PICKS = dict.fromkeys(["broadcast_in_dim", "concatenate", "copy", "pad", "reshape", "rev"], slice(None))
_PICKS |= dict.fromkeys(["slice", "split", "squeeze", "stack", "transpose", "unstack"], slice(None))
_PICKS |= {
    "select_n": slice(1, None),
    "gather": slice(1),
    "dynamic_slice": slice(1),
    "scatter": slice(0, 3, 2),
}
_ELEMENTWISE = {*ARITHMETIC, "select_n", "eq", "and", "or", "not", "convert_element_type", "integer_pow"}
_MOST_CALLS = 10_000_000  # A few seconds of SymPy. A count gives the same verdict on every machine.


class Unproved(Exception):
    """Why there is no proof."""


class TooLong(BaseException):
    """The proof was given up. As an `Exception`, SymPy might catch it."""


@contextlib.contextmanager
def _limited() -> Iterator[None]:
    """Raise `TooLong` in code that makes more than _MOST_CALLS calls."""
    calls, debugger = itertools.count(), sys.gettrace()

    def count(*_: Any) -> None:
        if next(calls) > _MOST_CALLS:
            raise TooLong

    sys.settrace(count)
    try:
        yield
    finally:
        sys.settrace(debugger)


class Proof(NamedTuple):
    """How many cases were shown. `common_form` is what both bracketings give for each leaf in the first case.

    It is empty if the proof went through the entries of an array one by one.
    """

    cases: int
    common_form: list[Any]
    is_by_matrices: bool = False


@_limited()
def prove(
    combine: Combine, element: Tree, nonnegative: Collection[int] = (), either_sign: Collection[int] = ()
) -> Proof:
    """Show that both bracketings agree, for stacks of one row like `element`.

    The leaves at the positions in `nonnegative` are taken to be so, which `combine` must be shown to keep.
    Each value of a flag is a case of its own, and so is each sign of the leaves in `either_sign`. In the
    common form, the leaf at position 0 of the third element is the symbol `0:3`.
    """
    if proof := _by_matrices(combine, element):
        return proof
    program, leaves = TracedFunction(combine, element, element), jax.tree.leaves(element)
    # Where nothing mixes the entries of an array, one entry stands for them all.
    one_for_all = all(
        op.name in _ELEMENTWISE or (op.name in ("constant", "broadcast_in_dim") and not _source_shape(op))
        for op in program.instructions
    )
    shapes = [() if one_for_all else leaf.shape for leaf in leaves]
    if either_sign and not one_for_all:
        raise Unproved("there are too many signs to try")
    flags = sum(math.prod(shape) for shape, leaf in zip(shapes, leaves, strict=True) if leaf.dtype == bool)
    choices = 3 * (flags + len(either_sign))

    def combined(earlier: list[Any], later: list[Any]) -> list[Any]:
        return program.evaluate(
            program.outputs, dict(zip(program.inputs, earlier + later, strict=True)), _run
        )

    def entry(position: int, number: int, bits: Iterator[bool]) -> Any:
        name, kind = f"{position}:{number}", leaves[position].dtype.kind
        if kind == "b":
            return next(bits)
        if position in either_sign:
            return (-1 if next(bits) else 1) * sympy.Dummy(name, nonnegative=True)
        if position in nonnegative:
            return sympy.Dummy(name, nonnegative=True)
        return sympy.Dummy(name, complex=True) if kind == "c" else sympy.Dummy(name, real=True)

    def unknown(position: int, number: int, bits: Iterator[bool]) -> np.ndarray:
        entries = [entry(position, number, bits) for _ in range(math.prod(shapes[position]))]
        return np.reshape(entries, shapes[position])

    def spread(values: list[np.ndarray]) -> list[np.ndarray]:
        return [np.broadcast_to(x, leaf.shape) for x, leaf in zip(values, leaves, strict=True)]

    common_form = []
    for case in range(2**choices):
        bits = (digit == "1" for digit in f"{case:b}".zfill(choices))
        x, y, z = (spread([unknown(i, number, bits) for i in range(len(leaves))]) for number in (1, 2, 3))
        pair = combined(x, y)
        if not all(entry.is_nonnegative for i in nonnegative for entry in _symbolic(pair[i]).flat):
            raise Unproved("`combine` may not keep the signs that the proof needs")
        for left, right in zip(combined(pair, z), combined(x, combined(y, z)), strict=True):
            for one, other in set(np.broadcast(_symbolic(left), _symbolic(right))):
                form, other_form = normal_form(one), normal_form(other)
                if form != other_form and sympy.cancel(form - other_form) != 0:
                    raise Unproved("SymPy did not bring the two bracketings to one form")
            if one_for_all and case == 0:
                common_form.append(form)
    return Proof(2**choices, common_form)


def _by_matrices(combine: Combine, element: Tree) -> Proof | None:
    """A proof in which each leaf is one matrix, if `combine` only adds and multiplies whole matrices."""
    stack = jax.tree.map(lambda x: jax.ShapeDtypeStruct((2, *x.shape[1:]), x.dtype), element)
    program = TracedFunction(combine, stack, stack)

    def is_product(op: Instruction) -> bool:
        rank = op.outputs[0].type.ndim
        batch = tuple(range(rank - 2))
        usual = (((rank - 1,), (rank - 2,)), (batch, batch))
        return op.name == "dot_general" and rank > 2 and op.params["dimension_numbers"] == usual

    def is_sum(op: Instruction) -> bool:
        return op.name in ("add", "sub", "neg") and len({x.type.shape for x in op.inputs}) == 1

    def run(op: Instruction, operands: list[Any]) -> list[Any]:
        return [operands[0] * operands[1] if op.name == "dot_general" else ARITHMETIC[op.name](*operands)]

    def combined(earlier: list[Any], later: list[Any]) -> list[Any]:
        return program.evaluate(program.outputs, dict(zip(program.inputs, earlier + later, strict=True)), run)

    ops, count = program.instructions, len(program.outputs)
    if not any(map(is_product, ops)) or not all(is_product(op) or is_sum(op) for op in ops):
        return None
    x, y, z = (
        [sympy.Dummy(f"{i}:{number}", commutative=False) for i in range(count)] for number in (1, 2, 3)
    )
    left, right = (
        [*map(sympy.expand, side)] for side in (combined(combined(x, y), z), combined(x, combined(y, z)))
    )
    return Proof(1, left, is_by_matrices=True) if left == right else None


def _source_shape(op: Instruction) -> tuple[int, ...]:
    return (op.inputs or op.outputs)[0].type.shape


def _run(op: Instruction, operands: list[Any]) -> list[Any]:
    """An operation on arrays that hold numbers, or SymPy's expressions."""
    is_known = [x.dtype != object for x in operands]
    if all(is_known):
        return [np.asarray(x) for x in op.run(*operands)]
    if op.name == "eq" and any(
        known and np.isinf(x).all() for x, known in zip(operands, is_known, strict=True)
    ):
        return [np.zeros(op.outputs[0].type.shape, bool)]  # The unknown numbers are finite.
    data = range(len(operands))[_PICKS.get(op.name, slice(0))]
    if data and all(known for i, known in enumerate(is_known) if i not in data):
        pool: list[Any] = []
        numbered = list(operands)
        for i in data:
            numbered[i] = len(pool) + np.arange(operands[i].size, dtype=np.int32).reshape(operands[i].shape)
            pool += list(_symbolic(operands[i]).flat)
        return [np.asarray(np.array(pool)[np.asarray(picked)], object) for picked in op.run(*numbered)]

    arrays, kind = [_symbolic(x) for x in operands], op.outputs[0].type.dtype.kind
    if op.name in ARITHMETIC and (op.name != "div" or kind in "fc"):
        result = np.frompyfunc(ARITHMETIC[op.name], len(arrays), 1)(*arrays)
    elif op.name == "integer_pow":
        result = arrays[0] ** op.params["y"]
    elif op.name == "convert_element_type" and np.can_cast(op.inputs[0].type.dtype, op.params["new_dtype"]):
        result = arrays[0]
    elif op.name in _REDUCTIONS:
        fold = np.frompyfunc(_REDUCTIONS[op.name], 2, 1).reduce
        result = reduce(fold, sorted(op.params["axes"], reverse=True), arrays[0])
    elif op.name == "dot_general":
        result = np.einsum(notation.subscripts(op), *arrays)
    else:
        raise Unproved(f"`{op.name.rpartition(':')[2]}` is not among the operations that are given to SymPy")
    return [np.asarray(result, object)]


def _symbolic(x: np.ndarray) -> np.ndarray:
    def exact(number: Any) -> Any:
        return (
            sympy.Rational(str(+number)) if np.isfinite(number) and np.isrealobj(number) else sympy.S(number)
        )

    return x if x.dtype == object else np.asarray(np.frompyfunc(exact, 1, 1)(x), object)
