"""How each operation of a loop's body acts on `y`, a leaf of the carry that is left unknown.

All that is made from `y` is kept in the form `b + a*y`, and an operation that cannot keep it so is refused.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from returnscan.arrays.placement import full_as
from returnscan.loops.traced_function import Instruction
from returnscan.scan.operator import Affine

_UNCHANGED = {"copy", "name", "pvary", "reshard", "sharding_constraint", "stop_gradient"}
# Linear operations on whole arrays. The first kind only moves elements, to places known while tracing.
_MOVES = {"broadcast_in_dim", "concatenate", "pad", "reshape", "rev", "slice", "split", "squeeze", "stack"}
_MOVES |= {"transpose", "unstack"}
# The second kind may sum or index. Each is listed with the positions of its operands that hold data.
_LINEAR = {"scatter": (0, 2), "scatter-add": (0, 2), "scatter-sub": (0, 2), "dynamic_update_slice": (0, 1)}
_LINEAR |= {"dot_general": (0, 1), "reduce_sum": (0, 0), "dynamic_slice": (0, 0), "gather": (0, 0)}

# A parameter can change what an operation means, so only those that the rules allow for are accepted.
_PLACEMENT = {"sharding", "out_sharding"}
_INDEXING = {"dimension_numbers", "indices_are_sorted", "unique_indices", "mode"}
_SCATTERING = _INDEXING | {"update_jaxpr", "update_consts"}
_PARAMETERS = {
    "broadcast_in_dim": {"shape", "broadcast_dimensions"},
    "concatenate": {"dimension"},
    "convert_element_type": {"new_dtype", "weak_type"},
    "dot_general": {"dimension_numbers", "precision", "preferred_element_type"},
    "dynamic_slice": {"slice_sizes"},
    "gather": _INDEXING | {"slice_sizes", "fill_value"},
    "integer_pow": {"y"},
    "mul": {"out_dtype"},
    "name": {"name"},
    "pad": {"padding_config"},
    "pvary": {"axes"},
    "reduce_sum": {"axes"},
    "reshape": {"new_sizes", "dimensions"},
    "reshard": {"dst_sharding", "concrete_mesh", "reduction_order"},
    "rev": {"dimensions"},
    "scatter": _SCATTERING,
    "scatter-add": _SCATTERING,
    "scatter-mul": _SCATTERING,
    "scatter-sub": _SCATTERING,
    "sharding_constraint": {"layout", "context_mesh", "unconstrained_dims"},
    "slice": {"start_indices", "limit_indices", "strides"},
    "split": {"sizes", "axis"},
    "squeeze": {"dimensions"},
    "stack": {"axis"},
    "transpose": {"permutation"},
    "unstack": {"axis"},
}


class Form(NamedTuple):
    """`b + a*y`, or `b` where `cut`. `b` is None until something is added, since `0 * inf` is not 0."""

    a: Any
    b: Any
    cut: Any
    sources: Any = None  # once elements have moved: which one of `y` each is made from, or -1 for none
    moved_by: str = ""


class Rule:
    """How each operation acts on a `Form` in the leaf of this name and type.

    `a` and `b` are computed in the widest of the `types` that the leaf passes through, or in 32 bits.
    """

    def __init__(self, name: str, leaf: Any, types: list[Any]) -> None:
        self.name, self.leaf = name, leaf
        widest = max((kind for kind in types if _holds(kind, leaf.dtype)), key=_bits, default=None)
        if widest is None:
            raise NotAffine(f"{name} is a random key that is made from its previous value")
        at_least = jnp.float32 if jnp.issubdtype(widest, jnp.floating) else jnp.int32
        self.dtype = widest if _bits(widest) >= 32 else at_least

    def __call__(self, op: Instruction, operands: list[Any]) -> list[Any]:
        unknown = [i for i, x in enumerate(operands) if isinstance(x, Form)]
        if not unknown:
            return op.run(*operands)
        if not all(_holds(value.type.dtype, self.leaf.dtype) for value in op.outputs):
            self.refuse(op)
        results = self.apply(op, operands, unknown)
        for parameter in sorted(op.params.keys() - _PLACEMENT - _PARAMETERS.get(op.name, set())):
            self.refuse(op, f"has the unfamiliar parameter `{parameter}`, and is applied to")
        return results

    def apply(self, op: Instruction, operands: list[Any], unknown: list[int]) -> list[Any]:
        """The results of an operation whose operands at the `unknown` positions are forms."""
        y, other, kind = operands[unknown[0]], operands[unknown[0] - 1], op.outputs[0].type.dtype
        if op.name in _UNCHANGED or (op.name == "integer_pow" and op.params["y"] == 1):
            return [y]
        if op.name == "scatter" and op.params["update_jaxpr"] is not None:
            self.refuse(op, "applies a function to")
        if op.name == "dot_general" and _may_round(op.params["precision"], self.leaf.dtype):
            self.refuse(op, "names an algorithm that may round")
        if op.name in ("scatter-add", "scatter-sub", "scatter-mul") and unknown == [0]:
            # Scattering into ones gives the factor for `y`, and scattering into zeros gives the term to add.
            name = "mul" if op.name == "scatter-mul" else "add"
            [change] = op.run(full_as(op.inputs[0].type, name == "mul", kind), *operands[1:])
            return self.apply(op._replace(name=name), [y, change], [0])
        if op.name in _MOVES or set(unknown) <= set(_LINEAR.get(op.name, ())):
            return self.rearranged(op, operands, unknown)
        match op.name, unknown:
            case "convert_element_type", _:
                return [y]
            case "branch_input", [1]:
                return [self.scaled(y, lambda x: op.run(other, x)[0])]
            case "neg", _:
                return [self.scaled(y, operator.neg)]
            case "mul", [_]:
                return [self.scaled(y, lambda x: x * self.term(other))]
            case "div", [0] if jnp.issubdtype(kind, jnp.inexact):
                return [self.scaled(y, lambda x: x / self.term(other))]
            case (("add" | "add_any" | "sub"), _):
                sign = operator.sub if op.name == "sub" else operator.add
                return [self.merged(op, operands, sign, _both)]
            case "select_n", [first, *_] if first > 0:
                return [self.selected(op, operands[0], operands[1:])]
            case (("and" | "or"), [_]) if kind == np.bool_:
                return [self.selected(op, other, [False, y] if op.name == "and" else [y, True])]
        self.refuse(op)

    def refuse(self, op: Instruction, fault: str = "is not affine, element by element, in") -> NoReturn:
        if ":" in op.name:
            fault = "has its own derivative, which no linear scan has, and is applied to"
        raise NotAffine(f"`{op.name.rpartition(':')[2]}` at {op.place} {fault} {self.name}")

    def term(self, x: Any) -> Array:
        """The `b` of a form, or a known operand, in the type that is computed in."""
        return jnp.asarray((0 if x.b is None else x.b) if isinstance(x, Form) else x, self.dtype)

    def parts(self, x: Any) -> Affine:
        a, cut = (x.a, x.cut) if isinstance(x, Form) else (0, True)
        return Affine(self.term(a), self.term(x), cut)

    def sources(self, x: Any, shape: tuple[int, ...]) -> np.ndarray:
        """Which element of the leaf each element of a form is made from; for None, of the leaf itself."""
        if x is not None and not isinstance(x, Form):
            return np.full(shape, -1, np.int32)
        in_place = np.arange(math.prod(self.leaf.shape), dtype=np.int32).reshape(self.leaf.shape)
        return np.broadcast_to(in_place if x is None or x.sources is None else x.sources, shape)

    def one_source(self, op: Instruction, sources: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
        """The source of a result that is made from all the elements along these axes."""
        found = sources.max(axes, keepdims=True, initial=-1)
        if np.any((sources != found) & (sources >= 0)):
            self.refuse(op, "mixes different elements of")
        return found.squeeze(axes)

    def scaled(self, y: Form, scale: Callable[[Array], Array]) -> Form:
        return y._replace(a=scale(self.term(y.a)), b=None if y.b is None else scale(y.b))

    def merged(
        self, op: Instruction, operands: list[Any], merge: Callable[..., Any], merge_cuts: Any
    ) -> Form:
        """Several operands as one, element by element."""
        a, b, cut = zip(*map(self.parts, operands), strict=True)
        result = Form(merge(*a), merge(*b), merge_cuts(*cut))
        if moved := [x.moved_by for x in operands if isinstance(x, Form) and x.sources is not None]:
            sources = np.stack([self.sources(x, op.outputs[0].type.shape) for x in operands])
            return result._replace(sources=self.one_source(op, sources, (0,)), moved_by=moved[-1])
        return result

    def selected(self, op: Instruction, which: Any, cases: list[Any]) -> Form:
        def choose(*options: Any) -> Any:
            result = options[0]
            for number, option in enumerate(options[1:], 1):
                result = jnp.where(which if len(cases) == 2 else which == number, option, result)
            return result

        return self.merged(
            op, cases, choose, lambda *cuts: any(cut is not False for cut in cuts) and choose(*cuts)
        )

    def rearranged(self, op: Instruction, operands: list[Any], unknown: list[int]) -> list[Form]:
        """A linear operation, which acts alike on `a`, on `b`, and on the marks of where `y` is read."""
        is_product = op.name == "dot_general"
        sums = is_product or op.name in ("reduce_sum", "scatter-add", "scatter-sub")
        if (is_product and len(unknown) > 1) or (sums and self.leaf.dtype == bool):
            self.refuse(op)

        def through(part: Callable[[Affine], Any], factor: Callable[[Array], Any], kind: str) -> list[Any]:
            data = list(operands)
            for i in _LINEAR.get(op.name, range(len(data))):
                x = self.parts(operands[i])
                value = factor(x.b) if is_product and i not in unknown else part(x)
                data[i] = full_as(op.inputs[i].type, value, self.dtype)
            return [self.term(x) for x in _run_on_part(op, data, kind)]

        a, b = through(lambda x: x.a, self.term, "a"), through(lambda x: x.b, self.term, "b")
        reads = through(lambda x: jnp.logical_not(x.cut), jnp.ones_like, "reads")
        cut: list[Any] = [count == 0 for count in reads]
        y, moved_by = operands[unknown[0]], f"`{op.name}` at {op.place}"
        sums_nothing = sums and 0 in op.inputs[0].type.shape
        if len(operands) == len(unknown) and all(x.cut is False for x in operands) and not sums_nothing:
            cut = [False] * len(a)
        if math.prod(self.leaf.shape) == 1:
            sources: list[Any] = [None] * len(a)
        elif op.name in _MOVES:
            with jax.ensure_compile_time_eval():
                moved = op.run(
                    *(self.sources(x, v.type.shape) for x, v in zip(operands, op.inputs, strict=True))
                )
            sources = [np.asarray(x) for x in moved]
        elif op.name == "reduce_sum":
            sources = [self.one_source(op, self.sources(y, op.inputs[0].type.shape), op.params["axes"])]
        elif is_product:  # Its result has the batch axes, then the left operand's, then the right's.
            [side], shape = unknown, op.inputs[unknown[0]].type.shape
            summed, batch = (axes[side] for axes in op.params["dimension_numbers"])
            free = [i for i in range(len(shape)) if i not in (*summed, *batch)]
            ordered = self.sources(y, shape).transpose(*batch, *free, *summed)
            found = self.one_source(op, ordered, tuple(range(-len(summed), 0)))
            at = len(batch) if side else found.ndim
            sources = [np.expand_dims(found, tuple(range(at, at + op.outputs[0].type.ndim - found.ndim)))]
        elif op.name in ("scatter", "dynamic_update_slice") and unknown == [0]:
            sources, moved_by = [y.sources], y.moved_by
        else:
            self.refuse(op, "may mix different elements of")
        return [Form(*parts, moved_by) for parts in zip(a, b, cut, sources, strict=True)]


def _run_on_part(op: Instruction, data: list[Any], part: str) -> list[Any]:
    """A linear operation on `a`, on `b`, or on the marks that count the `reads` of `y`, in their own type."""
    if op.name == "dot_general":
        return op.run(*data, preferred_element_type=None, precision=(lax.Precision.HIGHEST,) * 2)
    if op.name == "gather" and part != "b":  # An index out of range gives a constant, which belongs to `b`.
        return op.run(*data, fill_value=0)
    if op.name in ("scatter-add", "scatter-sub"):  # Subtracting `y` reads it just as adding does.
        scatter = lax.scatter_sub if op.name == "scatter-sub" and part != "reads" else lax.scatter_add
        return [scatter(*data, **{name: op.params[name] for name in _INDEXING})]
    return op.run(*data)


def _may_round(precision: Any, dtype: Any) -> bool:
    """Whether a product's `precision` names an algorithm that is coarser than this type."""
    bits = _bits(dtype)
    # A 16-bit carry is computed in float32 in any case.
    if bits < 32 or not isinstance(precision, lax.DotAlgorithm | lax.DotAlgorithmPreset):
        return False
    return getattr(precision, "name", "") not in ("DEFAULT", "F64_F64_F64", f"F{bits}_F{bits}_F{bits}")


