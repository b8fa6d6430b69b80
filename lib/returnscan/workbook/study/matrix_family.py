"""Whether some leaves of the carry are together a linear function of their previous values.

The step's program is run on marks, which are 1 where an element of those leaves has been read and 0
elsewhere. That also shows which axes are never mixed, such as that of the environments.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from returnscan.loops.traced_function import Instruction, TracedFunction, Value
from returnscan.workbook.study.families import OutsideFamily

_MOVES = {"broadcast_in_dim", "concatenate", "pad", "reshape", "rev", "slice", "split", "squeeze", "stack"}
_MOVES |= {"transpose", "unstack", "reduce_sum", "cumsum"}
# Operations with indices, each with the positions of its operands that hold data.
_INDEXING = {"gather": (0,), "dynamic_slice": (0,), "dynamic_update_slice": (0, 1)}
_INDEXING |= dict.fromkeys(["scatter", "scatter-add", "scatter-sub"], (0, 2))


def unmixed_axes(program: TracedFunction, old: Sequence[Value], new: Sequence[Value]) -> tuple[int, ...]:
    """The axes that these leaves share and the step never mixes. A step that is not linear is refused."""

    def reached(marks: list[Any]) -> list[Any]:
        marked = dict(zip(old, marks, strict=True))
        for op in program.leading_to(new):
            if any(x in marked for x in op.inputs):
                types = {x.type.dtype for x in (*old, *op.outputs)}
                if len(types) > 1 or not jnp.issubdtype(types.pop(), jnp.number):
                    raise OutsideFamily(op)
                marked.update(zip(op.outputs, _marks_after(op, marked, program), strict=True))
        return [marked[x] != 0 for x in new]

    def is_unmixed(axis: int, size: int) -> bool:
        # Two different places differ in some bit, so one of these halves holds either without the other.
        bits = np.arange(size) >> np.arange(size.bit_length())[:, None] & 1
        halves = np.concatenate([bits, 1 - bits])
        spread = (np.broadcast_to(halves, (*np.delete(x.type.shape, axis), *halves.shape)) for x in old)
        marks = [np.moveaxis(x, (-2, -1), (0, axis + 1)) for x in spread]
        after = jax.jit(jax.vmap(reached))([x.astype(y.type.dtype) for x, y in zip(marks, old, strict=True)])
        return not any((np.asarray(x) & (y == 0)).any() for x, y in zip(after, marks, strict=True))

    jax.eval_shape(reached, [x.type for x in old])
    sizes = [set(along) for along in zip(*(x.type.shape for x in old), strict=False)]
    return tuple(
        i for i, (size, *others) in enumerate(sizes) if size > 1 and not others and is_unmixed(i, size)
    )


def _marks_after(op: Instruction, marked: dict[Value, Any], program: TracedFunction) -> list[Any]:
    """The marks of an operation's results. Whatever the row may choose or multiply by counts as read."""
    read, result = [i for i, x in enumerate(op.inputs) if x in marked], op.outputs[0].type

    def operands(otherwise: int) -> list[Any]:
        return [
            marked[x] if x in marked else jnp.full(x.type.shape, otherwise, x.type.dtype) for x in op.inputs
        ]

    def all_of_them() -> list[Any]:
        marks = [jnp.broadcast_to(marked[op.inputs[i]], result.shape).astype(result.dtype) for i in read]
        return [sum(marks[1:], marks[0])]

    match op.name, read:
        case "add" | "add_any" | "sub" | "neg" | "convert_element_type", _:
            return all_of_them()
        case ("mul", [_]) | ("div", [0]) if op.name == "mul" or result.dtype.kind in "fc":
            return all_of_them()
        case "select_n", [first, *_] if first > 0:
            return all_of_them()
        case "dot_general", [_]:
            return op.run(*operands(1))
    if op.name in _MOVES:
        return op.run(*operands(0))
    data = _INDEXING.get(op.name, ())
    if not set(read) <= set(data) or (op.name == "scatter" and op.params["update_jaxpr"] is not None):
        raise OutsideFamily(op)
    if len(data) == 2 and read == [0]:  # Writing other numbers into an array moves none of its own.
        return all_of_them()
    indices = {i: x for i, x in enumerate(op.inputs) if i not in data}
    if op.name.startswith("scatter") or any(map(program.inputs_of, indices.values())):
        anywhere = sum(marked[op.inputs[i]].sum() for i in read)
        return [jnp.full(result.shape, anywhere != 0, result.dtype)]
    known = dict(zip(indices, program.evaluate(list(indices.values()), {}), strict=True))
    return op.run(*(known.get(i, x) for i, x in enumerate(operands(0))))
