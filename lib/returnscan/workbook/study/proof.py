"""Proving an operator associative: its traced program is run on arrays of SymPy's symbols."""

import contextlib
import itertools
import math
import operator
import sys
from collections.abc import Callable, Collection, Iterator
from functools import reduce
from typing import Any

import jax
import numpy as np
import sympy

from returnscan.loops.traced_function import Instruction, TracedFunction
from returnscan.scan.operator import Combine, Tree

ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{"add": operator.add, "add_any": operator.add, "sub": operator.sub, "mul": operator.mul},
    **{"div": operator.truediv, "neg": operator.neg, "square": lambda x: x**2, "pow": operator.pow},
    **{"max": sympy.Max, "min": sympy.Min, "abs": sympy.Abs, "sqrt": sympy.sqrt, "tanh": sympy.tanh},
    **{"exp": sympy.exp, "log": sympy.log, "sin": sympy.sin, "cos": sympy.cos},
    "custom_jvp_call:logaddexp": lambda x, y: sympy.log(sympy.exp(x) + sympy.exp(y)),
    "custom_jvp_call:relu": lambda x: sympy.Max(x, 0),
}
_REDUCTIONS = {"reduce_sum": operator.add, "reduce_max": sympy.Max, "reduce_min": sympy.Min}
# Operations that only pick elements, each with the slice of its operands that they are picked from.
_PICKS = dict.fromkeys(["broadcast_in_dim", "concatenate", "copy", "pad", "reshape", "rev"], slice(None))
_PICKS |= dict.fromkeys(["slice", "split", "squeeze", "stack", "transpose", "unstack"], slice(None))
_PICKS |= {
    "select_n": slice(1, None),
    "gather": slice(1),
    "dynamic_slice": slice(1),
    "scatter": slice(0, 3, 2),
}
_ELEMENTWISE = {*ARITHMETIC, "select_n", "and", "or", "not", "convert_element_type", "integer_pow"}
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


@_limited()
def prove(combine: Combine, element: Tree, nonnegative: Collection[int] = ()) -> int:
    """Show that both bracketings agree, for stacks of one row like `element`, and count the cases of flags.

    The leaves at the positions in `nonnegative` are taken to be so, which `combine` must be shown to keep.
    """
    program, leaves = TracedFunction(combine, element, element), jax.tree.leaves(element)
    # Where nothing mixes the entries of an array, one entry stands for them all.
    one_for_all = all(
        op.name in _ELEMENTWISE or (op.name in ("constant", "broadcast_in_dim") and not _source_shape(op))
        for op in program.instructions
    )
    shapes = [() if one_for_all else leaf.shape for leaf in leaves]
    flags = sum(math.prod(shape) for shape, leaf in zip(shapes, leaves, strict=True) if leaf.dtype == bool)

    def combined(earlier: list[Any], later: list[Any]) -> list[Any]:
        return program.evaluate(
            program.outputs, dict(zip(program.inputs, earlier + later, strict=True)), _run
        )

    def unknown(position: int, bits: Any) -> np.ndarray:
        leaf, shape = leaves[position], shapes[position]
        kind = {
            "nonnegative"
            if position in nonnegative
            else "complex"
            if leaf.dtype.kind == "c"
            else "real": True
        }
        entries = [next(bits) if leaf.dtype == bool else sympy.Dummy(**kind) for _ in range(math.prod(shape))]
        return np.broadcast_to(np.reshape(entries, shape), leaf.shape)

    for case in range(8**flags):
        bits = (digit == "1" for digit in f"{case:b}".zfill(3 * flags))
        x, y, z = ([unknown(position, bits) for position in range(len(leaves))] for _ in range(3))
        pair = combined(x, y)
        if not all(entry.is_nonnegative for i in nonnegative for entry in _symbolic(pair[i]).flat):
            raise Unproved("`combine` may not keep the signs that the proof needs")
        for left, right in zip(combined(pair, z), combined(x, combined(y, z)), strict=True):
            for one, other in set(np.broadcast(_symbolic(left), _symbolic(right))):
                if sympy.cancel(_flattened(one) - _flattened(other)) != 0:
                    raise Unproved("SymPy did not bring the two bracketings to one form")
    return 8**flags


def _source_shape(op: Instruction) -> tuple[int, ...]:
    return (op.inputs or op.outputs)[0].type.shape


def _run(op: Instruction, operands: list[Any]) -> list[Any]:
    """An operation on arrays that hold numbers, or SymPy's expressions."""
    is_known = [x.dtype != object for x in operands]
    if all(is_known):
        return [np.asarray(x) for x in op.run(*operands)]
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
        result = _product(arrays[0], arrays[1], op.params["dimension_numbers"])
    else:
        raise Unproved(f"`{op.name.rpartition(':')[2]}` is not among the operations that are given to SymPy")
    return [np.asarray(result, object)]


def _symbolic(x: np.ndarray) -> np.ndarray:
    def exact(number: Any) -> Any:
        return (
            sympy.Rational(str(+number)) if np.isfinite(number) and np.isrealobj(number) else sympy.S(number)
        )

    return x if x.dtype == object else np.asarray(np.frompyfunc(exact, 1, 1)(x), object)


def _product(left: np.ndarray, right: np.ndarray, dimensions: Any) -> np.ndarray:
    (left_sum, right_sum), (left_batch, right_batch) = dimensions
    shared = dict(zip([*right_sum, *right_batch], [*left_sum, *left_batch], strict=True))
    ours, theirs = list(range(left.ndim)), [shared.get(i, left.ndim + i) for i in range(right.ndim)]
    free = [i for i in ours + theirs if i not in shared.values()]
    return np.einsum(left, ours, right, theirs, [*left_batch, *free])


def _flattened(expression: Any) -> Any:
    """The expression expanded, with sums and nonnegative factors taken inside each maximum and minimum."""
    if not expression.has(sympy.Max, sympy.Min):
        return sympy.expand(expression)
    parts = [_flattened(part) for part in expression.args]
    for i, part in enumerate(parts):
        if isinstance(part, sympy.Max | sympy.Min) and (expression.is_Add or expression.is_Mul):
            rest = expression.func(*parts[:i], *parts[i + 1 :])
            if expression.is_Add or rest.is_nonnegative:
                return part.func(*(_flattened(expression.func(rest, option)) for option in part.args))
    return expression.func(*parts)