def _bits(dtype: Any) -> int:
    """The width of a type. Some numbers are narrower than the byte that holds them."""
    if jnp.issubdtype(dtype, jnp.floating):
        return jnp.finfo(dtype).bits
    return jnp.iinfo(dtype).bits if jnp.issubdtype(dtype, jnp.integer) else 8 * dtype.itemsize


def _both(cut: Any, other: Any) -> Any:
    """A sum is cut where both its terms are. What is never cut stays a plain False."""
    return cut is not False and other is not False and cut & other


def _holds(wide: Any, narrow: Any) -> bool:
    """Whether converting to `wide` loses nothing that a leaf of type `narrow` would have kept."""
    kinds = (jnp.floating, jnp.complexfloating, jnp.integer, jnp.bool_)
    if not any(jnp.issubdtype(wide, kind) and jnp.issubdtype(narrow, kind) for kind in kinds):
        return False
    if _bits(wide) == _bits(narrow):
        # Signed and unsigned integers wrap alike, but two 16-bit floats differ.
        return wide == narrow or jnp.issubdtype(wide, jnp.integer)
    return _bits(wide) > _bits(narrow)


class NotAffine(ValueError):
    """A step cannot be run as linear scans."""

    def __str__(self) -> str:
        return (
            f"affine_scan cannot run this step: {self.args[0]}. If stretches of it combine associatively, "
            "use segmented_scan; otherwise keep jax.lax.scan"
        )
